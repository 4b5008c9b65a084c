"use strict";
// Titles and ids reach the page only as text nodes.

const RANKERS = {
  guard: "GUARD's formula", graph: "the item graph", rating: "predicted rating", popularity: "popularity",
};
const SHOWN_SHARES = 6;
const state = { key: "", run: null, user: null, edited: false, history: [], heldOut: [], places: null, open: null };
const turns = {};
const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child !== null));
  return made;
}

async function ask(path, body) {
  const headers = { "X-API-Key": state.key, "Content-Type": "application/json" };
  const reply = await fetch(`v1/${path}`, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers });
  const content = await reply.json();
  if (reply.status === 401) {
    byId("key-form").hidden = false;
    byId("key").focus();
    throw new Error(state.key ? "That key is not right." : "");
  }
  if (!reply.ok) throw new Error(content.detail);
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
    Object.assign(byId("problem"), { textContent: error.message, hidden: !error.message });
  }
};

const isStored = () => state.user !== null && !state.edited;
const userPath = () => `users/${encodeURIComponent(state.user)}`;
const events = () => state.history.map(({ item, rating, weight, time }) => ({ item, rating, weight, time: time ?? 0 }));
const title = (entry) => element("span", { className: "name" }, entry.title);
const quiet = (text) => element("span", { className: "quiet" }, text);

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
  const ranker = byId("ranker").value, genre = byId("genre").value;
  const request = isStored()
    ? ask(`${userPath()}/recommendations?${new URLSearchParams(genre ? { ranker, genre } : { ranker })}`)
    : ask("recommendations", { events: events(), exclude: state.heldOut, ranker, genre: genre ? [genre] : [] });
  const result = await latest("list", request);
  byId("list").replaceChildren(...result.items.map((entry, place) => {
    const predicted = entry.prediction === undefined ? "" : ` · predicted ${entry.prediction.toFixed(1)}`;
    const parts = [movement(entry.item, place), `${place + 1}. `, title(entry), quiet(entry.reason + predicted)];
    return itemButton(entry, () => showItem(entry, true), ...parts);
  }));
  state.places = result.items.map((entry) => entry.item);
  byId("status").textContent = !result.items.length ? "No item is left to list."
    : !state.history.length ? "With no history, these are popular items."
    : state.edited && state.user !== null ? "With your changes, which are not stored." : "Open an item to see why.";
  if (state.open ?? result.items[0]) await showItem(state.open ?? result.items[0], false);
}

function bars(heading, rows, digits) {
  const largest = Math.max(...rows.map(([, value]) => Math.abs(value))) || 1;
  const lines = rows.map(([label, value]) => {
    const bar = element("div", { className: value < 0 ? "bar against" : "bar" });
    bar.style.width = `${(100 * Math.abs(value)) / largest}%`;
    const shown = (digits && value > 0 ? "+" : "") + value.toFixed(digits);
    return element("div", { className: "share" }, element("span", {}, label), element("div", {}, bar), element("span", {}, shown));
  });
  return rows.length ? [...(heading ? [element("h3", {}, heading)] : []), ...lines] : [];
}

function shareRows(shares) {
  const against = shares.filter((each) => each.share < 0).slice(-2);
  const label = (each) => (each.rating === undefined ? each.title : `${each.title}, rated ${each.rating}`);
  const lifting = shares.filter((each) => each.share > 0).slice(0, SHOWN_SHARES - against.length);
  return [...lifting, ...against].map((each) => [label(each), each.share]);
}

function opinion(told) {
  const count = told.rated ?? told.had;
  const text = count == null ? "Too few of the most similar people have it to say more without giving them away."
    : "had" in told ? `${count} of the ${told.asked} most similar people have it in their history.`
    : `${count} of the ${told.asked} most similar people rated it, on average ${told.mean_rating.toFixed(1)}.`;
  const rows = (told.histogram ?? []).map((bar) => [`Rated ${bar.from}${bar.to === bar.from ? "" : ` to ${bar.to}`}`, bar.people]);
  return [element("h3", {}, "Similar people"), element("p", {}, text), ...bars(null, rows.reverse(), 0)];
}

async function showItem(entry, chosen) {
  const item = encodeURIComponent(entry.item), ranker = byId("ranker").value;
  const [why, similar] = await latest("item", Promise.all([
    isStored() ? ask(`${userPath()}/explanations/${item}?ranker=${ranker}`)
      : ask("explanations", { item: entry.item, events: events(), ranker }),
    ask(`items/${item}/similar?n=5`),
  ]));
  const predicted = why.prediction === undefined ? "" : `. Predicted rating: ${why.prediction.toFixed(1)}`;
  byId("details").replaceChildren(
    element("h2", {}, why.title),
    element("p", {}, `${why.ranking.reason}${predicted}.`),
    ...bars("Shares: what each item of the history adds to its score", shareRows(why.ranking.contributions), 2),
    ...opinion(why.opinion),
    element("h3", {}, "Similar items"),
    element("ul", {}, ...similar.items.map((other) => itemButton(other, () => showItem(other, true), other.title))),
  );
  for (const button of byId("list").querySelectorAll("button")) {
    button.ariaCurrent = button.dataset.item === entry.item ? "true" : null;
  }
  if (chosen) {
    state.open = entry;
    byId("details").focus();
  }
}

function edited() {
  state.edited = true;
  return showList();
}

function showHistory() {
  byId("history-title").textContent = `History: ${state.history.length} item(s)`;
  byId("history").replaceChildren(...state.history.map((entry) => {
    const [min, max] = state.run.scale ?? [];
    const rating = !state.run.scale ? null : element("input", {
      type: "number", min, max, step: max - min > 2 && max - min < 10 ? 0.5 : "any", value: entry.rating,
      ariaLabel: `Rating of ${entry.title}`,
      onchange: handler(() => {
        rating.value = entry.rating = Math.min(Math.max(Number(rating.value), min), max);
        return edited();
      }),
    });
    const remove = handler(() => {
      const place = state.history.indexOf(entry);
      state.history.splice(place, 1);
      showHistory();
      (byId("history").querySelectorAll("button")[Math.min(place, state.history.length - 1)] ?? byId("search")).focus();
      return edited();
    });
    const button = element("button", { type: "button", ariaLabel: `Remove ${entry.title}`, onclick: remove }, "Remove");
    return element("li", {}, element("span", {}, entry.title), rating, button);
  }));
}

async function become(user) {
  const held = user === null ? { history: [], held_out: [] } : await ask(`users/${encodeURIComponent(user)}`);
  const history = held.history.sort((a, b) => (b.rating ?? 0) - (a.rating ?? 0) || b.time - a.time);
  const heldOut = held.held_out.map((each) => each.item).filter((item) => item !== null);
  Object.assign(state, { user, edited: false, history, heldOut, places: null, open: null });
  byId("who").textContent = user === null ? "A visitor" : `User ${user}`;
  showHistory();
  await showList();
}

async function search() {
  const query = byId("search").value.trim();
  const found = await latest("search", query ? ask(`items?${new URLSearchParams({ q: query, n: 6 })}`) : { items: [] });
  byId("found").replaceChildren(...found.items.map((entry) => itemButton(entry, () => {
    const added = { ...entry, rating: state.run.scale?.[1], time: Date.now() / 1000 };
    state.history = [added, ...state.history.filter((each) => each.item !== entry.item)];
    byId("search").value = "";
    byId("found").replaceChildren();
    byId("search").focus();
    showHistory();
    return edited();
  }, `Add ${entry.title}`)));
  if (query && !found.items.length) byId("found").append(element("li", {}, quiet("No title has those words.")));
}

async function suggestUsers() {
  const found = await latest("users", ask(`users?${new URLSearchParams({ q: byId("user").value })}`));
  byId("users").replaceChildren(...found.users.map((user) => element("option", { value: user })));
}

async function start() {
  state.run = await ask("run");
  byId("key-form").hidden = true;
  document.querySelector("main").hidden = false;
  byId("ranker").replaceChildren(...state.run.rankers.map((name) => new Option(RANKERS[name], name)));
  byId("ranker").value = state.run.default;
  byId("genre").replaceChildren(new Option("any", ""), ...state.run.genres.map((name) => new Option(name)));
  byId("genre-label").hidden = !state.run.genres.length;
  await Promise.all([become(null), suggestUsers()]);
}

byId("key-form").onsubmit = handler(() => {
  state.key = byId("key").value.trim();
  return start();
});
byId("user-form").onsubmit = handler(() => become(byId("user").value.trim()));
byId("visitor").onclick = handler(() => become(null));
byId("user").oninput = handler(suggestUsers);
byId("search").oninput = handler(search);
byId("ranker").onchange = byId("genre").onchange = handler(showList);
handler(start)();
