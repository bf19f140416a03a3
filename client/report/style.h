// What a report adds to the dashboard's base.css.
#pragma once

namespace whet::report {

inline constexpr char kStyle[] = R"css(
header { padding-top: 2rem; }
header p { margin: .25rem 0 0; }
.tiles { display: grid; grid-template-columns: repeat(4, 1fr); gap: .75rem; margin-top: 1.5rem; }
.tile { padding: .85rem 1rem; background: var(--card); border: 1px solid var(--rule); border-radius: 8px; }
.tile > * { display: block; }
.tile b { white-space: nowrap; font-size: 1.625rem; font-weight: 600; line-height: 1.35; letter-spacing: -.01em; }
.tile small { color: var(--muted); font-size: .8125rem; }
.notice code { display: block; margin-top: .35rem; }
.legend { margin: -.25rem 0 .6rem; }
.choices { margin: .6rem 0 0; }
.prose { max-width: 46rem; }
.prose p { margin: .6rem 0; }

td.lead { width: 20%; }
td.chart { width: 32%; min-width: 5rem; vertical-align: middle; }
.bars { display: grid; gap: 2px; align-self: center; }
.bars span { display: flex; }
.bars i { height: 7px; min-width: 1px; }
.key::before { width: 1rem; height: 7px; }
i.default, .key.default::before { background: var(--faint); }
i.tuned, .key.tuned::before { background: var(--accent); }
i.estimated, .key.estimated::before {
  background: color-mix(in srgb, var(--accent) 18%, transparent);
  box-shadow: inset 0 0 0 1px color-mix(in srgb, var(--accent) 65%, transparent);
}
.meter { display: inline-flex; width: 2.75rem; height: 5px; vertical-align: middle; background: var(--rule); }
.meter i { background: var(--muted); }
.share { display: inline-block; min-width: 3rem; }
i, .key::before, .meter { print-color-adjust: exact; }

.rows { --columns: minmax(0, 5fr) minmax(0, 3fr) 4.75rem 4.75rem 3rem 3.5rem 6rem; }
.rows .more > summary { display: block; color: var(--accent); }
.body .facts { margin-top: .75rem; }
.body p { margin: .4rem 0 0; font-size: .8125rem; }

@media (max-width: 52rem) {
  .tiles { grid-template-columns: repeat(2, 1fr); }
  .tile b { font-size: 1.25rem; }
  td.chart { width: 22%; min-width: 3.5rem; padding-inline: 0; }
  .rows { --columns: minmax(0, 1fr) 4.5rem 3.25rem 3rem; }
  .row .bars { grid-column: 1 / -1; order: 1; margin-top: .35rem; }
  .meter, .head .chart { display: none; }
}
)css";

}  // namespace whet::report
