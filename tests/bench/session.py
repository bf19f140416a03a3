"""What the suites share: the options, a folder to work in, and the table that they print."""

import itertools
import json
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.bench.cases.errors import FLOAT_LIMIT
from tests.cli import Arrays, whet
from whet import Model, load


def against(value: float, target: float, *, at_most: bool = False) -> str:
    """A cell that says whether a target is met. Missing one does not fail the benchmark."""
    met = value <= target if at_most else value >= target
    return f"{target:g} {'met' if met else 'MISSED'}"


@dataclass
class Session:
    scratch: Path
    databases: Path
    seconds: float | None  # Replaces each suite's own tuning time.
    threads: list[int]
    only: list[str]
    trials: int | None = None  # Replaces each suite's own number of trials.
    batch: int = 1
    avx2: bool = False
    earlier: Path | None = None  # Another version of the whet program.
    wrong: list[str] = field(default_factory=list)
    widths: list[int] = field(default_factory=list)
    serial: "itertools.count[int]" = field(default_factory=itertools.count)

    def chosen(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not self.only or name in self.only]

    def database(self, name: str) -> Path:
        return self.databases / f"{name}.db"

    def target(self, threads: int) -> list[str]:
        return [f"--threads={threads}", f"--target={'x86-64-v3' if self.avx2 else 'host'}"]

    def budget(self, seconds: float) -> float:
        return seconds if self.seconds is None else self.seconds

    def tune(self, seconds: float, *arguments: object) -> Any:
        seconds = self.budget(seconds)
        return whet("tune", *arguments, "--time", f"{seconds}s") if seconds else None

    def tune_once(
        self, name: str, limit: str, *arguments: object, start: Path | None = None
    ) -> Any:
        """Fills the database `name` from nothing, or from a copy of `start`, and gives the report.

        `limit` is a --time or --trials flag. A tuning that was kept is used again if it ran to its
        end under the same limit, and is never added to.
        """
        database = self.database(name)
        note = database.with_suffix(".json")
        if note.exists() and database.exists():
            report = json.loads(note.read_text())
            if report["limit"] == limit:
                print(f"({name}: kept from an earlier tuning)", file=sys.stderr)
                return report
        for file in (note, *self.databases.glob(f"{database.name}*")):
            file.unlink(missing_ok=True)
        if start:
            shutil.copyfile(start, database)
        report = whet("tune", *arguments, "--db", database, limit) | {"limit": limit}
        note.write_text(json.dumps(report))
        return report

    def compile(self, *arguments: object) -> Path:
        library = self.scratch / f"model{next(self.serial)}.so"
        whet("compile", *arguments, "-o", library)
        return library

    def load(self, *arguments: object, weights: Arrays | None = None) -> Model:
        path = self.compile(*arguments)
        library = load(path, weights=weights)
        path.unlink()
        return library

    def records(self, name: str, seconds: float, *arguments: object) -> tuple[object, ...]:
        """Tunes into a database of its own, so that no row gains from another's search.

        Returns `arguments` with that database. 0 seconds leave it as it is.
        """
        if seconds:
            self.tune_once(name, f"--time={seconds:g}s", *arguments)
        database = self.database(name)
        return (*arguments, "--db", database) if database.exists() else arguments

    def tuned(
        self, name: str, seconds: float, *arguments: object, weights: Arrays | None = None
    ) -> Model:
        return self.load(*self.records(name, self.budget(seconds), *arguments), weights=weights)

    def judge(self, what: str, error: float, limit: float = FLOAT_LIMIT) -> str:
        """A cell for the table. An error over the limit fails the benchmark."""
        if error < limit:
            return f"{error:.3g}"
        self.wrong.append(what)
        return f"{error:.3g} WRONG"

    def failed(self, what: str, error: Exception) -> None:
        """A row for what could not be compiled or run, which fails the benchmark."""
        self.wrong.append(what)
        self.row(what, "FAILED", " ".join(str(error).split()))

    def table(self, title: str, headings: Sequence[str]) -> None:
        self.widths = [max(len(text), 18 if i == 0 else 8) for i, text in enumerate(headings)]
        print(f"\n{title}\n")
        self.row(*headings)
        self.row(*("-" * width for width in self.widths))

    def row(self, *cells: object) -> None:
        padded = itertools.zip_longest(cells, self.widths, fillvalue="")
        print("|", " | ".join(f"{cell!s:<{width}}" for cell, width in padded), "|", flush=True)
