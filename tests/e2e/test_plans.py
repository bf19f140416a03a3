"""Layouts, concatenations and whole plans, as the command line shows them."""

from pathlib import Path

import numpy as np
import pytest

from tests.cli import attempt, peer_session, relative_error, run_library, run_peer, whet
from tests.graphs import Graph

DB = ("--db", "records.db")


@pytest.fixture
def branching(tmp_path):
    """A block whose layers read all that came before, then two branches, and an image as output."""
    graph = Graph(1, 5, 13, 11)
    x = graph.node("Relu", graph.conv("x", (5, 32), 3))
    for channels in (32, 64):
        grown = graph.node("Relu", graph.conv(x, (channels, 32), 3))
        x = graph.node("Concat", x, grown, axis=1)
    branches = [graph.node("Relu", graph.conv(x, (96, 32), size)) for size in (1, 3)]
    graph.conv(graph.node("Concat", *branches, axis=1), (64, 7), 3)
    return graph.save(tmp_path / "branching.onnx")


def assert_agrees_with_peer(model):
    inputs = {"x": np.random.default_rng(0).standard_normal((1, 5, 13, 11), dtype=np.float32)}
    want = run_peer(peer_session(model), inputs)
    assert relative_error(run_library(Path("model.so"), inputs), want) < 1e-4


@pytest.mark.parametrize("layout", ["last", "first", "blocked"])
def test_inputs_and_outputs_keep_their_layout_whatever_lies_between(branching, layout):
    plan = whet("compile", branching, "--internal-layouts", layout, "-o", "model.so")
    assert layout in {workload.get("layout") for workload in plan["workloads"]}
    assert plan["in_place_concatenations"] == 3
    assert_agrees_with_peer(branching)


@pytest.mark.parametrize("backends", ["llvm", "llvm,dnnl,blas"])
def test_the_plan_that_won_as_a_whole_is_the_one_that_is_built(branching, backends):
    flags = (branching, *DB, "--backends", backends)
    tuned = whet("tune", *flags, "--trials", 60)
    assert tuned["failed_trials"] == 0
    assert tuned["whole_model"]["measured_us"] > 0
    assert not any("failure" in rival for rival in tuned["whole_model"]["rivals"])

    built = whet("compile", *flags, "--require-tuned", "-o", "model.so")
    assert built["workloads"] == tuned["workloads"]
    assert built["whole_model"] == tuned["whole_model"]
    assert_agrees_with_peer(branching)


def test_explain_names_the_backend_that_lost(layer):
    flags = (layer, *DB, "--backends", "llvm,blas")
    whet("tune", *flags, "--trials", 30)
    plan = whet("lookup", *flags, "--explain")
    [group], [chosen] = plan["groups"], plan["workloads"]
    [loser] = [lost for lost in group["lost"] if lost["backend"] != chosen["backend"]]
    assert loser["extra_us"] == pytest.approx(loser["us"] - chosen["best_us"])
    text = attempt("lookup", *flags, "--explain").stdout
    assert chosen["schedule"] in text
    assert "lost: " in text


def test_a_library_is_used_only_when_asked_for(layer):
    asked = whet("tune", layer, *DB, "--backends", "blas", "--trials", 5)
    assert [workload["backend"] for workload in asked["workloads"]] == ["blas"]
    assert [workload["backend"] for workload in whet("lookup", layer, *DB)["workloads"]] == ["llvm"]


def test_without_generated_code_a_gain_is_measured_from_the_library(layer):
    tuned = whet("tune", layer, *DB, "--backends", "blas", "--trials", 5)
    [workload] = tuned["workloads"]
    assert workload["best_us"] <= workload["default_us"]
    assert tuned["default_us"] == pytest.approx(workload["default_us"])
    untuned = whet("lookup", layer, "--db", "none.db", "--backends", "blas")["workloads"][0]
    if untuned["schedule"] == workload["schedule"]:
        assert workload["default_us"] == pytest.approx(workload["best_us"])
