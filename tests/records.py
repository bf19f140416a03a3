"""Serves and reads databases, for the tests and the benchmark of records."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.cli import background, wait_until, whet


@contextlib.contextmanager
def serving(database: Path, *flags: object) -> Iterator[dict[str, str]]:
    """Runs a daemon with no workers, and gives its `address` and, if it has one, its `http`."""
    log = database.with_suffix(".serve.log")

    def announcements() -> list[dict[str, str]]:
        lines = log.read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if '"serving"' in line and line.endswith("\n")]

    with background(log, "serve", "--db", database, "--listen", "127.0.0.1:0", *flags) as daemon:
        wait_until(lambda: announcements() or daemon.poll() is not None, "the daemon")
        if not announcements():
            raise RuntimeError(log.read_text())
        yield announcements()[0]


def dump(*flags: object) -> list[list[str]]:
    """The fields of each line of `whet db dump`."""
    return [line.split("\t") for line in whet("db", "dump", *flags)["lines"]]


def select(database: Path | str, sql: str, *parameters: object) -> list[Any]:
    """The first column of each row."""
    uri = f"{Path(database).resolve().as_uri()}?mode=ro"
    with contextlib.closing(sqlite3.connect(uri, uri=True)) as connection:
        return [row[0] for row in connection.execute(sql, parameters)]
