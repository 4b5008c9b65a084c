// The list, and what has moved in it.

import { address } from "./page-address.js";
import { open } from "./page-item.js";
import { byId, element, facts, itemButton, quiet } from "./page-parts.js";
import { ruleOptions, rules } from "./page-rules.js";
import { ask, described, latest, userPath } from "./page-service.js";

const state = { drawn: null, places: null };

function movement(item, place) {
  if (!state.places) return null;
  const gained = state.places.indexOf(item) - place;
  if (!state.places.includes(item)) return element("span", { className: "move" }, "new");
  const text = gained > 0 ? `up ${gained}` : `down ${-gained}`;
  return gained ? element("span", { className: gained > 0 ? "move" : "move down" }, text) : null;
}

// Gives the ids that it shows. It names its ranker, so that the service does not count it as served.
export async function showList({ user, member, ranker, changed }) {
  const { genre, repeats } = address();
  async function listUnder(chosen) {
    const options = { ranker, genre: genre ? [genre] : [], repeats, ...ruleOptions(chosen) };
    const request = changed ? ask("recommendations", { ...changed, ...options }) : ask(`${userPath(user)}/recommendations`, options);
    return (await latest("list", request)).items;
  }
  // A rule that was made for another member may name what this one does not have.
  const own = rules().filter((rule) => (rule.member ?? member) === member), hasOthers = own.length < rules().length;
  let listed = await listUnder(rules()).catch((error) => (hasOthers && error.status ? [] : Promise.reject(error)));
  byId("set-aside").hidden = !hasOthers || listed.length > 0;
  if (!byId("set-aside").hidden) listed = await listUnder(own);
  const items = await latest("list", described(listed, member));
  const wanted = [...rules().map((rule) => rule.name), ...(genre ? ["genre"] : [])];
  const drawn = JSON.stringify([listed, [...items], wanted]);
  if (drawn !== state.drawn) {  // or opening an item would lose the marks of what has moved
    byId("list").replaceChildren(...listed.map((entry, place) => {
      const predicted = entry.prediction === undefined ? "" : ` · predicted ${entry.prediction.toFixed(1)}`;
      const title = element("span", { className: "name" }, entry.title);
      const parts = [movement(entry.item, place), `${place + 1}. `, title, facts(items.get(entry.item), wanted), quiet(entry.reason + predicted)];
      return itemButton(entry, () => open(entry.item), ...parts);
    }));
    Object.assign(state, { drawn, places: listed.map((entry) => entry.item) });
  }
  return state.places;
}

export function clearList() {
  for (const name of ["list", "item"]) latest(name, null);  // a reply that is on its way is dropped
  for (const id of ["list", "details", "status"]) byId(id).replaceChildren();
  Object.assign(state, { drawn: null, places: null });
}
