"use strict";
// The address holds all that is shown: `go` changes it, and `show` draws it.
// Titles and ids reach the page only as text nodes.

const SHOWN_SHARES = 6, HISTORY_PAGE = 8;
const RULES = ["where", "boost", "at_most"];
const FIELDS = ["ranker", "genre", "client", "repeats", ...RULES];
const state = { run: null, stored: [], places: null, shown: HISTORY_PAGE };
const turns = {};
const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child !== null));
  return made;
}

async function ask(path, body) {
  const key = sessionStorage.getItem("key") ?? "";
  const headers = { "X-API-Key": key, "Content-Type": "application/json" };
  const reply = await fetch(`v1/${path}`, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers })
    .catch(() => { throw new Error("The service does not answer. Try again in a moment."); });
  if (reply.status === 401) {
    byId("key-form").hidden = false;
    byId("key").focus();
    throw new Error(key ? "That key is not right." : "");
  }
  if (reply.status >= 500) throw new Error("The service could not do that. Try again in a moment.");
  const content = await reply.json();
  if (!reply.ok) throw Object.assign(new Error(content.detail), { status: reply.status });
  return content;
}

// Resolves only for the latest call of its name, so that a slow reply cannot replace a newer one.
async function latest(name, promise) {
  const turn = (turns[name] = (turns[name] || 0) + 1);
  const result = await promise;
  return turn === turns[name] ? result : new Promise(() => {});
}

const handler = (action) => async (event) => {
  event?.preventDefault();
  byId("problem").hidden = true;
  try {
    await action(event);
  } catch (error) {
    // What the request's fields are called, and what to do on the command line, is of no use here.
    const text = error.message.replace(/^(body|query)[\w.]*: /, "").replace(/;? if they are one id.*/, ".")
      .replace(/^(where|boost|at_most) /, "The rule ");
    Object.assign(byId("problem"), { textContent: text, hidden: !text });
  }
};

const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function go(changes, replace = false) {
  const wanted = Object.entries({ ...address(), ...changes }).filter(([, value]) => value);
  history[replace ? "replaceState" : "pushState"](null, "", `#${new URLSearchParams(wanted)}`);
  return show();
}

// A what-if: entries that were added or rated anew, and `removed` ones.
function edits() {
  try {
    return JSON.parse(address().edits ?? "[]").filter((each) => each.item);
  } catch {
    return [];
  }
}

function edit(entry) {
  return go({ edits: JSON.stringify([entry, ...edits().filter((each) => each.item !== entry.item)]) });
}

function entries() {
  const changed = new Map(edits().map((each) => [each.item, each]));
  const had = new Set(state.stored.map((each) => each.item));
  const added = edits().filter((each) => !had.has(each.item));
  return [...added, ...state.stored.map((each) => ({ ...each, ...changed.get(each.item) }))].filter((each) => !each.removed);
}

const isStored = () => address().user && !edits().length;
const userPath = () => `users/${encodeURIComponent(address().user)}`;
const title = (entry) => element("span", { className: "name" }, entry.title);
const quiet = (text) => element("span", { className: "quiet" }, text);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const member = () => (state.member ? { client: state.member } : {});

function whatIf() {
  const events = entries().map(({ item, rating, weight, time }) => ({ item, rating, weight, time: time ?? 0 }));
  return { events, as_user: address().user, ...member() };
}

function itemButton(entry, action, ...children) {
  const button = element("button", { className: "item", type: "button", onclick: handler(action) }, ...children);
  button.dataset.item = entry.item;
  return element("li", {}, button);
}

function movement(item, place) {
  if (!state.places) return null;
  const gained = state.places.indexOf(item) - place;
  if (!state.places.includes(item)) return element("span", { className: "move" }, "new");
  const text = gained > 0 ? `up ${gained}` : `down ${-gained}`;
  return gained ? element("span", { className: gained > 0 ? "move" : "move down" }, text) : null;
}

async function showList() {
  const asked = address();
  const options = { ranker: byId("ranker").value, genre: asked.genre ? [asked.genre] : [], repeats: asked.repeats };
  for (const name of RULES) options[name] = (asked[name] ?? "").split(";").map((rule) => rule.trim()).filter(Boolean);
  const request = isStored() ? ask(`${userPath()}/recommendations`, options) : ask("recommendations", { ...whatIf(), ...options });
  const result = await latest("list", request), drawn = JSON.stringify(result.items);
  if (drawn !== state.drawn) {  // or opening an item would lose the marks of what has moved
    byId("list").replaceChildren(...result.items.map((entry, place) => {
      const predicted = entry.prediction === undefined ? "" : ` · predicted ${entry.prediction.toFixed(1)}`;
      const parts = [movement(entry.item, place), `${place + 1}. `, title(entry), quiet(entry.reason + predicted)];
      return itemButton(entry, () => open(entry.item), ...parts);
    }));
    Object.assign(state, { drawn, places: result.items.map((entry) => entry.item) });
  }
  byId("status").textContent = !result.items.length ? "No item is left to list."
    : !entries().length ? "With no history, these are the best sellers."
    : asked.user && edits().length ? "With your changes, which are not stored." : "Open an item to see why.";
}

function bars(heading, rows, text) {
  const largest = Math.max(...rows.map(([, value]) => Math.abs(value))) || 1;
  const lines = rows.map(([label, value]) => {
    const bar = element("div", { className: value < 0 ? "bar against" : "bar" });
    bar.style.width = `${(100 * Math.abs(value)) / largest}%`;
    return element("div", { className: "share" }, element("span", {}, label), element("div", {}, bar), element("span", {}, text(value)));
  });
  return rows.length ? [...(heading ? [element("h3", {}, heading)] : []), ...lines] : [];
}

function shareBars(shares) {
  const lifting = shares.filter((each) => each.share > 0), against = shares.filter((each) => each.share < 0).slice(-2);
  const sum = (some) => some.reduce((total, each) => total + each.share, 0);
  const whole = sum(lifting) || -sum(against), count = SHOWN_SHARES - against.length, rest = lifting.slice(count);
  const row = (each) => [each.rating === undefined ? each.title : `${each.title}, rated ${each.rating}`, each.share / whole];
  const rows = [...lifting.slice(0, count).map(row), ...(rest.length ? [[`${rest.length} more`, sum(rest) / whole]] : []), ...against.map(row)];
  return bars("What speaks for it in the history, out of 100%", rows, (share) => `${Math.round(100 * share)}%`);
}

function opinion(told) {
  const count = told.rated ?? told.had;
  const text = count == null ? "Too few of the most similar people have it to say more without giving them away."
    : "had" in told ? `${count} of the ${told.asked} most similar people have it in their history.`
    : `${count} of the ${told.asked} most similar people rated it, on average ${told.mean_rating.toFixed(1)}.`;
  const rows = (told.histogram ?? []).map((bar) => [`Rated ${bar.from}${bar.to === bar.from ? "" : ` to ${bar.to}`}`, bar.people]);
  return [element("h3", {}, "Similar people"), element("p", {}, text), ...bars(null, rows.reverse(), String)];
}

async function open(item) {
  await go({ item });
  byId("details").focus({ preventScroll: true });
  if (byId("details").offsetTop > byId("list").offsetTop) byId("details").scrollIntoView();
}

async function showItem(id) {
  const item = encodeURIComponent(id), ranker = byId("ranker").value;
  const [why, similar] = await latest("item", Promise.all([
    isStored() ? ask(`${userPath()}/explanations/${item}?ranker=${ranker}`) : ask("explanations", { item: id, ranker, ...whatIf() }),
    ask(`items/${item}/similar?${new URLSearchParams({ n: 5, ...member() })}`),
  ]));
  const predicted = why.prediction === undefined ? "" : `. Predicted rating: ${why.prediction.toFixed(1)}`;
  const buttons = [...byId("list").querySelectorAll("button")];
  const back = () => (buttons.find((each) => each.dataset.item === id) ?? byId("list-title")).focus();
  byId("details").replaceChildren(
    element("h2", {}, why.title),
    element("p", {}, `${why.ranking.reason}${predicted}.`),
    ...shareBars(why.ranking.contributions),
    ...opinion(why.opinion),
    element("h3", {}, "Similar items"),
    element("ul", {}, ...similar.items.map((other) => itemButton(other, () => open(other.item), other.title))),
    element("button", { id: "back", type: "button", onclick: back }, "Back to the list"),
  );
  for (const button of buttons) button.ariaCurrent = button.dataset.item === id ? "true" : null;
}

function historyRow(entry, place) {
  const [min, max] = state.run.scale ?? [];
  const rating = !state.run.scale ? null : element("input", {
    type: "number", min, max, step: max - min > 2 && max - min < 10 ? 0.5 : "any", value: entry.rating,
    ariaLabel: `Rating of ${entry.title}`,
    onchange: handler(() => {
      const isEmpty = rating.value === "";
      rating.value = isEmpty ? entry.rating : Math.min(Math.max(Number(rating.value), min), max);
      return isEmpty ? null : edit({ ...entry, rating: Number(rating.value) });
    }),
  });
  const remove = handler(async (event) => {
    if (event.detail > 1) return;  // the second click of a double click lands on the next row
    await edit({ item: entry.item, removed: true });
    const buttons = byId("history").querySelectorAll("button");
    (buttons[Math.min(place, buttons.length - 1)] ?? byId("search")).focus();
  });
  const button = element("button", { type: "button", ariaLabel: `Remove ${entry.title}`, onclick: remove }, "Remove");
  return element("li", {}, element("span", {}, entry.title), rating, button);
}

function showHistory() {
  const all = entries(), words = byId("within").value.toLowerCase(), focused = document.activeElement.ariaLabel;
  const found = all.filter((each) => each.title.toLowerCase().includes(words));
  byId("history-title").textContent = `History: ${all.length} item(s)`;
  byId("history").replaceChildren(...found.slice(0, state.shown).map(historyRow));
  [...byId("history").querySelectorAll("input, button")].find((each) => each.ariaLabel === focused)?.focus();
  byId("within").hidden = all.length <= HISTORY_PAGE && !words;
  byId("more").hidden = found.length <= state.shown;
  byId("undo").hidden = !edits().length;
}

function showRun(asked) {
  const { rankers, titles, genres, clients, attributes } = state.run;
  byId("ranker").replaceChildren(...rankers.map((name) => new Option(titles[name], name)));
  byId("genre").replaceChildren(new Option("any", ""), ...genres.map((name) => new Option(name)));
  byId("client").replaceChildren(new Option("the member that fits the history", ""), ...clients.map((name) => new Option(name)));
  for (const name of FIELDS) byId(name).value = asked[name] ?? "";
  byId("ranker").value = rankers.includes(asked.ranker) ? asked.ranker : state.run.default;
  byId("genre-label").hidden = !genres.length;
  byId("client-label").hidden = clients.length < 2 || Boolean(asked.user);
  byId("repeats-label").hidden = Boolean(state.run.scale);
  byId("attributes").textContent = `Items have: ${attributes.join(", ") || "no attributes"}. Part several rules with a semicolon.`;
  byId("rules").open ||= RULES.some((name) => asked[name]);
}

async function showResults() {
  const { arms, differences } = await latest("results", ask("results"));
  const line = (arm) => `${state.run.titles[arm.arm] ?? arm.arm}: ${percent(arm.rate)} of ${arm.lists} lists (${arm.interval.map(percent).join(" to ")})`;
  const verdict = ({ arms: [first, second], interval }) => (interval[0] > 0 ? `${first} does better than ${second}.` : `No difference is shown between ${first} and ${second}.`);
  byId("results").hidden = !arms.length;
  byId("results").replaceChildren(
    element("h2", {}, "Lists that led to an event"), quiet("With 95% intervals, over users."),
    ...[...arms.map(line), ...differences.map(verdict)].map((text) => element("p", {}, text)),
  );
}

async function storedUser(user) {
  return ask(userPath()).catch((error) => {
    throw error.status === 404 ? new Error(`There is no user “${user}”. Check the id, or be a visitor.`) : error;
  });
}

function clear(...ids) {
  for (const id of ids) byId(id).replaceChildren();
  Object.assign(state, { drawn: null, places: null });
}

async function show() {
  const asked = address();
  state.run = await latest("show", ask("run"));  // each time, since the model may have changed
  byId("key-form").hidden = true;
  document.querySelector("main").hidden = false;
  showRun(asked);
  if (asked.user !== state.user) {
    clear("list", "details", "history", "status");
    Object.assign(state, { user: asked.user, stored: [], shown: HISTORY_PAGE });
    byId("within").value = "";
    byId("history-title").textContent = "History";
  }
  byId("who").textContent = asked.user ? `User ${asked.user}` : "A visitor";
  byId("user").value = asked.user ?? "";
  try {
    const held = asked.user ? await latest("show", storedUser(asked.user)) : { history: [] };
    state.stored = held.history.sort((a, b) => (b.rating ?? 0) - (a.rating ?? 0) || b.time - a.time);
    state.member = state.run.clients.length ? held.client ?? asked.client : null;
    showHistory();
    await showList();
  } catch (error) {
    clear("list", "details", "status");
    throw error;
  }
  const item = asked.item ?? state.places[0];
  await (item === undefined ? byId("details").replaceChildren() : showItem(item).catch((error) => {
    byId("details").replaceChildren();
    throw error;
  }));
}

async function search() {
  const query = byId("search").value.trim();
  const found = await latest("search", query ? ask(`items?${new URLSearchParams({ q: query, n: 6, ...member() })}`) : { items: [] });
  byId("found").replaceChildren(...found.items.map((entry) => itemButton(entry, () => {
    // It happens just after the history's end, which may lie years back.
    const last = entries().reduce((most, each) => Math.max(most, each.time ?? 0), 0);
    byId("search").value = "";
    byId("found").replaceChildren();
    byId("search").focus();
    return edit({ item: entry.item, title: entry.title, rating: state.run.scale?.[1], time: last ? last + 60 : state.run.latest ?? 1 });
  }, `Add ${entry.title}`)));
  if (query && !found.items.length) byId("found").append(element("li", {}, quiet("No title has those words.")));
}

async function suggestUsers() {
  const found = await latest("users", ask(`users?${new URLSearchParams({ q: byId("user").value })}`));
  byId("users").replaceChildren(...found.users.map((user) => element("option", { value: user })));
}

const start = () => show().then(() => Promise.all([suggestUsers(), showResults()]));
const become = (user) => go({ user, edits: "", item: "" });

byId("key-form").onsubmit = handler(() => {
  sessionStorage.setItem("key", byId("key").value.trim());
  return start();
});
byId("user-form").onsubmit = handler(() => become(byId("user").value.trim()));
byId("visitor").onclick = handler(() => become(""));
byId("undo").onclick = handler(() => go({ edits: "" }));
byId("skip").onclick = handler(() => byId("list-title").focus());
byId("user").oninput = handler(suggestUsers);
byId("search").oninput = handler(search);
byId("within").oninput = showHistory;
byId("more").onclick = () => {
  state.shown *= 4;
  showHistory();
};
for (const name of ["ranker", "genre", "client"]) byId(name).onchange = handler(() => go({ [name]: byId(name).value, item: "" }));
byId("rules-form").onsubmit = handler(() => go(Object.fromEntries([...RULES, "repeats"].map((name) => [name, byId(name).value]))));
window.onpopstate = handler(show);
document.onvisibilitychange = handler(() => (document.hidden ? null : start()));
handler(start)();
