"""Quotients, functions and NaN in compiled models, against NumPy."""

import ctypes.util
import math
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper, parser

from tests.cli import attempt, run_library, whet

NAN, INF = np.nan, np.inf

every_backend = pytest.mark.parametrize(
    "backend",
    [
        "llvm",
        pytest.param(
            "dnnl",
            marks=pytest.mark.skipif(not ctypes.util.find_library("dnnl"), reason="no oneDNN"),
        ),
    ],
)


@pytest.fixture(autouse=True)
def quiet_arithmetic():
    with np.errstate(all="ignore"):
        yield


def f32(values):
    return np.array(values, np.float32)


def save(nodes, inputs, weights, name="m.onnx"):
    """`nodes` is in ONNX's text form. Results whose names start with y are the outputs."""
    graph = parser.parse_graph(f"g () => () {{ {nodes} }}")
    for key, array in inputs.items():
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(helper.make_tensor_value_info(key, kind, array.shape))
    graph.initializer.extend(numpy_helper.from_array(np.array(a), k) for k, a in weights.items())
    results = [result for node in graph.node for result in node.output if result.startswith("y")]
    graph.output.extend(map(helper.make_empty_tensor_value_info, results))
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 24)]), name)
    return name


def run(nodes, inputs, backend="llvm", **weights):
    whet("compile", save(nodes, inputs, weights), "--backends", backend, "-o", "m.so")
    return run_library(Path("m.so"), inputs)


# Quotients.

MULTIPLES = f32([[41 * n - 1, 1] for n in range(1, 65)])
WHOLE = f32(np.arange(1, 65))[:, None] * f32([1, 1, 1])


@every_backend
@pytest.mark.parametrize("divisor", [f32(41), f32([41] * 3)], ids=["literal", "weights"])
@pytest.mark.parametrize(
    "use",
    [
        "y = Identity(q)",
        "y = Floor(q)",
        "i = Cast<to=6>(q) y = Cast<to=1>(i)",
        "r = Mod<fmod=1>(q, one) y = Add(r, whole)",
        "e = GreaterOrEqual(q, whole) y = Where(e, whole, one)",
        "a = MatMul(q, eye) b = Relu(a) c = MatMul(b, eye) y = Floor(c)",
    ],
)
def test_a_whole_quotient_of_a_product_is_whole(use, divisor, backend):
    weights = {"w": f32(np.ones((2, 3))), "one": f32(1), "whole": WHOLE, "eye": f32(np.eye(3))}
    got = run(
        f"t = MatMul(x, w) q = Div(t, d) {use}", {"x": MULTIPLES}, backend, d=divisor, **weights
    )
    assert_array_equal(got["y"], WHOLE)


def test_a_division_is_not_moved_or_inverted_before_a_floor():
    x = f32([[41, 82, 164]] * 4)
    nodes = """r = Sqrt(squares) q = Div(x, r) y_root = Floor(q)
               t = MatMul(ones, w) s = Mul(t, tenths) y_scaled = Floor(s)"""
    inputs = {"x": x, "squares": f32([[41 * 41]] * 4), "ones": f32(np.ones((4, 70)))}
    got = run(nodes, inputs, w=f32(np.ones((70, 3))), tenths=f32([0.1, 0.3, 0.7]))
    assert_array_equal(got["y_root"], x / 41)
    assert_array_equal(got["y_scaled"], [[7, 21, 49]] * 4)


@every_backend
@pytest.mark.parametrize("use", ["Identity", "Floor"])
def test_an_average_of_ones_is_one(use, backend):
    averages = [
        "AveragePool<kernel_shape=[11, 11]>",
        "AveragePool<kernel_shape=[1, 41]>",
        "AveragePool<kernel_shape=[11, 11], pads=[5, 5, 5, 5]>",
        "GlobalAveragePool",
        "ReduceMean",
    ]
    nodes = " ".join(f"t{i} = {op}(x) y{i} = {use}(t{i})" for i, op in enumerate(averages))
    for name, y in run(nodes, {"x": f32(np.ones((1, 3, 11, 47)))}, backend).items():
        assert_array_equal(y, 1, name)


def test_one_less_an_average_of_ones_is_zero_where_zero_is_singular():
    nodes = """a = AveragePool<kernel_shape=[11, 11]>(x) d = Sub(one, a)
               y_root = Sqrt(d) y_quotient = Div(one, d) y_log = Log(d)"""
    got = run(nodes, {"x": f32(np.ones((1, 3, 11, 47)))}, one=f32(1))
    for name, want in {"y_root": 0, "y_quotient": INF, "y_log": -INF}.items():
        assert_array_equal(got[name], want, name)


SCALED = {"w": f32([[1, 1, 1e10], [-1, 2, 1e10]]), "b": f32([-0.5, 0.5, 0])}


@pytest.mark.parametrize(
    ("scaling", "c", "want"),
    [
        ("y = Div(s, c)", [0, 2, 1], [INF, 2.25, 3e10]),
        ("y = Div(s, c)", [-0.0, INF, NAN], [-INF, 0, NAN]),
        ("r = Reciprocal(c) y = Mul(s, r)", [0, 2, 1], [INF, 2.25, 3e10]),
        ("y = Mul(s, c)", [-INF, 0, NAN], [-INF, 0, NAN]),
        ("y = Mul(c, s)", [3e38, 1, 1], [1.5e38, 4.5, 3e10]),
        ("t = Mul(s, c) u = Mul(t, c) y = Div(u, c)", [1, 1, 1e-25], [0.5, 4.5, 3e-15]),
        ("t = Mul(s, c) u = Mul(t, c) y = Mul(u, c)", [1e11, 1, 1], [0.5e33, 4.5, 3e10]),
        ("t = Mul(s, c) y = Mul(t, c)", [2.5e19, 1, 1], [3.125e38, 4.5, 3e10]),
    ],
)
def test_an_extreme_scale_after_a_product_gives_what_it_would_alone(scaling, c, want):
    got = run(f"s = Gemm(x, w, b) {scaling}", {"x": f32([[2, 1]])}, c=f32(c), **SCALED)
    np.testing.assert_allclose(got["y"], [want], rtol=1e-4)


def test_a_batch_norm_without_epsilon_may_divide_by_zero():
    nodes = "s = Gemm(x, w, b) y = BatchNormalization<epsilon=0.0>(s, one, zero, zero, c)"
    statistics = {"one": f32([1] * 3), "zero": f32([0] * 3), "c": f32([0, 4, 1])}
    got = run(nodes, {"x": f32([[2, 1]])}, **statistics, **SCALED)
    np.testing.assert_allclose(got["y"], [[INF, 2.25, 3e10]], rtol=1e-6)


def test_a_divisor_may_become_zero_when_weights_are_replaced():
    nodes, inputs = "s = Gemm(x, w, b) y = Div(s, c)", {"x": f32([[2, 1]])}
    model = save(nodes, inputs, {"c": f32([1, 2, 3]), **SCALED})
    whet("compile", model, "--weights", "runtime", "-o", "m.so")
    whet("pack", "m.so", save(nodes, inputs, {"c": f32([0, 2, 0]), **SCALED}), "-o", "m.pack")
    np.save("x.npy", inputs["x"])
    whet("run", "m.so", "--packed", "m.pack", "--input", "x=x.npy", "--output-dir", ".")
    assert_array_equal(np.load("y.npy"), [[INF, 2.25, INF]])


def test_a_factor_that_was_folded_is_not_replaced_by_an_infinite_one():
    nodes, inputs = "s = Gemm(x, w, b) y = Mul(s, c)", {"x": f32([[2, 1]])}
    model = save(nodes, inputs, {"c": f32([1, 2, 3]), **SCALED})
    whet("compile", model, "--weights", "runtime", "-o", "m.so")
    other = save(nodes, inputs, {"c": f32([INF, 2, 3]), **SCALED})
    assert attempt("pack", "m.so", other, "-o", "m.pack").returncode == 2


def test_weights_that_come_late_cannot_make_a_folded_factor_infinite():
    Path("m.whet").write_text("""
        input x: f32[2]
        const w: f32[2, 2]
        const c: f32[2]
        output y[n]: f32[2] = sum(k < 2, x[k] * w[k, n]) * c[n]""")
    whet("compile", "m.whet", "-o", "m.so")
    given = {"x": f32([2, 1]), "w": f32([[1, 1], [-1, 2]])}
    assert_array_equal(run_library(Path("m.so"), {**given, "c": f32([0, 3])})["y"], [0, 12])
    with pytest.raises(RuntimeError, match="weights"):
        run_library(Path("m.so"), {**given, "c": f32([INF, 3])})


PRODUCT = "a = DequantizeLinear(x, s) b = DequantizeLinear(w, one) p = MatMul(a, b)"
BYTES = np.arange(256, dtype=np.uint8)[:, None] * np.uint8([1, 0])


@pytest.mark.parametrize(("s", "t"), [(1, 82), (2.0**-130, 2.0**-130 * 82)], ids=["tie", "tiny"])
def test_quantising_a_product_rounds_as_division_does(s, t):
    weights = {"w": np.int8([[41], [1]]), "one": f32(1), "z": np.uint8(3)}
    got = run(f"{PRODUCT} y = QuantizeLinear(p, t, z)", {"x": BYTES}, s=f32(s), t=f32(t), **weights)
    assert_array_equal(got["y"], np.round(BYTES[:, :1] / 2) + 3)


@pytest.mark.parametrize(
    "quantise", ["q = QuantizeLinear(p, s)", "q, scale, zero = DynamicQuantizeLinear(p)"]
)
def test_a_scale_whose_reciprocal_overflows_may_lie_between_products(quantise):
    weights = {"w": np.int8([[1], [1]]), "one": f32(1), "v": np.int8([[1]]), "s": f32(2.0**-135)}
    got = run(f"{PRODUCT} {quantise} y = MatMulInteger(q, v)", {"x": BYTES}, **weights)
    assert_array_equal(got["y"], BYTES[:, :1])


# Functions.

erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def mish(x):
    return x * np.tanh(np.logaddexp(x, 0))


def tanh_gelu(x):
    return x * sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))


def every_magnitude():
    bits = np.arange(0, 1 << 32, 100_003).astype(np.uint32).view(np.float32)
    near_one = 1 + np.arange(-200, 200) * 2.0**-23
    return f32([*bits, *np.linspace(-110, 110, 8001), *near_one, *-near_one, 0, INF, -INF])


# The node, its value, and the relative error that docs/operators.md states.
FUNCTIONS = [
    ("Abs(x)", np.abs, 0),
    ("Acos(x)", np.arccos, 1e-6),
    ("Acosh(x)", np.arccosh, 1e-6),
    ("Asin(x)", np.arcsin, 1e-6),
    ("Asinh(x)", np.arcsinh, 1e-6),
    ("Atan(x)", np.arctan, 1e-6),
    ("Atanh(x)", np.arctanh, 1e-6),
    ("Ceil(x)", np.ceil, 0),
    ("Celu<alpha=1.5>(x)", lambda x: np.where(x < 0, 1.5 * np.expm1(x / 1.5), x), 1e-6),
    ("Cos(x)", np.cos, 1e-6),
    ("Cosh(x)", np.cosh, 1e-6),
    ("Elu<alpha=1.5>(x)", lambda x: np.where(x < 0, 1.5 * np.expm1(x), x), 1e-6),
    ("Erf(x)", erf, 1e-6),
    ("Exp(x)", np.exp, 1e-6),
    ("Floor(x)", np.floor, 0),
    ("Gelu(x)", lambda x: x / 2 * erfc(-x / math.sqrt(2)), 3e-5),
    ('Gelu<approximate="tanh">(x)', tanh_gelu, 3e-5),
    ("LeakyRelu<alpha=0.25>(x)", lambda x: np.where(x < 0, x / 4, x), 1e-6),
    ("Log(x)", np.log, 1e-6),
    ("Mean(x, x, x)", lambda x: x, 1e-6),
    ("Neg(x)", np.negative, 0),
    ("Pow(x, three)", lambda x: x**3, 1e-6),
    ("Pow(x, fraction)", lambda x: x**1.75, 1e-6),
    ("Pow(fraction, x)", lambda x: 1.75**x, 1e-6),
    ("Reciprocal(x)", np.reciprocal, 1e-6),
    ("Relu(x)", lambda x: np.maximum(x, 0), 0),
    ("Round(x)", np.round, 0),
    ("Selu<alpha=1.5, gamma=3.0>(x)", lambda x: 3 * np.where(x < 0, 1.5 * np.expm1(x), x), 1e-6),
    ("Shrink<bias=0.5>(x)", lambda x: np.where(np.abs(x) > 0.5, x - np.sign(x) / 2, 0), 1e-6),
    ("Sigmoid(x)", sigmoid, 1e-6),
    ("Sign(x)", np.sign, 0),
    ("Sin(x)", np.sin, 1e-6),
    ("Sinh(x)", np.sinh, 1e-6),
    ("Softplus(x)", lambda x: np.logaddexp(x, 0), 1e-6),
    ("Softsign(x)", lambda x: x / (1 + np.abs(x)), 1e-6),
    ("Sqrt(x)", np.sqrt, 1e-6),
    ("Swish(x)", lambda x: x * sigmoid(x), 1e-6),
    ("Tan(x)", np.tan, 1e-6),
    ("Tanh(x)", np.tanh, 1e-6),
    ("ThresholdedRelu(x)", lambda x: np.where(x > 1, x, 0), 0),
]


def assert_close(name, x, got, want, relative, absolute=1e-36):
    close = np.isclose(got, f32(want), rtol=relative, atol=absolute, equal_nan=True)
    assert close.all(), f"{name} of {x[~close][:3]} is {got[~close][:3]}, not {want[~close][:3]}"


@every_backend
def test_functions_keep_their_relative_accuracy_at_every_magnitude(backend):
    x = every_magnitude()
    nodes = " ".join(f"y{i} = {node}" for i, (node, _, _) in enumerate(FUNCTIONS))
    got = run(nodes, {"x": x}, backend, three=f32(3), fraction=f32(1.75))
    wide = x.astype(np.float64)
    for i, (node, function, error) in enumerate(FUNCTIONS):
        assert_close(node, x, got[f"y{i}"], function(wide), error)
        central = ~(x < -2)
        assert_close(node, x[central], got[f"y{i}"][central], function(wide[central]), 1e-6)


def test_hard_activations_are_accurate_but_for_the_rounding_of_their_corner():
    x = every_magnitude()
    got = run("y_sigmoid = HardSigmoid(x) y_swish = HardSwish(x)", {"x": x})
    wide = x.astype(np.float64)
    corner = np.where(np.abs(x + 2.5) <= 1, 2e-7, 1e-36)
    assert_close("HardSigmoid", x, got["y_sigmoid"], np.clip(wide / 5 + 0.5, 0, 1), 1e-6, corner)
    assert_close("HardSwish", x, got["y_swish"], wide * np.clip(wide / 6 + 0.5, 0, 1), 1e-6, corner)


def test_mish_is_accurate_until_its_exponential_vanishes():
    x = every_magnitude()
    assert_close("Mish", x, run("y = Mish(x)", {"x": x})["y"], mish(x.astype(float)), 1e-6, 2e-36)


def test_the_log_softmax_of_a_dominant_class_keeps_its_digits():
    gaps = f32(np.linspace(0, 80, 321))
    got = run("y = LogSoftmax(x)", {"x": np.stack([gaps * 0, -gaps], 1)})["y"]
    first = -np.log1p(np.exp(-gaps.astype(np.float64)))
    assert_close("LogSoftmax", gaps, got[:, 0], first, 1e-5, 1e-15)
    assert_close("LogSoftmax", gaps, got[:, 1], first - gaps, 1e-5)


def test_doubles_keep_their_accuracy_too():
    x = np.array([-30, -17, -1e-9, -1e-200, 1e-9, 3])
    got = run("y_soft = Softplus(x) y_elu = Elu(x) y_gelu = Gelu(x)", {"x": x})
    np.testing.assert_allclose(got["y_soft"], np.logaddexp(x, 0), rtol=1e-14)
    np.testing.assert_allclose(got["y_elu"], np.where(x < 0, np.expm1(x), x), rtol=1e-14)
    np.testing.assert_allclose(got["y_gelu"], x / 2 * erfc(-x / math.sqrt(2)), rtol=1e-12)


def test_doubles_keep_their_accuracy_in_the_trigonometric_and_hyperbolic_functions():
    sizes = [1e-200, 1e-9, 0.3, 1 - 1e-12, 1, 1 + 1e-12, 19, 21, 710.4, 1e9, 1.1e9, 1e200, 1.7e308]
    x = np.array([*sizes, *np.negative(sizes)])
    functions = {
        "Acos": np.arccos,
        "Acosh": np.arccosh,
        "Asin": np.arcsin,
        "Asinh": np.arcsinh,
        "Atanh": np.arctanh,
        "Cosh": np.cosh,
        "Sinh": np.sinh,
        "Mish": mish,
    }
    got = run(" ".join(f"y{name} = {name}(x)" for name in functions), {"x": x})
    for name, function in functions.items():
        np.testing.assert_allclose(got[f"y{name}"], function(x), 1e-14, 1e-300, err_msg=name)


def test_half_powers_are_those_of_the_c_library_at_zeros_and_infinities():
    nodes = "y_root = Pow(x, half) y_inverse = Pow(x, less)"
    got = run(nodes, {"x": f32([-0.0, 0, -INF, INF, -4, 4])}, half=f32(0.5), less=f32(-0.5))
    assert_array_equal(got["y_root"], [0, 0, INF, INF, NAN, 2])
    assert not np.signbit(got["y_root"][0])
    assert_array_equal(got["y_inverse"], [INF, INF, 0, 0, NAN, 0.5])


def test_the_half_power_of_a_variance_is_compiled_as_its_square_root():
    def program(root):
        nodes = f"s = Pow(x, two) m = ReduceMean(s) v = Add(m, epsilon) y = {root}"
        weights = {"two": f32(2), "epsilon": f32(1e-5), "half": f32(0.5)}
        whet("compile", save(nodes, {"x": f32([1, 2])}, weights), "-o", "m.so", "--dump", root[:3])
        return max(Path(root[:3], "passes").iterdir()).read_text()

    assert program("Pow(v, half)") == program("Sqrt(v)")


def test_norms_neither_overflow_nor_vanish_on_the_way():
    sizes = 10.0 ** np.arange(-35, 38)[:, None]
    x = f32(np.random.default_rng(0).uniform(-1, 1, (1, len(sizes), 7)) * sizes)
    nodes = """y_one = LpNormalization<p=1>(x) y_two = LpNormalization(x)
               y_global = GlobalLpPool<p=3>(x) y_pool = LpPool<kernel_shape=[7], p=20>(x)
               y_standard = MeanVarianceNormalization<axes=[2]>(x)"""
    got = run(nodes, {"x": x})
    wide = x.astype(np.float64)

    def norm(p):
        return np.linalg.norm(wide / sizes, p, 2, keepdims=True) * sizes

    centred = wide - wide.mean(2, keepdims=True)
    np.testing.assert_allclose(got["y_one"], wide / norm(1), 1e-6)
    np.testing.assert_allclose(got["y_two"], wide / norm(2), 1e-6)
    np.testing.assert_allclose(got["y_global"], norm(3), 1e-6)
    np.testing.assert_allclose(got["y_pool"], norm(20), 1e-6)
    np.testing.assert_allclose(got["y_standard"], centred / (wide.std(2)[..., None] + 1e-9), 1e-6)


def test_logarithms_of_sums_neither_overflow_nor_lose_a_small_term():
    x = f32([[1, 1e-7], [3e38, 3e38], [0, -15], [-1000, -1001], [-INF, -INF], [INF, 1], [NAN, 1]])
    nodes = "y_sum = ReduceLogSum<keepdims=0>(x, a) y_exp = ReduceLogSumExp<keepdims=0>(x, a)"
    got = run(nodes, {"x": x}, a=[1])
    wide = x.astype(np.float64)
    np.testing.assert_allclose(got["y_sum"], np.log(wide.sum(1)), 1e-6)
    np.testing.assert_allclose(got["y_exp"], np.logaddexp(*wide.T), 1e-5)


# NaN.


def spotted(*shape, dtype=np.float32):
    """Random numbers, a few of which are not finite, and a block of minus infinity."""
    random = np.random.default_rng(0)
    x = random.standard_normal(shape)
    x[..., -1, -5:, :5] = -INF
    x.flat[random.choice(x.size, 30)] = [NAN, NAN, INF] * 10
    return x.astype(dtype)


@every_backend
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_extremes_and_their_positions_keep_nan(dtype, backend):
    x = spotted(2, 19, 9, 11, dtype=dtype)
    nodes = """y_pool = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(x)
               y_best, y_at = MaxPool<kernel_shape=[2, 2]>(x)
               y_global = GlobalMaxPool(x)
               y_max = ReduceMax<keepdims=0>(x, channels)
               y_min = ReduceMin<keepdims=0>(x, columns)
               y_argmax = ArgMax<axis=1, keepdims=0>(x)
               y_argmin = ArgMin<axis=3, keepdims=0, select_last_index=1>(x)"""
    got = run(nodes, {"x": x}, backend, channels=[1], columns=[3])
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-INF)
    windows = sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
    assert_array_equal(got["y_pool"], windows.max((4, 5)))
    assert_array_equal(got["y_best"], sliding_window_view(x, (2, 2), (2, 3)).max((4, 5)))
    assert_array_equal(x.flat[got["y_at"]], got["y_best"])
    assert_array_equal(got["y_global"], x.max((2, 3), keepdims=True))
    assert_array_equal(got["y_max"], x.max(1))
    assert_array_equal(got["y_min"], x.min(3))
    assert_array_equal(got["y_argmax"], x.argmax(1))
    assert_array_equal(got["y_argmin"], 10 - x[..., ::-1].argmin(3))


@every_backend
def test_activations_keep_nan_alone_and_after_a_convolution(backend):
    x = spotted(1, 4, 30, 31)
    functions = {
        "Relu({})": lambda t: np.maximum(t, 0),
        "Clip({}, low, high)": lambda t: np.clip(t, 0, 6),
        "Sigmoid({})": sigmoid,
        "Tanh({})": np.tanh,
    }
    nodes = " ".join(
        f"t{i} = Conv(x, w) y{i} = {call.format(f't{i}')} y_alone{i} = {call.format('x')}"
        for i, call in enumerate(functions)
    )
    got = run(nodes, {"x": x}, backend, w=f32(np.ones((5, 4, 1, 1))), low=f32(0), high=f32(6))
    summed = x.sum(1, keepdims=True).repeat(5, 1)
    for i, (call, function) in enumerate(functions.items()):
        assert_close(call, summed, got[f"y{i}"], function(summed), 1e-5, 1e-6)
        assert_close(call, x, got[f"y_alone{i}"], function(x), 1e-5)


@every_backend
@pytest.mark.parametrize("axis", [1, 3])
def test_a_softmax_is_nan_in_the_rows_that_have_no_finite_maximum(axis, backend):
    x = spotted(1, 4, 30, 5)
    powers = np.exp(x - x.max(axis, keepdims=True))
    got = run(f"y = Softmax<axis={axis}>(x)", {"x": x}, backend)["y"]
    assert_close("Softmax", x, got, powers / powers.sum(axis, keepdims=True), 1e-5)


def test_nan_in_a_bound_or_a_range_is_kept():
    nodes = "y_clip = Clip(x, bound) q, y_scale, z = DynamicQuantizeLinear(x)"
    got = run(nodes, {"x": f32([1, NAN, -1]), "bound": f32(NAN)})
    assert np.isnan(got["y_clip"]).all()
    assert np.isnan(got["y_scale"])


@every_backend
def test_max_in_a_whet_file_passes_over_nan_and_maximum_does_not(backend):
    Path("m.whet").write_text("""
        input x: f32[12, 16]
        output passes[i, c]: f32[6, 16] = max(k < 2, x[2 * i + k, c])
        output keeps[i, c]: f32[6, 16] = maximum(k < 2, x[2 * i + k, c])
        output floored[i, c]: f32[12, 16] = max(0, x[i, c])""")
    whet("compile", "m.whet", "--backends", backend, "-o", "m.so")
    x = spotted(1, 12, 16)[0]
    got = run_library(Path("m.so"), {"x": x})
    assert_array_equal(got["passes"], np.fmax.reduce(x.reshape(6, 2, 16), 1, initial=-INF))
    assert_array_equal(got["keeps"], x.reshape(6, 2, 16).max(1))
    assert_array_equal(got["floored"], np.fmax(x, 0))
