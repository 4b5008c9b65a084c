// A merchant's rules: picked from lists, shown as sentences, and sent in the service's syntax.

import { go, listIn } from "./page-address.js";
import { byId, element, handler, inOrder, offer } from "./page-parts.js";

const SIGNS = { "<": "is under", "<=": "is at most", ">": "is over", ">=": "is at least", "=": "is", "!=": "is not" };
const DATE_SIGNS = { ...SIGNS, "<": "is before", "<=": "is on or before", ">": "is after", ">=": "is on or after" };
const MOST_CHOICES = 200;  // the service names no more of an attribute's values
let run;

const signsOf = (name) => (run.dated.includes(name) ? DATE_SIGNS : SIGNS);
export const rules = () => listIn("rules", "name");
const change = (all) => go({ rules: all.length ? JSON.stringify(all) : "" });

export function ruleOptions(chosen) {
  const written = (kind, write) => chosen.filter((rule) => rule.kind === kind).map(write);
  const condition = ({ name, sign, value }) => name + sign + value;
  return {
    where: written("where", condition),
    boost: written("boost", (rule) => `${condition(rule)}:${rule.number}`),
    at_most: written("at_most", (rule) => `${rule.name}:${rule.number}`),
  };
}

function sentence({ kind, name, sign, value, number }) {
  if (kind === "at_most") return `At most ${number} with the same ${name}`;
  const condition = `where ${name} ${signsOf(name)[sign]} ${value}`;
  return kind === "boost" ? `Boost items ${condition}, by a factor of ${number}` : `Only items ${condition}`;
}

function showForm() {
  const kind = byId("kind").value, name = byId("attribute").value, isNumeric = run.numeric.includes(name);
  const values = [...run.values[name] ?? []].sort(inOrder).map((value) => [value, value]);
  const isDate = run.dated.includes(name), isOrdered = isNumeric || isDate;
  const isPicked = !isOrdered && values.length < MOST_CHOICES, compares = kind !== "at_most";
  offer(byId("sign"), Object.entries(signsOf(name)).slice(isOrdered ? 0 : -2));
  offer(byId(isPicked ? "choice" : "values"), values);
  byId("value").type = isNumeric ? "number" : isDate ? "date" : "text";
  const shown = { sign: compares, choice: compares && isPicked, value: compares && !isPicked, factor: kind === "boost", most: !compares };
  for (const [id, isShown] of Object.entries(shown)) byId(id).disabled = byId(id).parentElement.hidden = !isShown;
}

function ruleRow(rule, place) {
  const onclick = handler(() => {
    byId("list-title").focus();  // the button is about to go
    return change(rules().filter((_, other) => other !== place));
  });
  const button = element("button", { type: "button", ariaLabel: `Remove the rule: ${sentence(rule)}`, onclick }, "Remove");
  return element("li", {}, element("span", {}, sentence(rule)), button);
}

export function showRules(described) {
  run = described;
  byId("rules").hidden = !run.attributes.length;
  offer(byId("attribute"), run.attributes.map((name) => [name, name]));
  showForm();
  byId("applied").replaceChildren(...rules().map(ruleRow));
}

byId("kind").onchange = byId("attribute").onchange = showForm;
byId("rules-form").onsubmit = handler(() => {
  const given = (...ids) => ids.map(byId).find((field) => !field.disabled)?.value;
  const rule = { kind: given("kind"), name: given("attribute"), sign: given("sign"), value: given("choice", "value"), number: given("factor", "most"), member: run.client };
  return change([...rules().filter((other) => sentence(other) !== sentence(rule)), rule]);
});
