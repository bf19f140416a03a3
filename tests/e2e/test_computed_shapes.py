"""Operators whose shapes come from values, or from free sizes, give what ONNX Runtime does."""

import itertools

import numpy as np
import pytest

import whet
from tests.cli import peer_session
from tests.e2e.onnx_text import compile_model, save_model

END = 2**63 - 1


class Pair:
    """One model, in Whet and in ONNX Runtime. Keywords are its constants."""

    def __init__(self, text, *flags, opset=21, **constants):
        path = save_model(text, {key: np.array(value) for key, value in constants.items()}, opset)
        self.model = whet.load(compile_model(path, *flags))
        self.peer = peer_session(path)

    def run(self, **inputs):
        return self.model.run(None, {key: np.asarray(value) for key, value in inputs.items()})

    def agree(self, **inputs):
        wanted = self.peer.run(None, {key: np.asarray(value) for key, value in inputs.items()})
        for number, (got, want) in enumerate(zip(self.run(**inputs), wanted, strict=True)):
            np.testing.assert_array_equal(got, want, f"output {number} for {inputs}", strict=True)

    def fails(self, message, **inputs):
        with pytest.raises(whet.Error, match=message):
            self.run(**inputs)

    def shapes(self):
        return [list(output.shape) for output in self.model.get_outputs()]


def counting(*shape):
    return np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)


def test_one_value_is_one_size_through_every_copy():
    pair = Pair(
        """(int64 n, float[3] x) => (float[] a, float[] b, float[] c, int64[] d, float[] e) {
            list = Unsqueeze(n, zero)
            shape = Concat<axis = 0>(one, list, three)
            a = ConstantOfShape(shape)
            narrow = Cast<to = 6>(shape)
            wide = Cast<to = 7>(narrow)
            keep = Equal(wide, back)
            target = Where(keep, one, wide)
            b = Expand(x, target)
            again = Gather(wide, one)
            twice = Add(again, again)
            c = Tile(x, twice)
            d = Range(origin, n, step)
            real = Cast<to = 1>(n)
            e = Range(real_origin, real, real_step)
        }""",
        **{"zero": [0], "one": [1], "three": [3], "back": [-1], "origin": 0, "step": 1},
        **{"real_origin": np.float32(0), "real_step": np.float32(1)},
    )
    (_, size, _), *others = pair.shapes()
    assert [others[0], others[2], others[3]] == [[1, size, 3], [size], [size]]
    for n in (5, 0, 1, 1000):
        pair.agree(n=n, x=counting(3))
    pair.fails("n is -2", n=-2, x=counting(3))
    pair.fails(f"n is {2**40}", n=2**40, x=counting(3))
    pair.agree(n=2, x=counting(3))


def test_a_count_of_flags_has_a_closed_range():
    pair = Pair(
        """(float[37] x) => (float[] y, float[] z) {
            flags = Greater(x, limit)
            ones = Cast<to = 7>(flags)
            count = ReduceSum(ones)
            y = Slice(x, zero, count)
            more = Add(count, one)
            z = ConstantOfShape(more)
        }""",
        **{"limit": np.float32(0), "zero": [0], "one": [1]},
    )
    assert pair.model.get_outputs()[0].dimensions[0].highest == 37
    for shift in (0, 11, 37):
        pair.agree(x=counting(37) - shift)


def test_slices_by_values_of_either_sign():
    pair = Pair(
        """(float[2, n] x, int64[1] a, int64[1] b, int64[1] s) =>
           (float[] any, float[] forwards, float[] backwards, float[] head, float[] tail) {
            any = Slice(x, a, b, one, s)
            forwards = Slice(x, a, b, one, two)
            backwards = Slice(x, a, b, one, back)
            head = Slice(x, zero, b, one)
            tail = Slice(x, a, end, one)
        }""",
        **{"zero": [0], "one": [1], "two": [2], "back": [-1], "end": [END]},
    )
    bounds = (-END - 1, -8, -7, -3, -1, 0, 1, 4, 7, 2**31 - 1, 2**40, END)
    for n, a, b, s in itertools.product((1, 7), bounds, bounds, (1, 3, -1, -2, 2**40)):
        pair.agree(x=counting(2, n), a=[a], b=[b], s=[s])
    pair.agree(x=counting(2, 0), a=[-1], b=[5], s=[1])
    pair.fails("step", x=counting(2, 7), a=[0], b=[5], s=[0])


def test_a_slice_that_runs_backwards_to_the_largest_integer_reaches_the_start():
    pair = Pair(
        """(float[n] x, float[5] y) => (float[] a, float[] b) {
            a = Slice(x, back, end, zero, back)
            b = Slice(y, back, end, zero, back)
        }""",
        **{"zero": [0], "back": [-1], "end": [END]},
    )
    assert pair.shapes() == [["n"], [5]]
    pair.agree(x=counting(3), y=counting(5))


def test_ranges_over_more_than_an_integer_holds():
    spans = [(-END - 1, END, 2**62), (END, -END - 1, -(2**62)), (5, -END, 3), (0, 2**61, 2**59)]
    spans += [(-(2**60) - 9, 2**60 + 9, 2**59), (-END - 1, END, END)]
    pair = Pair("(int64 a, int64 b, int64 s) => (int64[] y) { y = Range(a, b, s) }")
    for a, b, s in spans:
        assert pair.run(a=a, b=b, s=s)[0].tolist() == list(range(a, b, s))
    numbers = {
        f"{k}{i}": v for i, span in enumerate(spans) for k, v in zip("abs", span, strict=True)
    }
    outputs = ", ".join(f"int64[] y{i}" for i in range(len(spans)))
    nodes = " ".join(f"y{i} = Range(a{i}, b{i}, s{i})" for i in range(len(spans)))
    results = Pair(f"() => ({outputs}) {{ {nodes} }}", **numbers).run()
    assert [y.tolist() for y in results] == [list(range(*span)) for span in spans]


@pytest.mark.parametrize("opset", [17, 21])
def test_a_pool_that_is_less_than_a_stride_too_long_has_one_window(opset):
    window = "kernel_shape = [5], strides = [2]"
    pair = Pair(
        f"""(float[1, 1, 4] x) => (float[] a, float[] b, float[] c) {{
            a = MaxPool<{window}>(x)
            b = AveragePool<{window}>(x)
            c = AveragePool<{window}, count_include_pad = 1>(x)
        }}""",
        opset=opset,
    )
    pair.agree(x=counting(1, 1, 4))


def test_an_empty_tensor_is_concatenated_whatever_its_other_extents_are():
    pair = Pair(
        """(float[n, k] x) => (float[] a, float[] b) {
            a = Concat<axis = 1>(nothing, x)
            b = Concat<axis = 1>(x, nothing, x)
        }""",
        nothing=np.zeros((1, 0), np.float32),
    )
    x = counting(3, 2)
    assert [y.tolist() for y in pair.run(x=x)] == [x.tolist(), np.hstack([x, x]).tolist()]


def test_a_long_chain_of_computed_slices():
    links = " ".join(f"t{i + 1} = Slice(t{i}, a, b)" for i in range(12))
    pair = Pair(f"(float[n] t0, int64[1] a, int64[1] b) => (float[] t12) {{ {links} }}")
    for a, b in ((1, -2), (-30, END), (0, 5), (9, -9)):
        pair.agree(t0=counting(50), a=[a], b=[b])


def test_slices_by_free_sizes():
    pair = Pair(
        """(float[n] x, float[m] other) =>
           (float[] last, float[] rest, float[] rows, float[] steps, float[] half, float[] all) {
            m = Shape(other)
            minus = Neg(m)
            last = Slice(x, minus, end)
            rest = Slice(x, zero, minus)
            rows = Slice(table, zero, m)
            later = Slice(x, one, far)
            earlier = Slice(x, zero, back)
            steps = Sub(later, earlier)
            less = Sub(m, three)
            halved = Div(less, two)
            half = Slice(x, halved, end)
            all = Slice(x, back, start, zero, back)
        }""",
        **{"zero": [0], "one": [1], "two": [2], "three": [3], "back": [-1]},
        **{"end": [END], "far": [10**9], "start": [-END], "table": counting(4, 2)},
    )
    for n, m in itertools.product((1, 2, 5), range(8)):
        pair.agree(x=counting(n) ** 2, other=counting(m))


def test_reshapes_by_values_that_may_be_0_or_minus_1():
    pair = Pair("(float[a, b] x, int64[3] shape) => (float[] y) { y = Reshape(x, shape) }")
    for shape in ([2, 3, 4], [0, -1, 2], [-1, 0, 1], [0, 0, 1], [1, 1, -1], [24, 1, 1]):
        pair.agree(x=counting(4, 6), shape=shape)
    pair.agree(x=counting(0, 6), shape=[0, 2, 5])
    pair.agree(x=counting(0, 6), shape=[3, 0, -1])
    for shape, cause in (
        ([2, 3, 5], "number of elements"),
        ([5, -1, 1], "number of elements"),
        ([-1, -1, 2], "entries of -1"),
        ([-2, 3, 4], "at least -1"),
        ([2**30, 2**30, 2**30], "elements"),
    ):
        pair.fails(cause, x=counting(4, 6), shape=shape)


def test_a_reshape_keeps_what_is_known_of_its_shape():
    pair = Pair(
        """(float[rows, 6] x, int64[1] n) => (float[] y, float[] z) {
            shape = Concat<axis = 0>(n, two, three)
            y = Reshape(x, shape)
            open = Concat<axis = 0>(n, back)
            z = Reshape(x, open)
        }""",
        **{"two": [2], "three": [3], "back": [-1]},
    )
    assert pair.shapes()[0] == ["rows", 2, 3]
    for n in (5, 0):
        pair.agree(x=counting(5, 6), n=[n])
    pair.fails("number of elements", x=counting(5, 6), n=[3])


def test_ranges_of_computed_values():
    pair = Pair(
        """(int64 a, int64 b, int64 s) => (int64[] any, int64[] odd, float[] real, int32[] down) {
            any = Range(a, b, s)
            odd = Range(a, b, two)
            gap = Sub(b, a)
            far = Cast<to = 1>(gap)
            real = Range(start, far, quarters)
            high = Cast<to = 6>(gap)
            down = Range(high, low, back)
        }""",
        **{"two": 2, "start": np.float32(0.5), "quarters": np.float32(0.75)},
        **{"low": np.int32(-2), "back": np.int32(-3)},
    )
    for a, gap, s in itertools.product((-4, 0, 2**40), (-7, 0, 1, 9), (1, 3, -2)):
        pair.agree(a=a, b=a + gap, s=s)
    pair.fails("step is 0", a=0, b=5, s=0)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads_by_values(mode):
    pair = Pair(
        f"""(float[2, n] x, int64[2] pads) => (float[] y, float[] z) {{
            y = Pad<mode = "{mode}">(x, pads, "", one)
            z = Pad<mode = "{mode}">(x, fixed)
        }}""",
        **{"one": [1], "fixed": [0, 2, 0, 1]},
    )
    for n, pads in itertools.product((5, 9), ([0, 0], [3, 1], [-1, 2], [2, -2], [-1, -1])):
        pair.agree(x=counting(2, n), pads=pads)
    pair.fails("with its pads", x=counting(2, 5), pads=[-4, -4])
    if mode != "constant":
        pair.fails("is 0", x=counting(2, 0), pads=[1, 1])


def test_splits_tiles_and_diagonals_by_values():
    pair = Pair(
        """(float[n, 3] x, int64[2] parts, int64 k) =>
           (float[] a, float[] b, float[] tiled, float[] upper, float[] wide) {
            a, b = Split(x, parts)
            tiled = Tile(x, parts)
            upper = Trilu(x, k)
            column = Slice(parts, zero, one)
            shape = Concat<axis = 0>(column, one, one)
            wide = Expand(x, shape)
        }""",
        **{"zero": [0], "one": [1]},
    )
    for parts, k in zip(([2, 3], [0, 5], [1, 0], [0, 0]), (-1, 2, 2**40, 0), strict=True):
        pair.agree(x=counting(sum(parts), 3), parts=parts, k=k)
    pair.fails("sum of the parts", x=counting(5, 3), parts=[2, 4], k=0)
    pair.fails("is -1", x=counting(5, 3), parts=[6, -1], k=0)


def test_resize_and_top_k_by_values():
    pair = Pair(
        """(float[n] x, int64[1] size) => (float[] resized, float[] best, int64[] places) {
            resized = Resize<mode = "nearest">(x, "", "", size)
            best, places = TopK(resized, size)
        }"""
    )
    for n, size in ((3, 6), (8, 2), (1, 1)):
        pair.agree(x=counting(n), size=[size])


def test_float_arithmetic_on_sizes_rounds_as_written():
    scaled = """
        x# = OP(real, factor#) y# = ROUND(x#) size# = Cast<to = 7>(y#) out# = ConstantOfShape(size#)
    """
    steps = [("Mul", 0.5, "Floor"), ("Div", 3, "Ceil"), ("Mul", 0.7, "Floor"), ("Mul", 1.1, "Ceil")]
    nodes = "".join(
        scaled.replace("#", str(i)).replace("OP", op).replace("ROUND", rounding)
        for i, (op, _, rounding) in enumerate(steps)
    )
    pair = Pair(
        f"""(float[n] x) =>
            (float[] out0, float[] out1, float[] out2, float[] out3, float[] back) {{
            shape = Shape(x) real = Cast<to = 1>(shape) {nodes}
            part = Div(real, prime) whole = Mul(part, prime) size = Cast<to = 7>(whole)
            back = ConstantOfShape(size)
        }}""",
        prime=np.float32(41),
        **{f"factor{i}": np.float32(factor) for i, (_, factor, _) in enumerate(steps)},
    )
    assert pair.shapes()[:2] == [["n / 2"], ["(n + 2) / 3"]]
    for n in range(100):
        pair.agree(x=counting(n))


def test_views_check_free_sizes():
    pair = Pair(
        """(float[a, b] x, float[c, d] z, float[e, 2] w) =>
           (float[] joined, float[] fours, float[] p, float[] q, float[] row, float[] wide) {
            joined = Concat<axis = 0>(x, z)
            fours = Reshape(x, by_four)
            p, q = Split<axis = 1, num_outputs = 2>(z)
            row = Squeeze(w, zero)
            shape = Shape(z)
            wide = Expand(x, shape)
        }""",
        **{"by_four": [-1, 4], "zero": [0]},
    )
    for a, b, c in ((4, 3, 4), (1, 8, 5), (2, 6, 1), (0, 3, 1)):
        pair.agree(x=counting(a, b), z=-counting(c, b), w=counting(1, 2))
    pair.fails("joined", x=counting(4, 3), z=counting(4, 5), w=counting(1, 2))
    pair.fails("multiple of 4", x=counting(3, 3), z=counting(3, 3), w=counting(1, 2))
    pair.fails("row", x=counting(4, 3), z=counting(4, 3), w=counting(2, 2))
    pair.fails("wide", x=counting(4, 3), z=counting(2, 3), w=counting(1, 2))


def test_products_of_a_last_part():
    pair = Pair(
        """(float[n, m] x) => (float[] flat, float[] tiled) {
            first, last = Split<axis = 1, num_outputs = 2>(x)
            flat = Reshape(last, back)
            tiled = Tile(last, times)
        }""",
        **{"back": [-1], "times": [1, 2]},
    )
    for n, m in ((1, 2), (3, 7)):
        pair.agree(x=counting(n, m))


def test_a_quarter_that_must_be_even():
    """So n is -1 to 2 more than a multiple of 8."""
    pair = Pair(
        """(float[n] x) => (float[] y) {
            half, rest = Split<num_outputs = 2>(x)
            first, quarter = Split<num_outputs = 2>(half)
            y = Reshape(quarter, two_rows)
        }""",
        two_rows=[2, -1],
    )
    for n in (7, 10, 16):
        pair.agree(x=counting(n))
    pair.fails("n is 11", x=counting(11))


def test_squeeze_without_axes_never_has_the_wrong_rank():
    pair = Pair("(float[n, 1, 3] x) => (float[] y) { s = Squeeze(x) y = CumSum(s, zero) }", zero=0)
    for n in (0, 2, 9):
        pair.agree(x=counting(n, 1, 3))
    pair.fails("n is 1, but must not be 1", x=counting(1, 1, 3))


def test_gathers_from_tables_that_may_be_empty():
    pair = Pair(
        """(float[n, 2] table, int64[m, k] ids) => (float[] rows, float[] some, float[] cells) {
            rows = Gather(table, ids)
            some = GatherElements(table, ids)
            deep = Unsqueeze(ids, back)
            cells = GatherND(table, deep)
        }""",
        back=[-1],
    )
    ids = np.array([[0, -1], [2, 1], [-3, 0]])
    pair.agree(table=counting(3, 2), ids=ids)
    pair.agree(table=counting(3, 2), ids=ids[:, :1].copy())
    assert [y.size for y in pair.run(table=counting(0, 2), ids=ids[:0])] == [0, 0, 0]
    pair.fails("index", table=counting(0, 2), ids=ids * 0)
    pair.fails("at most 2", table=counting(3, 2), ids=ids.T.copy())


def test_a_slice_at_the_turn_of_a_loop_has_one_row():
    pair = Pair(
        """(float[n, 2] x, int64 turns, int64[1] width) => (float[] rows, float[] after) {
            rows = Loop(turns, "") <body = body(int64 i, bool go) => (bool on, float[] row) {
                on = Identity(go)
                first = Unsqueeze(i, zero)
                next = Add(first, one)
                part = Slice(x, first, next)
                filler = ConstantOfShape(width)
                total = ReduceSum<keepdims = 0>(filler)
                row = Add(part, total)
            }>
            after = ConstantOfShape(width)
        }""",
        **{"zero": [0], "one": [1]},
    )
    assert pair.shapes()[0][1:] == [1, 2]
    for turns in (1, 4):
        pair.agree(x=counting(4, 2), turns=turns, width=[3])
    pair.fails("end of the slice", x=counting(4, 2), turns=5, width=[3])


def test_relative_positions_keep_a_simple_length():
    """VITS pads its table of 9 positions or crops it, to 2 * n - 1."""
    pair = Pair(
        """(float[n] x) => (float[] y) {
            n = Shape(x)
            over = Sub(n, five)  pad = Max(over, zero)
            under = Sub(five, n)  start = Max(under, zero)
            twice = Add(n, n)  length = Sub(twice, one)  end = Add(start, length)
            pads = Concat<axis = 0>(pad, pad)
            padded = Pad(table, pads)
            y = Slice(padded, start, end)
        }""",
        "--dim=n=1..",
        **{"zero": [0], "one": [1], "five": [5], "table": counting(9)},
    )
    assert pair.shapes() == [["2 * n - 1"]]
    for n in (1, 4, 5, 6, 40):
        pair.agree(x=counting(n))


@pytest.mark.parametrize("lengths", [1, 3, 70])
def test_a_concat_of_many_free_pieces(lengths):
    names = [f"x{i}" for i in range(70)]
    inputs = ", ".join(f"float[2, n{i % lengths}] {name}" for i, name in enumerate(names))
    pair = Pair(f"({inputs}) => (float[] y) {{ y = Concat<axis = 1>({', '.join(names)}) }}")
    for seed in range(3):
        sizes = np.random.default_rng(seed).integers(0, 5, lengths)
        pair.agree(**{name: counting(2, sizes[i % lengths]) + i for i, name in enumerate(names)})


def test_the_phase_of_a_steady_signal_is_a_number():
    pair = Pair(
        """(float[1, n, 1] x) => (float[] phase) {
            spectrum = STFT(x, hop, "", length)
            real = Gather<axis = 3>(spectrum, zero)
            imaginary = Gather<axis = 3>(spectrum, one)
            slope = Div(imaginary, real)
            phases = Atan(slope)
            phase = Gather<axis = 2>(phases, last)
        }""",
        **{"hop": 5, "length": 20, "zero": 0, "one": 1, "last": -1},
    )
    assert np.isfinite(pair.run(x=np.full((1, 45, 1), 0.25, np.float32))).all()


def test_a_huge_shape_fails_even_where_it_is_never_stored():
    pair = Pair(
        """(int64[3] shape) => (float[] total) {
            ones = ConstantOfShape<value = float[1] {1}>(shape)
            total = ReduceSum(ones)
        }"""
    )
    pair.fails("the product of 'shape' is 1152921504606846976", shape=[2**20] * 3)
    pair.fails("too large", shape=[2**31 - 1] * 3)
    pair.agree(shape=[2, 3, 5])


def test_a_free_axis_is_reflected_once():
    pair = Pair(
        '(float[h, w] x) => (float[] y) { y = Pad<mode = "reflect">(x, pads) }', pads=[1, 2, 0, 3]
    )
    for shape in ((2, 4), (5, 37)):
        pair.agree(x=counting(*shape))
    pair.fails("w is 3, but must be at least 4", x=counting(2, 3))
