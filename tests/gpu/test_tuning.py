"""Trials on a GPU: checked, timed, recorded, and survived."""

from pathlib import Path

import pytest

from tests.cli import (
    background,
    peer_session,
    relative_error,
    run_library,
    run_peer,
    wait_until,
    whet,
)
from tests.gpu.models import encoder, floats, tokens
from tests.graphs import Graph
from tests.records import select, serving

DB = ("--db", "records.db")
FAILURES = "SELECT schedule || ': ' || message FROM trials WHERE outcome != 'OK'"


def assert_agrees(model, inputs):
    want = run_peer(peer_session(model), inputs)
    assert relative_error(run_library(Path("m.so"), inputs), want) < 1e-5


def small_network():
    graph = Graph(2, 2, 5, 5)
    x = graph.node("Relu", graph.conv("x", (2, 3), 3))
    x = graph.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = graph.node("Add", graph.conv(x, (3, 3), 3), x)
    x = graph.node("AveragePool", x, kernel_shape=[2, 2])
    graph.node("Softmax", graph.dense(graph.node("Flatten", x), 12, 10))
    return graph.save(Path("network.onnx"))


@pytest.mark.parametrize("kind", ["network", "encoder"])
def test_a_model_is_tuned_on_the_device_and_no_trial_fails(gpu, kind):
    model = small_network() if kind == "network" else encoder()
    sizes = [] if kind == "network" else ["--dim", "batch=2", "--dim", "seq=1..9@5"]
    flags = [*DB, "--backends", "cudnn,cublas", *sizes]
    whet("tune", model, *flags, "--trials", 200)
    whet("compile", model, *flags, "--require-tuned", "-o", "m.so")
    assert_agrees(model, floats(2, 2, 5, 5) if kind == "network" else tokens(2, 7))
    assert select("records.db", FAILURES) == []
    tried = select("records.db", "SELECT DISTINCT library_version FROM trials")
    assert {version.split()[0] for version in tried} == {"CUDA", "cuBLASLt", "cuDNN"}


def test_a_record_names_its_gpu_and_its_library(gpu, layer):
    whet("tune", layer, *DB, "--backends", "cublas", "--trials", 8)
    said = whet("lookup", layer, *DB, "--backends", "cublas", "--require-tuned")
    assert ",gpu=" in said["target"]
    versions = {w["backend"]: w["library_version"].split()[0] for w in said["workloads"]}
    assert versions.items() >= {"upload": "CUDA", "download": "CUDA"}.items()
    assert versions.get("cublas", "cuBLASLt") == "cuBLASLt"
    assert whet("lookup", layer, *DB)["workloads"][0]["match"] == "default"


def test_a_small_model_stays_on_the_cpu(gpu):
    graph = Graph(2, 16)
    graph.dense(graph.node("Relu", graph.dense("x", 16, 16)), 16, 4)
    model, flags = graph.save(Path("small.onnx")), [*DB, "--backends", "llvm,cublas"]
    whet("tune", model, *flags, "--trials", 30, "-o", "m.so")
    assert {w["backend"] for w in whet("lookup", model, *flags)["workloads"]} == {"llvm"}
    assert b"libcuda" not in Path("m.so").read_bytes()


def test_a_kernel_that_faults_costs_one_trial_and_its_child(stand_in, monkeypatch):
    monkeypatch.setenv("STAND_IN_FAULTY_BLOCK", "512")
    graph = Graph(40, 50)
    graph.node("Tanh", "x")
    model = graph.save(Path("m.onnx"))
    whet("tune", model, *DB, "--backends", "cuda", "--trials", 40, "-o", "m.so")
    failures = select("records.db", FAILURES)
    assert failures
    assert all("block=512" in f and "illegal memory access" in f for f in failures), failures
    assert set(select("records.db", "SELECT outcome FROM trials")) == {"OK", "CRASH"}
    assert_agrees(model, floats(40, 50))


def test_a_worker_reports_its_gpus_and_takes_their_jobs(gpu, layer):
    with serving(Path("records.db")) as daemon:
        server = ("--server", daemon["address"])
        with background(Path("worker.log"), "worker", "--gpu", *server):
            wait_until(lambda: whet("status", *server)["workers"], "the worker")
            (worker,) = whet("status", *server)["workers"]
            assert worker["libraries"].keys() >= {"cuda", "cublas", "cudnn"}
            flags = ["--backends", "cublas", "--target", f"host,gpu={worker['gpus'][0]}", *server]
            whet("tune", layer, *flags, "--trials", 6)
            whet("compile", layer, *flags, "--require-tuned", "-o", "m.so")
    assert_agrees(layer, floats(23, 131))
