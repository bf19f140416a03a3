"""How much memory a compiled model takes, beside ONNX Runtime."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.bench.session import Session, against
from tests.bench.speed import error_cell
from tests.bench.subjects import SUBJECTS, tuned_flags
from tests.cli import ROOT, Arrays, whet


@dataclass(frozen=True)
class Footprint:
    peak_bytes: int
    running_bytes: int
    outputs: Arrays

    def cells(self) -> list[str]:
        return [f"{self.peak_bytes / 1e6:.1f}", f"{self.running_bytes / 1e6:.1f}"]


def footprint(session: Session, file: Path, feed: Arrays, threads: int, runs: int = 5) -> Footprint:
    inputs, outputs = session.scratch / "inputs.npz", session.scratch / "outputs.npz"
    np.savez(inputs, allow_pickle=False, **feed)
    arguments = map(str, (file, inputs, outputs, threads, runs))
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.bench.resident", *arguments], cwd=ROOT
    )
    peak, running = map(int, printed.split())
    return Footprint(peak, running, dict(np.load(outputs)))


def memory(session: Session) -> None:
    """Resident memory of the tuned models and of ONNX Runtime, each in a process of its own."""
    session.table(
        f"Resident MB beyond Python's at batch {session.batch}: the peak, and after five runs",
        [
            *("model" + " " * 17, "threads", "Whet peak", "running", "ORT peak", "running"),
            *("peak ratio", "target", "ONNX file", "library", "Winograd layers", "error"),
        ],
    )
    for threads in session.threads:
        for subject in (SUBJECTS[name] for name in session.chosen(SUBJECTS)):
            case = subject.case(session, session.batch)
            library = session.scratch / "resident.so"
            plan = whet("compile", *tuned_flags(session, case, threads), "-o", library)
            ours, peer = (
                footprint(session, file, case.inputs, threads) for file in (library, case.file)
            )
            ratio = ours.peak_bytes / peer.peak_bytes
            session.row(
                subject.name,
                threads,
                *ours.cells(),
                *peer.cells(),
                f"{ratio:.2f}",
                against(ratio, 1, at_most=True),
                *(f"{file.stat().st_size / 1e6:.1f}" for file in (case.file, library)),
                sum(w["count"] for w in plan["workloads"] if "winograd" in w["implementation"]),
                error_cell(session, subject, case, [ours.outputs], peer.outputs),
            )
