"""Small models, and ways to set Whet beside ONNX Runtime."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx

X = np.arange(6, dtype=np.float32).reshape(2, 3)

# Its sums are of small integers, so all that run it give the same bits.
AFFINE = """(float[rows, 3] x) => (float[rows, 2] y, float[rows, 3] negated)
    <float[3, 2] w = {1, 2, 3, 4, 5, 6}> { y = MatMul(x, w) negated = Neg(x) }"""
# Whet has no determinant.
PARTLY_KNOWN = """(float[200, 200] x) => (float y)
    { square = MatMul(x, x) bounded = Tanh(square) y = Det(bounded) }"""


def model_of(graph: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> graph {graph}')


def content(graph: str = AFFINE) -> bytes:
    return bytes(model_of(graph).SerializeToString())


def saved(graph: str = AFFINE, name: str = "model.onnx") -> Path:
    Path(name).write_bytes(content(graph))
    return Path(name)


def padded(graph: str = AFFINE, name: str = "model.onnx") -> Path:
    """A file that is too large for a session to hold in memory."""
    model = model_of(graph)
    model.doc_string = " " * 300_000
    onnx.save(model, name)
    return Path(name)


def saved_with_data(graph: str, folder: str, factor: float = 1) -> Path:
    """Its initializers are multiplied by `factor`, and lie in the file `weights`."""
    model, path = model_of(graph), Path(folder, "model.onnx")
    for tensor in model.graph.initializer:
        array = onnx.numpy_helper.to_array(tensor) * np.float32(factor)
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def affine(x: np.ndarray = X) -> list[np.ndarray]:
    return [x @ np.arange(1, 7, dtype=np.float32).reshape(3, 2), -x]


def assert_same(got: list[np.ndarray], want: list[np.ndarray]) -> None:
    assert type(got) is list
    for ours, theirs in zip(got, want, strict=True):
        assert type(ours) is np.ndarray
        np.testing.assert_array_equal(ours, theirs, strict=True)


def python(*arguments: object, status: int = 0) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == status, done.stderr
    return done


def script(source: str, name: str = "app.py") -> Path:
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(source))
    return path
