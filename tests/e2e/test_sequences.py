"""Sequences and optionals as exporters use them, against ONNX Runtime."""

import numpy as np
import pytest

from tests.e2e.agreement import assert_agrees, check, noise
from tests.e2e.test_control import save
from whet import InvalidArgument


def test_lists_are_built_changed_and_read():
    path = save("""(float[n, 3] x, float[2, 3] v, int64 at)
        => (float[?, ?] y, float[?, ?] picked, int64 length, float[?, ?] kept, bool has) {
      e = Exp(x)
      empty = SequenceEmpty()
      a = SequenceInsert(empty, x)
      b = SequenceInsert(a, v, zero)
      c = SequenceInsert(b, e, one)
      d = SequenceErase(c)
      y = ConcatFromSequence<axis = 0>(d)
      picked = SequenceAt(c, at)
      length = SequenceLength(c)
      pair = SequenceConstruct(e, x)
      optional = Optional(pair)
      has = OptionalHasElement(optional)
      again = OptionalGetElement(optional)
      kept = ConcatFromSequence<axis = -1>(again)
    }""")
    feeds = [{"x": noise(4, 3), "v": noise(2, 3), "at": np.array(at)} for at in range(-3, 3)]
    model = check(path, *feeds)
    for outside in (3, -4):
        with pytest.raises(InvalidArgument, match="length of the sequence"):
            model.run(None, feeds[0] | {"at": np.array(outside)})
    assert_agrees(model, path, feeds[0])


def test_a_free_axis_is_split_and_indexed():
    path = save("""(float[2, n] x, int64 at, int64[m] sizes) => (float[?] column, float[?, ?] pair,
        float[?, ?] piece, float[?, ?] rest, float[?, ?] fewer, float[?, ?, ?] stacked) {
      columns = SplitToSequence<axis = 1, keepdims = 0>(x)
      column = SequenceAt(columns, at)
      pairs = SplitToSequence<axis = 1>(x, two)
      pair = SequenceAt(pairs, at)
      pieces = SplitToSequence<axis = -1>(x, sizes)
      piece = SequenceAt(pieces, at)
      others = SequenceErase(pieces, at)
      rest = ConcatFromSequence<axis = 1>(others)
      some = SequenceErase(columns, at)
      more = SequenceInsert(some, column, zero)
      fewer = ConcatFromSequence<axis = 0, new_axis = 1>(more)
      kept = SplitToSequence<axis = 1>(x)
      stacked = ConcatFromSequence<axis = 2, new_axis = 1>(kept)
    }""")
    feeds = [
        {"x": noise(2, sum(sizes)), "at": np.array(at), "sizes": np.array(sizes)}
        for sizes in ([3, 0, 4], [1, 5])
        for at in (0, 1, -1)
    ]
    model = check(path, *feeds)
    for wrong in ([3, 3], [8, -1]):
        with pytest.raises(InvalidArgument):
            model.run(None, feeds[0] | {"sizes": np.array(wrong)})


def test_pytorch_unbinds_and_splits_by_ones():
    path = save("""(float[n, 2] x, int64[n] sizes) => (float[?] row, float[?, ?] tiled) {
      rows = SplitToSequence<keepdims = 0>(x, one)
      row = SequenceAt(rows, one)
      n = Shape(sizes)
      ones = ConstantOfShape<value = int64[1] {1}>(n)
      each = SplitToSequence(sizes, ones)
      size = SequenceAt(each, one)
      shape = Concat<axis = 0>(size, second)
      tiled = Expand(row, shape)
    }""")
    check(path, *({"x": noise(n, 2), "sizes": np.arange(n) + n} for n in (2, 5)))


def test_a_loop_appends_always_sometimes_or_unevenly():
    path = save(
        """(float[n, 3] x, int64[n] repeats)
           => (float[?, ?] stacked, float[?] positive, float[?, ?] repeated, int64 count) {
          rows = SplitToSequence<keepdims = 0>(x)
          n = SequenceLength(rows)
          empty = SequenceEmpty()
          head = SequenceAt(rows, zero)
          started = SequenceConstruct(head)
          a, b, c = Loop(n, yes, empty, started, empty) <body = g (int64 i, bool go, p, q, r)
              => (bool on, p2, q2, r2) {
            on = Identity(go)
            row = SequenceAt(rows, i)
            negated = Neg(row)
            p1 = SequenceInsert(p, row)
            p2 = SequenceInsert(p1, negated)
            sum = ReduceSum<keepdims = 0>(row)
            keep = Greater(sum, nought)
            q2 = If(keep) <then_branch = g () => (s) { s = SequenceInsert(q, row) },
                           else_branch = g () => (s) { s = Identity(q) }>
            at = Unsqueeze(i, first)
            times = Gather(repeats, at)
            shape = Concat<axis = 0>(second, times)
            column = Unsqueeze(row, second)
            copies = Expand(column, shape)
            r2 = SequenceInsert(r, copies)
          }>
          stacked = ConcatFromSequence<axis = 1, new_axis = 1>(a)
          positive = ConcatFromSequence<axis = 0>(b)
          repeated = ConcatFromSequence<axis = 1>(c)
          count = SequenceLength(b)
        }""",
        nought=np.array(0, np.float32),
    )
    check(path, *({"x": noise(n, 3), "repeats": np.arange(1, n + 1) % 3} for n in (1, 9, 4)))


@pytest.mark.parametrize("trips", ["trips", "two"])
def test_a_loop_reads_what_it_has_appended(trips):
    path = save(f"""(float[n] x, int64 trips) => (float[?, ?] y) {{
      start = SequenceConstruct(x, x)
      all = Loop({trips}, yes, start) <body = g (int64 i, bool c, s) => (bool d, t) {{
        d = Identity(c)
        a = SequenceAt(s, i)
        back = Neg(one)
        b = SequenceAt(s, back)
        sum = Add(a, b)
        t = SequenceInsert(s, sum)
      }}>
      y = ConcatFromSequence<axis = 0, new_axis = 1>(all)
    }}""")
    check(path, *({"x": noise(3), "trips": np.array(count)} for count in (0, 1, 9)))
