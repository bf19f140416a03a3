import json
import subprocess
import sys

import numpy as np
import pytest

import whet
from tests.graphs import Graph
from whet.compare import latency
from whet.compare.accuracy import default_tolerance, judge
from whet.compare.inputs import gather_inputs


def compare(*arguments):
    command = [sys.executable, "-m", "whet.compare", *map(str, arguments), "--seconds=0.01"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_agreement_on_the_users_input(layer, weightless, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((3, 19), np.float32))
    pack = weightless.with_suffix(".pack")
    done = compare(layer, weightless, "--packed", pack, f"--input=x={tmp_path}/x.npy", "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["agree"] and report["outputs"][0]["error"] < 1e-5
    assert report["inputs"] == [{"name": "x", "shape": [3, 19], "made_up": False}]
    for side in (report["whet"], report["onnxruntime"]):
        assert 0 < side["median_us"] <= side["p99_us"]
        assert side["load_ms"] > 0 and side["peak_bytes"] >= side["resident_bytes"]


def test_other_weights_disagree(library, tmp_path):
    graph = Graph("rows", 19)
    graph.weights([1])  # Moves the generator on.
    graph.dense("x", 19, 7)
    done = compare(graph.save(tmp_path / "other.onnx"), library)
    assert done.returncode == 1, done.stderr
    assert "DISAGREE" in done.stdout and "Input x: float32[40, 19], made up" in done.stdout


def test_a_file_that_is_no_model_is_bad_input(library):
    done = compare(library.with_suffix(".h"), library)
    assert done.returncode == 2 and "ONNX Runtime cannot load" in done.stderr


def test_made_up_inputs_are_valid_and_follow_those_given(build, tmp_path):
    text = """
    input  Past: f32[past]
    input  Ids: i64[seq]
    input  Mask: f32[(past + seq + 1) / 2]
    const  Table: f32[5]
    output Y[i]: f32[seq] = Table[Ids[i]] + Mask[0] + Past[0]
    """
    path = build(text, tmp_path / "m.so", "--dim=past=1..9", "--dim=seq=1..300")
    description = whet.describe(path)
    np.save(tmp_path / "past.npy", np.ones(4, np.float32))
    given = [f"Past={tmp_path}/past.npy"]
    inputs, made_up = gather_inputs(description, given, ["seq=200"])
    assert [len(x) for x in inputs.values()] == [4, 200, 102] and made_up == ["Ids", "Mask"]
    whet.load(path, weights={"Table": [0] * 5}).run(None, inputs)
    for files, dims, message in (
        (["x=1.npy"], [], "names are 'Past', 'Ids', 'Mask'"),
        ([f"Past={path}"], [], "not a readable .npy file"),
        (given, ["past=5"], "but 4 in an --input"),
        ([], ["seq=301"], "range 1..300"),
    ):
        with pytest.raises(whet.InvalidArgument, match=message):
            gather_inputs(description, files, dims)


@pytest.mark.parametrize(
    ("got", "want", "agrees"),
    [
        ([1000.5, 0.5], [1000.0, 0.0], True),
        ([1000.0, 2.0], [1000.0, 0.0], False),
        ([np.nan, 1.0], [1.0, 1.0], False),
        ([1.0, 1.0], [np.nan, 1.0], False),
        ([np.nan, -np.inf, 1.0], [np.nan, -np.inf, 1.0], True),
        ([np.inf, 2.0], [np.inf, 1.0], False),
        ([0.0], [0.0], True),
        ([1e-9], [0.0], False),
        ([[1.0]], [1.0], False),
        ([], [], True),
        (1.0, 1.0, True),
        ([30_001], [30_000], False),
        ([True], [False], False),
    ],
)
def test_what_counts_as_agreement(got, want, agrees):
    assert judge("y", np.array(got), np.array(want), 1e-3).agrees is agrees


def test_quantised_activations_widen_the_tolerance(layer, library, tmp_path):
    graph = Graph(4)
    scale = graph.constant(np.array(0.1, np.float32))
    graph.node("DequantizeLinear", graph.node("QuantizeLinear", "x", scale), scale)
    models = (layer, graph.save(tmp_path / "quantised.onnx"))
    assert [default_tolerance(model, whet.describe(library)) for model in models] == [1e-3, 0.1]


def test_a_machine_that_slows_down_does_not_bias_the_race(monkeypatch):
    class Clock:
        now = 0.0

        def sleep(self, seconds):
            self.now += seconds

        def process_time(self):
            return 0

        def monotonic(self):
            return self.now

        perf_counter = monotonic

    clock = Clock()
    monkeypatch.setattr(latency, "time", clock)
    race = latency.race(
        lambda: clock.sleep(0.001 * (1 + clock.now / 5)),
        lambda: clock.sleep(0.003 * (1 + clock.now / 5)),
        seconds=5,
    )
    assert race.speedup == pytest.approx(3, rel=0.02)
    assert race.control == pytest.approx(1, abs=0.02)
