"""ONNX Runtime's own quantised operators at free sizes, against ONNX Runtime."""

import numpy as np
import pytest

from tests.cli import whet
from tests.e2e.node_model import NodeModel

SIZES = ({"batch": 2, "seq": 5, "past": 3}, {"batch": 3, "seq": 21, "past": 0})
# On some CPUs, ONNX Runtime's products saturate with larger weights.
SEVEN_BITS = (-64, 63)

both_signs = pytest.mark.parametrize("kind", [np.uint8, np.int8])


def quantized_model(nodes: str, kind: type) -> NodeModel:
    """It has three scales, s, t and u, with zero points of their own."""
    model = NodeModel(nodes)
    model.constants(s=0.0213, t=0.0371, u=0.0593)
    middle = 128 if kind == np.uint8 else 0
    model.constants(kind, sz=middle - 9, tz=middle + 17, uz=middle + 3)
    return model


def count_integer_products(model: NodeModel) -> int:
    """Fails if any sum multiplies float weights."""
    workloads = whet("lookup", model.save())["workloads"]
    assert not any("] * w" in w["key"].partition("sum(")[2].partition(")")[0] for w in workloads)
    return sum(w["count"] for w in workloads if ") * i32(w" in w["key"])


@both_signs
def test_element_wise_operators_requantise(kind: type) -> None:
    model = quantized_model(
        """
        y0 = ms.QLinearAdd(x, s, sz, row, t, tz, u, uz)
        y1 = ms.QLinearMul(row, s, sz, x, t, tz, u)
        y2 = ms.QLinearLeakyRelu<alpha=0.3>(x, s, sz, t, tz)
        y3 = ms.QLinearSigmoid(x, s, sz, share, sz)
        y4 = ms.QLinearWhere(first, x, s, sz, row, t, tz, t, tz)
        y5 = ms.QLinearConcat<axis=1>(t, tz, x, s, sz, x, t, tz, x, u, uz)
        y6 = ms.QLinearSoftmax<axis=1, opset=13>(x, s, sz, share, least)
        y7 = ms.QLinearSoftmax<axis=1, opset=11>(x, s, sz, share, least)
        y8 = ms.DequantizeLinear(x, s, sz)
        y9 = ms.QuantizeLinear<axis=2>(real, scales, zeros)""",
        kind,
    )
    model.inputs(kind, x=["batch", "seq", 19], row=[19])
    model.inputs(np.bool_, first=["seq", 1])
    model.inputs(real=["batch", "seq", 19])
    model.constants(share=1 / 256, scales=np.linspace(0.01, 0.03, 19))
    model.constants(kind, least=np.iinfo(kind).min)
    model.weights(kind, zeros=[19])
    model.check(*SIZES)


@both_signs
def test_pools_and_convolutions_take_channels_first_or_last(kind: type) -> None:
    model = quantized_model(
        """
        y0 = ms.QLinearAveragePool<kernel_shape=[3, 2], pads=[1, 0, 1, 1]>(x, s, sz, t, tz)
        y1 = ms.QLinearAveragePool<kernel_shape=[3, 3], strides=[2, 2], channels_last=1>(
            x, s, sz, t, tz)
        y2 = ms.QLinearGlobalAveragePool(x, t, sz, s, tz)
        y3 = ms.QLinearGlobalAveragePool<channels_last=1>(x, t, sz, s, tz)
        y4 = ms.NhwcMaxPool<kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1>(x)
        y5 = ms.QLinearConv<channels_last=1, pads=[1, 1, 1, 1]>(x, s, sz, w, ws, wz, u, uz, b)""",
        kind,
    )
    model.inputs(kind, x=["batch", 7, "seq", 6])
    model.weights(np.int8, SEVEN_BITS, w=[5, 6, 3, 3])
    model.weights(np.int32, (-999, 999), b=[5])
    model.constants(ws=np.linspace(0.001, 0.003, 5))
    model.constants(np.int8, wz=[0] * 5)
    model.check(*SIZES)
    assert count_integer_products(model) == 1


def test_a_quantised_mean_is_that_of_the_real_values() -> None:
    model = quantized_model(
        "y = ms.QLinearReduceMean<axes=[-1, 0], keepdims=0>(x, t, tz, s, sz)", np.uint8
    )
    model.inputs(np.uint8, x=["batch", "seq", 7])
    model.check(
        *SIZES,
        oracle=lambda given: {
            "y": np.uint8(np.round((given["x"].mean((0, 2)) - 145) * 0.0371 / 0.0213) + 119)
        },
    )


def test_matrix_products_run_in_integers() -> None:
    model = quantized_model(
        """
        y0 = ms.DynamicQuantizeMatMul(real, w, columns, wz, bias)
        y1 = ms.DynamicQuantizeMatMul(real, unsigned, t, tz)
        y2 = ms.MatMulIntegerToFloat(x, w, s, columns, sz, wz, bias)
        y3 = ms.QGemm<alpha=0.5>(m, s, sz, w, columns, wz, whole, u, uz)
        y4 = ms.QGemm<transA=1, transB=1>(turned, s, sz, rows, t, zero, whole)
        y5, y_present = ms.QAttention<num_heads=2, unidirectional=1, mask_filter_value=-20.0>(
            x, w, bias, s, columns, mask, sz, wz, past)""",
        np.uint8,
    )
    model.inputs(real=["batch", "seq", 13], past=[2, "batch", 2, "past", 3])
    model.inputs(np.uint8, x=["batch", "seq", 13], m=["seq", 13], turned=[13, "seq"])
    model.inputs(np.int32, (0, 2), mask=["batch", "past+seq"])
    model.weights(np.int8, SEVEN_BITS, w=[13, 18], rows=[18, 13])
    model.weights(np.uint8, unsigned=[13, 18])
    model.weights(np.int32, (-9999, 9999), whole=[18])
    model.weights(bias=[18])
    model.constants(np.int8, wz=[0] * 18, zero=0)
    model.constants(columns=np.linspace(0.002, 0.006, 18))
    model.check(*SIZES)
    assert count_integer_products(model) == 6


def test_quantised_embeddings_have_a_scale_for_each_table() -> None:
    model = quantized_model(
        """y, y_count = ms.QEmbedLayerNormalization<epsilon=0.1>(
            ids, kinds, words, places, segments, scale, shift, kinds,
            s, t, u, t, s, sz, tz, uz, sz, tz)""",
        np.uint8,
    )
    model.inputs(np.int32, (0, 12), ids=["batch", "seq"])
    model.inputs(np.int32, (0, 1), kinds=["batch", "seq"])
    model.weights(
        np.uint8, scale=[19], shift=[19], words=[13, 19], places=[21, 19], segments=[2, 19]
    )
    model.check(*SIZES)


def test_a_quantised_lstm_runs_both_products_of_each_direction_in_integers() -> None:
    model = NodeModel("""
        y, y_hidden, y_cell = ms.DynamicQuantizeLSTM<hidden_size=5, direction="bidirectional">(
            x, w, r, b, "", "", "", "", gates, gates_zero, both, both_zero)""")
    model.inputs(x=["seq", "batch", 7])
    model.weights(np.int8, SEVEN_BITS, w=[2, 7, 20], r=[2, 5, 20])
    model.weights(b=[2, 40])
    model.constants(gates=np.linspace(0.004, 0.012, 40).reshape(2, 20), both=[0.01, 0.005])
    model.constants(np.int8, gates_zero=np.zeros((2, 20)), both_zero=[0, 0])
    # A state that lies on a tie may be quantised either way.
    model.check(*SIZES, tolerance=0.01)
    assert count_integer_products(model) == 4


def test_weights_of_a_few_bits_are_unpacked_block_by_block() -> None:
    product = "ms.MatMulNBits<K=37, N=5, block_size=16"
    model = NodeModel(f"""
        y2 = {product}, bits=2>(x, crumbs, scales, crumb_zeros)
        y4 = {product}, bits=4>(x, nibbles, scales, nibble_zeros, "", bias)
        y8 = {product}, bits=8>(x, bytes, flat_scales)
        y_real = {product}, bits=4>(x, nibbles, scales, real_zeros)""")
    model.inputs(x=["batch", "seq", 37])
    model.weights(np.uint8, crumbs=[5, 3, 4], nibbles=[5, 3, 8], bytes=[5, 3, 16])
    model.weights(np.uint8, crumb_zeros=[5, 1], nibble_zeros=[5, 2])
    model.weights(scales=[5, 3], real_zeros=[5, 3], bias=[5])
    model.constants(flat_scales=np.linspace(0.01, 0.02, 15))
    model.check(*SIZES)
