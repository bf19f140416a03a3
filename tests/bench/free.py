"""What a user gets who compiles a model as it was shipped, with no flags and no tuning."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.bench.agreement import judge
from tests.bench.building import compile_cost
from tests.bench.catalog import SHIPPED, Model
from tests.bench.compare import compare
from tests.bench.memory import footprint
from tests.bench.runners import onnxruntime_runner, whet_runner
from tests.bench.session import Session, against
from tests.cli import Arrays, peer_session
from whet import Error, describe, load

MOST_COMPILE_SECONDS, MOST_COMPILE_MB = 20, 2000
MOST_OVER_FIXED = 1.1
TIMING_SECONDS = 5
HEADINGS = (
    *("model" + " " * 17, "threads", "compile s", "peak MB", "target" + " " * 5),
    *("Whet ms", "fixed ms", "time over fixed", "target" + " " * 5),
    *("ORT ms", "speed over ORT", "target", "control (rounds)"),
    *("MB small", "usual", "tenfold", "ORT tenfold", "error"),
)


def fixed_build(session: Session, model: Model, inputs: Arrays, threads: int) -> Path:
    shapes = (
        f"--shape={name}={'x'.join(map(str, array.shape))}"
        for name, array in inputs.items()
        if array.ndim
    )
    return session.compile(model.file(), *shapes, *session.target(threads))


def measure(session: Session, model: Model, threads: int) -> list[object]:
    cases = _, usual, tenfold = model.cases()
    library = session.scratch / f"{model.name}-{threads}.so"
    seconds, peak = compile_cost(library, model.file(), *session.target(threads))
    quick = seconds < MOST_COMPILE_SECONDS and peak / 1e6 < MOST_COMPILE_MB
    has_free_sizes = bool(describe(library).symbols)

    # Nothing is being timed, so the other build can have a core.
    with ThreadPoolExecutor(1) as pool:
        fixed = pool.submit(fixed_build, session, model, usual, threads) if has_free_sizes else None
        ours = [footprint(session, library, inputs, threads, runs=1) for inputs in cases]
        theirs = footprint(session, model.file(), tenfold, threads, runs=1)

    libraries = [library, fixed.result()] if fixed else [library]
    sides = [whet_runner(load(path), usual) for path in libraries]
    for path in libraries:
        path.unlink()
    peer = onnxruntime_runner(peer_session(model.file(), threads), usual)
    result = compare(*sides, peer, most_seconds=TIMING_SECONDS)
    over_fixed = 1 / result.ratios[0]
    fixed_cells = (
        result.cells()[1],
        f"{over_fixed:.3f}",
        against(over_fixed, MOST_OVER_FIXED, at_most=True),
    )
    whet_ms, peer_ms, speed, _, control = result.cells(len(sides))
    error = judge(
        session,
        model,
        [tenfold, *(usual for _ in sides)],
        [ours[-1].outputs, *(side.outputs for side in sides)],
        [theirs.outputs, *(peer.outputs for _ in sides)],
    )
    return [
        *(f"{seconds:.1f}", f"{peak / 1e6:.0f}", "met" if quick else "MISSED"),
        *(whet_ms, *(fixed_cells if fixed else [""] * 3)),
        *(peer_ms, speed, against(result.ratios[-1], 1), control),
        *(f"{each.peak_bytes / 1e6:.0f}" for each in (*ours, theirs)),
        error,
    ]


def free(session: Session) -> None:
    """Shipped models with no flags, untuned: against their fixed-shape builds and ONNX Runtime."""
    session.table(
        f"No flags and no tuning. Compiling should take under {MOST_COMPILE_SECONDS} s and "
        f"{MOST_COMPILE_MB} MB. Times are at the usual size. Memory is the peak beyond Python's "
        "of a process that runs one size once",
        HEADINGS,
    )
    for threads in session.threads:
        for model in (SHIPPED[name] for name in session.chosen(SHIPPED)):
            try:
                session.row(model.name, threads, *measure(session, model, threads))
            except (RuntimeError, Error, subprocess.CalledProcessError) as error:
                session.failed(model.name, error)
