"""Exports and dumps where no file can grow, which to Whet is a full disk."""

import contextlib
import resource
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest

from tests.cli import background, command, reserved_address, wait_until, whet
from tests.fixtures import RELEASES, choices, model
from tests.records import dump

NOTHING = (0, resource.RLIM_INFINITY)


@pytest.fixture
def database(tmp_path):
    """Its dump is too long for SQLite to sort without a temporary file."""
    shutil.copyfile(RELEASES[-1] / "records.db", "records.db")
    edit(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000) "
        "INSERT INTO rivals SELECT 1, i || hex(zeroblob(500)), 0 FROM n;"
        "UPDATE points SET generator_version = 0 WHERE id = 1"
    )
    return tmp_path / "records.db"


def edit(script):
    with contextlib.closing(sqlite3.connect("records.db")) as connection:
        connection.executescript(script)


def test_a_daemon_exports_cuts_and_dumps(database):
    lines = dump("--db", database)
    with reserved_address() as address:
        server = ("--server", address)
    with background(Path("/dev/null"), "serve", "--db", database, "--listen", address) as daemon:
        wait_until(lambda: not subprocess.run(command("status", *server)).returncode, "the daemon")
        resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, NOTHING)
        whet("db", "export", "whole.db", *server)
        whet("db", "export", "cut.db", *server, "--model", model("network.onnx")[0])
        assert dump(*server) == lines
    assert dump("--db", "whole.db") == lines
    assert whet("db", "check", "--db", "cut.db")["ok"]
    assert choices("network.onnx", "--db", "cut.db") == choices("network.onnx", "--db", database)
    assert not [*Path().glob("*-export"), *Path().glob("whole.db-*"), *Path().glob("cut.db-*")]


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_a_file_is_dumped_to_a_pipe(database, journal):
    """A writer that stops on a full disk may leave a file that asks for a log."""
    lines = dump("--db", database)
    edit(f"PRAGMA journal_mode = {journal}")
    done = subprocess.run(
        command("db", "dump", "--db", database),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, NOTHING),
    )
    assert done.stderr == ""
    assert [line.split("\t") for line in done.stdout.splitlines()] == lines
