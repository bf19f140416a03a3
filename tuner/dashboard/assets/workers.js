// The table of workers.

import {byId, duration, html, number, shortTarget} from "./common.js";

let drawn;

function row(worker) {
  const state = worker.set_aside ? html("span.state.queued", "set aside")
    : worker.job ? html("span.state.running", `job\u00a0${worker.job}`) : html("span.state", "idle");
  const machine = Object.assign(html("td.wide", shortTarget(worker.machine, "core")), {title: worker.machine});
  return html("tr",
    html("td.name", html("bdi", worker.name), worker.set_aside && html("span.message", worker.set_aside)),
    html("td", state),
    machine,
    html("td.wide", Object.values(worker.libraries).join(", ") || "–"),
    html("td.number.wide", duration(worker.measuring_ms)),
    html("td.number", number(worker.trials)));
}

export function showWorkers(workers) {
  if (drawn === JSON.stringify(workers)) return;
  drawn = JSON.stringify(workers);
  const head = html("tr", html("th", "Worker"), html("th", "State"), html("th.wide", "Machine"),
    html("th.wide", "Libraries"), html("th.number.wide", "Measuring"), html("th.number", "Trials"));
  byId("worker-list").replaceChildren(html("table", html("thead", head), html("tbody", workers.map(row))));
  byId("worker-list").hidden = workers.length === 0;
  byId("no-workers").hidden = workers.length > 0;
  const aside = workers.filter((worker) => worker.set_aside).length;
  byId("worker-count").textContent =
    workers.length === 0 ? "" : `${workers.length} connected` + (aside ? `, ${aside} set aside` : "");
}
