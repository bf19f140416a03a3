"""If, Loop and Scan, against ONNX Runtime."""

import numpy as np
import pytest

from tests.e2e.agreement import assert_agrees, check, compiled, noise
from tests.e2e.onnx_text import save_model
from whet import InvalidArgument

INTEGERS = {
    "zero": np.array(0),
    "one": np.array(1),
    "two": np.array(2),
    "first": np.array([0]),
    "second": np.array([1]),
    "last": np.array([-1]),
    "endless": np.array(2**63 - 1),
    "yes": np.array(True),
}


def save(text, **weights):
    return save_model(text, INTEGERS | weights)


def test_branches_nest_capture_and_differ_in_extents():
    path = save(
        """(float[n, 5] x, bool a, bool b) => (float[?, ?] y, float[?, ?] z) {
          e = Exp(x)
          y, t = If(a) <then_branch = g () => (float[?, ?] p, float[?, ?] q) {
            p = If(b) <then_branch = g () => (float[?, ?] r) { r = MatMul(e, w) },
                       else_branch = g () => (float[?, ?] r) { r = Concat<axis = 0>(x, e) }>
            q = Neg(p)
          }, else_branch = g () => (float[?, ?] p, float[?, ?] q) {
            p = Identity(w)
            q = Identity(w)
          }>
          z = Add(y, t)
        }""",
        w=noise(5, 3),
    )
    flags = [np.array(flag) for flag in (False, True)]
    check(path, *({"x": noise(n, 5), "a": a, "b": b} for n in (3, 1) for a in flags for b in flags))


def test_a_model_that_is_cut_keeps_the_inputs_that_only_its_subgraphs_read():
    path = save_model(
        """(float[n] x, float[n] unused, bool flag) => (float[] y) {
            chosen = If(flag) <
                then_branch = g () => (float[] a) { a = Relu(x) },
                else_branch = g () => (float[] b) { b = Neg(x) }
            >
            y = Add(chosen, unused)
        }""",
        {},
    )
    model = compiled(path, "--outputs", "chosen")
    assert [tensor.name for tensor in model.get_inputs()] == ["x", "flag"]
    (chosen,) = model.run(None, {"x": noise(5), "flag": np.array(False)})
    np.testing.assert_array_equal(chosen, -noise(5))


def test_a_branch_on_shapes_follows_the_size_of_each_run():
    path = save("""(float[n] x) => (float[?] y) {
      n = Size(x)
      long = Greater(n, two)
      rest = Mod(n, two)
      odd = Cast<to = 9>(rest)
      both = And(long, odd)
      y = If(both) <then_branch = g () => (float[?] r) { r = Slice(x, second, last) },
                    else_branch = g () => (float[?] r) { r = Neg(x) }>
    }""")
    check(path, *({"x": noise(n)} for n in range(7)))


def test_of_arms_that_differ_in_rank_the_one_that_later_nodes_accept_is_taken():
    path = save(
        """(float[n, 4, m] x) => (float[?, ?] y) {
          shape = Shape(x)
          m = Gather(shape, two)
          wide = Greater(m, one)
          s = If(wide) <then_branch = g () => (r) { r = Identity(x) },
                        else_branch = g () => (r) { r = Squeeze(x, last) }>
          y = Gemm(s, w)
        }""",
        w=noise(4, 3),
    )
    model = compiled(path)
    with pytest.raises(InvalidArgument, match="m is 2"):
        model.run(None, {"x": noise(3, 4, 2)})
    x = noise(3, 4, 1)
    np.testing.assert_allclose(model.run(None, {"x": x})[0], x[..., 0] @ noise(4, 3), atol=1e-6)


def test_an_arm_that_cannot_run_fails_only_the_runs_that_take_it():
    path = save(
        """(float[2, 4] x, bool a) => (float[?, ?] y) {
          y = If(a) <then_branch = g () => (r) { r = MatMul(x, x) },
                     else_branch = g () => (r) { r = Neg(x) }>
        }"""
    )
    model, x = compiled(path), noise(2, 4)
    with pytest.raises(InvalidArgument, match=r"else_branch, since the other cannot run.*MatMul"):
        model.run(None, {"x": x, "a": np.array(True)})
    np.testing.assert_array_equal(model.run(None, {"x": x, "a": np.array(False)})[0], -x)


def test_a_loop_ends_by_its_count_or_by_its_condition():
    path = save(
        """(float[n, 7] x, int64 trips, bool go, float limit)
           => (float[?, ?] y, float[?, ?, ?] all, int64[?] turns) {
          scale = Sigmoid(x)
          y, all, turns = Loop(trips, go, x) <body = g (int64 i, bool c, float[n, 7] h)
              => (bool more, float[n, 7] next, float[n, 7] each, int64 turn) {
            product = MatMul(h, w)
            bounded = Tanh(product)
            next = Add(bounded, scale)
            each = Neg(next)
            turn = Identity(i)
            real = Cast<to = 1>(i)
            more = Less(real, limit)
          }>
        }""",
        w=noise(7, 7),
    )
    feeds = [
        {"x": noise(n, 7), "trips": np.array(trips), "go": np.array(True), "limit": limit}
        for n, trips in ((3, 4), (1, 2**63 - 1), (2, 1))
        for limit in (np.array(1.5, np.float32), np.array(40, np.float32))
    ]
    model = check(path, *feeds)
    for never in ({"go": np.array(False)}, {"trips": np.array(0)}, {"trips": np.array(-3)}):
        y, stacked, turns = model.run(None, feeds[0] | never)
        np.testing.assert_array_equal(y, feeds[0]["x"])
        assert (stacked.shape, turns.shape) == ((0, 3, 7), (0,))


def test_nested_loops_index_by_their_turns_swap_and_grow_what_they_carry():
    path = save("""(float[n, 3] x)
        => (float[?] a, float[?] b, float[?, ?] grown, float[?, ?] sums) {
      shape = Shape(x)
      n = Gather(shape, zero)
      row = Gather(x, zero)
      other = Neg(row)
      none = Slice(x, first, first)
      a, b, grown, sums = Loop(n, yes, row, other, none) <body = g (int64 i, bool c, float[3] p,
          float[3] q, float[?, 3] rows) => (bool d, float[3] p2, float[3] q2, rows2, float[3] sum) {
        d = Identity(c)
        p2 = Identity(q)
        q2 = Identity(p)
        begin = Unsqueeze(i, first)
        end = Add(begin, one)
        mine = Slice(x, begin, end)
        rows2 = Concat<axis = 0>(rows, mine, mine)
        sum = Loop(i, yes, p) <body = g (int64 j, bool k, float[3] s) => (bool l, float[3] s2) {
          l = Identity(k)
          term = Gather(rows, j)
          s2 = Add(s, term)
        }>
      }>
    }""")
    check(path, *({"x": noise(n, 3)} for n in (1, 6, 3, 40)))


def test_a_first_turn_may_change_the_rank_of_a_total():
    path = save(
        """(float[n, 3] x, int64 trips) => (float[?] y, float[?, ?] all) {
          y, all = Loop(trips, yes, start) <body = g (int64 i, bool c, total)
              => (bool d, next, each) {
            d = Identity(c)
            row = Gather(x, i)
            next = Add(total, row)
            each = Abs(row)
          }>
        }""",
        start=np.array(0.5, np.float32),
    )
    model, x = compiled(path), noise(4, 3)
    with pytest.raises(InvalidArgument, match="take a turn"):
        model.run(None, {"x": x, "trips": np.array(0)})
    for trips in (1, 4):
        y, stacked = model.run(None, {"x": x, "trips": np.array(trips)})
        np.testing.assert_allclose(y, 0.5 + x[:trips].sum(0), atol=1e-6)
        np.testing.assert_array_equal(stacked, np.abs(x[:trips]))


def test_a_scan_output_of_a_computed_size_must_keep_it():
    path = save("""(float[n] x, int64[m] sizes) => (float[?, ?] y) {
      m = Size(sizes)
      y = Loop(m, yes) <body = g (int64 i, bool c) => (bool d, float[?] part) {
        d = Identity(c)
        at = Unsqueeze(i, first)
        end = Gather(sizes, at)
        part = Slice(x, first, end)
      }>
    }""")
    model = compiled(path)
    with pytest.raises(InvalidArgument, match="must be equal"):
        model.run(None, {"x": noise(5), "sizes": np.array([2, 3])})
    assert_agrees(model, path, {"x": noise(5), "sizes": np.array([3, 3, 3, 3])})


def test_an_endless_loop_fails_its_run_and_no_other():
    path = save(
        """(float x) => (float y) {
          y = Loop(endless, yes, x) <body = g (int64 i, bool c, float v) => (bool d, float w) {
            w = Add(v, v)
            d = Less(w, limit)
          }>
        }""",
        limit=np.array(1000, np.float32),
    )
    for max_turns in (20, None):
        model = compiled(path, max_turns=max_turns)
        with pytest.raises(InvalidArgument, match="turns"):
            model.run(None, {"x": np.array(0, np.float32)})
        assert_agrees(model, path, {"x": np.array(3, np.float32)})


def test_scan_takes_axes_and_directions():
    path = save(
        """(float[3] h0, float[3, t] a, float[t, 2] b)
           => (float[?] h, float[?, ?] p, float[?, ?] q) {
          h, p, q = Scan(h0, a, b) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
              scan_input_directions = [0, 1], scan_output_axes = [1, 0],
              scan_output_directions = [1, 0],
              body = g (float[3] s, float[3] u, float[2] v)
                  => (float[3] n, float[3] o, float[2] r) {
            mixed = MatMul(v, w)
            scaled = Mul(s, u)
            n = Add(scaled, mixed)
            o = Identity(n)
            r = Identity(v)
          }>
        }""",
        w=noise(2, 3),
    )
    check(path, *({"h0": noise(3), "a": noise(3, t), "b": noise(t, 2)} for t in (5, 1, 33)))


def test_a_quotient_stays_whole_across_the_ends_of_a_loop():
    path = save(
        """(float[n] x, int64 trips) => (float[?] y, float[?] z) {
          product = MatMul(x, eye)
          before = Div(product, divisor)
          inside, z = Loop(trips, yes, x, x) <body = g (int64 i, bool c, float[n] a, float[n] b)
              => (bool d, float[n] a2, float[n] b2) {
            d = Identity(c)
            same = MatMul(x, eye)
            quotient = Div(same, divisor)
            a2 = Add(quotient, nought)
            early = Floor(a)
            outer = Floor(before)
            b2 = Add(early, outer)
          }>
          y = Floor(inside)
        }""",
        eye=np.eye(19, dtype=np.float32),
        divisor=np.array(41, np.float32),
        nought=np.zeros(19, np.float32),
    )
    whole = np.arange(19, dtype=np.float32)
    y, z = compiled(path).run(None, {"x": 41 * whole, "trips": np.array(2)})
    np.testing.assert_array_equal(y, whole)
    np.testing.assert_array_equal(z, 2 * whole)
