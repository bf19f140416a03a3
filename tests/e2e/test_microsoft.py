"""ONNX Runtime's own float operators at free sizes, against ONNX Runtime."""

import numpy as np
import pytest

from tests.cli import Arrays, peer_session, run_peer, whet
from tests.e2e.node_model import NodeModel

SIZES = (
    {"batch": 2, "seq": 5, "past": 3, "keys": 19},
    {"batch": 1, "seq": 1, "past": 17, "keys": 6},
    {"batch": 3, "seq": 21, "past": 0, "keys": 7},
)


def test_attention_takes_every_form_of_mask() -> None:
    # The filter is small, so that the scores of a query with no key left lose no bits to it.
    attention = "ms.Attention<num_heads=3, mask_filter_value=-20.0"
    model = NodeModel(f"""
        y_ends = {attention}>(x, w, b, ends)
        y_bounds = {attention}, unidirectional=1>(x, w, b, bounds)
        y_offsets = {attention}, scale=0.1>(x, w, b, offsets, "", bias)
        y_keys, y_present = {attention}, unidirectional=1>(x, w, b, keys, past)
        y_pairs = {attention}, qkv_hidden_sizes=[12, 12, 21]>(x, w, b, pairs)
        y_first, y_start = {attention}>(x, w, b)
        bounds = Concat<axis=0>(ends, starts)
        offsets = Concat<axis=0>(ends, starts, starts, two)""")
    model.inputs(x=["batch", "seq", 7], past=[2, "batch", 3, "past", 5], bias=[1, 3, "seq", "seq"])
    model.inputs(np.int32, (0, 6), ends=["batch"], starts=["batch"], two=[2])
    model.inputs(np.int32, (0, 2), keys=["batch", "past+seq"], pairs=["batch", "seq", "seq"])
    model.weights(w=[7, 45], b=[45])
    model.check(*SIZES)


def test_multi_head_attention_attends_to_itself_its_past_and_another_sequence() -> None:
    attention = "ms.MultiHeadAttention<num_heads=3, mask_filter_value=-20.0"
    model = NodeModel(f"""
        y_self, y_keys, y_values = {attention}, unidirectional=1>(x, x, x, b, kept, "", past, past)
        y_cross = {attention}>(x, k, v, wide_b, ends, bias)
        y_causal = {attention}, unidirectional=1>(x, k, v)
        y_split = {attention}>(x, split, split, b)""")
    model.inputs(x=["batch", "seq", 15], k=["batch", "keys", 15], v=["batch", "keys", 21])
    model.inputs(past=["batch", 3, "past", 5], split=["batch", 3, "keys", 5])
    model.inputs(bias=["batch", 1, "seq", "keys"])
    model.inputs(np.int32, (1, 6), ends=["batch"])
    model.inputs(np.int32, (0, 2), kept=["batch", "past+seq"])
    model.weights(b=[45], wide_b=[51])
    model.check(*SIZES)


def test_the_forms_of_attention_for_gpus_equal_their_parts() -> None:
    def model_of(nodes: str) -> NodeModel:
        model = NodeModel(nodes)
        model.inputs(x=[2, 5, 7], past=[2, 2, 3, 4, 6])
        model.inputs(np.int32, (0, 3), square=[2, 1, 11, 11])
        model.weights(w=[7, 54], b=[54])
        return model

    parts = model_of("""
        product = MatMul(x, w) projected = Add(product, b)
        q, k, v = Split<axis=2, num_outputs=3>(projected)
        turned_q = ms.RotaryEmbedding<num_heads=3, rotary_embedding_dim=4>(q, first, cos, sin)
        turned_k = ms.RotaryEmbedding<num_heads=3, rotary_embedding_dim=4>(k, first, cos, sin)
        past_k = Gather(past, zero) past_v = Gather(past, one)
        corner = Slice(square, starts, ends) mask = Squeeze(corner)
        y, present_k, present_v = ms.MultiHeadAttention<num_heads=3>(
            turned_q, turned_k, v, "", mask, "", past_k, past_v)""")
    angles = np.outer(np.arange(9), [1, 0.01])
    parts.constants(cos=np.cos(angles), sin=np.sin(angles))
    parts.constants(np.int64, first=[4], zero=0, one=1, starts=[0, 0, 4, 0], ends=[2, 1, 9, 9])
    session = peer_session(parts.save("parts"))

    def oracle(inputs: Arrays) -> Arrays:
        return run_peer(session, inputs)

    model_of(
        "y = ms.Attention<num_heads=3, do_rotary=1, rotary_embedding_dim=4>(x, w, b, square, past)"
    ).check(oracle=oracle)


def test_rotary_embeddings_take_positions_or_an_offset() -> None:
    model = NodeModel("""
        y_offset = ms.RotaryEmbedding(joined, first, cos, sin)
        y_pairs = ms.RotaryEmbedding<interleaved=1>(split, ids, cos, sin)
        y_some = ms.RotaryEmbedding<num_heads=2, rotary_embedding_dim=10>(joined, ids, cos, sin)""")
    model.inputs(split=["batch", 3, "seq", 10], joined=["batch", "seq", 30])
    model.inputs(np.int64, (0, 10), ids=["batch", "seq"], first=[1])
    model.weights(cos=[31, 5], sin=[31, 5])
    model.check(*SIZES)


def test_normalisations_return_their_sums_and_statistics() -> None:
    model = NodeModel(
        """
        y0, y_mean, y_inverse, y_sum = ms.SkipLayerNormalization(x, skip, scale, shift, bias)
        y1 = ms.SkipLayerNormalization<epsilon=0.1>(x, rows, scale)
        y2, y_zero, y_factor, y_total = ms.SkipSimplifiedLayerNormalization(x, skip, scale, bias)
        y3, y_root = SimplifiedLayerNormalization<axis=-1, epsilon=0.2>(x, scale)
        y4, y_count, y_embedded = ms.EmbedLayerNormalization(
            ids, kinds, words, places, segments, scale, shift, mask)
        y5, y_none = ms.EmbedLayerNormalization(ids, "", words, places, "", scale, shift, "", order)
        y6 = LayerNormalization(x, scale, shift)""",
        opset=11,
    )
    model.inputs(x=["batch", "seq", 19], skip=["batch", "seq", 19], rows=["seq", 19])
    model.inputs(np.int32, (0, 12), ids=["batch", "seq"], order=[1, "seq"])
    model.inputs(np.int32, (0, 1), kinds=["batch", "seq"], mask=["batch", "seq"])
    model.weights(
        scale=[19], shift=[19], bias=[19], words=[13, 19], places=[21, 19], segments=[2, 19]
    )
    model.check(*SIZES)


def test_fused_layers_have_the_workloads_of_the_nodes_that_they_replaced() -> None:
    def keys(nodes: str) -> list[str]:
        model = NodeModel(f"p = MatMul(x, w) {nodes}")
        model.inputs(x=["batch", "seq", 7], skip=["batch", "seq", 19])
        model.weights(w=[7, 19], bias=[19], scale=[19], shift=[19])
        model.constants(root=2**0.5, one=1, half=0.5)
        return [workload["key"] for workload in whet("lookup", model.save())["workloads"]]

    plain = keys("d = Add(p, bias) s = Add(d, skip) y = LayerNormalization(s, scale, shift)")
    for operands in ("p, skip", "skip, p"):
        fused = f"y = ms.SkipLayerNormalization<epsilon=1e-5>({operands}, scale, shift, bias)"
        assert keys(fused) == plain
    assert keys("y = ms.BiasGelu(p, bias)") == keys("""
        d = Add(p, bias) q = Div(d, root) e = Erf(q) s = Add(e, one) m = Mul(d, s)
        y = Mul(m, half)""")


def test_activations_and_products_with_what_was_joined_to_them() -> None:
    model = NodeModel("""
        y0 = ms.Gelu(x) y1 = ms.BiasGelu(x, b) y2 = ms.FastGelu(x, b) y3 = ms.QuickGelu(x)
        y4 = ms.FusedMatMul<transB=1, alpha=0.3>(x, x)
        y5 = ms.FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(x, x)
        y6 = ms.FusedMatMul<transB=1>(x, b)
        y7 = ms.FusedGemm<activation="Relu", transB=1, beta=0.5>(m, w, b)
        y8 = ms.FusedGemm<activation="Selu", activation_alpha=0.5, activation_gamma=2.0>(m, w)
        y9 = ms.FusedGemm<activation="HardSigmoid", activation_alpha=0.3, activation_beta=0.4>(m, w)
        """)
    model.inputs(x=["batch", "seq", 11], m=["seq", 11])
    model.weights(b=[11], w=[11, 11])
    model.check(*SIZES)


def test_a_convolution_adds_its_residual_before_its_activation() -> None:
    model = NodeModel("""
        y0 = ms.FusedConv<activation="Relu", pads=[1, 1, 1, 1]>(x, w, b, x)
        y1 = ms.FusedConv<activation="Clip", activation_params=[-1.0, 6.0], strides=[2, 1]>(x, w)
        y2 = ms.FusedConv<activation="LeakyRelu", activation_params=[0.2], group=3>(x, each, b)
        y3 = ms.FusedConv<activation="HardSigmoid", activation_params=[0.1, 0.4], group=3>(x, each)
        """)
    model.inputs(x=["batch", 3, "keys", 9])
    model.weights(w=[3, 3, 3, 3], each=[3, 1, 2, 1], b=[3])
    model.check(*SIZES)


def test_a_biased_softmax_spans_all_axes_from_its_own() -> None:
    model = NodeModel("y = ms.BiasSoftmax<axis=2, is_inner_broadcast=1>(x, bias)")
    model.inputs(x=["batch", 3, "seq", 5], bias=["batch", 1, "seq", 5])

    def oracle(inputs: Arrays) -> Arrays:
        powers = np.exp(inputs["x"] + inputs["bias"])
        return {"y": powers / powers.sum((2, 3), keepdims=True)}

    model.check(*SIZES, oracle=oracle)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("ms.Attention(x, w)", "num_heads must be given"),
        ("ms.Attention<num_heads=2, qkv_hidden_sizes=[4, 4]>(x, w)", "3 elements"),
        ("ms.Attention<num_heads=2, qkv_hidden_sizes=[4, 4, 6]>(x, w)", "12"),
        ("ms.Attention<num_heads=2, past_present_share_buffer=1>(x, w)", "shares its buffer"),
        ('ms.Attention<num_heads=2>(x, w, "", ids)', "'ids'"),
        ("ms.MultiHeadAttention<num_heads=2>(x)", "packed"),
        ('ms.EmbedLayerNormalization(ids, "", w, w)', "input 5 is missing"),
        ('ms.FusedGemm<activation="Cos">(w, w)', "activation cannot be 'Cos'"),
        ('ms.FusedConv<activation="Clip">(x, x)', "activation_params"),
        ("ms.nchwc.Conv(x, x)", "ORT_ENABLE_EXTENDED"),
    ],
)
def test_a_malformed_node_is_refused_with_its_cause(node: str, cause: str) -> None:
    model = NodeModel(f"y = {node}")
    model.inputs(x=[1, 4, 12], w=[12, 12])
    model.inputs(np.int32, ids=[1, 5])
    assert cause in model.refusal()


def test_fused_operators_work_in_a_loop_on_a_length_that_the_run_computes() -> None:
    model = NodeModel("""
        x = Slice(whole, zero, length, one)
        y = Loop<body = g (int64 turn, bool go, float[?,?,?] h) => (bool on, float[?,?,?] next) {
            on = Identity(go)
            a = com.microsoft.Attention<num_heads=2, unidirectional=1>(h, w, b)
            s = Attention<q_num_heads=2, kv_num_heads=2>(a, x, x)
            e = Einsum<equation="bsi,ij,jk->bsk">(s, square, square)
            next = com.microsoft.SkipLayerNormalization(e, h, scale)
        }>(turns, "", x)
        y_last = ms.Gelu(y)""")
    model.inputs(whole=["batch", "keys", 6])
    model.inputs(np.int64, (2, 6), length=[1])
    model.weights(w=[6, 18], b=[18], square=[6, 6], scale=[6])
    model.constants(np.int64, zero=[0], one=[1], turns=2)
    model.check(*SIZES, tolerance=1e-3)
