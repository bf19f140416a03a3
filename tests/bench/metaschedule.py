"""How soon the search reaches what TVM's MetaSchedule reaches, and which of them ends ahead."""

import shutil
from pathlib import Path

from tests.bench import tvm_peer
from tests.bench.compare import compare
from tests.bench.kernels import SEARCH_KERNELS
from tests.bench.runners import peak_runner
from tests.bench.session import Session, against
from tests.cli import relative_error

TRIALS = 500
# Whet gets one part in this many of MetaSchedule's wall time, each time from an empty database.
PARTS = (100, 20)
TARGET_PARTS = 100
LEAST_SECONDS = 0.5


def tuned_by_metaschedule(session: Session, name: str, trials: int) -> Path:
    folder = session.databases / f"metaschedule-{name}-{trials}"
    if not tvm_peer.report(folder):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        tvm_peer.tune_apart(name, trials, folder)
    return folder


def measure(session: Session, name: str, trials: int) -> None:
    kernel = SEARCH_KERNELS[name]
    folder = tuned_by_metaschedule(session, name, trials)
    theirs = tvm_peer.report(folder)
    file = kernel.file(session)

    # By tuning: its runner, its report, and whether it must be at least as fast as MetaSchedule.
    entries = {
        "MetaSchedule": (tvm_peer.runner(kernel, folder), theirs, False),
        "Whet, untuned": (kernel.runner(session, file), {"seconds": 0, "trials": 0}, False),
    }
    limits = {
        f"1/{parts}": f"--time={max(theirs['seconds'] / parts, LEAST_SECONDS):.1f}s"
        for parts in PARTS
    } | {"end": f"--trials={trials}"}
    for number, (label, limit) in enumerate(limits.items()):
        database = f"{folder.name}-whet{number}"
        report = session.tune_once(database, limit, file)
        runner = kernel.runner(session, file, "--db", session.database(database))
        entries[f"Whet, {label}"] = runner, report, label in (f"1/{TARGET_PARTS}", "end")

    peak = peak_runner(1, avx2=False)
    result = compare(*(runner for runner, _, _ in entries.values()), peak)
    want = kernel.expected()
    for side, (label, (runner, report, has_target)) in enumerate(entries.items()):
        speed = 1 / result.ratios[side - 1] if side else 1
        low, high = result.quartiles[side - 1]
        session.row(
            f"{name} {kernel.name}" if side == 0 else "",
            label,
            report["trials"],
            f"{report['seconds']:.1f}",
            f"{report['seconds'] / theirs['seconds']:.2%}",
            f"{result.seconds[side] * 1e6:.1f}",
            f"{speed:.3f}",
            f"{1 / high:.2f}-{1 / low:.2f}" if side else f"control {result.cells()[-1]}",
            against(speed, 1) if has_target else "",
            f"{speed * kernel.operations / peak.operations * result.ratios[-1]:.0%}",
            session.judge(f"{name}: {label}", relative_error(runner.outputs, want)),
        )


def metaschedule(session: Session) -> None:
    """Four workloads: MetaSchedule's 500 trials against Whet in a share of that time."""
    session.table(
        "Speed over MetaSchedule's, on one thread",
        [
            *("workload" + " " * 22, "tuning" + " " * 7, "trials", "seconds", "of its time", "us"),
            *("speed", "quartiles" + " " * 9, "target", "of peak", "error"),
        ],
    )
    for name in session.chosen(SEARCH_KERNELS):
        measure(session, name, session.trials or TRIALS)
