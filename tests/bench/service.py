"""What a daemon can serve, and what serving for long costs in memory."""

import contextlib
import re
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.bench.catalog import MODELS
from tests.bench.session import Session
from tests.cli import ROOT, background, wait_until, whet
from tests.graphs import Graph

SIMULATED_WORKERS = ROOT / "build/tests/bin/simulated_workers"
# About what a real worker takes for a schedule of the model.
SIMULATED_MS = 50
MODEL = "resnet18"
ENDURANCE_TRIALS = 50_000


@dataclass(frozen=True)
class Daemon:
    pid: int
    address: str

    def submit(self, *arguments: object) -> None:
        whet("tune", *arguments, "--server", self.address, "--detach")

    def status(self) -> Any:
        return whet("status", "--server", self.address)

    def job(self) -> Any:
        return self.status()["jobs"][-1]


@contextlib.contextmanager
def new_daemon(session: Session) -> Iterator[Daemon]:
    database = session.scratch / f"service{next(session.serial)}.db"
    log = database.with_suffix(".log")

    def address() -> list[str]:
        return re.findall(r'"address": ?"([^"]+)"', log.read_text())

    with background(log, "serve", "--db", database, "--listen", "127.0.0.1:0") as process:
        wait_until(address, "the daemon")
        yield Daemon(process.pid, address()[0])


@contextlib.contextmanager
def simulated_fleet(session: Session, workers: int, *limit: object) -> Iterator[Daemon]:
    with new_daemon(session) as daemon:
        daemon.submit(MODELS[MODEL].file(), "--target", "x86-64-v4", *limit)
        arguments = (SIMULATED_WORKERS, daemon.address, workers, SIMULATED_MS)
        with subprocess.Popen(list(map(str, arguments))) as process:
            try:
                yield daemon
            finally:
                process.kill()


def cpu_seconds(pid: int) -> float:
    clock = (~pid << 3) | 2  # What clock_getcpuclockid gives, which Python lacks.
    return time.clock_gettime(clock)


def resident_mb(pid: int) -> float:
    """Of a process and its children."""
    total = 0.0
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for kibibytes in re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            total += int(kibibytes) * 1024 / 1e6
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(resident_mb(int(child)) for child in children.read_text().split())
    return total


def throughput(session: Session, workers: int) -> tuple[float, float]:
    """Trials a second, and the daemon's milliseconds of CPU for each."""
    with simulated_fleet(session, workers, "--time", "1h") as daemon:
        # Past the first records, which are not searched for.
        wait_until(lambda: daemon.job()["trials"] >= 100, "the search to start")
        before, cpu_before = daemon.job(), cpu_seconds(daemon.pid)
        time.sleep(session.seconds or 15)
        after, cpu_after = daemon.job(), cpu_seconds(daemon.pid)
    trials = after["trials"] - before["trials"]
    return trials / (after["seconds"] - before["seconds"]), 1000 * (cpu_after - cpu_before) / trials


def scaling(session: Session) -> None:
    session.table(
        f"Simulated workers, {SIMULATED_MS} ms a schedule, on one {MODEL} job, search included "
        "(in proportion up to 20; at least 500 a second with 200)",
        ["simulated workers", "trials/s", "each, over a lone one", "daemon CPU ms a trial"],
    )
    lone = None
    for workers in (1, 5, 20, 200):
        rate, cpu_ms = throughput(session, workers)
        lone = lone or rate
        session.row(workers, f"{rate:.1f}", f"{rate / workers / lone:.2f}", f"{cpu_ms:.2f}")


def waiting_row(session: Session, seconds: float) -> None:
    log = session.scratch / "worker.log"
    with new_daemon(session) as daemon, background(log, "worker", "--server", daemon.address):
        wait_until(lambda: daemon.status()["workers"], "the worker")
        whet("tune", MODELS[MODEL].file(), "--server", daemon.address, "--time", f"{seconds}s")
        worker = daemon.status()["workers"][0]
    busy, idle = worker["measuring_seconds"], worker["waiting_seconds"]
    share = f"{idle / (busy + idle):.1%}"
    session.row(f"{seconds:g} s", worker["trials"], f"{busy:.1f}", f"{idle:.2f}", share)


def waiting(session: Session) -> None:
    session.table(
        f"A real worker's time through a whole {MODEL} job (under 10% waiting)",
        ["job", "trials", "measuring s", "waiting s", "waiting"],
    )
    for seconds in [session.seconds] if session.seconds else [20, 60]:
        waiting_row(session, seconds)


def memory(session: Session) -> None:
    with simulated_fleet(session, 200, "--time", "24h") as daemon:
        title = f"Resident memory through one {MODEL} job, with 200 simulated workers"
        follow_memory(session, title, daemon, {"daemon": daemon.pid})


def follow_memory(session: Session, title: str, daemon: Daemon, pids: dict[str, int]) -> None:
    """A few rows as the daemon's job goes on."""
    total = session.trials or ENDURANCE_TRIALS
    session.table(title, ["trials", *(f"{name} MB" for name in pids)])
    for mark in (total * tenth // 10 for tenth in (1, 2, 4, 6, 8, 10)):
        while (trials := (job := daemon.job())["trials"]) < mark:
            if job["state"] not in ("queued", "running"):
                session.wrong.append(f"the job ended after {trials} trials")
                return
            time.sleep(1)
        session.row(trials, *(f"{resident_mb(pid):.0f}" for pid in pids.values()))


def service(session: Session) -> None:
    """A daemon with up to 200 simulated workers, and how long a real one waits for it."""
    parts = {part.__name__: part for part in (scaling, waiting, memory)}
    for name in session.chosen(parts):
        parts[name](session)


def endurance(session: Session) -> None:
    """The memory of a daemon and a real worker over 50,000 trials of small layers. Slow."""
    graph, x = Graph(24, 32), "x"
    for width in range(32, 96, 2):
        x = graph.node("Relu", graph.dense(x, width, width + 2))
    model = graph.save(session.scratch / "endurance.onnx")
    log = session.scratch / "worker.log"
    with (
        new_daemon(session) as daemon,
        background(log, "worker", "--server", daemon.address) as worker,
    ):
        daemon.submit(model, "--time", "24h")
        pids = {"daemon": daemon.pid, "worker and child": worker.pid}
        follow_memory(session, "Resident memory through one job, with a real worker", daemon, pids)
