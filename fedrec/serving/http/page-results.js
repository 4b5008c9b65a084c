// The A/B result, which keeps itself fresh.

import { byId, counted, date, element, quiet } from "./page-parts.js";
import { ask, latest } from "./page-service.js";

const REFRESH_MS = 5000;
const COLUMNS = ["Ranked by", "Users", "Lists", "Led to an event", "Rate (95% interval)"];
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const moment = (seconds) => date(seconds, { timeStyle: "short" });
let timer;

function verdict({ arms: [first, second], difference, interval }, name) {
  if (interval[0] <= 0) return `No difference is shown yet between ${name(first)} and ${name(second)}.`;
  return `${name(first)} does better than ${name(second)}, by ${(100 * difference).toFixed(1)} points.`;
}

function period({ arms, first, last }) {
  const lists = counted(arms.reduce((sum, arm) => sum + arm.lists, 0), "list");
  return `${lists} served${first ? ` from ${moment(first)}` : ""}${last ? ` until ${moment(last)} UTC` : ""}.`;
}

function draw(found, titles) {
  const name = (arm) => `“${titles[arm] ?? arm}”`, isTest = found.experiment !== "none";
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell.toLocaleString("en"))));
  const rate = (arm) => `${percent(arm.rate)} (${arm.interval.map(percent).join(" to ")})`;
  const lines = found.arms.map((arm) => row("td", [titles[arm.arm] ?? arm.arm, arm.users, arm.lists, arm.clicks, rate(arm)]));
  byId("results").hidden = !isTest && !lines.length;
  byId("results").replaceChildren(
    element("h2", {}, isTest ? "The A/B test" : "Lists that led to an event"),
    ...found.differences.map((each) => element("p", { className: "name" }, verdict(each, name))),
    ...(lines.length ? [element("table", {}, row("th", COLUMNS), ...lines), quiet(period(found))] : [quiet("No list has been served yet.")]),
  );
}

// It never fails: the rest of the page is of use without it.
export async function showResults(titles) {
  clearTimeout(timer);
  try {
    const found = await latest("results", ask("results")), drawn = JSON.stringify(found);
    if (drawn !== byId("results").drawn) draw(found, titles);  // or a reader would lose their selection
    byId("results").drawn = drawn;
  } catch (error) {
    byId("results").drawn = null;
    byId("results").replaceChildren(quiet(`The results cannot be shown. ${error.message}`));
    if (!byId("key-form").hidden) return;
  }
  clearTimeout(timer);
  timer = setTimeout(() => document.hidden || showResults(titles), REFRESH_MS);
}
