// The address holds all that is shown: `go` changes it, and has the page drawn again.

let draw;

export function drawWith(show) {
  draw = show;
}

export const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function go(changes) {
  const wanted = Object.entries({ ...address(), ...changes }).filter(([, value]) => value);
  history.pushState(null, "", `#${new URLSearchParams(wanted)}`);
  return draw();
}

// A list that the address holds as JSON. Entries without `field` are passed over.
export function listIn(name, field) {
  try {
    return JSON.parse(address()[name] ?? "[]").filter((each) => each[field]);
  } catch {
    return [];
  }
}
