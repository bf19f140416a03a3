"""The results of a comparison, for people and for programs."""

import json
import math
from dataclasses import asdict, dataclass
from typing import Any

from whet._tensors import Array
from whet.compare.accuracy import Accuracy
from whet.compare.agreement import Agreement
from whet.compare.latency import RUNS_FOR_A_PERCENTILE, STEADY_WITHIN, Latency, Race
from whet.compare.sides import Footprint

_SPREADS = {
    "quantised": "The model is quantised: one rounding that falls the other way moves the rest.",
    "noise": "The model draws noise. For a closer check, give an --input that turns it off.",
    "rounding": "The model magnifies rounding on these inputs.",
}
# A limit on the RMS error beyond which most faults would pass.
_TELLING_LIMIT = 0.5


@dataclass(frozen=True)
class Report:
    """Pairs are Whet's, then ONNX Runtime's."""

    versions: tuple[str, str]
    threads: int
    inputs: dict[str, Array]
    made_up: list[str]
    agreement: Agreement
    race: Race
    footprints: list[Footprint]
    first_start_ms: float | None  # Of a session, which compiles then. None for a library.

    @property
    def agree(self) -> bool:
        return all(output.agrees for output in self.agreement.outputs)

    def sides(self) -> list[tuple[str, Latency, Footprint]]:
        latencies = (self.race.first, self.race.second)
        return list(zip(self.versions, latencies, self.footprints, strict=True))


def as_json(report: Report) -> str:
    def fields(output: Accuracy) -> dict[str, Any]:
        return {key: None if value == math.inf else value for key, value in asdict(output).items()}

    ours, theirs = (
        {"version": version, **asdict(latency), **asdict(footprint)}
        for version, latency, footprint in report.sides()
    )
    inputs = [
        {"name": name, "shape": array.shape, "made_up": name in report.made_up}
        for name, array in report.inputs.items()
    ]
    whole = {
        "agree": report.agree,
        "speedup": report.race.speedup,
        "speedup_quartiles": report.race.quartiles,
        "control": report.race.control,
        "rounds": report.race.rounds,
        "threads": report.threads,
        "tolerance": report.agreement.tolerance,
        "spread": report.agreement.spread or None,
        "inputs": inputs,
        "outputs": list(map(fields, report.agreement.outputs)),
        "whet": ours | {"first_start_ms": report.first_start_ms},
        "onnxruntime": theirs,
    }
    return json.dumps(whole, indent=2, allow_nan=False)


def table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def duration(microseconds: float) -> str:
    power = 0 if microseconds < 1e3 else 1 if microseconds < 1e6 else 2
    value, unit = microseconds / 1000**power, ("us", "ms", "s")[power]
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def _costs(report: Report) -> list[str]:
    columns = [["", "Median", "99th percentile", "Load", "First run", "Memory", "Peak memory"]]
    for name, side in zip(("Whet", "ONNX Runtime"), report.sides(), strict=True):
        version, latency, start = side
        times = (latency.median_us, latency.p99_us, start.load_ms * 1e3, start.first_run_ms * 1e3)
        sizes = (f"{size / 1e6:.1f} MB" for size in (start.resident_bytes, start.peak_bytes))
        columns.append([f"{name} {version}", *map(duration, times), *sizes])
    rows = [list(row) for row in zip(*columns, strict=True)]
    if report.first_start_ms is not None:
        rows.insert(3, ["First start, which compiles", duration(report.first_start_ms * 1e3), ""])
    return table(rows)


def _accuracy(agreement: Agreement) -> list[str]:
    rows = [["Output", "Largest difference", "Over largest value", "RMS error", "Cosine", "Agrees"]]
    for output in agreement.outputs:
        error, rms, cosine = (
            f"{output.error:.2g}",
            f"{output.rms_error:.2g}",
            f"{output.cosine:.6f}",
        )
        if output.rms_limit is None:
            error += f" ({agreement.tolerance:g})"
        else:
            error += f" ({output.error_limit:.2g})"
            rms += f" ({output.rms_limit:.2g})"
            cosine += f" ({output.cosine_limit:.6f})"
        verdict = ("yes" if output.agrees else "NO") + (f": {output.note}" if output.note else "")
        rows.append([output.name, f"{output.largest_difference:.2g}", error, rms, cosine, verdict])
    if not agreement.spread:
        return [*table(rows), "The limit is in brackets."]
    limits = "So the limits, in brackets, come from how far ONNX Runtime is from itself."
    return [*table(rows), _SPREADS[agreement.spread], limits]


def _verdict(report: Report) -> list[str]:
    race = report.race
    low, high = race.quartiles
    if not report.agree:
        doubt = " Is the library from this very model?" if report.first_start_ms is None else ""
        verdict = f"The outputs DISAGREE: do not switch.{doubt}"
    elif low > 1 + STEADY_WITHIN:
        verdict = "The outputs agree, and Whet is faster."
    elif high < 1 - STEADY_WITHIN:
        verdict = (
            "The outputs agree, but Whet is slower. Was it tuned for this CPU and these sizes?"
        )
    else:
        verdict = "The outputs agree, and neither is clearly faster."
    lines = [
        f"Whet runs at {race.speedup:.2f} times ONNX Runtime's speed "
        f"(quartiles {low:.2f}-{high:.2f} over {race.rounds} rounds)."
    ]
    if abs(race.control - 1) > STEADY_WITHIN:
        lines.append(f"This machine is noisy: Whet against itself came out at {race.control:.3f}.")
    if (runs := min(race.first.runs, race.second.runs)) < RUNS_FOR_A_PERCENTILE:
        lines.append(f"{runs} runs are few for a 99th percentile: give more --seconds.")
    if report.agree and any((o.rms_limit or 0) > _TELLING_LIMIT for o in report.agreement.outputs):
        lines.append("ONNX Runtime is so far from itself that agreement shows little.")
    return [*lines, verdict]


def as_text(report: Report) -> str:
    setting = [f"Threads: {report.threads}"]
    for name, array in report.inputs.items():
        origin = ", made up" if name in report.made_up else ""
        setting.append(f"Input {name}: {array.dtype}{list(array.shape)}{origin}")
    parts = (setting, _costs(report), _accuracy(report.agreement), _verdict(report))
    return "\n\n".join("\n".join(part) for part in parts)
