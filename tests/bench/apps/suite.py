"""Applications as they are published, under `python` and under `python -m whet`."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from tests.bench.apps.catalog import APPLICATIONS, SCRIPTS, Application
from tests.bench.compare import compare, headings
from tests.bench.environment import CACHE
from tests.bench.runners import Runner
from tests.bench.session import Session, against

LEAST_SHARE = 0.9
STARTS = 3
TIMING_SECONDS = 40
PLAIN, WHET = (sys.executable,), (sys.executable, "-m", "whet")
WATCHED = (*WHET, str(Path(__file__).with_name("watch.py")))
HEADINGS = (
    *("application" + " " * 16, *headings("Whet", "plain"), "target" + " " * 5),
    *("Whet's share", "error", "plain start s", "first start s", "second start s"),
)


@dataclass
class Program:
    """A script that is running."""

    process: subprocess.Popen[str]
    request: Path
    log: Path
    answer: Any = None
    start_seconds: float = 0  # From nothing to the first answer.

    def ask(self) -> None:
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            print(self.request, file=self.process.stdin, flush=True)
        # Some packages print notes of their own.
        line = next((line for line in self.process.stdout if line[0] in '["'), None)
        if line is None:
            raise RuntimeError(f"the script ended: {self.log.read_text()[-1000:]}")
        self.answer = json.loads(line)

    def wait_until_idle(self) -> None:
        """Its thread pools spin for a while, and would slow the other side."""
        process = psutil.Process(self.process.pid)
        for _ in range(100):
            before = process.cpu_times()
            time.sleep(0.03)
            if process.cpu_times() == before:
                return
        raise RuntimeError("some thread of the script never stops spinning")


@contextlib.contextmanager
def started(
    python: tuple[str, ...], application: Application, paths: list[Path], folder: Path
) -> Iterator[Program]:
    """Runs the script in `folder`, beside which Whet's cache is, up to its first answer."""
    folder.mkdir(exist_ok=True)
    request, *arguments = paths
    environment = os.environ | {
        "WHET_CACHE_DIR": str(folder.with_name("cache")),
        "FASTEMBED_CACHE_PATH": str(CACHE / "models/fastembed"),
        "YOLO_CONFIG_DIR": str(folder.parent),
        "YOLO_OFFLINE": "true",
        "YOLO_AUTOINSTALL": "false",
    }
    command = [*python, str(SCRIPTS / application.script), *map(str, arguments)]
    start = time.perf_counter()
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        program = Program(process, request, folder / "log")
        program.ask()
        program.start_seconds = time.perf_counter() - start
        program.wait_until_idle()
        yield program
    if process.returncode:
        raise RuntimeError(f"status {process.returncode}: {program.log.read_text()[-1000:]}")


def measure(session: Session, name: str, application: Application) -> list[object]:
    (folder := session.scratch / name).mkdir()
    paths = application.prepare(folder)

    def start(python: tuple[str, ...]) -> contextlib.AbstractContextManager[Program]:
        return started(
            python, application, paths, folder / ("plain" if python is PLAIN else "whet")
        )

    def start_seconds(python: tuple[str, ...]) -> float:
        with start(python) as program:
            return program.start_seconds

    # The plain start comes first, and brings the package into the page cache.
    plain_starts, first_start = [start_seconds(PLAIN)], start_seconds(WHET)
    later_starts = [start_seconds(WHET)]
    for _ in range(STARTS - 2):
        plain_starts.append(start_seconds(PLAIN))
        later_starts.append(start_seconds(WHET))
    with start(WATCHED) as watched:
        watched.ask()
    share = json.loads((folder / "whet/share.json").read_text())
    fell_back = share < LEAST_SHARE or "Warning: whet: " in watched.log.read_text()
    if fell_back:
        session.wrong.append(f"{name} fell back")

    with start(PLAIN) as plain, start(WHET) as ours:
        plain_starts.append(plain.start_seconds)
        later_starts.append(ours.start_seconds)

        def take_turn(runner: Runner) -> float:
            before = time.perf_counter()
            runner.run()
            seconds = time.perf_counter() - before
            (ours if runner.run == ours.ask else plain).wait_until_idle()
            return seconds

        sides = (Runner(ours.ask, {}), Runner(plain.ask, {}))
        result = compare(*sides, most_seconds=TIMING_SECONDS, time_turn=take_turn)
    error = session.judge(name, application.error(ours.answer, plain.answer))
    starts = (statistics.median(plain_starts), first_start, statistics.median(later_starts))
    return [
        *(*result.cells(), against(result.ratios[0], application.target)),
        *(f"{share:.0%}" + (" FELL BACK" if fell_back else ""), error),
        *(f"{seconds:.2f}" for seconds in starts),
    ]


def apps(session: Session) -> None:
    """Six applications, unchanged, under `python -m whet` against plain Python."""
    session.table(
        "No flags and no tuning. A time is that of one whole job in a script that is running. "
        "The share is of the time in sessions. A start ends with the first answer; the first has "
        f"an empty cache, and the others are medians of {STARTS}",
        HEADINGS,
    )
    for name in session.chosen(APPLICATIONS):
        application = APPLICATIONS[name]
        try:
            cells = measure(session, name, application)
        except RuntimeError as error:
            session.failed(name, error)
        else:
            session.row(f"{name} {version(application.package)}", *cells)
