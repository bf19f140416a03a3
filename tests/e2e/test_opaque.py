"""Operators that sort, select, scatter, accumulate, transform and draw, against ONNX Runtime."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import whet as runtime
from tests.cli import attempt, peer_session, run_peer
from tests.e2e.onnx_text import compile_model, save_model

RANDOM = np.random.default_rng(14)


def build(inputs, body, opset=21, **weights):
    """The model's path and the loaded model. Tensors named y... in `body` are its outputs."""
    names = [name for line in body.splitlines() for name in line.partition(" = ")[0].split(",")]
    outputs = ", ".join(name.strip() for name in names if name.strip().startswith("y"))
    arrays = {name: np.asarray(value) for name, value in weights.items()}
    path = save_model(f"({inputs}) => ({outputs}) {{ {body} }}", arrays, opset)
    return path, runtime.load(compile_model(path))


def run(model, **inputs):
    arrays = model.run(None, {name: np.asarray(value) for name, value in inputs.items()})
    return {info.name: array for info, array in zip(model.get_outputs(), arrays, strict=True)}


def expect_equal(got, want, tolerance=0.0):
    for name, array in want.items():
        assert (name, got[name].dtype, got[name].shape) == (name, array.dtype, array.shape)
        if tolerance and array.dtype.kind == "f" and array.size:
            bound = tolerance * np.abs(array).max()
            np.testing.assert_allclose(got[name], array, rtol=0, atol=bound, err_msg=name)
        else:
            np.testing.assert_array_equal(got[name], array, err_msg=name)


def expect_as_peer(built, tolerance=0.0, **inputs):
    path, model = built
    arrays = {name: np.asarray(value) for name, value in inputs.items()}
    expect_equal(run(model, **arrays), run_peer(peer_session(path), arrays), tolerance)


def expect_as_standard(built, tolerance=0.0, **inputs):
    """For what ONNX Runtime lacks."""
    path, model = built
    arrays = {name: np.asarray(value) for name, value in inputs.items()}
    evaluator = ReferenceEvaluator(str(path))
    want = dict(zip(evaluator.output_names, evaluator.run(None, arrays), strict=True))
    expect_equal(run(model, **arrays), want, tolerance)


def calls_routines(path):
    return b"WhetOpaque" in path.with_suffix(".so").read_bytes()


def whole(*shape, below=4, dtype=np.float32):
    """Few values, so that there are ties and zeros."""
    return RANDOM.integers(-below, below, shape).astype(dtype)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def test_selections_may_be_of_any_length_down_to_none():
    built = build(
        "float[N, 3, M] x, bool[K] keep",
        """y_where = NonZero(x)
        rows = Transpose(y_where)
        found = GatherND(x, rows)
        y_total = ReduceSum(found)
        y_rows = Compress <axis = -1> (x, keep)
        y_flat = Compress(x, keep)
        y_values, y_firsts, y_groups, y_counts = Unique <sorted = 0> (found)
        y_running = CumSum(found, zero)""",
        zero=0,
    )
    for x in (whole(5, 3, 37), np.zeros((2, 3, 1), np.float32), whole(1, 3, 400)):
        for keep in (whole(21) > 0, np.zeros(3, bool)):
            expect_as_peer(built, x=x, keep=keep)


def test_unique_slices_come_in_order_of_value():
    built = build(
        "int8[2, N, 2] x, double[M] v",
        """y_slices, y_firsts, y_groups, y_counts = Unique <axis = 1> (x)
        y_values = Unique(v)""",
    )
    expect_as_peer(built, x=whole(2, 90, 2, below=1, dtype=np.int8), v=whole(77, dtype=np.float64))


def test_top_k_takes_a_computed_k_keeps_ties_in_order_and_counts_nan_as_largest():
    built = build(
        "float[N, M] x, int64[L] k",
        """y_values, y_positions = TopK(x, k)
        y_least, y_where = TopK <axis = 0, largest = 0> (x, two)
        y_best, y_best_row = TopK <axis = 0> (x, one)
        y_worst, y_worst_row = TopK <axis = 0, largest = 0> (x, one)""",
        one=[1],
        two=[2],
    )
    x = whole(5, 301)
    x[1, [7, 200]] = x[:, 9] = x[:4, 11] = np.nan
    x[4, 11] = np.inf
    for k in (1, 40, 301):
        expect_as_peer(built, x=x, k=[k])
    assert run(built[1], x=x, k=[0])["y_values"].shape == (5, 0)
    with pytest.raises(runtime.Error, match="is 302"):
        run(built[1], x=x, k=[302])
    with pytest.raises(runtime.Error, match="at least 2"):
        run(built[1], x=x[:1], k=[1])


def test_narrow_and_unsigned_types_keep_their_order():
    _, model = build(
        "uint64[40] u, float16[40] h, int64[40] i",
        """y_u, a = TopK(u, three)
        y_h, b = TopK <largest = 0> (h, three)
        y_max = ScatterElements <reduction = "max"> (u, i, u)
        y_sum = CumSum(u, zero)""",
        three=[3],
        zero=0,
    )
    u = RANDOM.integers(0, 2**64, 40, np.uint64)
    h, i = normal(40).astype(np.float16), RANDOM.integers(0, 40, 40)
    most = u.copy()
    np.maximum.at(most, i, u)
    want = {"y_u": np.sort(u)[:-4:-1], "y_h": np.sort(h)[:3], "y_max": most, "y_sum": u.cumsum()}
    expect_equal(run(model, u=u, h=h, i=i), want)


def test_suppression_decides_as_onnx_runtime_does():
    built = build(
        "float[B, N, 4] boxes, float[B, C, N] scores, int64 most, float iou, float least",
        """y_given = NonMaxSuppression(boxes, scores, most, iou, least)
        y_all = NonMaxSuppression <center_point_box = 1> (boxes, scores, endless, half)
        y_none = NonMaxSuppression(boxes, scores)""",
        endless=[2**63 - 1],
        half=np.float32([0.5]),
    )
    given = {"boxes": whole(2, 1100, 4, below=6), "scores": whole(2, 3, 1100, below=50)}
    for most, iou, least in ((7, 0.25, 0), (2**63 - 1, 0.5, -9), (-1, 1, 0), (5, 0, 99)):
        expect_as_peer(built, **given, most=most, iou=np.float32(iou), least=np.float32(least))
    with pytest.raises(runtime.Error, match="iou_threshold"):
        run(built[1], **given, most=1, iou=np.float32(1.5), least=np.float32(0))


def test_running_totals_in_every_mode():
    built = build(
        "float[N, M] x, int32[5, 3] small",
        """y_along = CumSum(x, one)
        y_down = CumSum <exclusive = 1, reverse = 1> (x, zero)
        y_product = CumProd <exclusive = 1> (x, zero)
        y_small = CumProd <reverse = 1> (small, zero)
        y_weights = CumSum <exclusive = 1, reverse = 1> (table, one)""",
        opset=26,
        zero=0,
        one=1,
        table=whole(2, 1100),
    )
    for shape in ((7, 601), (1, 1)):
        expect_as_standard(built, 1e-6, x=whole(*shape), small=whole(5, 3, dtype=np.int32))


def test_scatters_reduce_in_order_and_a_bad_index_fails_only_its_run():
    built = build(
        "float[N, 7] x, int64[K, 5] i, float[K, 5] u, int64[K, 1] rows, float[K, 7] slices",
        """y_add = ScatterElements <reduction = "add"> (x, i, u)
        y_min = ScatterElements <reduction = "min"> (x, i, u)
        wide = Expand(rows, shape)
        y_wide = ScatterElements <reduction = "mul"> (x, wide, slices)
        doubled = Add(x, x)
        y_rows = ScatterND(doubled, rows, slices)
        y_kept = Neg(doubled)""",
        shape=[1, 7],
    )

    def inputs(count):
        positions = {"i": whole(count, 5, dtype=np.int64), "rows": whole(count, 1, dtype=np.int64)}
        return {"x": whole(4, 7), "u": whole(count, 5), "slices": whole(count, 7), **positions}

    for name, bad in (("i", 4), ("rows", -5)):
        given = inputs(9)
        given[name][8] = bad
        with pytest.raises(runtime.Error, match="out of range"):
            run(built[1], **given)
    for count in (9, 0):
        expect_as_peer(built, **inputs(count))


def test_scattered_means_and_caches():
    built = build(
        "int32[9, 30] x, int64[20, 1] i, int32[20, 30] u, float[2, 3, 50, 4] cache, "
        "float[2, 3, S, 4] fresh, int64[2] at",
        """y_mean = ScatterND <reduction = "mean"> (x, i, u)
        y_ring = TensorScatter <mode = "circular"> (cache, fresh, at)
        y_start = TensorScatter(cache, fresh)""",
        opset=29,
    )
    expect_as_standard(
        built,
        x=whole(9, 30, dtype=np.int32),
        i=whole(20, 1, dtype=np.int64),
        u=whole(20, 30, dtype=np.int32),
        cache=normal(2, 3, 50, 4),
        fresh=normal(2, 3, 7, 4),
        at=[47, 203],
    )


def test_shape_arithmetic_and_constants_call_no_routine():
    built = build(
        "float[N, 6] x, float[N, 300] z",
        """shape = Shape(x)
        wider = ScatterND(shape, second, three)
        ends = CumSum(wider, zero)
        filled = ConstantOfShape <value = float[1] {1}> (ends)
        y_filled = ReduceSum(filled, one)
        y_range = NonZero(filled)
        y_columns = Compress <axis = 1> (x, mask)
        summed = CumSum(table, zero)
        patched = ScatterElements(summed, spots, patch)
        best, order = TopK(patched, five)
        y_product = MatMul(z, best)""",
        second=[[1]],
        three=[3],
        zero=0,
        one=[1],
        five=[5],
        mask=[True, False, False, True],
        table=whole(300, 17),
        spots=RANDOM.permutation(300)[:34].reshape(2, 17),
        patch=whole(2, 17),
    )
    expect_as_peer(built, x=normal(5, 6), z=whole(5, 300))
    assert not calls_routines(built[0])


@pytest.mark.parametrize("axes", ["N, M", "12, 20"])
def test_transforms_of_any_length_by_passes_or_by_a_product(axes):
    built = build(
        f"float[{axes}, 1] real, double[{axes}, 2] complex",
        """y_half = DFT <onesided = 1> (real)
        y_back = DFT <onesided = 1, inverse = 1> (y_half, eleven)
        y_inverse = DFT <inverse = 1> (complex, , zero)""",
        eleven=11,
        zero=0,
    )
    for shape in ((12, 20), (3, 1009), (67, 1))[: 3 if "N" in axes else 1]:
        pairs = RANDOM.standard_normal((*shape, 2))
        expect_as_standard(built, 1e-6, real=normal(*shape, 1), complex=pairs)
    assert calls_routines(built[0]) == ("N" in axes)


def test_short_time_transforms_with_windows():
    built = build(
        "float[B, L, 1] x, int64 size",
        """hann = HannWindow(long)
        y_long = STFT(x, step, hann)
        y_short = STFT <onesided = 0> (x, step, , short)
        y_hamming = HammingWindow <periodic = 0> (size)
        y_blackman = BlackmanWindow(size)""",
        opset=17,
        long=512,
        short=20,
        step=37,
    )
    for length in (512, 2001):
        expect_as_peer(built, 1e-4, x=normal(2, length, 1), size=length // 7)
    with pytest.raises(runtime.Error, match="at least 512"):
        run(built[1], x=normal(1, 511, 1), size=3)


def test_seeded_draws_repeat_in_each_context_and_nowhere_else():
    path, first = build(
        "float[N] x",
        """y_a = RandomUniformLike <seed = 3.0> (x)
        y_b = RandomUniformLike <seed = 3.0> (x)
        y_free = RandomNormal <shape = [9]> ()""",
    )
    second = runtime.load(path.with_suffix(".so"))
    runs = [run(model, x=normal(9)) for model in (first, first, second, second)]
    for name in ("y_a", "y_b"):
        assert np.array_equal(runs[0][name], runs[2][name])
        assert np.array_equal(runs[1][name], runs[3][name])
    fresh = [each[name] for each in runs[:2] for name in ("y_a", "y_b")]
    assert len(np.unique([*fresh, *(each["y_free"] for each in runs)])) == 8 * 9


def test_each_turn_of_a_loop_draws_selects_and_scatters_anew():
    text = """(float[N, 300] x, int64 turns) => (y_state, y_draws, y_counts) {
        y_state, y_draws, y_counts = Loop(turns, , x) <body = step (int64 turn, bool on, state)
                => (still, next, draws, count) {
            still = Identity(on)
            draws = RandomUniform <seed = 5.0, shape = [3]> ()
            best, spots = TopK(state, two)
            lowered = Neg(best)
            next = ScatterElements <axis = 1, reduction = "add"> (state, spots, lowered)
            left = NonZero(next)
            count = Size(left)
        }>
    }"""
    path = save_model(text, {"two": np.array([2])})
    model = runtime.load(compile_model(path))
    x = np.maximum(whole(3, 300, below=50) - 47, 0)
    got = run(model, x=x, turns=9)
    assert len(np.unique(got["y_draws"])) == 9 * 3
    for turn in range(9):
        np.put_along_axis(x, np.argsort(-x, kind="stable")[:, :2], 0, axis=1)
        assert got["y_counts"][turn] == 2 * np.count_nonzero(x)
    np.testing.assert_array_equal(got["y_state"], x)


def test_draws_have_their_distributions():
    count = 200_000
    _, model = build(
        "float[N] chances, float[2, C] logits",
        f"""y_normal = RandomNormalLike <seed = 1.0, mean = 3.0, scale = 0.5> (chances)
        y_half = RandomUniformLike <seed = 1.0, low = -1.0, dtype = 10> (chances)
        y_coin = Bernoulli <seed = 1.0, dtype = 9> (chances)
        y_class = Multinomial <seed = 1.0, sample_size = {count}> (logits)""",
    )
    shares = np.array([[0.1, 0, 0.6, 0.3, 0], [0, 0.2, 0.2, 0.2, 0.4]], np.float32)
    with np.errstate(divide="ignore"):
        got = run(model, chances=np.full(count, 0.3, np.float32), logits=np.log(shares))
    z = (got["y_normal"].astype(np.float64) - 3) / 0.5
    assert [np.mean(z**power) for power in (1, 2)] == pytest.approx([0, 1], abs=0.01)
    assert [np.mean(z < edge) for edge in (-2, 1)] == pytest.approx([0.02275, 0.8413], abs=0.002)
    assert abs(np.mean(z[1:] * z[:-1])) < 0.01
    assert (got["y_half"].min(), got["y_half"].max()) == (-1, np.nextafter(np.float16(1), 0))
    assert got["y_coin"].mean() == pytest.approx(0.3, abs=0.005)
    found = np.array([np.bincount(row, minlength=5) for row in got["y_class"]]) / count
    assert found == pytest.approx(shares, abs=0.005)
    assert not found[shares == 0].any()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y, i = TopK(x, nine)", "at least 9"),
        ("y = DFT(x)", "last axis of the signal"),
        ("y = ScatterND(x, nine, x)", "instead of [0]"),
        ("y = CumSum(x, nine)", "no axis 9"),
        ("y = RandomUniformLike <low = 2.0> (x)", "low must not be above high"),
        ("y = RandomNormalLike <dtype = 7> (x)", "draws floats"),
    ],
)
def test_what_no_run_could_do_is_refused_with_its_cause(body, cause):
    path = save_model(f"(float[2, 3] x) => (y) {{ {body} }}", {"nine": np.array([9])})
    done = attempt("compile", path, "-o", "model.so")
    assert done.returncode != 0
    assert cause in done.stderr
