"""Sessions are tuned for the sizes that they run, and other processes and builds gain too."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.cli import (
    attempt,
    command,
    fleet,
    peer_session,
    relative_error,
    reserved_address,
    run_peer,
    wait_until,
    whet,
)
from tests.fixtures import RELEASES
from tests.graphs import dense_layer
from tests.records import dump, select, serving
from whet import InferenceSession, InvalidArgument

TERMS = 131
# Runs the model at some rows until a condition on its description holds, and prints that.
PROGRAM = f"""
import json, os, sys, time
import numpy as np, whet

model, rows, options, condition, fork = json.loads(sys.argv[1])
session = whet.InferenceSession(model, threads=1, **options)
x = np.ones((rows, {TERMS}), np.float32)
if fork:
    session.run(None, {{"x": x}})
    if child := os.fork():
        del session
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
while True:
    y, = session.run(None, {{"x": x}})
    state = session._describe()
    if eval(condition):
        break
    time.sleep(0.01)
print(json.dumps(state | {{"y": y.tolist()}}))
"""
TUNED = "state['tuned_workloads'] == state['workloads']"


@pytest.fixture(autouse=True)
def private_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("WHET_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def model(tmp_path):
    return dense_layer(tmp_path / "model.onnx", "rows", TERMS, 77)


def in_a_process(model, rows, cache, until="True", fork=False, **options):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, json.dumps([str(model), rows, options, until, fork])],
        env=os.environ | {"WHET_CACHE_DIR": str(Path(cache).resolve())},
        capture_output=True,
        text=True,
        timeout=150,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    state = json.loads(done.stdout)
    want = run_peer(peer_session(model), {"x": np.ones((rows, TERMS), np.float32)})
    assert relative_error({"y": np.array(state.pop("y"))}, want) < 1e-5
    return state


def run(session, rows, times=1):
    x = np.random.default_rng(rows).standard_normal((rows, TERMS), np.float32)
    for _ in range(times):
        (y,) = session.run(None, {"x": x})
    return x, y


def tuned_rows(plan):
    assert {workload["match"] for workload in plan["workloads"]} == {"exact"}
    return [size["dimensions"]["rows"] for size in plan["sizes"]]


def tune_for(model, rows, *store):
    """As a session does it, but with a budget of trials."""
    sizes = [{"shapes": [[rows, TERMS]], "seconds": 1, "run_seconds": 0.001}]
    arguments = ["tune", model, "--trials", 4, "--internal-sizes", *store]
    subprocess.run(command(*arguments), input=json.dumps(sizes), text=True, check=True)


def test_one_process_gets_its_sizes_tuned_and_another_with_an_empty_cache_runs_them(model):
    with fleet(Path("records.db").resolve()) as address:
        first = in_a_process(model, 45, "first", TUNED, server=address, tune_misses=True)
        second = in_a_process(model, 45, "second", server=address)
        assert not second["cached"]
        assert second["tuned_workloads"] == second["workloads"] > 0
        assert Path(second["library"]).read_bytes() == Path(first["library"]).read_bytes()
        assert tuned_rows(whet("lookup", model, "--server", address)) == [45]

        # A process at a size nearby adds no job.
        settled = "'has records' in state.get('tune_misses', '')"
        in_a_process(model, 48, "second", settled, server=address, tune_misses=True)
        jobs = whet("status", "--server", address)["jobs"]
        assert [(job["state"], job["priority"]) for job in jobs] == [("done", -1)]


def test_processes_with_different_sizes_leave_one_job_and_so_does_the_child_of_a_fork(model):
    queued = "state.get('tune_misses', '').startswith('job 1: queued')"
    with serving(Path("records.db").resolve()) as daemon:
        options = {"server": daemon["address"], "tune_misses": True}
        in_a_process(model, 3, "cache", queued, **options)
        in_a_process(model, 200, "cache", queued, fork=True, **options)
        (job,) = whet("status", "--server", daemon["address"])["jobs"]
    assert job["submissions"] == 2


def test_tuning_uses_the_sizes_by_their_time_and_the_session_and_builds_use_the_result(model):
    session = InferenceSession(model, threads=1)
    run(session, 300, 300)
    run(session, 1, 5)
    assert session._describe()["tuned_workloads"] == 0
    assert tuned_rows(session.tune(seconds=3))[0] == 300
    assert session._describe()["tuned_workloads"] == session._describe()["workloads"]
    for rows in (0, 1, 299, 300, 2500):
        x, y = run(session, rows)
        assert relative_error({"y": y}, run_peer(peer_session(model), {"x": x})) < 1e-5

    assert in_a_process(model, 300, "other")["tuned_workloads"] > 0
    assert tuned_rows(whet("compile", model, "--require-tuned", "-o", "model.so"))[0] == 300


def test_a_session_is_tuned_on_a_daemon(model):
    with fleet(Path("records.db").resolve()) as address:
        session = InferenceSession(model, threads=1, server=address)
        run(session, 45)
        assert tuned_rows(session.tune(seconds=2)) == [45]
        assert session._describe()["tuned_workloads"] > 0
        assert len(whet("status", "--server", address)["jobs"]) == 1


def test_a_session_that_has_not_run_is_tuned_at_the_typical_sizes(model):
    session = InferenceSession(model, threads=1)
    assert "sizes" not in session.tune(seconds=2)
    assert session._describe()["tuned_workloads"] > 0


def test_the_sizes_travel_with_the_records(model):
    tune_for(model, 45, "--db", "records.db")
    lines = dump("--db", "records.db")
    assert [fields[-3:] for fields in lines if fields[0] == "sizes"] == [
        ["complete", "rows=45", "100%"]
    ]
    whet("db", "export", "whole.db", "--db", "records.db")
    whet("db", "export", "cut.db", "--db", "records.db", "--model", model)
    whet("db", "import", "cut.db", "--db", "imported.db")
    whet("db", "prune", "--db", "records.db", "--older-than", "1s")
    libraries = set()
    for database in ("records.db", "whole.db", "cut.db", "imported.db"):
        assert whet("db", "check", "--db", database)["ok"]
        assert tuned_rows(whet("compile", model, "--db", database, "-o", "model.so")) == [45]
        libraries.add(Path("model.so").read_bytes())
    assert len(libraries) == 1
    assert "rows=45" in attempt("lookup", model, "--db", "cut.db", "--explain").stdout
    whet("report", model, "--db", "cut.db", "-o", "report.html")


def test_an_empty_input_is_tuned_as_the_smallest_that_is_not(model):
    tune_for(model, 0)
    assert tuned_rows(whet("lookup", model)) == [1]


def test_flags_keep_the_sizes_unless_they_name_typical_ones_or_rule_them_out(model):
    tune_for(model, 45)
    assert tuned_rows(whet("lookup", model, "--dim", "rows=1..64")) == [45]
    for flag in ("rows=1..32", "rows=1..@16", "rows=16"):
        assert "sizes" not in whet("lookup", model, "--dim", flag)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_database_of_an_earlier_release_takes_sizes_and_keeps_its_records(model, release):
    shutil.copyfile(release / "records.db", "records.db")
    before = dump("--db", "records.db")
    tune_for(model, 45, "--db", "records.db")
    assert select("records.db", "PRAGMA user_version") == [2]
    assert tuned_rows(whet("lookup", model, "--db", "records.db")) == [45]
    after = dump("--db", "records.db")
    assert all(fields in after for fields in before)


def test_runs_go_on_without_a_daemon_and_say_why_nothing_is_tuned(model):
    with reserved_address() as address:
        failed = f"{address!r} in state.get('tune_misses', '')"
        state = in_a_process(model, 45, "cache", failed, server=address, tune_misses=True)
    assert state["tuned_workloads"] == 0


def test_a_session_runs_and_ends_while_its_daemon_keeps_it_waiting(model):
    with serving(Path("records.db").resolve()) as daemon:
        session = InferenceSession(model, threads=1, server=daemon["address"], tune_misses=True)
    host, port = daemon["address"].split(":")
    with socket.create_server((host, int(port))) as silent:
        run(session, 45)
        silent.settimeout(60)
        connection, _ = silent.accept()
        run(session, 7)
        # The call to the daemon has not yet given up.
        assert "tune_misses" not in session._describe()
        del session
        connection.settimeout(0.05)
        wait_until(lambda: has_closed(connection), "the session's child to end", seconds=4)


def has_closed(connection):
    try:
        return not connection.recv(1 << 16)
    except ConnectionResetError:
        return True
    except TimeoutError:
        return False


def test_tune_misses_needs_a_daemon_and_tuning_needs_a_time(model):
    with pytest.raises(InvalidArgument, match="WHET_SERVER"):
        InferenceSession(model, tune_misses=True)
    session = InferenceSession(model, threads=1)
    for seconds in (0, -1, float("nan"), float("inf")):
        with pytest.raises(InvalidArgument, match=r"time|seconds"):
            session.tune(seconds=seconds)
