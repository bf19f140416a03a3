"""What a fine-tune may change for `whet pack`, and what it is told otherwise."""

from pathlib import Path

import numpy as np

from tests.cli import attempt, peer_session, relative_error, run_peer, whet
from tests.graphs import Graph


def quantised(name, gain, input_zero, weight_zero):
    graph = Graph(3, 16)
    scale = graph.constant(np.array(0.03, np.float32))
    zero = graph.constant(np.array(input_zero, np.uint8))
    x = graph.node("DequantizeLinear", graph.node("QuantizeLinear", "x", scale, zero), scale, zero)
    weights = graph.constant(graph.random.integers(0, 128, (16, 8)).astype(weight_zero.dtype))
    w = graph.node("DequantizeLinear", weights, scale, graph.constant(np.array(weight_zero)))
    graph.node("Mul", graph.node("MatMul", x, w), graph.constant(np.array(gain, np.float32)))
    return graph.save(Path(f"{name}.onnx"))


def test_learned_scalars_and_zero_points_are_weights():
    base = quantised("base", 2.66, 0, np.uint8(128))
    tuned = quantised("tuned", 2.71, 121, np.uint8(127))
    whet("compile", base, "--weights", "runtime", "-o", "m.so")
    whet("pack", "m.so", tuned, "-o", "tuned.pack")
    x = np.random.default_rng(0).standard_normal((3, 16)).astype(np.float32)
    np.save("x.npy", x)
    whet("run", "m.so", "--packed", "tuned.pack", "--input", "x=x.npy", "--output-dir", ".")
    assert relative_error({"y": np.load("y.npy")}, run_peer(peer_session(tuned), {"x": x})) < 1e-5


def test_a_constant_in_the_code_is_not_called_another_architecture():
    whet("compile", quantised("base", 0.5, 0, np.int8(0)), "--weights", "runtime", "-o", "m.so")
    for other in quantised("gain", 2, 0, np.int8(0)), quantised("zero", 0.5, 0, np.int8(1)):
        done = attempt("pack", "m.so", other, "-o", "other.pack")
        assert done.returncode == 2
        assert "a scalar constant, a zero point" in done.stderr
        assert "architecture" not in done.stderr
