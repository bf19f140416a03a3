// Elements, numbers and requests.
//
// Strings become text nodes and nothing is ever parsed as HTML, so a name cannot be markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}

// html("td.number", "3 ms"). Children may be lists; those that are false or empty are left out.
export function html(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes.length ? {class: classes.join(" ")} : {}, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export const byId = (id) => document.getElementById(id);

// Shows `text` in the element, or hides the element if there is none.
export function say(id, text) {
  const node = byId(id);
  node.hidden = !text;
  if (node.textContent !== text) node.textContent = text;
}

// From [name, value] pairs. One without a value is left out.
export function facts(...pairs) {
  return html("dl.facts", pairs.flatMap(([name, value]) => value ? [html("dt", name), html("dd", value)] : []));
}

// The unit in which `us` is from 1 to 1000, and its size in microseconds.
export function timeUnit(us) {
  if (us < 1) return ["ns", 1e-3];
  if (us < 1e3) return ["µs", 1];
  return us < 1e6 ? ["ms", 1e3] : ["s", 1e6];
}

export const digits = (value) => value.toFixed(value < 10 ? 2 : value < 100 ? 1 : 0);

export function time(us) {
  if (!(us > 0)) return "–";
  const [unit, size] = timeUnit(us);
  return `${digits(us / size)}\u00a0${unit}`;
}

export function duration(ms) {
  const s = Math.round(ms / 1000);
  const two = (a, aUnit, b, bUnit) => `${a}\u00a0${aUnit}` + (b ? `\u00a0${b}\u00a0${bUnit}` : "");
  if (s < 300) return `${s}\u00a0s`;
  if (s < 3600) return two(Math.floor(s / 60), "min", s % 60, "s");
  return two(Math.floor(s / 3600), "h", Math.floor(s / 60) % 60, "min");
}

export const speedup = (before, after) => before > 0 && after > 0 ? `${(before / after).toFixed(2)}×` : "–";
export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

// "amd-26-2 · 2 threads". A worker's threads are cores.
export function shortTarget(target, noun = "thread") {
  const parts = /^([^,]+)(?:,cpu=([^,]+))?,.*threads=(\d+)$/.exec(target);
  return parts ? `${parts[2] ?? parts[1]} · ${counted(Number(parts[3]), noun)}` : target;
}

export async function get(route, query = {}) {
  // From its parts, since fetch refuses an address that has a user name in it.
  const url = new URL(`api/${route}?${new URLSearchParams(query)}`, location.origin + location.pathname);
  let response;
  try {
    response = await fetch(url, {cache: "no-store", signal: AbortSignal.timeout(10000)});
  } catch {
    throw new Error("the daemon does not answer");
  }
  if (!response.ok) throw new Error((await response.text()).trim() || `status ${response.status}`);
  return response.json();
}
