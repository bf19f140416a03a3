"""How long a daemon takes to answer lookups."""

import contextlib
import json
import random
import re
import sqlite3
import statistics
import subprocess
import urllib.request
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.bench.session import Session
from tests.cli import ROOT, background, wait_until, whet
from tests.graphs import Graph, dense_layer
from tests.records import select, serving

TIMED_CALLS = ROOT / "build/tests/bin/timed_calls"
SMALL, LARGE = 10_000, 1_000_000
FIRST_ROWS, TARGETS, FAMILY_SIZE = 1009, 4, 20

# Makes copies of the one record that was tuned: for ever more rows, and for each thread count.
MULTIPLY = f"""
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000;
BEGIN;
CREATE TEMP TABLE one AS SELECT * FROM confirmed LIMIT 1;
WITH RECURSIVE copies (i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM copies LIMIT {{workloads}} - 1)
INSERT INTO workloads SELECT NULL, key_version, label,
  replace(key, '{FIRST_ROWS}', {FIRST_ROWS} + i), family || ' ' || (i / {FAMILY_SIZE})
  FROM (SELECT * FROM workloads) CROSS JOIN copies;
WITH RECURSIVE counts (n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM counts LIMIT {TARGETS})
INSERT OR IGNORE INTO points (workload, target, sizes, generator_version, unit_us, default_cost)
  SELECT workloads.id, replace(target, 'threads=1', 'threads=' || n), sizes, generator_version,
    unit_us, default_cost FROM (SELECT * FROM points) CROSS JOIN counts CROSS JOIN workloads;
INSERT INTO rounds (point, worker, unix_ms, confirm, calibration_us, unit_us)
  SELECT points.id, worker, unix_ms, confirm, calibration_us, r.unit_us
  FROM (SELECT * FROM rounds LIMIT 1) AS r CROSS JOIN points WHERE points.id > 1;
INSERT INTO trials SELECT NULL, rounds.id, is_incumbent, schedule, library_version, outcome,
    message, cost, samples_us, incumbent_samples_us, fully_checked, build_ms
  FROM (SELECT * FROM trials WHERE id = (SELECT trial FROM one)) CROSS JOIN rounds WHERE point > 1;
INSERT INTO confirmed SELECT rounds.point, one.schedule, backend, implementation, weight_layout,
    one.cost, trials.id
  FROM one CROSS JOIN trials CROSS JOIN rounds ON rounds.id = round WHERE rounds.point > 1;
COMMIT;
"""


def database_of(session: Session, records: int) -> Path:
    path = session.database(f"lookups-{records}")
    if not path.exists():
        draft = path.with_suffix(".draft")
        draft.unlink(missing_ok=True)
        model = dense_layer(session.scratch / "seed.onnx", FIRST_ROWS, 64, 48)
        whet("tune", model, "--db", draft, "--trials", 1)
        with contextlib.closing(sqlite3.connect(draft)) as connection:
            connection.executescript(MULTIPLY.format(workloads=records // TARGETS))
        draft.rename(path)
    return path


def warm(database: Path) -> None:
    """Brings the file into the page cache: it is the lookup that is timed, and not the disk."""
    with database.open("rb", buffering=0) as file:
        while file.read(1 << 20):
            pass


@dataclass(frozen=True)
class Call:
    line: str  # For timed_calls.
    hits: int


class Caller:
    """Makes calls for workloads drawn evenly from all that a daemon has."""

    def __init__(self, database: Path, address: str, records: int) -> None:
        self.database = database
        self.address = address
        self.workloads = records // TARGETS
        self.random = random.Random(records)
        tuned = "FROM workloads, points WHERE workloads.id = 1 AND points.id = 1"
        self.key, self.family, self.version, self.target = (
            select(database, f"SELECT {column} {tuned}")[0]
            for column in ("key", "family", "key_version", "target")
        )

    def draw(self, count: int) -> list[tuple[str, str]]:
        numbers = self.random.sample(range(FAMILY_SIZE, self.workloads), count)
        return [
            (
                self.key.replace(str(FIRST_ROWS), str(FIRST_ROWS + number)),
                f"{self.family} {number // FAMILY_SIZE}",
            )
            for number in numbers
        ]

    def empty(self) -> Call:
        return Call(f"{self.address} Empty {{}}", 0)

    def lookup(self, count: int, near: bool = False) -> Call:
        queries = [{"key": key, "family": family * near} for key, family in self.draw(count)]
        request = {"queries": queries, "target": self.target, "keyVersion": self.version}
        return Call(f"{self.address} Lookup {json.dumps(request)}", count)

    def find(self, count: int) -> Call:
        queries = [{"workload": key, "target": self.target} for key, _ in self.draw(count)]
        return Call(f"{self.address} Find {json.dumps({'queries': queries})}", count)


# Each with the number of times that it is timed.
KINDS: dict[str, tuple[Callable[[Caller], Call], int]] = {
    "one key": (lambda caller: caller.lookup(1), 1000),
    "key and family": (lambda caller: caller.lookup(1, near=True), 1000),
    "Client::Find": (lambda caller: caller.find(1), 1000),
    "100 keys": (lambda caller: caller.lookup(100), 50),
}


def time_in_turns(session: Session, turns: Sequence[Sequence[Call]]) -> list[list[float]]:
    """For each side, the microseconds of its calls. The order within a turn is shuffled."""
    shuffler = random.Random(0)
    order = [
        (side, turn[side])
        for turn in turns
        for side in shuffler.sample(range(len(turn)), len(turn))
    ]
    lines = "".join(f"{call.line}\n" for _, call in order)
    output = subprocess.check_output([TIMED_CALLS], input=lines, text=True).splitlines()
    times: list[list[float]] = [[] for _ in turns[0]]
    missed = False
    for (side, call), line in zip(order, output, strict=True):
        microseconds, hits = line.split()
        times[side].append(float(microseconds))
        missed |= int(hits) != call.hits
    if missed:
        session.wrong.append("a lookup missed its record")
    return times


def median_ratio(first: Sequence[float], second: Sequence[float]) -> float:
    return statistics.median(b / a for a, b in zip(first, second, strict=True))


def growth(session: Session, small: Caller, large: Caller) -> None:
    session.table(
        f"A lookup among {SMALL:,} and {LARGE:,} records; for one key the limit is 1.5",
        ["lookup", "small us", "large us", "times as long", "control"],
    )
    for name in session.chosen(KINDS):
        make, count = KINDS[name]
        warm(small.database)
        warm(large.database)
        # Both daemons are called equally often, or one would have the warmer caches.
        turns = [[make(caller) for caller in (small, large) * 2] for _ in range(count)]
        few, many, again, _ = time_in_turns(session, turns)
        medians = (f"{statistics.median(side):.0f}" for side in (few, many))
        session.row(
            name, *medians, f"{median_ratio(few, many):.2f}", f"{median_ratio(few, again):.3f}"
        )


def beside_a_job(session: Session, caller: Caller) -> None:
    server = ("--server", caller.address)

    def trials() -> int:
        return int(whet("status", *server)["jobs"][-1]["trials"])

    graph, x = Graph(64, 128), "x"
    for width in range(128, 256, 16):
        x = graph.node("Relu", graph.dense(x, width, width + 16))
    model = graph.save(session.scratch / "job.onnx")
    makers = {"empty RPC": Caller.empty} | {name: KINDS[name][0] for name in list(KINDS)[:3]}
    turns = [[make(caller) for make in makers.values()] for _ in range(2000)]
    with background(session.scratch / "worker.log", "worker", *server):
        job = whet("tune", model, *server, "--time", "1h", "--detach")["job"]
        wait_until(lambda: trials() > 0, "the job to start")
        warm(caller.database)
        before = trials()
        times = time_in_turns(session, turns)
        during = trials() - before
        whet("job", "cancel", job, *server)
    if during == 0:
        session.wrong.append("no job ran beside the lookups")
    session.table(
        f"While a job made {during} trials; the limit is 5",
        ["call", "median us", "p99 us", "times the empty p99"],
    )
    tails = [statistics.quantiles(side, n=100)[-1] for side in times]
    for name, side, tail in zip(makers, times, tails, strict=True):
        session.row(name, f"{statistics.median(side):.0f}", f"{tail:.0f}", f"{tail / tails[0]:.2f}")


def round_trips(session: Session, caller: Caller, http: str) -> None:
    def calls() -> int:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{http}/metrics") as page:
            counts = re.findall(r"^whet_rpc_total\{.*\} (\S+)$", page.read().decode(), re.MULTILINE)
        return round(sum(map(float, counts)))

    def calls_of(batch: Callable[[], object]) -> int:
        before = calls()
        batch()
        wait_until(lambda: calls() > before, "the count")
        return calls() - before

    graph, x = Graph(8, 16), "x"
    for width in range(16, 116):
        x = graph.node("Relu", graph.dense(x, width, width + 1))
    model = graph.save(session.scratch / "hundred.onnx")
    batches: dict[str, Callable[[], object]] = {
        "Client::Find": lambda: time_in_turns(session, [[caller.find(100)]]),
        "whet lookup": lambda: whet("lookup", model, "--server", caller.address),
    }
    session.table("A batch of 100 keys, as the daemon counts it", ["caller", "round trips"])
    for name, batch in batches.items():
        session.row(name, calls_of(batch))


def lookups(session: Session) -> None:
    """Lookups among a million records, beside a running job, and in batches."""
    small_file, large_file = database_of(session, SMALL), database_of(session, LARGE)
    with (
        serving(small_file) as small_daemon,
        serving(large_file, "--http", "127.0.0.1:0") as large_daemon,
    ):
        small = Caller(small_file, small_daemon["address"], SMALL)
        large = Caller(large_file, large_daemon["address"], LARGE)
        growth(session, small, large)
        round_trips(session, large, large_daemon["http"])
        beside_a_job(session, large)
