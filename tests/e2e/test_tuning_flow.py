"""Tuning with no flags: open ranges, loops, and sizes that depend on data."""

import numpy as np

from tests.cli import fleet, peer_session, relative_error, run_library, run_peer, whet
from tests.e2e.onnx_text import compile_model, save_model

RECURRENT = """(float[length, batch, 11] x) => (float[] y, float[] kept) {
    steps = LSTM<hidden_size = 13>(x, w, r)
    y = Tanh(steps)
    zero = Constant<value = float {0}>()
    positive = Greater(x, zero)
    flat = Constant<value = int64[1] {-1}>()
    mask = Reshape(positive, flat)
    chosen = Compress(x, mask)
    kept = Sqrt(chosen)
}"""


def random_floats(*shape):
    return np.random.default_rng(sum(shape)).uniform(-1, 1, shape).astype(np.float32)


def test_a_daemon_tunes_a_model_with_a_loop_and_a_computed_size(tmp_path):
    model = save_model(RECURRENT, {"w": random_floats(1, 52, 11), "r": random_floats(1, 52, 13)})
    with fleet(tmp_path / "records.db") as address:
        tuned = whet("tune", model, "--trials", 24, "--server", address)
        library = compile_model(model, "--require-tuned", "--server", address)
        assert "whole_model" in whet("lookup", model, "--server", address)
    assert tuned["failed_trials"] == 0
    session = peer_session(model)
    for shape in ((1, 1, 11), (300, 9, 11)):
        inputs = {"x": random_floats(*shape)}
        assert relative_error(run_library(library, inputs), run_peer(session, inputs)) < 1e-4


def test_a_lookup_that_no_made_up_data_keeps_in_range_is_tuned(tmp_path):
    model = tmp_path / "bins.whet"
    model.write_text("""
        input X: f32[300]
        input Edges: f32[300, 4]
        input Table: f32[3]
        let Bin[i]: i64[300] = sum(k < 4, i64(Edges[i, k] <= X[i])) - 1
        output Y[i]: f32[300] = Table[Bin[i]]""")
    assert whet("tune", model, "--trials", 8)["failed_trials"] == 0
    compile_model(model, "--require-tuned")


def test_records_of_a_closed_range_serve_the_open_one():
    text = "(float[rows, 37] x) => (float[] y) { y = MatMul(x, w) }"
    model = save_model(text, {"w": random_floats(37, 21)})
    whet("tune", model, "--dim", "rows=1..64@24", "--trials", 8)
    library = compile_model(model, "--dim", "rows=1..@24", "--require-tuned")
    inputs = {"x": random_floats(1001, 37)}
    want = run_peer(peer_session(model), inputs)
    assert relative_error(run_library(library, inputs), want) < 1e-5
