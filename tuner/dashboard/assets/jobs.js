// The list of jobs. Each keeps its element, so that what the reader has opened stays open.

import {byId, duration, facts, html, number, shortTarget, speedup, time} from "./common.js";
import {curve} from "./curve.js";

const elements = new Map();
const isActive = (job) => job.state === "running" || job.state === "queued";
// Until then the job's times are of only a part of the model.
const isCovered = (job) => job.best_us > 0 && job.points_with_record >= job.points;

function shareDone(job) {
  const share = (used, limit) => limit > 0 ? used / limit : 0;
  return Math.min(1, Math.max(share(job.elapsed_ms, job.time_limit_ms), share(job.trials, job.trial_limit)));
}

function summary(job) {
  const progress = Object.assign(html("progress"), {value: shareDone(job), ariaLabel: "Budget used"});
  return [
    html("span.name", html("bdi", job.name || "unnamed"), html("span.muted", ` job\u00a0${job.id}`)),
    html(`span.state.${job.state}`, job.state),
    html("span.wide", job.state === "running" ? progress : job.trials > 0 && duration(job.elapsed_ms)),
    html("span.number.wide", isCovered(job) && `${time(job.default_us)} → ${time(job.best_us)}`),
    html("span.number.strong", isCovered(job) && speedup(job.default_us, job.best_us)),
    html("span.message", job.message),
  ];
}

function jobFacts(job) {
  const target = Object.assign(html("span", shortTarget(job.target)), {title: job.target});
  return facts(
    ["Time", duration(job.elapsed_ms) + (job.time_limit_ms ? ` of ${duration(job.time_limit_ms)}` : "")],
    ["Trials", number(job.trials) + (job.trial_limit ? ` of ${number(job.trial_limit)}` : "") +
      (job.failed_trials ? `, ${number(job.failed_trials)} failed` : "")],
    ["Records", job.points > 0 && `${number(job.points_with_record)} of ${number(job.points)} needed`],
    ["Target", target],
    ["Backends", job.backends.join(", ") || "llvm"],
    ["Priority", job.priority !== 0 && String(job.priority)]);
}

function drawChart(job, figure) {
  if (job.milestones.length === 0) {
    figure.append(html("p.empty", isActive(job)
      ? "The curve starts once every workload has been measured."
      : "This job has no curve: it did not measure a whole model."));
    return;
  }
  const key = (kind, name, us) => us > 0 && html(`span.key.${kind}`, `${name} `, html("b", time(us)));
  figure.append(
    html("figcaption.legend", key("default", "Default", job.default_us),
      key("best", "Best, summed over workloads", job.best_us), key("whole", "Timed as a whole", job.measured_us)),
    curve(job, Math.max(figure.clientWidth, 240)));
}

function draw(element) {
  const drawn = JSON.stringify([element.job, element.open, element.clientWidth]);
  if (element.drawn === drawn) return;
  element.drawn = drawn;
  const [row, body] = element.children;
  row.replaceChildren(...summary(element.job));
  if (!element.open) return;
  const figure = html("figure");
  body.replaceChildren(jobFacts(element.job), figure);
  drawChart(element.job, figure);
}

function newElement(job, open) {
  const element = html("details.job", html("summary.row"), html("div.body"));
  element.id = `job-${job.id}`;
  element.open = open;
  element.addEventListener("toggle", () => draw(element));
  elements.set(job.id, element);
  return element;
}

export function showJobs(jobs) {
  // Running jobs, then the queue in its order, then the rest from the newest.
  const place = (job) => job.state === "running" ? 0 : isActive(job) ? 1 : 2;
  jobs = [...jobs].sort((a, b) => place(a) - place(b) ||
    (isActive(a) ? b.priority - a.priority || a.id - b.id : b.id - a.id));
  const list = byId("job-list");
  jobs.forEach((job, i) => {
    const element = elements.get(job.id) ?? newElement(job, i === 0);
    if (job.state === "running" && !element.hasRun) element.open = element.hasRun = true;
    if (list.children[i] !== element) list.insertBefore(element, list.children[i] ?? null);
    element.job = job;
  });
  for (const gone of [...list.children].slice(jobs.length)) {
    elements.delete(gone.job.id);
    gone.remove();
  }
  list.hidden = jobs.length === 0;
  byId("no-jobs").hidden = jobs.length > 0;
  byId("job-count").textContent = ["running", "queued"]
    .map((state) => [jobs.filter((job) => job.state === state).length, state])
    .filter(([count]) => count > 0).map((pair) => pair.join(" ")).join(", ");
  elements.forEach(draw);
}

addEventListener("resize", () => elements.forEach(draw));
