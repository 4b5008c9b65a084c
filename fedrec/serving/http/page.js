// Draws what the address asks for: whose list, of which member, and by which ranker.

import { address, drawWith, go } from "./page-address.js";
import { clearHistory, edits, showHistory, whatIf } from "./page-history.js";
import { showItem } from "./page-item.js";
import { clearList, showList } from "./page-list.js";
import { byId, element, handler, offer } from "./page-parts.js";
import { showResults } from "./page-results.js";
import { showRules } from "./page-rules.js";
import { ask, latest, query, userPath } from "./page-service.js";

const FIELDS = ["ranker", "genre", "member", "repeats"];
let shownUser;

// Asked each time, since the model may have changed and the user may be forgotten.
async function fetched({ user, member }) {
  const unlessUnknown = (error) => (error.status === 404 ? null : Promise.reject(error));
  const [held, given] = user ? await Promise.all([ask(userPath(user)).catch(unlessUnknown), ask(`${userPath(user)}/arm`)]) : [];
  const run = await query("run", [["client", user ? held?.client : member]]).catch(unlessUnknown) ?? await ask("run");
  return { held, arm: given?.arm, run };
}

function showChoices(run, asked, arm) {
  const { rankers, titles, genres, clients } = run;
  offer(byId("ranker"), rankers.map((name) => [name, titles[name]]));
  offer(byId("genre"), [["", "any"], ...genres.map((name) => [name, name])]);
  offer(byId("member"), clients.map((name) => [name, name]));
  byId("ranker").value = rankers.includes(asked.ranker) ? asked.ranker : arm ?? run.default;
  byId("member").value = run.client;
  for (const name of ["genre", "repeats", "user"]) byId(name).value = asked[name] ?? "";
  byId("genre-label").hidden = !genres.length;
  byId("member-label").hidden = clients.length < 2 || Boolean(asked.user);
  byId("repeats-label").hidden = Boolean(run.scale);
}

function status({ user, ranker, changed, hasHistory }, listed, arm, titles) {
  const what = !listed.length ? "No item is left to list."
    : !hasHistory ? "With no history, these are the best sellers."
    : user && changed ? "This is the list with your changes, which are not stored." : "Open an item to see why.";
  if (!arm) return what;
  return `In the A/B test this user gets “${titles[arm]}”${arm === ranker ? "" : ", not the ranker shown here"}. ${what}`;
}

async function show() {
  const asked = address(), { user } = asked, { held, arm, run } = await latest("show", fetched(asked));
  byId("key-form").hidden = true;
  document.querySelector("main").hidden = false;
  showResults(run.titles);
  showChoices(run, asked, arm);
  showRules(run);
  if (user !== shownUser || held === null) clearList();
  shownUser = user;
  byId("who").textContent = !user ? "A visitor" : `User ${user}${held && run.clients.length > 1 ? `, of the member ${run.client}` : ""}`;
  byId("search").disabled = held === null;
  if (held === null) {
    clearHistory();
    throw new Error(`There is no user “${user}”. Check the id, or be a visitor.`);
  }
  showHistory(run, held);
  const history = whatIf(), changed = user && !edits().length ? null : history;
  const whose = { user, member: run.client, ranker: byId("ranker").value, changed, hasHistory: history.events.length > 0 };
  const listed = await showList(whose).catch((error) => {
    clearList();
    throw error;
  });
  byId("status").textContent = status(whose, listed, arm, run.titles);
  const item = asked.item ?? listed[0];
  await (item === undefined ? byId("details").replaceChildren() : showItem(item, whose).catch((error) => {
    byId("details").replaceChildren();
    throw error;
  }));
}

async function suggestUsers() {
  const found = await latest("users", query("users", [["q", byId("user").value]]));
  byId("users").replaceChildren(...found.users.map((user) => element("option", { value: user })));
}

const start = () => show().then(suggestUsers);
const become = (user) => go({ user, edits: "", item: "", ranker: "" });

drawWith(show);
byId("key-form").onsubmit = handler(() => {
  sessionStorage.setItem("key", byId("key").value.trim());
  return start();
});
byId("user-form").onsubmit = handler(() => become(byId("user").value.trim()));
byId("visitor").onclick = handler(() => go({ user: "", edits: "", item: "", ranker: "", member: byId("member").value }));
byId("skip").onclick = handler(() => byId("list-title").focus());
byId("user").oninput = handler(suggestUsers);
for (const name of FIELDS) {
  const dropped = name === "member" ? { item: "", edits: "" } : { item: "" };  // an id may mean another item there
  byId(name).onchange = handler(() => go({ [name]: byId(name).value, ...dropped }));
}
window.onpopstate = handler(show);
document.onvisibilitychange = handler(() => (document.hidden ? null : start()));
handler(start)();
