// What every part of the page is made of. Titles and ids reach it only as text nodes.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child !== null));
  return made;
}

export const handler = (action) => async (event) => {
  event?.preventDefault();
  byId("problem").hidden = true;
  try {
    await action(event);
  } catch (error) {
    // What the request's fields are called, and what to do on the command line, is of no use here.
    const text = error.message.replace(/^(body|query)[\w.]*: /, "").replace(/;? if they are one id.*/, ".");
    Object.assign(byId("problem"), { textContent: text, hidden: !text });
  }
};

export const quiet = (text) => element("span", { className: "quiet" }, text);
export const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
export const inOrder = (a, b) => a.localeCompare(b, "en", { numeric: true });

export function date(seconds, more = {}) {
  return new Date(1000 * seconds).toLocaleString("en-GB", { dateStyle: "medium", timeZone: "UTC", ...more });
}

// Replaces a list's options only if they differ, so that what was picked stays.
export function offer(select, pairs) {
  const picked = select.value, offered = JSON.stringify(pairs);
  if (select.dataset.offered === offered) return;
  select.dataset.offered = offered;
  select.replaceChildren(...pairs.map(([value, text]) => new Option(text, value, false, value === picked)));
}

const shown = (value) => (typeof value === "boolean" ? (value ? "yes" : "no") : [value].flat().join(", "));

// An item's id, stock and attributes: those that are `wanted` first, and at most `most`.
export function facts(item, wanted = [], most = 4) {
  if (!item) return null;
  const known = { ...item.attributes };
  if (wanted.includes("genre") && item.genres.length) known.genre ??= item.genres.join(", ");
  const place = (name) => (wanted.includes(name) ? 0 : /price|brand|stock/i.test(name) ? 1 : 2);
  const names = Object.keys(known).sort((a, b) => place(a) - place(b)).slice(0, Math.max(most, wanted.length));
  const mark = item.available ? null : element("span", { className: "unavailable" }, "Unavailable. ");
  return element("span", { className: "facts" }, mark, [`id ${item.item}`, ...names.map((name) => `${name}: ${shown(known[name])}`)].join(" · "));
}

export function itemButton(entry, action, ...children) {
  const button = element("button", { className: "item", type: "button", onclick: handler(action) }, ...children);
  button.dataset.item = entry.item;
  return element("li", {}, button);
}
