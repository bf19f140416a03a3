"""Models written in ONNX's text form, for tests that need other types than f32."""

from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray

from tests.cli import Arrays, run_library, whet


def save_model(text: str, weights: Arrays, opset: int = 21, name: str = "model") -> Path:
    """`text` is a graph without its name, as in `(float[2] x) => (float[] y) { y = Neg(x) }`."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> graph {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, key) for key, array in weights.items()
    )
    path = Path(f"{name}.onnx")
    onnx.save(model, path)
    return path


def compile_model(model: Path, *flags: object) -> Path:
    library = model.with_suffix(".so")
    whet("compile", model, "-o", library, *flags)
    return library


def compute(model: Path, x: NDArray[Any], *flags: object) -> NDArray[Any]:
    """The output y for the input x, untuned."""
    return run_library(compile_model(model, *flags), {"x": x})["y"]
