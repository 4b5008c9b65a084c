// One item: what it is, and why it is in the list.

import { go } from "./page-address.js";
import { byId, element, facts, itemButton } from "./page-parts.js";
import { ask, described, latest, query, userPath } from "./page-service.js";

const SHOWN_SHARES = 6;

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
  const visible = rows.filter(([, share]) => Math.abs(share) >= 0.005);
  return bars((lifting.length ? "What in the history speaks for it" : "What in the history speaks against it"), visible, (share) => `${Math.round(100 * share)}%`);
}

function opinion({ opinion: told, in_common: inCommon }) {
  if (!told?.asked) return [];
  const count = told.rated ?? told.had;
  const text = count == null ? "Too few of the most similar people have it to say more without giving them away."
    : "had" in told ? `${count} of the ${told.asked} most similar people have it in their history.`
    : `${count} of the ${told.asked} most similar people rated it, on average ${told.mean_rating.toFixed(1)}.`;
  const rows = (told.histogram ?? []).map((bar) => [`Rated ${bar.from}${bar.to === bar.from ? "" : ` to ${bar.to}`}`, bar.people]);
  const sentences = [inCommon, text].filter(Boolean).map((each) => element("p", {}, each));
  return [element("h3", {}, "Similar people"), ...sentences, ...bars(null, rows.reverse(), String)];
}

export async function open(item) {
  await go({ item });
  byId("details").focus({ preventScroll: true });
  if (byId("details").offsetTop > byId("list").offsetTop) byId("details").scrollIntoView();
}

// `changed` is the what-if, unless the user's stored history is meant.
export async function showItem(id, { user, member, ranker, changed, hasHistory }) {
  const item = encodeURIComponent(id);
  const [why, similar] = await latest("item", Promise.all([
    changed ? ask("explanations", { item: id, ranker, ...changed }) : query(`${userPath(user)}/explanations/${item}`, [["ranker", ranker]]),
    query(`items/${item}/similar`, [["n", 5], ["client", member]]),
  ]));
  const items = await latest("item", described([{ item: id }, ...similar.items], member));
  const predicted = why.prediction === undefined ? "" : `. Predicted rating: ${why.prediction.toFixed(1)}`;
  const buttons = [...byId("list").querySelectorAll("button")];
  const back = () => (buttons.find((each) => each.dataset.item === id) ?? byId("list-title")).focus();
  byId("details").replaceChildren(
    element("h2", {}, why.title),
    element("p", {}, facts(items.get(id), ["genre"], Infinity)),
    element("p", {}, `${why.ranking.reason}${predicted}.`),
    ...shareBars(why.ranking.contributions),
    ...(hasHistory ? opinion(why) : []),
    element("h3", {}, "Similar items"),
    element("ul", {}, ...similar.items.map((other) => itemButton(other, () => open(other.item), other.title, facts(items.get(other.item))))),
    element("button", { id: "back", type: "button", onclick: back }, "Back to the list"),
  );
  for (const button of buttons) button.ariaCurrent = button.dataset.item === id ? "true" : null;
}
