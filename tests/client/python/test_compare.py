import json
import subprocess
import sys

import numpy as np
import pytest

import whet
from tests.client.python.session import models
from tests.graphs import Graph
from whet.compare import latency
from whet.compare.accuracy import judge, judge_by_spread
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


def test_an_onnx_file_is_enough(layer):
    done = compare(layer, "--dim=rows=5", "--threads=1", "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["agree"] and report["outputs"][0]["error"] < 1e-5 and report["spread"] is None
    assert report["inputs"] == [{"name": "x", "shape": [5, 19], "made_up": True}]
    assert report["threads"] == 1 and report["whet"]["first_start_ms"] > 0


def test_a_model_that_whet_shares_with_onnxruntime(tmp_path):
    graph = Graph("batch", 64, 64)
    graph.node("Det", graph.node("Tanh", graph.dense("x", 64, 64)))
    done = compare(graph.save(tmp_path / "m.onnx"))
    assert done.returncode == 0, done.stderr
    assert "Det" in done.stderr and "Input x: float32[1, 64, 64], made up" in done.stdout


def test_made_up_inputs_that_only_onnxruntime_refuses_come_with_advice(tmp_path):
    graph = "(int64[64] x, int64[64] d) => (int64[64] y) { y = Div(x, d) }"
    (tmp_path / "m.onnx").write_bytes(models.content(graph))
    done = compare(tmp_path / "m.onnx")
    assert done.returncode == 2 and "made up: 'x', 'd'; --input" in done.stderr


def test_onnxruntime_is_never_compared_with_itself(tmp_path):
    graph = Graph(3, 3)
    graph.node("Det", "x")
    done = compare(graph.save(tmp_path / "m.onnx"))
    assert done.returncode == 1 and "Whet runs no part" in done.stderr and not done.stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file"), (b"", "m.onnx"), (b"version https://git-lfs", "m.onnx")],
)
def test_an_unreadable_model_is_bad_input(content, message, tmp_path):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    done = compare(tmp_path / "m.onnx")
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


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


def test_made_up_sizes_give_way_to_the_models_conditions(build, tmp_path):
    graph = Graph("past", 3)
    rows = graph.node("Concat", "x", graph.input("new", 3), axis=0)
    graph.node("Concat", rows, graph.input("all", 3), axis=1)
    model = whet.load(build(graph.save(tmp_path / "m.onnx"), tmp_path / "m.so"))
    inputs, _ = gather_inputs(model.description, [], ["past=7"], lambda x: model.run(None, x))
    past, new, both = map(len, inputs.values())
    assert past == 7 and both == past + new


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
    assert judge("y", [np.array(got)], [np.array(want)], 1e-3).agrees is agrees


def test_an_output_may_be_as_far_off_as_the_peers_own_runs():
    random = np.random.default_rng(0)
    want = random.standard_normal(1000)
    near, *draws = ([want + random.normal(0, 0.05, 1000)] for _ in range(9))

    def agrees(got):
        return judge_by_spread("y", got, [want], draws, 1e-3, 1.5).agrees

    assert agrees(near)
    assert not agrees([near[0] * 1.1])
    assert not agrees([near[0] + 0.1])
    assert not agrees([np.where(np.arange(1000) == 7, want + 1, want)])
    assert not agrees([np.where(np.arange(1000) == 7, np.nan, want)])
    assert not agrees([near[0][1:]])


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
