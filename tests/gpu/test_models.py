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
from tests.gpu.models import (
    VOCABULARY,
    WIDE_INPUT,
    encoder,
    floats,
    random_weights,
    tokens,
    wide_network,
)
from tests.graphs import Graph

LIBRARIES = "cudnn,cublas"


def load(path, backends=LIBRARIES, *flags):
    return package.load(compile_model(path, "--backends", backends, *flags))


def error_of(model, path, inputs):
    want = run_peer(peer_session(path), inputs)
    return relative_error(dict(zip(want, model.run(None, inputs), strict=True)), want)


def backends_of(path, backends, *flags):
    return {w["backend"] for w in whet("lookup", path, "--backends", backends, *flags)["workloads"]}


def test_generated_code_alone_computes_a_network(gpu, network):
    assert backends_of(network, "cuda") == {"upload", "cuda", "download"}
    assert error_of(load(network, "cuda"), network, floats(1, 3, 29, 31)) < 1e-5


def test_each_run_of_a_graph_has_its_own_result(gpu):
    path = wide_network()
    assert backends_of(path, LIBRARIES) == {"upload", "cuda", "cudnn", "cublas", "download"}
    model = load(path)
    for seed in range(4):  # The last two are replayed.
        assert error_of(model, path, floats(*WIDE_INPUT, seed=seed)) < 1e-5


def test_heads_of_attention_are_a_batch_of_products(gpu):
    text = """(float[batch, 48, 3, 96] x) => (float[] y) {
      q = Transpose<perm = [0, 2, 1, 3]>(x)  k = Transpose<perm = [0, 2, 3, 1]>(x)
      y = MatMul(q, k)
    }"""
    path, sizes = save_model(text, {}), ("--dim", "batch=0..@16")
    assert "cublas" in backends_of(path, "cublas", *sizes)
    model = load(path, "cublas", *sizes)
    for batch in (1, 2, 5):
        assert error_of(model, path, floats(batch, 48, 3, 96)) < 1e-5
    assert model.run(None, floats(0, 48, 3, 96))[0].shape == (0, 3, 48, 48)


def test_an_encoder_takes_sizes_that_grow_and_recur(gpu):
    path = encoder()
    model = load(path)
    for seed, size in enumerate([(1, 3)] * 4 + [(3, 37), (1, 1), (1, 3), (2, 5), (1, 3)]):
        assert error_of(model, path, tokens(*size, seed)) < 1e-5, size


@pytest.mark.parametrize(
    ("backend", "image", "taps", "attributes"),
    [
        ("cudnn", (40,), (5,), {"pads": [2, 2]}),
        ("cudnn", (13, 8), (3, 2), {"strides": [2, 1]}),
        ("cudnn", (5, 6), (3, 3), {"dilations": [2, 2], "pads": [2] * 4}),
        ("cudnn", (7, 8), (3, 3), {"group": 2, "pads": [1] * 4}),
        ("cudnn", (3, 2, 3), (3, 3, 3), {"pads": [1] * 6}),
        ("cudnn", (25, 27), (1, 1), {"strides": [2, 2]}),
        ("cublas", (13, 14), (1, 1), {}),
        ("cuda", (4, 4), (3, 3), {"group": 128, "pads": [1] * 4}),
        ("cuda", (2, 2), (3, 3), {"strides": [2, 2], "pads": [0, 0, 1, 1]}),
    ],
)
def test_convolutions(gpu, backend, image, taps, attributes):
    graph = Graph(2, 128, *image)
    kernel = graph.weights((128, 128 // attributes.get("group", 1), *taps), 500)
    graph.node("Relu", graph.node("Conv", "x", kernel, graph.weights([128]), **attributes))
    path = graph.save(Path("m.onnx"))
    assert backend in backends_of(path, backend)
    assert error_of(load(path, backend), path, floats(2, 128, *image)) < 1e-5


@pytest.mark.parametrize(("backend", "channels"), [("cuda", 4), ("cudnn", 80)])
def test_a_nan_or_a_huge_value_reaches_only_the_outputs_that_read_it(gpu, backend, channels):
    graph = Graph(1, channels, 12, 12)
    graph.node("Relu", graph.conv("x", (channels, channels), 3))
    path, inputs = graph.save(Path("m.onnx")), floats(1, channels, 12, 12)
    assert backend in backends_of(path, backend)
    model = load(path, backend)
    (plain,) = model.run(None, inputs)
    inputs["x"][0, 0, 2, 2] = np.nan
    inputs["x"][0, 0, 9, 9] = 1e30
    (y,) = model.run(None, inputs)
    assert np.isnan(y[..., 1:4, 1:4]).all()
    for window in (slice(1, 4), slice(8, 11)):
        y[..., window, window] = plain[..., window, window]
    np.testing.assert_array_equal(y, plain)


def test_f32_is_not_tf32_whatever_the_environment_says(gpu, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    monkeypatch.setenv("CUBLAS_EMULATE_SINGLE_PRECISION", "1")
    path, inputs = wide_network(), floats(*WIDE_INPUT)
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


def test_a_cache_keeps_each_gpus_libraries_apart(stand_in, monkeypatch, tmp_path, layer):
    monkeypatch.setenv("WHET_CACHE_DIR", str(tmp_path / "cache"))
    counts = []
    for name, backends in [("A", "cuda"), ("B", "cuda"), ("A,B", "cuda"), ("A", None), ("B", None)]:
        monkeypatch.setenv("STAND_IN_GPUS", name)
        package.InferenceSession(layer, backends=backends, enable_fallback=0)
        counts.append(len(list(tmp_path.glob("cache/**/*.so"))))
    assert counts == [1, 2, 2, 3, 3]


def test_a_profile_times_the_copies_as_steps(gpu, layer):
    said = whet("run", compile_model(layer, "--backends", "cublas"), "--profile")
    assert {w["backend"] for w in said["workloads"] if w["mean_us"] > 0} > {"upload", "download"}
    assert len(said["steps"]) == 3


def test_a_run_is_one_graph_between_its_copies_and_nothing_leaks(stand_in):
    count = ctypes.CDLL(str(stand_in)).StandInCount
    count.restype = ctypes.c_int64
    before = count(b"bytes"), count(b"handles")
    model, inputs = load(wide_network()), floats(*WIDE_INPUT)
    for _ in range(3):
        model.run(None, inputs)
    issued, uploaded = count(b"issued"), count(b"uploaded bytes")
    model.run(None, inputs)
    assert count(b"issued") - issued == 3
    assert count(b"uploaded bytes") - uploaded == inputs["x"].nbytes
    del model
    assert count(b"bytes") <= before[0]
    assert count(b"handles") <= before[1]
