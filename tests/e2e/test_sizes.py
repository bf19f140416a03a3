"""Models with free dimensions run at the sizes that ONNX Runtime runs them at, and at no others."""

import itertools
import shlex
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
import pytest

import whet as runtime
from tests.cli import Arrays, attempt, peer_session, relative_error, run_peer, whet
from tests.e2e.onnx_text import compile_model, save_model


def noise(*shape: int) -> np.typing.NDArray[np.float32]:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def agreeing(model: Path, cases: Iterable[Arrays], *flags: str) -> int:
    """Compares each case with ONNX Runtime, failures too, and counts those that run."""
    ours = runtime.load(compile_model(model, *flags))
    theirs = peer_session(model)
    count = 0
    for inputs in cases:
        try:
            want = run_peer(theirs, inputs)
        except Exception:  # Its errors have no common base.
            with pytest.raises(runtime.InvalidArgument, match="but must"):
                ours.run(None, inputs)
            continue
        got = dict(zip(want, ours.run(list(want), inputs), strict=True))
        assert relative_error(got, want) < 1e-4, [array.shape for array in inputs.values()]
        count += 1
    return count


@pytest.fixture
def pyramid():
    weights = {
        "w1": noise(5, 3, 3, 3),
        "w2": noise(7, 5, 3, 3),
        "w3": noise(6, 7, 3, 3),
        "w4": noise(13, 2, 2, 2),
        "twice": np.array([1, 1, 2, 2], np.float32),
    }
    text = """(float[batch, 3, height, width] x) => (float[] y) {
        a = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w1)
        b = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(a, w2)
        c = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(b, w3)
        wide = Resize(c, , twice)
        both = Concat<axis = 1>(wide, b)
        y = ConvTranspose<strides = [2, 2]>(both, w4)
    }"""
    return save_model(text, weights)


def test_a_pyramid_takes_the_sizes_that_its_skip_connection_fits(pyramid):
    sizes = [*((1, side, 8) for side in range(1, 18)), (2, 29, 47), (1, 8, 9), (1, 400, 333)]
    assert agreeing(pyramid, ({"x": noise(n, 3, h, w)} for n, h, w in sizes)) == 10


def test_a_range_in_steps(pyramid):
    model = runtime.load(compile_model(pyramid, "--dim=height=8..56:16@24", "--dim=width=8..:8"))
    assert model.run(None, {"x": noise(1, 3, 40, 800)})[0].shape == (1, 2, 20, 400)
    with pytest.raises(
        runtime.InvalidArgument, match="height is 32, but must be 8 more than a mul"
    ):
        model.run(None, {"x": noise(1, 3, 32, 8)})
    with pytest.raises(runtime.InvalidArgument, match="72"):
        model.run(None, {"x": noise(1, 3, 72, 8)})


def test_unnamed_dimensions_broadcast():
    text = """(float[?, ?, ?] a, float[?, ?, 3] b, float[?] c) => (float[] y) {
        product = MatMul(a, b)
        shifted = Add(a, c)
        total = ReduceSum(shifted)
        y = Mul(product, total)
    }"""
    sizes = itertools.product((1, 2), (1, 2, 3), (1, 19), (1, 19), (1, 5, 19))
    cases = (
        {"a": noise(m, 4, k), "b": noise(n, inner, 3), "c": noise(c)} for m, n, k, inner, c in sizes
    )
    assert agreeing(save_model(text, {}), cases) == 25


def test_free_channels_meet_weights():
    text = """(float[1, channels, length] x, float[out, inner, taps] w, float[biases] b)
              => (float[] y) {
        sums = Conv<group = 2>(x, w, b)
        y = InstanceNormalization(sums, b, b)
    }"""
    sizes = [(6, 4, 3, 2, 4), (2, 2, 1, 5, 2), (6, 4, 2, 2, 4), (6, 3, 3, 2, 3), (6, 4, 3, 12, 4)]
    cases = (
        {"x": noise(1, c, 9), "w": noise(out, inner, taps), "b": noise(biases)}
        for c, out, inner, taps, biases in sizes
    )
    assert agreeing(save_model(text, {}), cases) == 2


def test_resizing_by_what_only_a_run_knows():
    text = """(float[1, 2, h, w] x, float[2] scales, int64[2] sizes)
              => (float[] a, float[] b, float[] c, float[] d, float[] e) {
        a = Resize<mode = "linear", axes = [2, 3]>(x, , scales)
        b = Resize<mode = "nearest", axes = [2, 3]>(x, , , sizes)
        c = Resize<mode = "linear", antialias = 1, axes = [2, 3]>(x, , , sizes)
        d = Resize<mode = "linear", axes = [2, 3], keep_aspect_ratio_policy = "not_larger">(
            x, , , sizes)
        e = Resize<mode = "linear">(x, , tenths)
    }"""
    model = save_model(text, {"tenths": np.array([1, 1, 0.7, 1.3], np.float32)})
    cases = (
        {"x": noise(1, 2, h, w), "scales": np.float32(scales), "sizes": np.int64(sizes)}
        for h, w, scales, sizes in [(10, 23, [0.6, 2.5], [3, 7]), (7, 5, [3, 0.5], [15, 11])]
    )
    assert agreeing(model, cases) == 2


def test_the_shape_that_a_refusal_suggests_works():
    text = "(float[1] x) => (float[] y) { y = Conv(x, w) }"
    model = save_model(text, {"w": noise(2, 3, 5)})
    proto = onnx.load(model)
    proto.graph.input[0].type.tensor_type.ClearField("shape")
    onnx.save(proto, model)
    refusal = attempt("compile", model, "-o", "model.so")
    flags = shlex.split(refusal.stderr.partition(", add ")[2])
    assert flags == ["--shape", "x=N1xN2xN3"]
    assert agreeing(model, [{"x": noise(2, 3, 11)}, {"x": noise(2, 4, 11)}], *flags) == 1


def test_expressions_take_the_sizes_that_their_reads_allow():
    Path("steps.whet").write_text(
        "input X: f32[M, N]\noutput Y[m, n]: f32[M, N - 2] = X[m, n + 2] - X[m, n] + X[m, 2]\n"
    )
    whet("compile", "steps.whet", "-o", "steps.so")
    model = runtime.load("steps.so")
    for x in (noise(0, 3), noise(3, 1001)):
        np.testing.assert_allclose(model.run(None, {"X": x})[0], x[:, 2:] - x[:, :-2] + x[:, 2:3])
    with pytest.raises(runtime.InvalidArgument, match="N is 1, but must be at least 2 for Y"):
        model.run(None, {"X": noise(1, 1)})
