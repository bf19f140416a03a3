"""The output folder of the device's command. It is complete after every step, in few files."""

import contextlib
import json
import statistics
import subprocess
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

MIXED = "mixed"
SINGLE_BACKENDS = ("cudnn,cublas", "cudnn", "cublas", "cuda", "llvm")
MOST_ERROR = 1e-3  # As a share of the largest output.


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[f"{c:.4g}" if isinstance(c, float) else str(c) for c in row] for row in rows]
    return ["| " + " | ".join(row) + " |" for row in (headings, ["---"] * len(headings), *cells)]


class Report:
    def __init__(self, folder: Path, seconds: float) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.start = time.monotonic()
        self.seconds = seconds
        self.kept_seconds = 0.0
        self.results: dict[str, Any] = {"failures": [], "cases": {}, "scaling": {}}
        self.lock = threading.RLock()

    def left(self) -> float:
        return self.start + self.seconds - self.kept_seconds - time.monotonic()

    def limit(self, seconds: float) -> float:
        """How long a step that wants `seconds` may take. Raises if no time is left to start it."""
        if self.left() < 1:
            raise TimeoutError("no time was left")
        return max(min(seconds, self.left()), 1)

    @contextlib.contextmanager
    def keeping(self, seconds: float) -> Iterator[None]:
        """Whatever happens inside, so much time is left afterwards, or half of what is left now."""
        self.kept_seconds = max(min(seconds, self.left() / 2), 0)
        try:
            yield
        finally:
            self.kept_seconds = 0

    def write(self, file: str, text: str) -> None:
        with self.lock, (self.folder / file).open("a") as stream:
            stream.write(text + "\n")

    def say(self, text: str) -> None:
        line = f"[{time.monotonic() - self.start:5.0f} s] {text}"
        print(line, flush=True)
        self.write("log.txt", line)

    @contextlib.contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """A failure inside is noted, and the command goes on."""
        try:
            yield
        except Exception as error:
            reason = f"{what}: {type(error).__name__}: {' '.join(str(error).split())[-400:]}"
            self.results["failures"].append(reason)
            self.say(f"FAILED {reason}")
            self.write("log.txt", traceback.format_exc())
        self.save()

    def run(self, command: Sequence[object], seconds: float, file: str = "log.txt") -> str:
        """Returns what the command prints, which also goes to `file`. Raises if it fails."""
        # After an interrupt, pytest still prints its failures, and a tuning keeps its records.
        words = ["timeout", "--signal=INT", "--kill-after=5", f"{self.limit(seconds):.0f}"]
        words += map(str, command)
        start = time.monotonic()
        done = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
        ending = f"status {done.returncode} after {time.monotonic() - start:.1f} s"
        self.write(file, f"$ {' '.join(words)}\n{done.stdout}{done.stderr}({ending})\n")
        if done.returncode != 0:
            raise RuntimeError(f"{(done.stderr or done.stdout)[-300:]} ({ending})")
        return done.stdout

    def speed_lines(self) -> list[str]:
        cases = {name: case for name, case in self.results["cases"].items() if "sides" in case}
        sides = list(dict.fromkeys(side for case in cases.values() for side in case["sides"]))
        rows = [
            [name, *(case["sides"].get(side, {}).get("ms", "-") for side in sides), case["control"]]
            for name, case in cases.items()
        ]
        lines = [
            "Milliseconds, copies included:",
            "",
            *table(["case", *sides, "control"], rows),
            "",
        ]
        for peer in ("eager", "torch.compile"):
            timed = [c["sides"] for c in cases.values() if {MIXED, peer} <= c["sides"].keys()]
            if timed:
                mean = statistics.geometric_mean(times[peer]["ratio"] for times in timed)
                lines.append(f"- Speed over PyTorch's {peer}: {mean:.2f} in {len(timed)} cases")
        for name, case in cases.items():
            singles = {
                side: case["sides"][side] for side in SINGLE_BACKENDS if side in case["sides"]
            }
            if MIXED in case["sides"] and singles:
                best = min(singles, key=lambda side: singles[side]["ratio"])
                lines.append(
                    f"- {name}: speed over {best}, the best alone: {singles[best]['ratio']:.3f}"
                )
        return lines

    def summary(self) -> str:
        results = self.results
        errors = [
            [name, max(case["errors"].values()), case.get("trials", "-"), case.get("plan", "-")]
            for name, case in results["cases"].items()
            if case.get("errors")
        ]
        scaling = [[name, *times.values()] for name, times in results["scaling"].items()]
        lines = [results.get("machine", ""), "", f"Tests: {results.get('tests', 'not run')}", ""]
        lines += [
            *table(["case", "largest error", "trials", "workloads of the mixed plan"], errors),
            "",
        ]
        lines += [*self.speed_lines(), ""]
        lines += table(
            ["on the CPU", "Whet ms", "ONNX Runtime ms", "speed", "control", "error"], scaling
        )
        lines += ["", f"{len(results['failures'])} failures"]
        return "\n".join([*lines, *(f"- {failure}" for failure in results["failures"]), ""])

    def save(self) -> None:
        with self.lock:
            (self.folder / "results.json").write_text(json.dumps(self.results, indent=1))
            (self.folder / "summary.md").write_text(self.summary())
