import contextlib
import os
import re
import signal
import sqlite3
from pathlib import Path

import numpy as np
import pytest

from tests.cli import (
    attempt,
    background,
    fleet,
    peer_session,
    relative_error,
    run_library,
    run_peer,
    wait_until,
    whet,
)
from tests.graphs import Graph

DB = ("--db", "records.db")
THREADS = min(2, len(os.sched_getaffinity(0)))


def noise(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, dtype=np.float32)


def matches(report):
    return {workload["match"] for workload in report["workloads"]}


def assert_agrees_with_peer(model, x, library="model.so"):
    want = run_peer(peer_session(model), {"x": x})
    assert relative_error(run_library(Path(library), {"x": x}), want) < 1e-4


def test_an_untuned_network_is_right_and_makes_no_database(network):
    assert matches(whet("compile", network, "-o", "model.so")) == {"default"}
    assert_agrees_with_peer(network, noise(1, 3, 29, 31))
    assert not Path("data").exists()


def test_tune_look_up_compile_and_run(network):
    flags = (network, *DB, "--threads", THREADS)
    tuned = whet("tune", *flags, "--trials", 100)
    assert tuned["trials"] > len(tuned["workloads"])
    assert all(workload["best_us"] > 0 for workload in tuned["workloads"])
    assert max(workload["count"] for workload in tuned["workloads"]) == 2
    assert whet("lookup", *flags, "--require-tuned")["workloads"] == tuned["workloads"]

    assert matches(whet("compile", *flags, "--require-tuned", "-o", "model.so")) == {"exact"}
    assert_agrees_with_peer(network, noise(1, 3, 29, 31))
    first = Path("model.so").read_bytes()
    whet("compile", *flags, "-o", "model.so")
    assert Path("model.so").read_bytes() == first


def test_a_daemon_and_two_workers(network, tmp_path):
    with fleet(tmp_path / "records.db") as address:
        tuned = whet("tune", network, "--server", address, "--trials", 100)
        status = whet("status", "--server", address)
        whet("compile", network, "--server", address, "--require-tuned", "-o", "model.so")
    assert [(job["state"], job["trials"]) for job in status["jobs"]] == [("done", tuned["trials"])]
    assert all(worker["trials"] > 0 for worker in status["workers"])
    assert_agrees_with_peer(network, noise(1, 3, 29, 31))
    assert matches(whet("lookup", network, *DB)) == {"exact"}


def test_a_second_run_goes_on_from_the_first(layer):
    def schedules_tried():
        with contextlib.closing(sqlite3.connect("records.db")) as database:
            return database.execute("SELECT COUNT(DISTINCT schedule) FROM trials").fetchone()[0]

    whet("tune", layer, *DB, "--trials", 30, "--seed", 1)
    after_first = schedules_tried()
    whet("tune", layer, *DB, "--trials", 30, "--seed", 1)
    assert schedules_tried() > after_first + 10


def test_the_shortest_time_still_runs_a_trial(network):
    assert whet("tune", network, *DB, "--time", "1ms")["trials"] == 1


def test_tuning_without_winograd_never_times_it_and_spares_its_records(tmp_path):
    def winograd_trials():
        with contextlib.closing(sqlite3.connect("records.db")) as database:
            query = "SELECT count(*) FROM trials WHERE schedule LIKE '%winograd%'"
            return database.execute(query).fetchone()[0]

    model = tmp_path / "conv.whet"
    model.write_text(
        "input X: f32[1, 64, 16, 16]\n"
        "const W: f32[64, 64, 3, 3]\n"
        "output Y[n, c, y, x]: f32[1, 64, 16, 16] = sum(k < 64, r < 3, s < 3,\n"
        "  pad(X[n, k, y + r - 1, x + s - 1], 0) * W[c, k, r, s])\n"
    )
    whet("tune", model, *DB, "--trials", 3)
    before = winograd_trials()
    assert before > 0
    tuned = whet("tune", model, *DB, "--trials", 6, "--without", "winograd")
    assert winograd_trials() == before
    assert matches(tuned) == {"exact"}
    assert not any("winograd" in workload["implementation"] for workload in tuned["workloads"])


def test_ctrl_c_keeps_what_was_found(layer, tmp_path):
    def is_tuned():
        return attempt("lookup", layer, *DB, "--require-tuned").returncode == 0

    with background(tmp_path / "log", "tune", layer, *DB, "--time", "600s") as process:
        wait_until(is_tuned, "a record")
        process.send_signal(signal.SIGINT)
        assert process.wait(20) >= 0
    assert is_tuned()
    assert "GFLOP/s" in (tmp_path / "log").read_text()


def test_closing_the_terminal_closes_the_database(layer, tmp_path):
    with background(tmp_path / "log", "tune", layer, *DB, "--time", "600s") as process:
        wait_until(lambda: "exact" in matches(whet("lookup", layer, *DB)), "a record")
        process.send_signal(signal.SIGHUP)
        assert process.wait(20) >= 0
    assert "running" not in {job["state"] for job in whet("status", *DB)["jobs"]}


def test_a_record_counts_only_for_its_own_target(layer):
    whet("tune", layer, *DB, "--trials", 5)
    for other in (("--threads", 3), ("--target", "aarch64"), ("--target", "x86-64-v3")):
        assert "exact" not in matches(whet("lookup", layer, *DB, *other))
    done = attempt("compile", layer, *DB, "--threads", 3, "--require-tuned", "-o", "model.so")
    assert done.returncode == 3
    assert re.search(r"whet tune .*--threads[ =]3", done.stderr)
    assert not Path("model.so").exists()


def test_one_tuned_library_serves_a_range_of_sizes(tmp_path):
    graph = Graph("rows", 40)
    graph.node("Softmax", graph.dense(graph.node("Tanh", graph.dense("x", 40, 50)), 50, 21))
    model = graph.save(tmp_path / "model.onnx")
    whet("tune", model, *DB, "--dim", "rows=1..70@3,64", "--trials", 80, "-o", "model.so")
    for rows in (1, 3, 13, 14, 33, 64, 70):
        assert_agrees_with_peer(model, noise(rows, 40))
    with pytest.raises(RuntimeError, match=r"status 2\n.*71"):
        run_library(Path("model.so"), {"x": noise(71, 40)})


def tune_and_run(text, inputs):
    Path("model.whet").write_text(text)
    tuned = whet("tune", "model.whet", *DB, "--trials", 40, "-o", "model.so")
    assert matches(tuned) == {"exact"}
    return tuned, run_library(Path("model.so"), inputs)


def test_a_softmax_written_as_expressions():
    text = """
        input X: f32[37, 100]
        let Top[m]: f32[37] = max(n < 100, X[m, n])
        let E[m, n]: f32[37, 100] = exp(X[m, n] - Top[m])
        let Total[m]: f32[37] = sum(n < 100, E[m, n])
        output Y[m, n]: f32[37, 100] = E[m, n] / Total[m]
    """
    x = noise(37, 100)
    _, outputs = tune_and_run(text, {"X": x})
    assert relative_error(outputs, {"Y": np.exp(x) / np.exp(x).sum(1, keepdims=True)}) < 1e-5


def test_a_depthwise_and_a_pointwise_convolution_are_tuned_as_one():
    text = """
        input X: f32[16, 16, 24]
        const D: f32[3, 3, 24]
        const P: f32[24, 40]
        let T[h, w, c]: f32[14, 14, 24] = max(sum(r < 3, s < 3, X[h + r, w + s, c] * D[r, s, c]), 0)
        output Y[h, w, o]: f32[14, 14, 40] = sum(c < 24, T[h, w, c] * P[c, o])
    """
    x, depthwise, pointwise = noise(16, 16, 24), noise(3, 3, 24), noise(24, 40)
    tuned, outputs = tune_and_run(text, {"X": x, "D": depthwise, "P": pointwise})
    assert len(tuned["workloads"]) == 1
    middle = sum(x[r : r + 14, s : s + 14] * depthwise[r, s] for r in range(3) for s in range(3))
    assert relative_error(outputs, {"Y": np.maximum(middle, 0) @ pointwise}) < 1e-5
