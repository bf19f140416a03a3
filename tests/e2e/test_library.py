"""`whet compile`, `whet pack` and `whet run`, beyond a plain run."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.cli import attempt, peer_session, relative_error, run_peer, whet
from tests.graphs import Graph, dense_layer


def refusal(*arguments):
    done = attempt(*arguments)
    assert done.returncode == 2, done.stderr
    return done.stderr


def two_layers(path, merge_biases):
    """Fresh models have equal biases, which exporters merge behind an Identity."""
    graph = Graph("rows", 9)
    graph.random = np.random.default_rng(merge_biases)
    zeros = np.zeros(9, np.float32)
    first = graph.constant(zeros) if merge_biases else graph.weights([9])
    second = graph.node("Identity", first) if merge_biases else graph.weights([9])
    x = graph.node("Relu", graph.node("Add", graph.dense("x", 9, 9), first))
    graph.node("Add", graph.dense(x, 9, 9), second)
    graph.constants.reverse()
    return graph.save(Path(path))


def test_a_new_export_is_packed_by_place():
    base, tuned = two_layers("base.onnx", True), two_layers("tuned.onnx", False)
    whet("compile", base, "--dim", "rows=1..8", "--weights", "runtime", "-o", "m.so")
    whet("pack", "m.so", tuned, "-o", "tuned.pack")
    x = np.random.default_rng(0).standard_normal((3, 9)).astype(np.float32)
    np.save("x.npy", x)
    whet("run", "m.so", "--packed", "tuned.pack", "--input", "x=x.npy", "--output-dir", ".")
    assert relative_error({"y": np.load("y.npy")}, run_peer(peer_session(tuned), {"x": x})) < 1e-5

    other = dense_layer(Path("other.onnx"), "rows", 9, 9)
    assert "another architecture" in refusal("pack", "m.so", other, "-o", "other.pack")
    assert not Path("other.pack").exists()
    assert "would overwrite" in refusal("pack", "m.so", tuned, "-o", tuned)
    assert "--packed" in refusal("run", "m.so", "--input", "x=x.npy")
    assert "not written by" in refusal("run", "m.so", "--bench", "--packed", "x.npy")
    whet("compile", other, "--dim", "rows=2", "-o", "baked.so")
    assert "--weights runtime" in refusal("pack", "baked.so", other, "-o", "other.pack")


def test_a_const_is_an_input_of_run_or_of_pack():
    Path("scale.whet").write_text(
        "input X: f32[3]\nconst S: f32[3]\noutput Y[i]: f32[3] = X[i] * (S[i] + 1)\n"
    )
    np.save("v.npy", np.array([1, 2, 3], np.float32))
    assert whet("compile", "scale.whet", "-o", "scale.so")["weights"] == "runtime"
    assert "--input S=" in refusal("pack", "scale.so", "scale.whet", "-o", "s.pack")
    whet("pack", "scale.so", "scale.whet", "--input", "S=v.npy", "-o", "s.pack")
    for weights in (("--input", "S=v.npy"), ("--packed", "s.pack")):
        done = attempt("run", "scale.so", "--input", "X=v.npy", *weights)
        assert done.stdout == "Y: f32[3] = 2 6 12\n"


def test_measuring_makes_up_inputs_that_agree_with_those_given():
    Path("m.whet").write_text(
        "input ids: i32[S] in 0..6\ninput past: f32[P]\ninput mask: f32[P + S]\nconst T: f32[7]\n"
        "output Y[i]: f32[P + S] = when(i < P, past[i], T[ids[i - P]]) * mask[i]\n"
    )
    whet("compile", "m.whet", "--dim", "S=1..20@4", "--dim", "P=0..50", "-o", "m.so")
    np.save("past.npy", np.ones(30, np.float32))
    said = whet("run", "m.so", "--bench", "--input", "past=past.npy")
    assert said["outputs"][0]["shape"] == [34]
    assert 0 < said["min_us"] <= said["median_us"] <= said["p99_us"]
    said = whet("run", "m.so", "--profile", "--dim", "P=0", "--dim", "S=9")
    assert said["outputs"][0]["shape"] == [9]
    assert said["steps"][0]["mean_us"] > 0
    assert "1..20" in refusal("run", "m.so", "--bench", "--dim", "S=21")


def test_a_profile_sets_each_workload_beside_its_record(network):
    whet("compile", network, "-o", "untuned.so")
    untuned = whet("run", "untuned.so", "--profile")
    assert not any("recorded_us" in row for row in (untuned, *untuned["workloads"]))

    whet("tune", network, "--trials", 40)
    planned = whet("compile", network, "--require-tuned", "-o", "m.so")["workloads"]
    said = whet("run", "m.so", "--profile")
    rows = said["workloads"]
    times = [row["mean_us"] for row in rows]
    assert times == sorted(times, reverse=True) and times[-1] > 0
    plans = sorted(planned, key=lambda plan: (plan["label"], plan["count"] * plan["best_us"]))
    ordered = sorted(rows, key=lambda row: (row["label"], row["recorded_us"]))
    for plan, row in zip(plans, ordered, strict=True):
        for field in "label", "backend", "implementation", "count":
            assert row[field] == plan[field]
        assert row["recorded_us"] == pytest.approx(plan["count"] * plan["best_us"])
    assert len(said["steps"]) == sum(row["count"] for row in rows)
    assert said["total_us"] == pytest.approx(sum(row["mean_us"] for row in rows))
    assert said["recorded_us"] == pytest.approx(sum(row["recorded_us"] for row in rows))

    table = attempt("run", "m.so", "--profile").stdout.splitlines()[-len(rows) - 2 :]
    headings, *cells = (re.split(" {2,}", line) for line in table)
    assert sorted(line[0] for line in cells[:-1]) == sorted(row["label"] for row in rows)
    assert all(float(line[headings.index("ratio")]) > 0 for line in cells[:-1])
    assert cells[-1][0] == "total" and float(cells[-1][-1]) > 0


def test_any_names_make_distinct_files_and_a_library():
    names = ["a/b", "a:b", "größe", "../up"]
    nodes, constants = [], []
    for number, name in enumerate(names):
        constants.append(numpy_helper.from_array(np.array([number], np.float32), f"c{number}"))
        nodes.append(helper.make_node("Add", ["x=1", f"c{number}"], [name]))
    x, *outputs = (helper.make_tensor_value_info(name, 1, [1]) for name in ["x=1", *names])
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", [x], outputs, constants)), "m.onnx")
    assert whet("compile", "m.onnx", "-o", "3-d.so")["name"] == "model_3_d"
    np.save("x.npy", np.zeros(1, np.float32))
    whet("run", "3-d.so", "--input", "x=1=x.npy", "--output-dir", "out")
    written = {file.stem: np.load(file)[0] for file in Path("out").iterdir()}
    assert written == {"a_b": 0, "a_b-2": 1, "gr__e": 2, ".._up": 3}
