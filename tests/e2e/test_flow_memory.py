"""Loops and branches whose tensors could be given each other's memory, against ONNX Runtime."""

import numpy as np

from tests.e2e.agreement import check, noise
from tests.e2e.onnx_text import save_model


def test_a_cache_that_starts_empty_and_is_not_returned_lasts_from_turn_to_turn():
    path = save_model(
        """(float[n, 8] x, int64 turns) => (float[?, ?] y) {
          unused, y = Loop(turns, yes, empty) <body = g (int64 i, bool go, float[?, 8] cache)
              => (bool goes_on, float[?, 8] longer, float[8] total) {
            goes_on = Identity(go)
            offset = Cast<to = 1>(i)
            shifted = Add(x, offset)
            a = MatMul(shifted, w)
            b = Softmax(a)
            c = MatMul(b, w)
            rows = Softmax(c)
            longer = Concat<axis = 0>(cache, rows)
            total = ReduceSum<keepdims = 0>(longer, first)
          }>
        }""",
        {"w": noise(8, 8), "empty": noise(0, 8), "yes": np.array(True), "first": np.array([0])},
    )
    check(path, *({"x": noise(n, 8), "turns": np.array(k)} for n, k in ((3, 4), (50, 3), (1, 5))))
