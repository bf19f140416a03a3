"""Where the steps of a loop run, how long its tensors live, and how its failures read."""

import numpy as np
import onnx
import pytest

from tests.cli import whet
from tests.e2e.agreement import check, compiled, noise
from tests.e2e.onnx_text import save_model
from whet import InvalidArgument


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


def test_a_table_that_follows_from_sizes_is_computed_ahead_of_the_loop_that_reads_it():
    path = save_model(
        """(float[n, 8] x) => (float[8] y) {
          shape = Shape(x)
          n = Gather(shape, zero)
          positions = Range(zero, n, one)
          reals = Cast<to = 1>(positions)
          column = Unsqueeze(reals, second)
          angles = Mul(column, rates)
          waves = Sin(angles)
          table = Softmax<axis = 0>(waves)
          y = Loop(n, yes, rates) <body = g (int64 i, bool go, float[8] total)
              => (bool goes_on, float[8] more) {
            goes_on = Identity(go)
            position = Gather(positions, i)
            factors = Gather(table, i)
            row = Gather(x, position)
            product = Mul(factors, row)
            more = Add(total, product)
          }>
        }""",
        {
            "rates": noise(8),
            "zero": np.array(0),
            "one": np.array(1),
            "second": np.array([1]),
            "yes": np.array(True),
        },
    )
    check(path, *({"x": noise(n, 8)} for n in (9, 0, 1)))
    steps = whet("run", path.with_suffix(".so"), "--profile")["steps"]
    first_of_table = next(i for i, step in enumerate(steps) if "table" in step["nodes"])
    assert all(step["backend"] != "runtime" for step in steps[:first_of_table])


def test_a_failure_is_one_line_whatever_its_loop_is_called():
    path = save_model(
        """(float[2] x, bool go) => (float[2] y) {
          y = Loop("", go, x) <body = g (int64 i, bool a, float[2] b) => (bool c, float[2] d) {
            c = Identity(a)
            d = Neg(b)
          }>
        }""",
        {},
    )
    model = onnx.load(path)
    model.graph.node[0].name = "two\nlines\x1b[2J"
    onnx.save(model, path)
    with pytest.raises(InvalidArgument, match=r"'two\?lines\?\[2J'"):
        compiled(path, max_turns=3).run(None, {"x": noise(2), "go": np.array(True)})
