"""How soon and how surely the search gets its result."""

import os
import statistics
import subprocess

from tests.bench.catalog import MODELS
from tests.bench.compare import Comparison, compare
from tests.bench.environment import PROGRAMS
from tests.bench.kernels import SEARCH_KERNELS
from tests.bench.runners import whet_runner
from tests.bench.session import Session, against
from tests.bench.subjects import SUBJECTS, Case
from tests.cli import peer_session, relative_error, run_peer, whet
from tests.graphs import Graph, dense_layer

LONG_SECONDS = 300
SEEDS = range(1, 6)
GUIDANCE_TRIALS = 48

Flags = tuple[object, ...]


def short_seconds(session: Session) -> float:
    return session.budget(LONG_SECONDS) / 5


def long_tuned(session: Session, case: Case, threads: int) -> Flags:
    flags = (case.file, *session.target(threads))
    return session.records(f"{case.name}-{threads}-full", session.budget(LONG_SECONDS), *flags)


def shortly_tuned(session: Session, case: Case, threads: int, seed: int) -> Flags:
    flags = (case.file, *session.target(threads))
    name = f"{case.name}-{threads}-short{seed}"
    if seconds := short_seconds(session):
        session.tune_once(name, f"--time={seconds:g}s", *flags, f"--seed={seed}")
    return session.records(name, 0, *flags)


def race(session: Session, case: Case, threads: int, builds: dict[str, Flags]) -> Comparison:
    """Prints a row for each build of one model, with its time over the first one's."""
    want = run_peer(peer_session(case.file), case.inputs)
    sides = [whet_runner(session.load(*flags), case.inputs) for flags in builds.values()]
    result = compare(*sides)
    for side, (label, runner) in enumerate(zip(builds, sides, strict=True)):
        *_, ratio, quartiles, control = result.cells(side or 1)
        session.row(
            label,
            threads,
            f"{result.seconds[side] * 1e3:.4g}",
            *((ratio, quartiles) if side else ("1", f"control {control}")),
            session.judge(f"{case.name}, {label}", relative_error(runner.outputs, want)),
        )
    return result


def start_table(session: Session, title: str) -> None:
    headings = ["tuning" + " " * 26, "threads", "ms", "time ratio", "quartiles" + " " * 9, "error"]
    session.table(title, headings)


def verdict(session: Session, label: str, threads: int, ratio: float, limit: float) -> None:
    session.row(label, threads, "", f"{ratio:.3f}", against(ratio, limit, at_most=True))


def budget(session: Session) -> None:
    """ResNet-50 untuned and after 60 s, against after 300 s."""
    case = SUBJECTS["resnet50"].case(session)
    start_table(session, "ResNet-50 by its budget")
    for threads in session.threads:
        builds = {
            f"{session.budget(LONG_SECONDS):g} s": long_tuned(session, case, threads),
            f"{short_seconds(session):g} s ": shortly_tuned(session, case, threads, seed=1),
            "none": (case.file, *session.target(threads)),
        }
        short, untuned = race(session, case, threads, builds).ratios
        verdict(session, "short over long", threads, short, 1.05)
        verdict(session, "none over long", threads, untuned, 1.25)


def repeats(session: Session) -> None:
    """Three tunings of ResNet-50 from nothing, of 60 s each, against each other and untuned."""
    case = SUBJECTS["resnet50"].case(session)
    start_table(session, f"ResNet-50 tuned three times for {short_seconds(session):g} s")
    for threads in session.threads:
        builds: dict[str, Flags] = {"none": (case.file, *session.target(threads))}
        for seed in SEEDS[:3]:
            builds[f"seed {seed}"] = shortly_tuned(session, case, threads, seed)
        times = race(session, case, threads, builds).ratios
        verdict(session, "slowest over fastest", threads, max(times) / min(times), 1.05)
        verdict(session, "slowest over none", threads, max(times), 1.03)


def transfer(session: Session) -> None:
    """ResNet-34 from nothing, and from a database that holds ResNet-18."""
    model = MODELS["resnet34"]
    case = Case(model.name, model.file(), model.cases()[0])
    long = short_seconds(session)
    short = long / 6
    start_table(session, "ResNet-34 with and without the records of ResNet-18")
    for threads in session.threads:
        resnet18 = SUBJECTS["resnet18"].case(session)
        long_tuned(session, resnet18, threads)
        known = session.database(f"{resnet18.name}-{threads}-full")
        flags = (case.file, *session.target(threads))
        name = f"{case.name}-{threads}"
        if short:
            session.tune_once(f"{name}-warm", f"--time={short:g}s", *flags, start=known)
        builds = {
            f"from nothing, {long:g} s": session.records(f"{name}-long", long, *flags),
            f"from nothing, {short:g} s ": session.records(f"{name}-short", short, *flags),
            f"from ResNet-18, {short:g} s": session.records(f"{name}-warm", 0, *flags),
            "from ResNet-18, none": session.records(known.stem, 0, *flags),
            "from nothing, none": flags,
        }
        cold, warm, *_ = race(session, case, threads, builds).ratios
        verdict(session, "with over without, same budget", threads, warm / cold, 1)
        verdict(session, "with, short, over without, long", threads, warm, 1)


def guidance(session: Session) -> None:
    """The search against random sampling of the same space: 48 real trials each, five seeds."""
    count = session.trials or GUIDANCE_TRIALS
    session.table(
        f"Speeds of {count} trials over the default's, as geometric means over {len(SEEDS)} seeds",
        [
            *("workload", "search's best", "its median", "sampling's best", "its median"),
            *("best over best", "range" + " " * 4, "seeds won"),
        ],
    )
    for name in session.chosen(SEARCH_KERNELS):
        duel = [str(PROGRAMS / "search_duel"), SEARCH_KERNELS[name].text(), str(count)]
        speeds = [
            [float(speed) for speed in subprocess.check_output([*duel, str(seed)]).split()]
            for seed in SEEDS
        ]
        leads = [searched / sampled for searched, _, sampled, _ in speeds]
        columns = (*zip(*speeds, strict=True), leads)
        session.row(
            name,
            *(f"{statistics.geometric_mean(column):.3f}" for column in columns),
            f"{min(leads):.2f}-{max(leads):.2f}",
            f"{sum(lead > 1 for lead in leads)} of {len(leads)}",
        )


def trials(session: Session) -> None:
    """Trials a second for kernels under 1 ms, with tuner and worker sharing one core."""
    convolution = Graph(1, 64, 28, 28)
    convolution.node("Relu", convolution.conv("x", (64, 64), 3))
    files = {
        "dense": dense_layer(session.scratch / "dense.onnx", 97, 384, 389),
        "convolution": convolution.save(session.scratch / "convolution.onnx"),
    }
    session.table("Tuning on one core", ["workload", "kernel us", "trials", "seconds", "a second"])
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        for name in session.chosen(files):
            database = session.scratch / f"trials-{name}.db"
            report = whet(
                "tune", files[name], "--db", database, "--time", f"{session.seconds or 10}s"
            )
            count, seconds = report["trials"], report["seconds"]
            best_us = max(workload["best_us"] for workload in report["workloads"])
            session.row(name, f"{best_us:.0f}", count, f"{seconds:.1f}", f"{count / seconds:.1f}")
    finally:
        os.sched_setaffinity(0, cores)
