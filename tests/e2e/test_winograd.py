"""Convolutions on data and weights that Winograd's transforms would spread beyond a window."""

from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.cli import attempt, peer_session, run_library, run_peer, whet
from tests.graphs import Graph

CHANNELS, FILTERS, SIDE = 16, 24, 37
# As a share of the absolute terms that an output sums.
MOST_ERROR = 3e-5
# Which implementation is the default depends on the target.
TARGET = ("--target", "x86-64-v3")

pytestmark = pytest.mark.skipif(
    "avx2" not in Path("/proc/cpuinfo").read_text(), reason="the CPU lacks AVX2"
)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def convolve(x, weights):
    """In double, with a padding of 1."""
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = sliding_window_view(padded, (3, 3), (2, 3))
    with np.errstate(invalid="ignore"):
        return np.einsum("nchwrs,fcrs->nfhw", windows, weights.astype(np.float64))


def assert_within_terms(got, x, weights):
    want, terms = convolve(x, weights), convolve(np.abs(x), np.abs(weights))
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    assert (np.abs(got[finite] - want[finite]) <= MOST_ERROR * terms[finite]).all()


def implementations(plan):
    return {workload["implementation"] for workload in plan["workloads"]}


def layer(path, weights, side=SIDE, then=None):
    graph = Graph(1, CHANNELS, side, side)
    y = graph.node("Conv", "x", graph.constant(weights), pads=[1] * 4)
    if then:
        then(graph, y)
    return graph.save(path)


def compile_with_winograd(model, *flags):
    library = model.with_suffix(".so")
    plan = whet("compile", model, *TARGET, *flags, "-o", library)
    assert any(name.startswith("winograd") for name in implementations(plan))
    return library


def image(change):
    x = normal(1, CHANNELS, SIDE, SIDE, seed=1)
    change(x[0])
    return x


def put(value, where):
    return lambda x: x.__setitem__(where, value)


def thinned(x):
    x *= np.random.default_rng(2).random(x.shape) < 0.02


def fading(x):
    x *= np.float32(10) ** -np.linspace(-15, 15, SIDE, dtype=np.float32)


WEIGHTS = normal(FILTERS, CHANNELS, 3, 3)
HOLE = np.s_[:, 9:22, 6:19]
IMAGES = {
    "a hole": put(0, HOLE),
    "a hole of one window": put(0, np.s_[:, 13:16, 14:17]),
    "a hole in a corner": put(0, np.s_[:, -2:, -2:]),
    "a no-data pixel": put(-1e9, np.s_[:, 14, 17]),
    "a saturated pixel": put(255, np.s_[:, 14, 17]),
    "a no-data value in one channel": put(-9999, np.s_[3, 14, 17]),
    "a spike in one channel": put(1e5, np.s_[3, 14, 17]),
    "the largest float": put(3e38 / np.abs(WEIGHTS).max(), np.s_[3, 14, 17]),
    "an infinity": put(np.inf, np.s_[3, 14, 17]),
    "a NaN in the last pixel": put(np.nan, np.s_[15, -1, -1]),
    "values that would overflow in the transforms": put(1e36, np.s_[:]),
    "few values": thinned,
    "a steep slope": fading,
}


@pytest.fixture(scope="module", params=["fixed", "ranged"])
def dense_library(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("dense") / "layer.onnx"
    flags = ("--db", path.with_suffix(".db"), "--threads", 2)
    if request.param == "fixed":
        return compile_with_winograd(layer(path, WEIGHTS), *flags)
    return compile_with_winograd(layer(path, WEIGHTS, "side"), *flags, "--dim", "side=1..64@37")


@pytest.mark.parametrize("name", IMAGES)
def test_an_output_depends_only_on_its_window(dense_library, name):
    x = image(IMAGES[name])
    assert_within_terms(run_library(dense_library, {"x": x})["y"], x, WEIGHTS)


def masked(where):
    weights = WEIGHTS.copy()
    weights[where] = 0
    return weights


FIRST_HALF = np.s_[: CHANNELS // 2]
# Each has outputs whose terms are all zero or small, though no window is.
UNEVEN = {
    "taps that are masked": (masked(np.s_[:, :, 1:]), put(0, np.s_[:, 14])),
    "one filter that shifts": (masked(np.s_[5, :, :, 1:]), put(0, np.s_[:, :, 14])),
    "one filter that ignores channels": (
        masked(np.s_[5, CHANNELS // 2 :]),
        put(0, (FIRST_HALF, *HOLE[1:])),
    ),
    "channels that all ignore": (masked(np.s_[:, 1:]), put(0, (0, *HOLE[1:]))),
    "pruned weights": (masked(normal(*WEIGHTS.shape, seed=3) < 1), put(0, np.s_[1:])),
    "channels on another scale": (
        WEIGHTS * np.float32([1] * 8 + [1e-7] * 8)[:, None, None],
        lambda x: (put(1e7, np.s_[8:])(x), put(1e6, np.s_[0, 14, 17])(x)),
    ),
}


def test_replaced_weights_may_be_uneven(tmp_path):
    model = layer(tmp_path / "layer.onnx", WEIGHTS)
    library = compile_with_winograd(model, "--weights", "runtime")
    for weights, change in UNEVEN.values():
        x = image(change)
        np.save("x.npy", x)
        other = layer(tmp_path / "other.onnx", weights)
        whet("pack", library, other, "-o", "other.pack")
        whet("run", library, "--packed", "other.pack", "--input", "x=x.npy", "--output-dir", ".")
        assert_within_terms(np.load("y.npy"), x, weights)


def test_whole_numbers_are_counted_exactly(tmp_path):
    weights = np.ones_like(WEIGHTS)
    library = compile_with_winograd(layer(tmp_path / "count.onnx", weights))
    x = (normal(1, CHANNELS, SIDE, SIDE) > 0).astype(np.float32)
    np.testing.assert_array_equal(run_library(library, {"x": x})["y"], convolve(x, weights))


def test_a_sum_that_is_floored_is_not_computed_by_winograd(tmp_path):
    weights = WEIGHTS.copy()
    weights[0] = 1
    model = layer(tmp_path / "floor.onnx", weights, then=lambda graph, y: graph.node("Floor", y))
    plan = whet("compile", model, *TARGET, "-o", "floor.so")
    assert not any(name.startswith("winograd") for name in implementations(plan))
    x = (normal(1, CHANNELS, SIDE, SIDE) > 0).astype(np.float32)
    got = run_library(Path("floor.so"), {"x": x})["y"]
    np.testing.assert_array_equal(got[:, 0], convolve(x, weights)[:, 0])


@pytest.mark.parametrize(
    ("operator", "shape", "kernel", "attributes"),
    [
        ("Conv", (1, 128, 200), (128, 128, 7), {"pads": [6, 0]}),
        ("Conv", (2, 32, 30, 30), (32, 32, 5, 5), {"pads": [2] * 4}),
        ("Conv", (1, 3, 64, 64), (64, 3, 7, 7), {"pads": [3] * 4, "strides": [2, 2]}),
        ("Conv", (1, 16, 5, 16, 16), (16, 16, 3, 3, 3), {"pads": [1] * 6}),
        ("ConvTranspose", (1, 32, 20, 20), (32, 32, 3, 3), {}),
        ("ConvTranspose", (1, 32, 20, 20), (32, 32, 4, 4), {"pads": [1] * 4, "strides": [2, 2]}),
    ],
)
def test_non_finite_values_stay_where_they_belong(operator, shape, kernel, attributes, tmp_path):
    graph = Graph(*shape)
    graph.node(operator, "x", graph.weights(kernel, shape[1]), **attributes)
    model = graph.save(tmp_path / "layer.onnx")
    x = normal(*shape)
    x[(0, 1, *(side // 2 for side in shape[2:]))] = np.inf
    x[(0, 2, *(side - 2 for side in shape[2:]))] = np.nan
    got = run_library(compile_with_winograd(model), {"x": x})["y"]
    np.testing.assert_allclose(got, run_peer(peer_session(model), {"x": x})["y"], atol=1e-3)


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((3, 3), {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]}),
        ((5, 2), {"strides": [3, 4], "group": 2}),
        ((3, 4), {"strides": [2, 6], "dilations": [3, 4], "pads": [2, 0, 1, 3]}),
    ],
)
def test_a_transposed_kernel_is_not_filled_up_with_zeros(kernel, attributes, tmp_path):
    graph = Graph(1, 8, 9, 10)
    graph.node("ConvTranspose", "x", graph.weights((8, 4, *kernel)), **attributes)
    model = graph.save(tmp_path / "layer.onnx")
    x = normal(1, 8, 9, 10)
    x[0, 1, 4, 5] = np.inf
    whet("compile", model, "-o", "layer.so")
    got = run_library(Path("layer.so"), {"x": x})["y"]
    np.testing.assert_allclose(got, run_peer(peer_session(model), {"x": x})["y"], atol=1e-4)


def test_without_rules_out_one_form_or_all(tmp_path):
    model = layer(tmp_path / "layer.onnx", WEIGHTS)
    (form,) = implementations(whet("lookup", model, *TARGET)) - {"direct"}
    assert form in ("winograd4", "winograd6")
    assert form not in implementations(whet("lookup", model, *TARGET, f"--without={form}"))
    assert form in implementations(whet("lookup", model, *TARGET, "--without=winograd2"))
    left = implementations(whet("lookup", model, *TARGET, "--without", "winograd, matmul"))
    assert left == {"direct"}


@pytest.mark.parametrize(
    ("name", "cause"),
    [("winograd3", "no implementation 'winograd3'"), ("direct", "the only implementation")],
)
def test_without_refuses_a_name_that_it_cannot_rule_out(name, cause, tmp_path):
    done = attempt("lookup", layer(tmp_path / "layer.onnx", WEIGHTS), "--without", name)
    assert done.returncode == 2
    assert cause in done.stderr
    assert "winograd2" in done.stderr
