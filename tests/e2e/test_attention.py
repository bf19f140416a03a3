"""The standard's Attention and RotaryEmbedding at free sizes, against ONNX's reference."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator

from tests.cli import attempt, run_library, whet
from tests.e2e.node_model import NodeModel, Oracle
from tests.e2e.onnx_text import compile_model

SIZES = (
    {"batch": 2, "seq": 5, "past": 3, "keys": 19},
    {"batch": 1, "seq": 1, "past": 17, "keys": 6},
    {"batch": 3, "seq": 21, "past": 0, "keys": 7},
)


def reference(model: NodeModel) -> Oracle:
    evaluator = ReferenceEvaluator(str(model.save()))
    return lambda inputs: dict(
        zip(evaluator.output_names, evaluator.run(None, inputs), strict=True)
    )


def test_grouped_heads_attend_to_their_past_under_either_kind_of_mask() -> None:
    model = NodeModel("""
        y, y_keys, y_values = Attention<q_num_heads=6, kv_num_heads=2, is_causal=1>(
            q, k, v, "", past_keys, past_values)
        y_kept = Attention<q_num_heads=6, kv_num_heads=2, is_causal=1, scale=0.7>(
            q, k, v, keep, past_keys, past_values)
        y_capped = Attention<q_num_heads=6, kv_num_heads=2, softcap=1.5>(
            q, k, v, bias, past_keys, past_values)""")
    model.inputs(q=["batch", "seq", 30], k=["batch", "seq", 10], v=["batch", "seq", 14])
    model.inputs(past_keys=["batch", 2, "past", 5], past_values=["batch", 2, "past", 7])
    model.inputs(bias=[6, "seq", "past+seq"])
    model.inputs(np.bool_, keep=["batch", 1, "seq", "past+seq"])
    model.check(*SIZES, oracle=reference(model))


def test_each_stage_of_the_scores_can_be_returned() -> None:
    model = NodeModel("""
        y0, k0, v0, y_products = Attention<is_causal=1>(q, k, k, keep)
        y1, k1, v1, y_capped = Attention<qk_matmul_output_mode=1, softcap=2.0>(q, k, k, keep)
        y2, k2, v2, y_biased = Attention<qk_matmul_output_mode=2, is_causal=1>(q, k, k, keep)
        y3, k3, v3, y_weights = Attention<qk_matmul_output_mode=3, is_causal=1>(q, k, k, keep)""")
    model.inputs(q=[2, 3, 7, 5], k=[2, 1, 9, 5])
    model.inputs(np.bool_, keep=[2, 3, 7, 9])
    model.check(oracle=reference(model))


def test_windows_lengths_and_short_masks_limit_the_keys() -> None:
    model = NodeModel(
        """
        y_window = Attention<left_window_size=2, right_window_size=1>(q, k, k)
        y_lengths = Attention(q, k, k, short, "", "", lengths)
        y_all = Attention<is_causal=1, left_window_size=3>(q, k, k, "", "", "", lengths)""",
        opset=25,
    )
    model.inputs(q=["batch", 2, "seq", 3], k=["batch", 2, "keys", 3], short=["seq", 5])
    model.inputs(np.int64, (0, 6), lengths=["batch"])
    model.check(*SIZES, oracle=reference(model))


@pytest.mark.parametrize("kind", [np.float32, np.float16])
def test_a_query_that_sees_no_key_gives_zeros_whatever_it_holds(kind: type) -> None:
    model = NodeModel("y = Attention(q, k, v, bias)")
    model.inputs(kind, q=[1, 1, 3, 2], k=[1, 1, "keys", 2], v=[1, 1, "keys", 2], bias=[3, "keys"])
    library = compile_model(model.save())
    inputs = model.sample({"keys": 4})
    inputs["q"][0, 0] = [[np.nan, np.inf], [0, 0], [np.nan, 0]]
    inputs["bias"][:] = [[-np.inf], [-6e4], [0]]
    y = run_library(library, inputs)["y"][0, 0]
    assert_array_equal(y[0], 0)
    assert_allclose(y[1], inputs["v"][0, 0].mean(0), atol=2e-3)
    assert np.isnan(y[2]).all()
    assert_array_equal(run_library(library, model.sample({"keys": 0}))["y"], 0)


def test_attention_has_the_workload_of_the_nodes_that_it_stands_for() -> None:
    def keys(nodes: str) -> list[str]:
        model = NodeModel(nodes)
        model.inputs(
            q=["batch", 3, "seq", 16], k=["batch", 3, "seq", 16], v=["batch", 3, "seq", 16]
        )
        model.constants(four=4)
        return [workload["key"] for workload in whet("lookup", model.save())["workloads"]]

    assert keys("y = Attention(q, k, v)") == keys("""
        t = Transpose<perm=[0, 1, 3, 2]>(k) p = MatMul(q, t) s = Div(p, four)
        w = Softmax(s) y = MatMul(w, v)""")


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Attention<is_causal=1>(q, k, v)",
        "y = Attention<softcap=20.0>(q, k, v, keep)",
        """a = Mul(q, half) b = Mul(k, half) t = Transpose<perm=[0, 1, 3, 2]>(b) p = MatMul(a, t)
        s = Add(p, bias) w = Softmax(s) bad = IsNaN(w) safe = Where(bad, zero, w)
        y = MatMul(safe, v)""",
        """p = Einsum<equation="bhqd,bhkd->bhqk">(q, k) s = Where(keep, p, low)
        w = Softmax(s) y = MatMul(w, v)""",
    ],
)
def test_every_exporters_spelling_is_streamed(nodes: str) -> None:
    model = NodeModel(nodes)
    model.inputs(**{name: ["batch", 3, "seq", 16] for name in "qkv"}, bias=["seq", "seq"])
    model.inputs(np.bool_, keep=["batch", 1, "seq", "seq"])
    model.constants(half=0.5, zero=0, low=-1e9)
    listing = attempt("lookup", model.save(), "--explain").stdout
    assert "llvm streamed" in listing and "but for those that a mask hides" in listing
    model.check({"batch": 2, "seq": 50}, {"batch": 1, "seq": 3}, oracle=reference(model))


def test_rotary_embeddings_turn_all_or_some_features() -> None:
    model = NodeModel("""
        y_halves = RotaryEmbedding(split, cos, sin, ids)
        y_pairs = RotaryEmbedding<interleaved=1, num_heads=3>(joined, cos, sin, ids)
        y_some = RotaryEmbedding<rotary_embedding_dim=6, num_heads=3>(joined, own, own)
        y_some_pairs = RotaryEmbedding<rotary_embedding_dim=6, interleaved=1>(split, own, own)""")
    model.inputs(
        split=["batch", 3, "seq", 10], joined=["batch", "seq", 30], own=["batch", "seq", 3]
    )
    model.inputs(np.int64, (0, 10), ids=["batch", "seq"])
    model.weights(cos=[11, 5], sin=[11, 5])
    model.check(*SIZES, oracle=reference(model))


def test_a_mask_that_is_too_long_fails_the_run() -> None:
    model = NodeModel("y = Attention(q, q, q, bias)", opset=24)
    model.inputs(q=[1, 1, "seq", 2], bias=["length"])
    flags = []
    for name, array in model.sample({"seq": 3, "length": 4}).items():
        np.save(f"{name}.npy", array)
        flags += ["--input", f"{name}={name}.npy"]
    done = attempt("run", compile_model(model.save()), *flags, "--output-dir", Path("out"))
    assert done.returncode != 0
    assert "length" in done.stderr


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("Attention(x, x, x)", "q_num_heads must be given"),
        ("Attention<q_num_heads=5, kv_num_heads=5>(x, x, x)", "multiple of 5"),
        ("Attention<q_num_heads=3, kv_num_heads=2>(x, x, x)", "multiple of 2"),
        ("Attention(h, x, x)", "must have rank 4"),
        ('Attention(h, h, h, "", h)', "given together"),
        ("Attention<qk_matmul_output_mode=4>(h, h, h)", "0 to 3"),
        ("RotaryEmbedding<rotary_embedding_dim=8>(h, x, x)", "at most 6"),
        ("RotaryEmbedding<rotary_embedding_dim=3>(h, x, x)", "multiple of 2"),
    ],
)
def test_a_malformed_node_is_refused_with_its_cause(node: str, cause: str) -> None:
    model = NodeModel(f"y = {node}")
    model.inputs(x=[1, 4, 12], h=[1, 2, 4, 6])
    assert cause in model.refusal()
