"""The stages of the device's command. Whatever is timed has the machine to itself."""

import json
import multiprocessing
import os
import shutil
import sqlite3
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tests.cli import PROGRAM, relative_error
from tests.gpu.report import MIXED, MOST_ERROR, SINGLE_BACKENDS, Report

CORES = len(os.sched_getaffinity(0))
ALL_BACKENDS = "llvm,cudnn,cublas"
UNTUNED = "untuned"
THREAD_COUNTS = [count for count in (1, 2, 4, 8, 16) if count <= CORES]
FAILED_TRIALS = """SELECT count(*), outcome, schedule, min(message) FROM trials
                   WHERE outcome != 'OK' GROUP BY outcome, schedule ORDER BY 1 DESC LIMIT 60"""

# PyTorch times cuDNN's algorithms in its first run, and would choose badly on a busy GPU.
FIRST_EAGER_RUN = threading.Lock()

Item = TypeVar("Item")


def in_parallel(function: Callable[[Item], None], items: Iterable[Item]) -> None:
    with ThreadPoolExecutor(max(CORES * 3 // 4, 1)) as pool:
        list(pool.map(function, items))


def call_in_case(function: str, *arguments: object) -> Any:
    from tests.gpu import case  # Only the cases' own processes load PyTorch.

    return getattr(case, function)(*arguments)


class Case:
    def __init__(self, report: Report, work: Path, network: str, batch: int) -> None:
        self.report = report
        self.network = network
        self.batch = batch
        self.name = f"{network} at {batch}"
        self.folder = work / f"{network}_{batch}"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.database = work / "records.db"
        self.results: dict[str, Any] = report.results["cases"].setdefault(self.name, {"errors": {}})
        self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.prepared = False
        self.libraries: dict[str, Path] = {}  # Those that have agreed with ONNX Runtime.

    def call(self, seconds: float, function: str, *arguments: object) -> Any:
        limit = self.report.limit(seconds)
        return self.process.submit(call_in_case, function, *arguments).result(limit)

    def whet(self, seconds: float, *arguments: object, file: str = "log.txt") -> str:
        return self.report.run([PROGRAM, *arguments], seconds, file)

    def flags(self, side: str) -> list[object]:
        """`side` is a list of backends, MIXED, UNTUNED, or a number of threads on the CPU."""
        backends = {MIXED: ALL_BACKENDS, UNTUNED: ALL_BACKENDS}.get(side, side)
        threads, backends = (side, "llvm") if side.isdigit() else (CORES, backends)
        store = ["--db", self.database] if side != UNTUNED and self.database.exists() else []
        return [self.folder / "model.onnx", "--backends", backends, "--threads", threads, *store]

    def note_error(self, side: str, error: float) -> None:
        self.results["errors"][side] = max(error, self.results["errors"].get(side, 0))
        if error > MOST_ERROR:
            raise ValueError(f"it differs from ONNX Runtime by {error:.3g} of the largest value")

    def prepare(self, tiny: bool, peers: Iterable[str], seconds: float) -> None:
        deadline = self.report.left() - seconds
        with self.report.attempt(f"exporting {self.name}"):
            self.call(seconds, "log_to", self.report.folder / "pytorch.log")
            self.call(
                seconds, "prepare", self.network, self.batch, tiny, self.folder, min(CORES, 4)
            )
            self.prepared = True
        for peer in peers if self.prepared else ():
            alone = FIRST_EAGER_RUN if peer == "eager" else nullcontext()
            with alone, self.report.attempt(f"{peer} on {self.name}"):
                error = self.call(self.report.left() - deadline, "add_pytorch", peer)
                self.results.setdefault("errors_of_pytorch", {})[peer] = error

    def tune(self, seconds: float) -> None:
        self.report.say(f"tuning {self.name} for {seconds:.0f} s")
        flags = [*self.flags(UNTUNED), "--db", self.database, "--time", f"{seconds:.0f}s", "--json"]
        with self.report.attempt(f"tuning {self.name}"):
            job = json.loads(self.whet(1.5 * seconds + 10, "tune", *flags, file="plans.txt"))
            plan = Counter(f"{w['backend']} ({w['match']})" for w in job["workloads"])
            self.results["plan"] = ", ".join(f"{count} {kind}" for kind, count in plan.items())
            self.results["trials"] = f"{job['trials']}, {job['failed_trials']} failed"

    def build(self, side: str) -> None:
        """The first run is in another process, since a fault would end the peers' too."""
        library = self.folder / f"{side.replace(',', '_')}.so"
        with self.report.attempt(f"building {side} for {self.name}"):
            self.whet(90, "compile", *self.flags(side), "-o", library)
            flags: list[object] = ["--output-dir", library.with_suffix(".outputs")]
            for name, array in np.load(self.folder / "inputs.npz").items():
                np.save(file := library.with_suffix(f".{name}.npy"), array)
                flags += ["--input", f"{name}={file}"]
            self.whet(90, "run", library, *flags)
            got = {"y": np.load(library.with_suffix(".outputs") / "y.npy")}
            self.note_error(side, relative_error(got, np.load(self.folder / "expected.npz")))
            self.libraries[side] = library

    def load(self) -> None:
        for side in (MIXED, UNTUNED, *SINGLE_BACKENDS):
            if side in self.libraries:
                with self.report.attempt(f"loading {side} for {self.name}"):
                    self.note_error(side, self.call(60, "add_whet", side, self.libraries[side]))

    def time(self, seconds: float) -> None:
        first = next(
            (s for s in (MIXED, UNTUNED, *SINGLE_BACKENDS) if s in self.libraries), "eager"
        )
        with self.report.attempt(f"timing {self.name}"):
            self.results.update(self.call(3 * seconds + 10, "time_sides", first, seconds))

    def time_on_cpu(self, seconds: float) -> None:
        for threads in THREAD_COUNTS:
            if library := self.libraries.get(str(threads)):
                with self.report.attempt(f"timing {self.name} on {threads} threads"):
                    times = self.call(30, "time_on_cpu", library, threads, seconds)
                    self.report.results["scaling"][f"{self.network}, {threads} threads"] = times

    def profile(self, side: str) -> None:
        if side in self.libraries and self.report.left() > 10:
            with self.report.attempt(f"profiling {side} for {self.name}"):
                self.whet(20, "run", self.libraries[side], "--profile", file="plans.txt")


def keep_records(report: Report, database: Path) -> None:
    with report.attempt("keeping the records"), closing(sqlite3.connect(database)) as connection:
        for row in connection.execute(FAILED_TRIALS):
            report.write("plans.txt", "failed trials: " + " | ".join(map(str, row)))
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        shutil.copyfile(database, report.folder / "records.db")


def benchmark(report: Report, cases: list[Case], on_gpu: bool, on_cpu: bool) -> None:
    """Tuning gets the time that the later stages are not expected to need."""
    scaled = [c for c in cases if on_cpu and c.batch == 1 and c.network != "mobilenet_v2"]
    cases = cases if on_gpu else []
    later = 28 * len(cases) + 5 * len(scaled) * len(THREAD_COUNTS)
    shares = [1 if case.batch == 1 else 1.5 for case in cases]
    for number, case in enumerate(cases):
        case.tune(max((report.left() - later) * shares[number] / sum(shares[number:]), 3))
    if cases:
        keep_records(report, cases[0].database)

    report.say("building and checking")
    builds = [(case, side) for side in (MIXED, UNTUNED, *SINGLE_BACKENDS) for case in cases]
    builds += [(case, str(threads)) for threads in THREAD_COUNTS for case in scaled]
    timing = 8 * len(cases) + 3 * len(scaled) * len(THREAD_COUNTS)
    with report.keeping(timing + 30):
        in_parallel(lambda build: build[0].build(build[1]), builds)
    with report.keeping(timing):
        in_parallel(Case.load, cases)
    report.say("timing")
    for case in cases:
        case.time(min(6, report.left() / 20))
    for case in scaled:
        case.time_on_cpu(min(2, report.left() / 40))
    report.say("profiling")
    for case in cases:
        case.profile(MIXED)
    for case in scaled:
        for threads in {1, THREAD_COUNTS[-1]}:
            case.profile(str(threads))
