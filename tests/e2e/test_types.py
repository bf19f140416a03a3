"""16-bit and unsigned integers, bf16 and bitwise operators, against NumPy."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from numpy.typing import NDArray

from tests.cli import Arrays, peer_session, run_library, run_peer, whet
from tests.e2e.onnx_text import compile_model, save_model

BFLOAT = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)


def edge_values(kind: str) -> NDArray[Any]:
    info = np.iinfo(kind)
    values = [0, 1, 3, info.bits - 1, info.bits, info.max // 2 + 1, info.max - 1, info.max]
    return np.array(values + ([-1, -7, info.min] if info.min < 0 else []), kind)


def integer_results(x: NDArray[Any], y: NDArray[Any]) -> Arrays:
    """What each node gives, by its text."""
    return {
        "BitwiseAnd(x, y)": x & y,
        "BitwiseOr(x, y)": x | y,
        "BitwiseXor(x, y)": x ^ y,
        "BitwiseNot(y)": ~y,
        'BitShift<direction="LEFT">(x, y)': x << y,
        'BitShift<direction="RIGHT">(x, y)': x >> y,
        "Mul(x, y)": x * y,
        "Mod(x, y)": x % y,
        "Max(x, y)": np.maximum(x, y),
        "Less(x, y)": x < y,
        "Cast<to=11>(y)": y.astype(np.float64),
        "ReduceMax(y)": y.max(keepdims=True),
        "ArgMax(y)": y.argmax(keepdims=True),
    }


@pytest.mark.parametrize("kind", ["int16", "uint16", "uint32", "uint64"])
def test_integers_keep_their_whole_range(kind):
    y = edge_values(kind)
    x = y[:, None]
    with np.errstate(all="ignore"):
        want = integer_results(x, y)
    nodes = " ".join(f"r{i} = {node}" for i, node in enumerate(want))
    outputs = ", ".join(f"float[] r{i}" for i in range(len(want)))
    text = f"({kind}[{len(y)}, 1] x) => ({outputs}) {{ {nodes} }}"
    got = run_library(compile_model(save_model(text, {"y": y}, opset=28)), {"x": x})
    for i, (node, array) in enumerate(want.items()):
        assert_array_equal(got[f"r{i}"], array, node, strict=True)


def test_unsigned_constants_are_folded_as_unsigned():
    text = """(float[8] x) => (float[] y) {
        big = Constant<value = uint64[1] {18446744073709551615}>()
        half = Constant<value = uint64[1] {6148914691236517205}>()
        shift = Constant<value = uint64[1] {62}>()
        three = Div(big, half)
        also = BitShift<direction="RIGHT">(big, shift)
        least = Min(three, big)
        same = BitwiseAnd(least, also)
        count = Cast<to=7>(same)
        y = Tile(x, count) }"""
    x = np.arange(8, dtype=np.float32)
    assert_array_equal(run_library(compile_model(save_model(text, {})), {"x": x})["y"], [*x] * 3)


def test_bf16_is_rounded_by_a_cast_and_not_between_operators():
    text = """(float[3, 37] x) => (float[] rounded, float[] y) {
        narrow = Cast<to=16>(x)
        rounded = Cast<to=1>(narrow)
        product = MatMul(narrow, w)
        square = Mul(product, product)
        y = Cast<to=1>(square) }"""
    random = np.random.default_rng(0)
    x = random.standard_normal((3, 37), np.float32)
    w = random.standard_normal((37, 19)).astype(BFLOAT)
    got = run_library(compile_model(save_model(text, {"w": w})), {"x": x})
    assert_array_equal(got["rounded"], x.astype(BFLOAT).astype(np.float32))
    np.testing.assert_allclose(got["y"], (got["rounded"] @ w.astype(np.float32)) ** 2, 1e-4, 1e-5)


@pytest.mark.parametrize("kind", ["int16", "uint16"])
def test_quantising_to_16_bits_saturates_and_multiplies_as_floats(kind):
    text = f"""(float[5, 9] x) => ({kind}[5, 9] q, float[5, 4] y) {{
        q = QuantizeLinear(x, scale, zero)
        a = DequantizeLinear(q, scale, zero)
        b = DequantizeLinear(w, scale)
        y = MatMul(a, b) }}"""
    random = np.random.default_rng(0)
    weights = {
        "scale": np.array(2.0**-14, np.float32),
        "zero": np.array(20_000, kind),
        "w": random.integers(0, 30_000, (9, 4)).astype(kind),
    }
    inputs = {"x": 3 * random.standard_normal((5, 9), np.float32)}
    model = save_model(text, weights)
    got, want = run_library(compile_model(model), inputs), run_peer(peer_session(model), inputs)
    assert_array_equal(got["q"], want["q"], strict=True)
    np.testing.assert_allclose(got["y"], want["y"], atol=1e-5)


def test_a_worker_judges_the_new_types_and_sampling():
    text = """(float[1, 5, 9, 11] x, float[1, 6, 7, 2] grid, uint64[300] a, uint16[300] b)
              => (float[] y, uint64[] bits) {
        sampled = GridSample(x, grid)
        narrow = Cast<to=16>(sampled)
        y = Cast<to=1>(narrow)
        wide = Cast<to=13>(b)
        inverted = BitwiseNot(a)
        bits = Div(inverted, wide) }"""
    model = save_model(text, {})
    whet("tune", model, "--time", "2s", "-o", "tuned.so")
    random = np.random.default_rng(0)
    inputs = {
        "x": random.standard_normal((1, 5, 9, 11), np.float32),
        "grid": random.standard_normal((1, 6, 7, 2), np.float32),
        "a": np.arange(300, dtype=np.uint64),
        "b": np.arange(1, 301, dtype=np.uint16),
    }
    got = run_library(Path("tuned.so"), inputs)
    assert_array_equal(got["bits"], ~inputs["a"] // inputs["b"])
    np.testing.assert_allclose(got["y"], run_peer(peer_session(model), inputs)["y"], 1e-2, 1e-5)
