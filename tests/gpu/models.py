"""Small models for the tests of the GPU."""

from pathlib import Path

import numpy as np

from tests.cli import Arrays
from tests.e2e.onnx_text import save_model
from tests.graphs import Graph

VOCABULARY = 50
WIDE_INPUT = (1, 64, 14, 14)


def random_weights(**shapes: tuple[int, ...]) -> Arrays:
    random = np.random.default_rng(0)
    return {
        name: (random.standard_normal(shape) / shape[0] ** 0.5).astype(np.float32)
        for name, shape in shapes.items()
    }


def encoder() -> Path:
    """An embedding and one layer of a transformer with two heads, for any batch and length."""
    text = """(int64[batch, seq] ids) => (float[] y)
      <int64[4] heads = {0, 0, 2, 8}, int64[3] joined = {0, 0, 16}> {
      x = Gather(table, ids)
      q0 = MatMul(x, wq)  q1 = Reshape(q0, heads)  q = Transpose<perm = [0, 2, 1, 3]>(q1)
      k0 = MatMul(x, wk)  k1 = Reshape(k0, heads)  k = Transpose<perm = [0, 2, 3, 1]>(k1)
      v0 = MatMul(x, wv)  v1 = Reshape(v0, heads)  v = Transpose<perm = [0, 2, 1, 3]>(v1)
      scores = MatMul(q, k)
      shares = Softmax(scores)
      a0 = MatMul(shares, v)  a1 = Transpose<perm = [0, 2, 1, 3]>(a0)  a = Reshape(a1, joined)
      sum = Add(a, x)
      normal = LayerNormalization(sum, gain, shift)
      up0 = MatMul(normal, wide)  up1 = Add(up0, bias)  up = Gelu(up1)
      down = MatMul(up, narrow)
      y = Add(down, normal)
    }"""
    square = dict.fromkeys(("wq", "wk", "wv"), (16, 16))
    vectors = {"gain": (16,), "shift": (16,), "bias": (24,)}
    weights = random_weights(
        table=(VOCABULARY, 16), wide=(16, 24), narrow=(24, 16), **square, **vectors
    )
    return save_model(text, weights, name="encoder")


def wide_network() -> Path:
    """Its layers are just large enough for an untuned plan to give them to the libraries."""
    graph = Graph(*WIDE_INPUT)
    x = graph.node("Relu", graph.node("Add", graph.conv("x", (64, 64), 3), "x"))
    x = graph.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    graph.dense(graph.node("Flatten", x, axis=2), 49, 512)
    return graph.save(Path("wide.onnx"))


def tokens(batch: int, seq: int, seed: int = 0) -> Arrays:
    return {"ids": np.random.default_rng(seed).integers(VOCABULARY, size=(batch, seq))}


def floats(*shape: int, seed: int = 0) -> Arrays:
    return {"x": np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)}
