"""Untuned models on a GPU, from ONNX to outputs that agree with ONNX Runtime's."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import whet as package
from tests.cli import peer_session, relative_error, run_library, run_peer, whet
from tests.e2e.onnx_text import compile_model, save_model
from tests.gpu.models import VOCABULARY, encoder, floats, random_weights, tokens
from tests.graphs import Graph

LIBRARIES = "cudnn,cublas"
on_each_backend = pytest.mark.parametrize("backends", ["cuda", LIBRARIES])


def load(path, backends=LIBRARIES, *flags):
    return package.load(compile_model(path, "--backends", backends, *flags))


def error_of(model, path, inputs):
    want = run_peer(peer_session(path), inputs)
    return relative_error(dict(zip(want, model.run(None, inputs), strict=True)), want)


def backends_of(path, backends):
    return {w["backend"] for w in whet("lookup", path, "--backends", backends)["workloads"]}


@on_each_backend
def test_a_network_gives_each_run_its_own_result(gpu, network, backends):
    assert backends_of(network, backends) >= {"upload", "download", *backends.split(",")}
    model = load(network, backends)
    for seed in range(4):  # The last two are replayed as graphs.
        assert error_of(model, network, floats(1, 3, 29, 31, seed=seed)) < 1e-5


@on_each_backend
def test_an_encoder_takes_sizes_that_grow_and_recur(gpu, backends):
    path = encoder()
    model = load(path, backends)
    for seed, size in enumerate([(1, 3)] * 4 + [(3, 37), (1, 1), (1, 3), (2, 5), (1, 3)]):
        assert error_of(model, path, tokens(*size, seed)) < 1e-5, size


def test_an_empty_batch_gives_an_empty_result(gpu):
    graph = Graph("batch", 3, 5, 5)
    y = graph.node("Flatten", graph.node("GlobalAveragePool", graph.conv("x", (3, 4), 3)))
    graph.dense(y, 4, 6)
    model = load(graph.save(Path("m.onnx")), LIBRARIES, "--dim", "batch=0..4")
    assert model.run(None, floats(0, 3, 5, 5))[0].shape == (0, 6)
    assert error_of(model, "m.onnx", floats(4, 3, 5, 5)) < 1e-5


@pytest.mark.parametrize(
    ("image", "taps", "attributes"),
    [
        ((9,), (3,), {"pads": [1, 1]}),
        ((7, 8), (3, 2), {"strides": [2, 1]}),
        ((7, 8), (3, 3), {"dilations": [2, 2], "pads": [2] * 4}),
        ((7, 8), (3, 3), {"group": 2, "pads": [1] * 4}),
        ((7, 8), (3, 3), {"group": 6, "pads": [1] * 4}),
        ((8, 8), (3, 3), {"strides": [2, 2], "pads": [0, 0, 1, 1]}),
        ((7, 8), (1, 1), {}),
        ((7, 8), (1, 1), {"strides": [2, 2]}),
        ((4, 5, 4), (3, 3, 3), {"pads": [1] * 6}),
    ],
)
def test_convolutions(gpu, image, taps, attributes):
    graph = Graph(2, 6, *image)
    kernel = graph.weights((12, 6 // attributes.get("group", 1), *taps), 20)
    graph.node("Sigmoid", graph.node("Conv", "x", kernel, graph.weights([12]), **attributes))
    path = graph.save(Path("m.onnx"))
    assert error_of(load(path), path, floats(2, 6, *image)) < 1e-5


@on_each_backend
def test_a_nan_or_a_huge_value_reaches_only_the_outputs_that_read_it(gpu, backends):
    graph = Graph(1, 8, 12, 12)
    graph.node("Relu", graph.node("Conv", "x", graph.weights((8, 8, 3, 3), 72), pads=[1] * 4))
    model = load(graph.save(Path("m.onnx")), backends)
    inputs = floats(1, 8, 12, 12)
    (plain,) = model.run(None, inputs)
    inputs["x"][0, 0, 2, 2] = np.nan
    inputs["x"][0, 0, 9, 9] = 1e30
    (y,) = model.run(None, inputs)
    assert np.isnan(y[..., 1:4, 1:4]).all()
    for window in (slice(1, 4), slice(8, 11)):
        y[..., window, window] = plain[..., window, window]
    np.testing.assert_array_equal(y, plain)


@pytest.mark.parametrize("layer_kind", ["dense", "conv"])
def test_f32_is_not_tf32_whatever_the_environment_says(gpu, monkeypatch, layer_kind):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    monkeypatch.setenv("CUBLAS_EMULATE_SINGLE_PRECISION", "1")
    shape = (128, 128) if layer_kind == "dense" else (1, 32, 16, 16)
    graph = Graph(*shape)
    graph.dense("x", 128, 128) if layer_kind == "dense" else graph.conv("x", (32, 32), 3)
    path, inputs = graph.save(Path("m.onnx")), floats(*shape)
    got = run_library(compile_model(path, "--backends", LIBRARIES), inputs)
    assert relative_error(got, run_peer(peer_session(path), inputs)) < 1e-5  # TF32 gives 3e-4.


def test_a_bad_index_is_named_and_the_model_goes_on(gpu):
    path = encoder()
    model = load(path)
    for seed in range(4):
        inputs = tokens(2, 5, seed)
        assert error_of(model, path, inputs) < 1e-5
        inputs["ids"][1, 3] = VOCABULARY + 10**9
        with pytest.raises(package.InvalidArgument, match="index is out of range"):
            model.run(None, inputs)


def test_a_loop_and_a_sort_share_a_model_with_the_device(gpu):
    text = """(float[3, 8] x) => (float[] y) <int64 turns = {5}, bool go = {1}, int64[1] k = {4}> {
      last = Loop<body = step (int64 i, bool on, float[3, 8] v) => (bool more, float[3, 8] next) {
        more = Identity(on)  p = MatMul(v, w)  next = Tanh(p)
      }>(turns, go, x)
      top, where = TopK(last, k)
      y = MatMul(top, u)
    }"""
    path = save_model(text, random_weights(w=(8, 8), u=(4, 5)))
    model = load(path)
    for seed in range(2):
        assert error_of(model, path, floats(3, 8, seed=seed)) < 1e-5


def test_threads_share_one_model(gpu):
    path = encoder()
    model = load(path)
    with ThreadPoolExecutor(4) as pool:
        errors = pool.map(lambda i: error_of(model, path, tokens(1, 2 + i % 3, i)), range(40))
    assert max(errors) < 1e-5


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_child_of_a_fork_is_told_why_it_cannot_run(gpu, layer):
    model, inputs = load(layer), floats(23, 131)
    model.run(None, inputs)
    if (child := os.fork()) == 0:
        try:
            model.run(None, inputs)
        except package.Error as error:
            os._exit(0 if "fork" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert error_of(model, layer, inputs) < 1e-5


def test_replaced_weights_reach_the_device(gpu):
    paths = []
    for seed in (1, 2):
        graph = Graph(2, 3, 6, 6)
        graph.random = np.random.default_rng(seed)
        graph.dense(graph.conv("x", (3, 4), 3), 6, 5)
        paths.append(graph.save(Path(f"m{seed}.onnx")))
    library = compile_model(paths[0], "--backends", LIBRARIES, "--weights", "runtime")
    whet("pack", library, paths[1], "-o", "m.pack")
    assert error_of(package.load(library, weights="m.pack"), paths[1], floats(2, 3, 6, 6)) < 1e-5


def test_a_session_takes_and_gives_the_hosts_memory(gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("WHET_CACHE_DIR", str(tmp_path / "cache"))
    path = encoder()
    for backends in (None, ["cudnn", "cublas"]):
        session = package.InferenceSession(path, backends=backends, enable_fallback=0)
        assert error_of(session, path, tokens(2, 7)) < 1e-5
    libraries = [file.read_bytes() for file in tmp_path.glob("cache/**/*.so")]
    assert sorted(b"libcuda.so" in library for library in libraries) == [False, True]


def test_a_profile_times_the_copies_as_steps(gpu, layer):
    said = whet("run", compile_model(layer, "--backends", "cublas"), "--profile")
    assert [w["backend"] for w in said["workloads"] if w["mean_us"] > 0].count("cublas") == 1
    assert len(said["steps"]) == 3


def test_a_run_is_one_graph_between_its_copies_and_nothing_leaks(stand_in, network):
    count = ctypes.CDLL(str(stand_in)).StandInCount
    count.restype = ctypes.c_int64
    before = count(b"bytes"), count(b"handles")
    model, inputs = load(network), floats(1, 3, 29, 31)
    for _ in range(3):
        model.run(None, inputs)
    issued, uploaded = count(b"issued"), count(b"uploaded bytes")
    model.run(None, inputs)
    assert count(b"issued") - issued == 3
    assert count(b"uploaded bytes") - uploaded == inputs["x"].nbytes
    del model
    assert count(b"bytes") <= before[0]
    assert count(b"handles") <= before[1]
