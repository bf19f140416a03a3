"""Correct models that magnify rounding pass whet.compare, and the same with a fault do not."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization

import whet
from tests.client.python.test_compare import compare
from tests.graphs import Graph
from whet.compare.agreement import judge_model
from whet.compare.inputs import gather_inputs, more_inputs
from whet.compare.sides import PeerSide

IMAGE = (1, 16, 20, 20)


class Images:
    def __init__(self):
        self.images = list(np.random.default_rng(1).uniform(-1, 1, (4, *IMAGE)).astype(np.float32))

    def get_next(self):
        return {"x": self.images.pop()} if self.images else None


def convolutions(path, form):
    graph, x = Graph(*IMAGE), "x"
    for _ in range(8):
        kernel, bias = graph.weights((16, 16, 3, 3), 72), graph.weights([16], 16)
        x = graph.node("Relu", graph.node("Conv", x, kernel, bias, pads=[1] * 4))
    quantization.quantize_static(
        graph.save(path),
        path,
        Images(),
        quant_format=form,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def dense_layers(path):
    graph, x = Graph(48, 96), "x"
    for _ in range(8):
        y = graph.node("Add", x, graph.node("Tanh", graph.dense(x, 96, 96)))
        x = graph.node("LayerNormalization", y, graph.weights([96]))
    quantization.quantize_dynamic(graph.save(path), path)


MAKERS = {
    "qdq": lambda path: convolutions(path, quantization.QuantFormat.QDQ),
    "qoperator": lambda path: convolutions(path, quantization.QuantFormat.QOperator),
    "dynamic": dense_layers,
}


@pytest.fixture(scope="module", params=MAKERS)
def model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp(request.param) / "model.onnx"
    MAKERS[request.param](path)
    return path


def judged(model, library, tolerance=None):
    ours, peer = whet.load(library), PeerSide(model, 1)
    inputs, made_up = gather_inputs(ours.description, [], [])

    def others(count):
        return more_inputs(ours.description, inputs, made_up, count)

    return judge_model(ours, peer, peer.load(), ["y"], inputs, others, tolerance)


def test_a_correct_model_agrees(model):
    done = compare(model, "--threads=1", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    (output,) = report["outputs"]
    assert report["agree"] and report["spread"] == "quantised"
    assert output["rms_error"] <= output["rms_limit"] < 0.1
    assert output["cosine"] >= output["cosine_limit"] > 0.99


@pytest.mark.parametrize("linked", [False, True])
def test_external_data_is_found_where_onnxruntime_finds_it(linked, tmp_path):
    """Linked files lie as in Hugging Face's cache."""
    path, blobs = tmp_path / "snapshot/model.onnx", tmp_path / "blobs"
    for folder in (path.parent, blobs):
        folder.mkdir()
    dense_layers(path)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="wéights")
    for number, file in enumerate(sorted(path.parent.iterdir()) if linked else ()):
        file.symlink_to(file.rename(blobs / str(number)))
    done = compare(path, "--threads=1", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["spread"] == "quantised"


def with_fault(model, fault, path):
    """The fault is in the weights of one layer in the middle."""
    proto = onnx.load(model)
    constants = {tensor.name: tensor for tensor in proto.graph.initializer}
    kernels = [t for t in constants.values() if t.data_type == t.INT8 and len(t.dims) > 1]
    kernel = kernels[len(kernels) // 2]
    scale = constants[kernel.name.replace("_quantized", "_scale")]
    weights, scales = (numpy_helper.to_array(tensor).copy() for tensor in (kernel, scale))
    match fault:
        case "scale":
            scales *= np.float32(1.1)
        case "channels":
            weights[[0, 1]] = weights[[1, 0]]
        case "tail":
            weights[:, -1] = 0
    for tensor, array in ((kernel, weights), (scale, scales)):
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    onnx.save(proto, path)
    return path


@pytest.mark.parametrize("fault", ["none", "scale", "channels", "tail"])
def test_a_planted_fault_is_caught(model, fault, build, tmp_path):
    library = build(with_fault(model, fault, tmp_path / "faulty.onnx"), tmp_path / "faulty.so")
    (output,) = judged(model, library).outputs
    assert output.agrees is (fault == "none"), output


def test_a_tolerance_that_is_given_is_the_only_rule(model, build, tmp_path):
    library = build(with_fault(model, "scale", tmp_path / "faulty.onnx"), tmp_path / "faulty.so")
    agreement = judged(model, library, tolerance=2)
    assert agreement.outputs[0].agrees and not agreement.spread


@pytest.mark.parametrize(("factor", "agrees"), [(1, True), (1.01, False)])
def test_onnxruntimes_own_long_sums_are_not_held_against_whet(factor, agrees, build, tmp_path):
    def repeated(path, term):
        graph = Graph(1, 8)
        terms = graph.node("Expand", graph.node("Sign", "x"), graph.constant(np.array([2**18, 8])))
        terms = graph.node("Mul", terms, graph.constant(np.float32(term)))
        graph.node("ReduceSum", terms, graph.constant(np.array([0])))
        return graph.save(path)

    library = build(repeated(tmp_path / "ours.onnx", 0.1 * factor), tmp_path / "ours.so")
    (output,) = judged(repeated(tmp_path / "theirs.onnx", 0.1), library).outputs
    assert output.agrees is agrees and ("f64" in output.note) is agrees, output


@pytest.mark.parametrize(("shift", "agrees"), [(0, True), (1, False)])
def test_noise_is_allowed_for(shift, agrees, build, tmp_path):
    def noisy(path, mean):
        graph = Graph(40, 40)
        graph.node("Add", "x", graph.node("RandomNormalLike", "x", mean=float(mean), scale=0.1))
        return graph.save(path)

    library = build(noisy(tmp_path / "ours.onnx", shift), tmp_path / "ours.so")
    agreement = judged(noisy(tmp_path / "theirs.onnx", 0), library)
    assert agreement.spread == "noise" and agreement.outputs[0].agrees is agrees
