"""Long float sums do not drift, and integer sums wrap only where the result is an i32."""

import numpy as np
import pytest

from tests.cli import attempt, run_library, whet
from tests.e2e.onnx_text import compile_model, compute, save_model


def page(size):
    """Nearly white, with one faint mark."""
    x = np.full((1, 1, size, size), 0.97, np.float32)
    x[..., 5:25, 7:90] = 0.5
    return x


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def softmax(x):
    powers = np.exp(x - x.max())
    return powers / powers.sum((2, 3), keepdims=True)


STATISTICS = {
    "InstanceNormalization(c, ones, zeros)": lambda c: standardized(c, (2, 3)),
    "GroupNormalization<num_groups = 8>(c, ones, zeros)": lambda c: standardized(c, (2, 3)),
    "LayerNormalization<axis = 2>(c, one)": lambda c: standardized(c, (2, 3)),
    "GlobalAveragePool(c)": lambda c: c.mean((2, 3), keepdims=True),
    "ReduceMean(c)": lambda c: c.mean(keepdims=True),
    "ReduceSum(c, axes)": lambda c: c.sum((2, 3), keepdims=True),
    "ReduceL2(c, axes)": lambda c: np.sqrt((c * c).sum((2, 3), keepdims=True)),
}


@pytest.mark.parametrize("operator", STATISTICS, ids=lambda text: text[:9])
def test_statistics_of_a_nearly_flat_page(operator):
    w = np.linspace(0.5, 1.5, 8, dtype=np.float32).reshape(8, 1, 1, 1)
    weights = {
        "w": w,
        "ones": np.ones(8, np.float32),
        "zeros": np.zeros(8, np.float32),
        "one": np.ones(1, np.float32),
        "axes": np.array([2, 3]),
    }
    text = f"(float[1, 1, 1024, 1024] x) => (float[] y) {{ c = Conv(x, w) y = {operator} }}"
    x = page(1024)
    want = STATISTICS[operator]((x * w.reshape(1, 8, 1, 1)).astype(np.float64))
    slack = 5e-5 if "Normalization" in operator else 0
    np.testing.assert_allclose(compute(save_model(text, weights), x), want, rtol=2e-6, atol=slack)


def test_softmax_of_a_million_and_running_sums():
    x = page(1024).reshape(1, 1, 1, -1) * -1
    model = save_model("(float[1, 1, 1, 1048576] x) => (float[] y) { y = Softmax(x) }", {})
    np.testing.assert_allclose(compute(model, x), softmax(x.astype(np.float64)), rtol=2e-6)

    x = np.full(8000, 0.7, np.float32)
    model = save_model("(float[8000] x) => (float[] y) { y = CumSum(x, a) }", {"a": np.array(0)})
    np.testing.assert_allclose(compute(model, x), x.astype(np.float64).cumsum(), rtol=1e-6)


def test_one_library_sums_any_length():
    model = save_model(
        "(float[N, 3] x) => (float[] y) { y = ReduceMean(x, a) }", {"a": np.array([0])}
    )
    library = compile_model(model, "--dim", "N=1..4000000")
    for length in (1, 100, 129, 3000001):
        x = np.full((length, 3), 0.7, np.float32)
        np.testing.assert_allclose(run_library(library, {"x": x})["y"], x[:1], rtol=3e-6)


def quantized_convolution(bias, name="model"):
    weights = {
        "w": np.full((len(bias), 8, 1, 1), 120, np.int8)
        * np.sign(bias).astype(np.int8)[:, None, None, None],
        "b": np.array(bias, np.int32),
        "sx": np.array(0.1, np.float32),
        "sw": np.array([1e-8 if abs(each) > 1e9 else 5e-5 for each in bias], np.float32),
        "sy": np.array(0.02, np.float32),
        "zx": np.array(3, np.uint8),
        "zw": np.zeros(len(bias), np.int8),
        "zy": np.array(128, np.uint8),
    }
    text = (
        "(uint8[1, 8, 5, 7] x) => (uint8[] y) { y = QLinearConv(x, sx, zx, w, sw, zw, sy, zy, b) }"
    )
    return save_model(text, weights, name=name), weights


def test_a_bias_near_either_end_of_int32_does_not_wrap():
    model, weights = quantized_convolution([2**31 - 1, -(2**31), 2147400000, 1234, -4321])
    x = np.random.default_rng(0).integers(100, 256, (1, 8, 5, 7), dtype=np.uint8)
    sums = np.einsum("oc,nchw->nohw", weights["w"][:, :, 0, 0], x.astype(np.int64) - 3)
    scaled = (sums + weights["b"][:, None, None]) * weights["sw"][:, None, None] * 0.1 / 0.02
    np.testing.assert_array_equal(compute(model, x), np.rint(scaled) + 128)


def test_a_dequantised_bias_near_the_end_of_int32_does_not_wrap():
    weights = {
        "w": np.full((8, 2), [120, -120], np.int8),
        "b": np.array([2**31 - 1, -(2**31)], np.int32),
        "s": np.array(1, np.float32),
    }
    nodes = " ".join(f"{name}f = DequantizeLinear({name}, s)" for name in "xwb")
    model = save_model(
        f"(uint8[1, 8] x) => (float[] y) {{ {nodes} y = Gemm(xf, wf, bf) }}", weights
    )
    want = np.array([[1, -1]]) * (2**31 + 8 * 120 * 250)
    np.testing.assert_allclose(compute(model, np.full((1, 8), 250, np.uint8)), want, rtol=2e-7)


def test_a_replaced_bias_that_would_wrap_is_refused():
    ordinary, _ = quantized_convolution([1000, -1000], "ordinary")
    library = compile_model(ordinary, "--weights", "runtime")
    whet("pack", library, quantized_convolution([5, -70000])[0], "-o", "other.pack")
    np.save("b.npy", np.array([5, 2**31 - 1], np.int32))
    done = attempt("pack", library, ordinary, "--input", "b=b.npy", "-o", "other.pack")
    assert done.returncode != 0
    assert "bias" in done.stderr


DEQUANTIZED = "a = DequantizeLinear(x, s, zx) b = DequantizeLinear(w, s, zw)"


@pytest.mark.parametrize(
    ("terms", "weight_type", "weight_zero"),
    [(70000, np.int8, 0), (40001, np.uint8, 255), (200003, np.int8, 100)],
)
def test_a_dequantised_product_of_many_terms_does_not_wrap(terms, weight_type, weight_zero):
    random = np.random.default_rng(0)
    x = random.integers(250, 256, (3, terms), dtype=np.uint8)
    w = (np.iinfo(weight_type).min + random.integers(0, 3, (terms, 5))).astype(weight_type)
    weights = {
        "w": w,
        "s": np.array(0.5, np.float32),
        "zx": np.array(2, np.uint8),
        "zw": np.array(weight_zero, weight_type),
    }
    text = f"(uint8[3, {terms}] x) => (float[] y) {{ {DEQUANTIZED} y = MatMul(a, b) }}"
    want = (x.astype(np.int64) - 2) @ (w.astype(np.int64) - weight_zero) / 4
    assert np.abs(want).min() * 4 > 2**31
    np.testing.assert_array_equal(compute(save_model(text, weights), x), want.astype(np.float32))


def test_a_quantised_product_of_any_length_does_not_wrap():
    weights = {"s": np.array(1, np.float32), "z": np.array(1, np.uint8)}
    nodes = "a = DequantizeLinear(x, s, z) b = Transpose(a) y = MatMul(a, b)"
    model = save_model(f"(uint8[2, K] x) => (float[] y) {{ {nodes} }}", weights)
    library = compile_model(model, "--dim", "K=1..200000")
    for terms in (1, 33024, 100001):
        x = np.random.default_rng(0).integers(250, 256, (2, terms), dtype=np.uint8)
        centred = x.astype(np.int64) - 1
        want = (centred @ centred.T).astype(np.float32)
        np.testing.assert_array_equal(run_library(library, {"x": x})["y"], want)


def test_a_deep_padded_quantised_convolution_with_a_bias_does_not_wrap():
    random = np.random.default_rng(0)
    x = random.integers(250, 256, (1, 9000, 3, 3), dtype=np.uint8)
    weights = {
        "w": random.integers(250, 256, (2, 9000, 3, 3), dtype=np.uint8),
        "b": np.array([2**31 - 1, -(2**31)], np.int32),
        "s": np.array(1, np.float32),
        "sy": np.array(2**25, np.float32),
        "z": np.array(4, np.uint8),
        "zw": np.array([1, 9], np.uint8),
    }
    node = "QLinearConv<pads = [1, 1, 1, 1]>(x, s, z, w, s, zw, sy, z, b)"
    model = save_model(f"(uint8[1, 9000, 3, 3] x) => (uint8[] y) {{ y = {node} }}", weights)
    padded = np.pad(x[0].astype(np.int64) - 4, ((0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    centred = weights["w"].astype(np.int64) - weights["zw"][:, None, None, None]
    sums = np.einsum("chwrs,ocrs->ohw", windows, centred) + weights["b"][:, None, None]
    np.testing.assert_array_equal(compute(model, x)[0], np.clip(np.rint(sums / 2**25) + 4, 0, 255))
