// A user's history, and the what-if that is made of it.

import { address, go, listIn } from "./page-address.js";
import { byId, counted, date, element, facts, handler, itemButton, quiet } from "./page-parts.js";
import { latest, query } from "./page-service.js";

const HISTORY_PAGE = 8, FOUND_PAGE = 6, MOST_FOUND = 1000;
const FIRST_DATE = 1e8;  // a smaller time only gives the order
const state = { run: null, user: null, stored: [], history: new Map(), shown: HISTORY_PAGE };

// At most one for an item: it is `removed`, rated anew, or on events had once more.
export const edits = () => listIn("edits", "item");

function edit(entry) {
  return go({ edits: JSON.stringify([entry, ...edits().filter((each) => each.item !== entry.item)]) });
}

// The stored rows one by one, since their order and times shape the list, and then the edits.
function rows() {
  const gone = new Set(edits().filter((each) => each.removed || state.run.scale).map((each) => each.item));
  return [...state.stored.filter((each) => !gone.has(each.item)), ...edits().filter((each) => !each.removed).reverse()];
}

export function whatIf() {
  const events = rows().map(({ item, rating, weight, time }) => ({ item, rating, weight, time: time ?? 0 }));
  return { events, as_user: address().user, client: state.run.client || undefined };
}

// One for each item, the latest first. What is `had` of a stored item is as the service says it.
function entries() {
  const byItem = new Map();
  for (const row of rows()) byItem.set(row.item, { ...row, time: Math.max(byItem.get(row.item)?.time ?? 0, row.time ?? 0) });
  return [...byItem.values()].sort((a, b) => b.time - a.time);
}

function when({ item, time }) {
  if (state.run.scale) return time >= FIRST_DATE ? `Rated on ${date(time)}` : "";
  const stored = state.history.get(item), isAdded = edits().some((each) => each.item === item);
  if (!stored) return isAdded ? "Added by you" : "Returned, so it does not count";
  return `Had ${stored.had ?? "since the last training"}${isAdded ? ", and added again by you" : ""}`;
}

function historyRow(entry, place) {
  const [min, max] = state.run.scale ?? [], { item, title, time } = entry;
  const rating = !state.run.scale ? null : element("input", {
    type: "number", min, max, step: max - min > 2 && max - min < 10 ? 0.5 : "any", value: entry.rating,
    ariaLabel: `Rating of ${entry.title}`,
    onchange: handler(() => {
      const isEmpty = rating.value === "";
      rating.value = isEmpty ? entry.rating : Math.min(Math.max(Number(rating.value), min), max);
      return isEmpty ? null : edit({ item, title, time, rating: Number(rating.value) });
    }),
  });
  const remove = handler(async (event) => {
    if (event.detail > 1) return;  // the second click of a double click lands on the next row
    await edit({ item: entry.item, removed: true });
    const buttons = byId("history").querySelectorAll("button");
    (buttons[Math.min(place, buttons.length - 1)] ?? byId("search")).focus();
  });
  const button = element("button", { type: "button", ariaLabel: `Remove ${entry.title}`, onclick: remove }, "Remove");
  return element("li", {}, element("span", {}, title, quiet([when(entry), `id ${item}`].filter(Boolean).join(" · "))), rating, button);
}

function draw() {
  const all = entries(), words = byId("within").value.toLowerCase(), focused = document.activeElement.ariaLabel;
  const found = all.filter((each) => (each.title ?? "").toLowerCase().includes(words));
  byId("history-title").textContent = all.length ? `History of ${counted(all.length, "item")}` : "No history yet";
  const shown = found.slice(0, state.shown), drawn = JSON.stringify([state.user, shown.map((each) => each.item).sort()]);
  const isTyping = document.activeElement.matches("#history input") && drawn === byId("history").drawn;
  if (!isTyping) {  // or a slow reply would replace the field under their fingers
    byId("history").replaceChildren(...shown.map(historyRow));
    [...byId("history").querySelectorAll("input, button")].find((each) => each.ariaLabel === focused)?.focus();
  }
  byId("history").drawn = drawn;
  byId("within").hidden = all.length <= HISTORY_PAGE && !words;
  byId("more").hidden = found.length <= state.shown;
  byId("undo").hidden = !edits().length;
}

// `held` is the user's export. A visitor has none.
export function showHistory(run, held) {
  if (held?.user !== state.user || run.client !== state.run?.client) {
    state.shown = HISTORY_PAGE;
    byId("within").value = "";
    endSearch();
  }
  Object.assign(state, { run, user: held?.user, stored: held?.rows ?? [] });
  state.history = new Map((held?.history ?? []).map((each) => [each.item, each]));
  const had = new Set(state.stored.map((each) => each.item));
  const left = (held?.held_out ?? []).filter((each) => !had.has(each.item)).length;
  byId("held-out").textContent = !left ? ""
    : `It leaves out ${counted(left, run.scale ? "rating" : "item")} that ${left === 1 ? "was" : "were"} held out to test the model.`;
  draw();
}

export function clearHistory() {
  Object.assign(state, { user: null, stored: [] });
  for (const id of ["history", "held-out"]) byId(id).replaceChildren();
  for (const id of ["within", "more", "undo"]) byId(id).hidden = true;
  byId("history-title").textContent = "History";
}

function endSearch() {
  byId("search").value = "";
  return search(FOUND_PAGE);
}

function add({ item, title }) {
  // It happens just after the history's end, which may lie years back.
  const last = rows().reduce((most, each) => Math.max(most, each.time ?? 0), 0);
  endSearch();
  byId("search").focus();
  return edit({ item, title, rating: state.run.scale?.[1], time: last ? last + 60 : state.run.latest ?? 1 });
}

async function search(count) {
  const words = byId("search").value.trim();
  const found = await latest("search", words ? query("items", [["q", words], ["n", count], ["client", state.run.client]]) : { items: [] });
  byId("found").replaceChildren(...found.items.map((entry) => itemButton(entry, () => add(entry), `Add ${entry.title}`, facts(entry))));
  if (words && !found.items.length) byId("found").append(element("li", {}, quiet("No title has those words.")));
  byId("more-found").hidden = !found.more || count === MOST_FOUND;
}

byId("search").oninput = handler(() => search(FOUND_PAGE));
byId("more-found").onclick = handler(async () => {
  const shown = byId("found").children.length;
  await search(Math.min(4 * shown, MOST_FOUND));
  byId("found").querySelectorAll("button")[shown]?.focus();
});
byId("within").oninput = draw;
byId("more").onclick = () => {
  const shown = state.shown;
  state.shown *= 4;
  draw();
  byId("history").children[shown].querySelector("input, button").focus();
};
byId("undo").onclick = handler(() => {
  byId("history-title").focus();  // the button is about to go
  return go({ edits: "" });
});
