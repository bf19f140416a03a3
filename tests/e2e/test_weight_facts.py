"""Weights that are exact in half precision or mostly small, and replacements that are not."""

from pathlib import Path

import numpy as np
import pytest

from tests.cli import attempt, whet
from tests.graphs import Graph

RANDOM = np.random.default_rng(0)
SHAPE = (256, 256)


def float_layer(name, weights):
    graph = Graph(1, SHAPE[0])
    graph.node("MatMul", "x", graph.constant(weights.astype(np.float32)))
    return graph.save(Path(f"{name}.onnx"))


def byte_layer(name, weights):
    graph = Graph(20, SHAPE[0])
    x = graph.node("Cast", "x", to=2)
    sums = graph.node("MatMulInteger", x, graph.constant(weights.astype(np.int8)))
    graph.node("Cast", sums, to=1)
    return graph.save(Path(f"{name}.onnx"))


def small_bytes():
    return np.clip(RANDOM.laplace(0, 18, SHAPE), -128, 127).astype(np.int8)


def run(x, *flags):
    np.save("x.npy", x.astype(np.float32))
    whet("run", "m.so", "--input", "x=x.npy", "--output-dir", ".", *flags)
    return np.load("y.npy")


def run_with_replaced(model, x):
    whet("pack", "m.so", model, "-o", "m.pack")
    return run(x, "--packed", "m.pack")


@pytest.fixture
def avx2():
    if "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("it runs code for x86-64-v3")
    return "--target", "x86-64-v3"


def test_exact_weights_are_baked_in_half_the_bytes():
    weights = RANDOM.standard_normal(SHAPE).astype(np.float16)
    model = float_layer("m", weights)
    whet("compile", model, "--without", "halved", "-o", "wide.so")
    whet("compile", model, "-o", "m.so")
    saved = Path("wide.so").stat().st_size - Path("m.so").stat().st_size
    assert saved > 0.9 * weights.nbytes
    assert np.array_equal(run(np.eye(1, SHAPE[0]))[0], weights[0])


def test_replaced_weights_need_not_be_exact_and_keep_the_records():
    base = float_layer("base", RANDOM.standard_normal(SHAPE).astype(np.float16))
    whet("tune", base, "--db", "r.db", "--time", 2, "--threads", 1)
    flags = "--db", "r.db", "--threads", 1, "--require-tuned", "--weights", "runtime"
    whet("compile", base, *flags, "-o", "m.so")
    weights = RANDOM.standard_normal(SHAPE, np.float32)
    y = run_with_replaced(float_layer("tuned", weights), np.eye(1, SHAPE[0]))
    assert np.array_equal(y[0], weights[0])


def test_replaced_bytes_need_not_be_small(avx2):
    base = byte_layer("base", small_bytes())
    whet("compile", base, *avx2, "--weights", "runtime", "--dump", "dump", "-o", "m.so")
    assert any("vpmaddubsw" in file.read_text() for file in Path("dump/kernels").glob("*.s"))
    x = RANDOM.choice([0, 255, 255, 255], (20, SHAPE[0]))
    for weights in small_bytes(), RANDOM.integers(-128, 128, SHAPE), np.full(SHAPE, -128):
        assert np.array_equal(run_with_replaced(byte_layer("tuned", weights), x), x @ weights)


def test_keys_say_that_bytes_are_small_only_without_vnni():
    model = byte_layer("m", small_bytes())
    for target, says in ("x86-64-v3", True), ("x86-64-v3+vnni", False), ("aarch64", False):
        explained = attempt("lookup", model, "--target", target, "--explain").stdout
        assert "i8[256, 256]" in explained
        assert ("] small" in explained) == says
