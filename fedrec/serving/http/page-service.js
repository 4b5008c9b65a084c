// Asking the service.

import { byId } from "./page-parts.js";

const turns = {}, NO_ANSWER = "The service does not answer. Try again in a moment.";

export async function ask(path, body) {
  const key = sessionStorage.getItem("key") ?? "";
  const headers = { "X-API-Key": key, "Content-Type": "application/json" };
  const reply = await fetch(`v1/${path}`, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers })
    .catch(() => { throw new Error(NO_ANSWER); });
  if (byId("problem").textContent === NO_ANSWER) byId("problem").hidden = true;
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
export async function latest(name, promise) {
  const turn = (turns[name] = (turns[name] || 0) + 1);
  const result = await promise;
  return turn === turns[name] ? result : new Promise(() => {});
}

export const userPath = (user) => `users/${encodeURIComponent(user)}`;

// `pairs` are the parameters. One without a value is left out.
export const query = (path, pairs) => ask(`${path}?${new URLSearchParams(pairs.filter(([, value]) => value))}`);

// By id: the price, stock and so on of a member's items.
export async function described(entries, member) {
  const only = entries.map((each) => ["only", each.item]);
  const found = only.length ? await query("items", [["n", only.length], ["client", member], ...only]) : { items: [] };
  return new Map(found.items.map((each) => [each.item, each]));
}
