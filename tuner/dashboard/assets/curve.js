// A job's convergence: the model's latency against tuning time. Both axes start at zero.

import {counted, duration, svg, time, timeUnit} from "./common.js";

const HEIGHT = 220;
const MARGIN = {top: 14, right: 14, bottom: 38, left: 58};
const SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200];

// The smallest of 1, 2 and 5 times a power of ten that is at least `least`.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= least);
}

const multiples = (step, top) => Array.from({length: Math.floor(top / step + 1e-9) + 1}, (_, i) => i * step);

export function curve(job, width) {
  const now = {elapsed_ms: job.elapsed_ms, trials: job.trials, best_us: job.best_us};
  const points = now.best_us > 0 ? [...job.milestones, now] : job.milestones;
  const last = points.at(-1);
  const highest = Math.max(job.default_us, job.measured_us, ...points.map((p) => p.best_us), 1e-3);
  const usStep = roundStep(highest / 4.5);
  const topUs = Math.ceil(highest * 1.02 / usStep) * usStep;
  const active = job.state === "running" || job.state === "queued";
  const endMs = 1000 * Math.ceil(Math.max(active ? job.time_limit_ms : 0, last.elapsed_ms, 1) / 1000);
  const leastSeconds = endMs / 1000 / Math.max(2, width / 110);
  const msStep = 1000 * (SECONDS.find((s) => s >= leastSeconds) ?? 86400 * roundStep(leastSeconds / 86400));

  const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const x = (ms) => (left + (right - left) * ms / endMs).toFixed(1);
  const y = (us) => (bottom - (bottom - MARGIN.top) * us / topUs).toFixed(1);
  const level = (us, kind) => svg("line", {class: kind, x1: left, x2: right, y1: y(us), y2: y(us)});
  const label = (x, y, anchor, text) => svg("text", {x, y, "text-anchor": anchor}, text);
  const mark = (kind, ms, us, r, text) =>
    svg("circle", {class: kind, cx: x(ms), cy: y(us), r}, svg("title", {}, text));
  const [unit, unitUs] = timeUnit(highest);
  const [msUnit, unitMs] = msStep < 6e4 ? ["s", 1e3] : msStep < 36e5 ? ["min", 6e4] : ["h", 36e5];
  const steps = points.map((p, i) =>
    i === 0 ? `M${x(p.elapsed_ms)},${y(p.best_us)}` : `H${x(p.elapsed_ms)}V${y(p.best_us)}`);

  return svg(
    "svg",
    {class: "curve", viewBox: `0 0 ${width} ${HEIGHT}`, role: "img",
     "aria-label": `Latency went from ${time(points[0].best_us)} to ${time(last.best_us)}`},
    multiples(usStep, topUs).flatMap((us) => [
      level(us, us === 0 ? "axis" : "grid"),
      label(left - 8, Number(y(us)) + 4, "end", `${Number((us / unitUs).toPrecision(3))} ${unit}`),
    ]),
    multiples(msStep, endMs).flatMap((ms) => [
      svg("line", {class: "axis", x1: x(ms), x2: x(ms), y1: bottom, y2: bottom + 4}),
      label(x(ms), bottom + 18, right - x(ms) < 12 ? "end" : "middle", `${ms / unitMs} ${msUnit}`),
    ]),
    label((left + right) / 2, HEIGHT - 4, "middle", "tuning time"),
    job.default_us > 0 && level(job.default_us, "default"),
    svg("path", {class: "best", d: steps.join("")}),
    job.milestones.map((p) => mark("milestone", p.elapsed_ms, p.best_us, 6,
      `${time(p.best_us)} after ${duration(p.elapsed_ms)} and ${counted(p.trials, "trial")}`)),
    job.measured_us > 0 &&
      mark("whole", last.elapsed_ms, job.measured_us, 6, `${time(job.measured_us)}, timed as a whole`),
    mark("now", last.elapsed_ms, last.best_us, 3.5, time(last.best_us)));
}
