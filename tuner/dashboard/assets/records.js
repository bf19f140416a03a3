// Searching and paging through records, and what opens under each.

import {byId, digits, facts, get, html, number, say, shortTarget, speedup, time} from "./common.js";

const PAGE_SIZE = 25;
const search = byId("search");
let starts = [0];  // Where each page up to this one starts.
let next = 0;      // Where the page after it starts. 0 if there is none, or this one is loading.
let latest = 0;    // Counts loads, so that one which is overtaken can stop.
let drawn;

const computedBy = (record) => `${record.backend} ${record.implementation}`;

function listing(text) {
  return html("pre.loops", text.split(/( {2}# .*)/).map((part, i) => i % 2 ? html("span.muted", part) : part));
}

function rivals(point, show) {
  const fastest = point.records[0].cost_us;
  const row = (record, i) => {
    const button = html("button.link", computedBy(record));
    button.ariaPressed = record.trial === point.shown;
    button.addEventListener("click", () => show(record.trial));
    return html(record.trial === point.shown ? "tr.chosen" : "tr",
      html("td", button), html("td", html("code", record.weight_layout)), html("td.number", time(record.cost_us)),
      html("td.number.wide", i === 0 ? "fastest" : `+${(100 * (record.cost_us / fastest - 1)).toFixed(1)}%`));
  };
  const head = html("tr", html("th", "Computed by"), html("th", "Weight layout"), html("th.number", "Time"),
    html("th.number.wide", "Behind"));
  return html("div.scroll", html("table", html("thead", head), html("tbody", point.records.map(row))));
}

async function showPoint(body, id, trial) {
  let point;
  try {
    point = await get("point", {id, trial});
  } catch (error) {
    body.replaceChildren(html("p.notice.bad", `Cannot show this: ${error.message}`));
    return;
  }
  const record = point.records.find((each) => each.trial === point.shown);
  const hadFocus = body.contains(document.activeElement);
  body.replaceChildren(
    rivals(point, (other) => showPoint(body, id, other)),
    html("h3", "Loop nest"),
    point.loop_nest ? listing(point.loop_nest) : html("p.notice", `This Whet cannot read the record: ${point.problem}`),
    html("h3", "Workload"),
    html("pre", point.key),
    facts(
      ["Rate", point.operations > 0 && `${digits(point.operations / record.cost_us / 1e3)} Gop/s`],
      ["Schedule", html("code", record.schedule)],
      ["Library", record.library_version],
      ["Target", html("code", record.target)],
      ["Timed on", html("code", record.machine)],
      ["Measured", `${new Date(record.measured_unix_ms).toLocaleString()}, trial ${record.trial}` +
        (record.stale ? ", with an older code generator" : "")]));
  if (hadFocus) body.querySelector(".chosen button").focus();
}

function pointElement(point) {
  const body = html("div.body");
  const element = html("details.record",
    html("summary.row",
      html("span.name", html("bdi", point.label), point.sizes && html("span.muted", ` at ${point.sizes}`),
        point.stale && html("span.tag", "stale"), html("small", point.signature)),
      html("span.wide", shortTarget(point.target)),
      html("span.wide", computedBy(point)),
      html("span.number.wide", time(point.default_us)),
      html("span.number", time(point.cost_us)),
      html("span.number.strong", speedup(point.default_us, point.cost_us))),
    body);
  element.addEventListener("toggle", () => element.open && showPoint(body, point.id, point.trial));
  return element;
}

function showPoints(points, note) {
  if (drawn !== JSON.stringify(points)) byId("record-list").replaceChildren(...points.map(pointElement));
  drawn = JSON.stringify(points);
  byId("record-rows").hidden = points.length === 0;
  say("no-records", note);
}

// The daemon looks at a bounded number of records for each request, so a page may take several.
async function load() {
  const mine = ++latest;
  const q = search.value.trim();
  const points = [];
  let before = starts.at(-1);
  try {
    do {
      const page = await get("records", {q, before, count: PAGE_SIZE - points.length});
      if (mine !== latest) return;
      points.push(...page.points);
      before = page.next;
      if (before > 0 && points.length < PAGE_SIZE) {
        showPoints(points, `Searching: ${Math.floor(100 * (1 - before / page.newest))}% done`);
      }
    } while (before > 0 && points.length < PAGE_SIZE);
    const nothing = starts.length > 1 ? "There are no more." : q ? `No record matches “${q}”.`
      : "No records yet. They appear here as jobs confirm them.";
    showPoints(points, points.length === 0 ? nothing : "");
  } catch (error) {
    if (mine !== latest) return;
    before = 0;
    showPoints(points, `Cannot load the records: ${error.message}`);
  }
  next = before;
  const first = (starts.length - 1) * PAGE_SIZE;
  byId("page").textContent = points.length ? `${number(first + 1)}–${number(first + points.length)}` : "";
  byId("newer").disabled = starts.length === 1;
  byId("older").disabled = next === 0;
  byId("pager").hidden = starts.length === 1 && next === 0;
}

// Loads the newest records again, unless the reader is busy with those that are shown.
export function refreshRecords() {
  const list = byId("record-list");
  const busy = list.querySelector("[open]") || list.contains(document.activeElement);
  if (!search.value && starts.length === 1 && !busy) load();
}

let typing;
search.value = new URLSearchParams(location.search).get("q") ?? "";
search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => {
    history.replaceState(null, "", search.value ? `?${new URLSearchParams({q: search.value})}` : location.pathname);
    starts = [0];
    next = 0;
    load();
  }, 150);
});
byId("older").addEventListener("click", () => {
  if (next === 0) return;
  starts.push(next);
  next = 0;
  load();
});
byId("newer").addEventListener("click", () => {
  if (starts.length > 1) starts.pop();
  next = 0;
  load();
});
load();
