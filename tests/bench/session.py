"""What the suites share: the options, a folder to work in, and the table that they print."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.cli import whet
from whet import Model, load

# The largest error of a float model, as a share of its largest output.
FLOAT_LIMIT = 1e-3


@dataclass
class Session:
    scratch: Path
    databases: Path
    seconds: float | None  # Replaces each suite's own tuning time.
    threads: list[int]
    only: list[str]
    wrong: list[str] = field(default_factory=list)
    widths: list[int] = field(default_factory=list)
    serial: "itertools.count[int]" = field(default_factory=itertools.count)

    def chosen(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not self.only or name in self.only]

    def database(self, name: str) -> Path:
        return self.databases / f"{name}.db"

    def tune(self, seconds: float, *arguments: object) -> Any:
        seconds = seconds if self.seconds is None else self.seconds
        return whet("tune", *arguments, "--time", f"{seconds}s") if seconds else None

    def compile(self, *arguments: object) -> Path:
        library = self.scratch / f"model{next(self.serial)}.so"
        whet("compile", *arguments, "-o", library)
        return library

    def load(self, *arguments: object) -> Model:
        path = self.compile(*arguments)
        library = load(path)
        path.unlink()
        return library

    def tuned(self, name: str, seconds: float, *arguments: object) -> Model:
        """Tunes into a database of its own, so that no row gains from another's search."""
        arguments = (*arguments, "--db", self.database(name))
        self.tune(seconds, *arguments)
        return self.load(*arguments)

    def judge(self, what: str, error: float, limit: float = FLOAT_LIMIT) -> str:
        """A cell for the table. An error over the limit fails the benchmark."""
        if error < limit:
            return f"{error:.3g}"
        self.wrong.append(what)
        return f"{error:.3g} WRONG"

    def table(self, title: str, headings: Sequence[str]) -> None:
        self.widths = [max(len(text), 18 if i == 0 else 8) for i, text in enumerate(headings)]
        print(f"\n{title}\n")
        self.row(*headings)
        self.row(*("-" * width for width in self.widths))

    def row(self, *cells: object) -> None:
        padded = itertools.zip_longest(cells, self.widths, fillvalue="")
        print("|", " | ".join(f"{cell!s:<{width}}" for cell, width in padded), "|", flush=True)
