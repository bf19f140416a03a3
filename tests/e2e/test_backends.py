"""`--backends dnnl` and `blas`, from ONNX to outputs that agree with ONNX Runtime's."""

import ctypes.util
from pathlib import Path

import numpy as np
import pytest

from tests.cli import attempt, peer_session, relative_error, run_library, run_peer, whet
from tests.graphs import Graph

needs_libraries = pytest.mark.skipif(
    not all(map(ctypes.util.find_library, ("dnnl", "openblas"))),
    reason="oneDNN or OpenBLAS is not installed",
)


def single(operator, *shape, **attributes):
    graph = Graph(*shape)
    graph.node(operator, "x", **attributes)
    return graph


def convolution(image, bias=False, add=False, relu=False, group=1):
    graph, rank = Graph(1, 6, *image), len(image)
    operands = [graph.weights((18, 6 // group, *[3] * rank), 6 * 3**rank)]
    operands += [graph.weights([18])] if bias else []
    y = graph.node("Conv", "x", *operands, pads=[1] * 2 * rank, group=group)
    y = graph.node("Add", y, graph.input(1, 18, *image)) if add else y
    if relu:
        graph.node("Relu", y)
    return graph


def gemm(rows, relu=False, **attributes):
    graph = Graph(rows, 37)
    y = graph.node(
        "Gemm", "x", graph.weights((21, 37)), graph.weights([21]), transB=1, **attributes
    )
    if relu:
        graph.node("Relu", y)
    return graph


def stacked_dense():
    graph = Graph(2, 7, 37)
    graph.node("Add", graph.dense("x", 37, 21), graph.weights([21]))
    return graph


def batched_product(transposed):
    graph = Graph(2, 3, 7, 19)
    right = graph.input(2, 3, 11, 19) if transposed else graph.input(3, 19, 11)
    right = graph.node("Transpose", right, perm=[0, 1, 3, 2]) if transposed else right
    graph.node("MatMul", "x", right)
    return graph


def scale_and_zero(graph, scale, zero):
    return graph.constant(np.array(scale, np.float32)), graph.constant(np.array(zero))


def quantised(operator, shape, weight_shape, constant=True, weight_type=np.int8, **attributes):
    """Both operands are floats that pass through QuantizeLinear and DequantizeLinear."""
    graph = Graph(*shape)

    def rounded(tensor, scale, zero):
        parameters = scale_and_zero(graph, scale, zero)
        integers = graph.node("QuantizeLinear", tensor, *parameters)
        return graph.node("DequantizeLinear", integers, *parameters)

    weights = graph.weights(weight_shape) if constant else graph.input(*weight_shape)
    # Weights stay within 7 bits, where ONNX Runtime's sums cannot saturate.
    zero = weight_type(0 if weight_type is np.int8 else 120)
    x, w = rounded("x", 1 / 32, np.uint8(121)), rounded(weights, 1 / 8, zero)
    graph.node(operator, x, w, **attributes)
    return graph


def on_integers(operator, shape, weight_shape, **attributes):
    graph = Graph(*shape)
    x = scale_and_zero(graph, 1 / 32, np.uint8(121))
    w, y = scale_and_zero(graph, 1 / 64, np.int8(0)), scale_and_zero(graph, 1 / 4, np.uint8(130))
    source = graph.node("QuantizeLinear", "x", *x)
    weights = graph.constant(graph.random.integers(-64, 64, weight_shape, np.int8))
    if operator.startswith("QLinear"):
        result = graph.node(operator, source, *x, weights, *w, *y, **attributes)
        graph.node("DequantizeLinear", result, *y)
    else:
        graph.node("Cast", graph.node(operator, source, weights, x[1], **attributes), to=1)
    return graph


def classifier():
    graph = Graph(2, 6, 9, 11)
    y = graph.node("GlobalAveragePool", graph.node("Relu", graph.conv("x", (6, 18), 3)))
    graph.node("Softmax", graph.node("Flatten", y))
    return graph


IMAGE, FILTERS = (1, 6, 9, 11), (18, 6, 3, 3)
WINDOW = {"kernel_shape": [3, 3], "strides": [2, 2]}
PADDED = {"pads": [1] * 4}
EPILOGUES = [[], ["bias"], ["relu"], ["bias", "relu"], ["bias", "add"], ["bias", "add", "relu"]]

# Each graph, the backend to force, and how its workloads must then be computed.
PATTERNS = {
    **{
        "_".join([f"conv{len(image)}d", *epilogue]): (
            convolution(image, **dict.fromkeys(epilogue, True)),
            "dnnl",
            ["conv"],
        )
        for image in ((9, 11), (5, 6, 7))
        for epilogue in EPILOGUES
    },
    "conv1d": (convolution([23], bias=True), "dnnl", ["conv"]),
    "grouped": (convolution((9, 11), bias=True, group=3), "dnnl", ["conv"]),
    "dense": (gemm(5), "dnnl", ["dense"]),
    "dense_relu": (gemm(5, relu=True), "dnnl", ["dense"]),
    "dense_one_row": (gemm(1), "dnnl", ["dense"]),
    "dense_scaled": (gemm(5, alpha=0.5, beta=2.0), "dnnl", ["matmul"]),
    "dense_stacked": (stacked_dense(), "dnnl", ["dense"]),
    "batched": (batched_product(transposed=False), "dnnl", ["matmul"]),
    "batched_transposed": (batched_product(transposed=True), "dnnl", ["matmul"]),
    "max_pool": (single("MaxPool", *IMAGE, **WINDOW, **PADDED), "dnnl", ["max_pool"]),
    "max_pool_ceil": (single("MaxPool", 2, 6, 8, 10, **WINDOW, ceil_mode=1), "dnnl", ["max_pool"]),
    "max_pool3d": (single("MaxPool", 1, 6, 5, 6, 7, kernel_shape=[2] * 3), "dnnl", ["max_pool"]),
    "average_pool": (single("AveragePool", *IMAGE, **WINDOW), "dnnl", ["average_pool"]),
    "average_pool_with_padding": (
        single("AveragePool", *IMAGE, **WINDOW, **PADDED, count_include_pad=1),
        "dnnl",
        ["average_pool"],
    ),
    "average_pool_without_padding": (
        single("AveragePool", *IMAGE, **WINDOW, **PADDED),
        "dnnl",
        ["llvm"],
    ),
    "global_pool": (single("GlobalAveragePool", 1, 6, 13, 13), "dnnl", ["average_pool"]),
    "softmax": (single("Softmax", 2, 3, 37), "dnnl", ["softmax"]),
    "softmax_of_channels": (single("Softmax", 2, 6, 9, 11, axis=1), "dnnl", ["softmax"]),
    "classifier": (classifier(), "dnnl", ["conv", "average_pool", "softmax"]),
    "relu": (single("Relu", *IMAGE), "dnnl", ["activation"]),
    "sigmoid": (single("Sigmoid", *IMAGE), "dnnl", ["activation"]),
    "tanh": (single("Tanh", *IMAGE), "dnnl", ["activation"]),
    "blas_dense": (gemm(5), "blas", ["dense"]),
    "blas_dense_relu": (gemm(5, relu=True), "blas", ["dense", "llvm"]),
    "blas_dense_one_row": (gemm(1), "blas", ["dense"]),
    "blas_dense_stacked": (stacked_dense(), "blas", ["dense"]),
    "blas_batched": (batched_product(transposed=False), "blas", ["matmul"]),
    "blas_batched_transposed": (batched_product(transposed=True), "blas", ["matmul"]),
}

INTEGER_PATTERNS = {
    "qdq_conv": (quantised("Conv", IMAGE, FILTERS, **PADDED), "conv_int8"),
    "qdq_conv_u8": (quantised("Conv", IMAGE, FILTERS, weight_type=np.uint8, **PADDED), "conv_int8"),
    "qdq_matmul_u8": (quantised("MatMul", (5, 37), (37, 21), weight_type=np.uint8), "dense_int8"),
    "qlinear_conv": (on_integers("QLinearConv", IMAGE, FILTERS, **PADDED), "conv_int8"),
    "qlinear_matmul": (on_integers("QLinearMatMul", (5, 37), (37, 21)), "dense_int8"),
    "conv_integer": (on_integers("ConvInteger", IMAGE, FILTERS, **PADDED), "conv_int8"),
    "matmul_integer": (on_integers("MatMulInteger", (1, 37), (37, 21)), "dense_int8"),
}


def random_inputs(shapes):
    random = np.random.default_rng(1)
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def assert_agrees(model, library, shapes):
    inputs = random_inputs(shapes)
    expected = run_peer(peer_session(model), inputs)
    assert relative_error(run_library(Path(library), inputs), expected) < 1e-5


def forced(graph, backend):
    """Compiles and checks the graph. Gives each workload's pattern, or "llvm"."""
    model = graph.save(Path("m.onnx"))
    workloads = whet("compile", model, "--backends", backend, "-o", "m.so")["workloads"]
    assert_agrees(model, "m.so", graph.inputs)
    return [w["implementation"] if w["backend"] == backend else w["backend"] for w in workloads]


@needs_libraries
@pytest.mark.parametrize("name", PATTERNS)
def test_a_pattern_matches_what_the_importer_makes(name):
    graph, backend, expected = PATTERNS[name]
    assert forced(graph, backend) == expected


@needs_libraries
@pytest.mark.parametrize("name", INTEGER_PATTERNS)
def test_integer_sums_go_to_the_library_and_scaling_stays_with_generated_code(name):
    graph, expected = INTEGER_PATTERNS[name]
    assert [how for how in forced(graph, "dnnl") if how != "llvm"] == [expected]


@needs_libraries
def test_quantised_weights_match_only_if_their_floats_are_constant():
    assert "dense_int8" in forced(quantised("MatMul", (5, 37), (37, 21), constant=True), "dnnl")
    assert set(forced(quantised("MatMul", (5, 37), (37, 21), constant=False), "dnnl")) == {"llvm"}


@needs_libraries
@pytest.mark.parametrize("threads", [1, 2])
def test_a_network_is_tuned_over_all_backends(network, threads):
    flags = ["--backends", "llvm,dnnl,blas", "--threads", threads]
    whet("tune", network, *flags, "--trials", 60)
    whet("compile", network, *flags, "--require-tuned", "-o", "m.so")
    assert_agrees(network, "m.so", {"x": (1, 3, 29, 31)})


@needs_libraries
@pytest.mark.parametrize(
    ("backend", "names"), [("dnnl", "oneDNN "), ("blas", ("OpenBLAS ", "MKL "))]
)
def test_a_record_names_the_version_of_its_library(layer, backend, names):
    whet("tune", layer, "--backends", backend, "--trials", 4)
    (workload,) = whet("lookup", layer, "--backends", backend, "--require-tuned")["workloads"]
    assert workload["backend"] == backend
    assert workload["weight_layout"] == "library"
    assert workload["library_version"].startswith(names)
    assert whet("lookup", layer)["workloads"][0]["backend"] == "llvm"


@needs_libraries
@pytest.mark.parametrize("backend", ["dnnl", "blas"])
def test_packed_weights_reach_the_library_at_every_size(backend):
    def export(name, seed):
        graph = Graph("batch", 6, "height", 11)
        graph.random = np.random.default_rng(seed)
        y = graph.node("Relu", graph.conv("x", (6, 18), 3))
        graph.dense(graph.node("Flatten", graph.node("GlobalAveragePool", y)), 18, 10)
        return graph.save(Path(name))

    base, tuned = export("base.onnx", 1), export("tuned.onnx", 2)
    flags = ["--dim", "batch=1..4", "--dim", "height=1..40", "--threads", 2, "--weights", "runtime"]
    said = whet("compile", base, *flags, "--backends", backend, "-o", "m.so")
    assert backend in [workload["backend"] for workload in said["workloads"]]
    whet("pack", "m.so", tuned, "-o", "m.pack")
    for batch, height in (1, 1), (3, 17), (4, 40):
        inputs = random_inputs({"x": (batch, 6, height, 11)})
        np.save("x.npy", inputs["x"])
        whet("run", "m.so", "--packed", "m.pack", "--input", "x=x.npy", "--output-dir", ".")
        assert relative_error({"y": np.load("y.npy")}, run_peer(peer_session(tuned), inputs)) < 1e-5


@pytest.mark.parametrize(
    ("backend", "package"), [("dnnl", "libdnnl-dev"), ("blas", "libopenblas-dev")]
)
def test_a_missing_library_says_what_to_install(layer, backend, package, monkeypatch):
    monkeypatch.setenv(f"WHET_{backend.upper()}_LIBRARY", "/nowhere/library.so")
    for command in ("tune", "--trials", 1), ("lookup",), ("compile", "-o", "m.so"):
        done = attempt(*command, layer, "--backends", f"llvm,{backend}")
        assert done.returncode == 2
        assert f"apt install {package}" in done.stderr
    assert not Path("m.so").exists()

    whet("compile", layer, "-o", "m.so")
    assert_agrees(layer, "m.so", {"x": (23, 131)})


@needs_libraries
def test_a_model_whose_library_is_gone_fails_to_load(layer, monkeypatch):
    whet("compile", layer, "--backends", "dnnl", "-o", "m.so")
    monkeypatch.setenv("WHET_DNNL_LIBRARY", "/nowhere/library.so")
    done = attempt("run", "m.so", "--bench")
    assert done.returncode == 1
    assert "apt install libdnnl-dev" in done.stderr


@needs_libraries
def test_only_the_library_that_is_asked_for_is_loaded(layer, monkeypatch):
    def loaded(*arguments):
        done = attempt(*arguments)
        assert done.returncode == 0
        return {name for name in ("dnnl", "openblas", "mkl") if f"file=lib{name}" in done.stderr}

    monkeypatch.delenv("WHET_DNNL_LIBRARY", raising=False)
    monkeypatch.setenv("LD_DEBUG", "files")
    for backends, libraries in ("llvm", set()), ("dnnl", {"dnnl"}):
        assert (
            loaded("tune", layer, "--backends", backends, "--trials", 2, "-o", "m.so") == libraries
        )
        assert loaded("run", "m.so", "--bench") == libraries
