from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from tests.graphs import Graph


def scaling(path: Path, factor: float, size: int = 8) -> Path:
    """Multiplies x[rows, size] by weights that are all `factor`."""
    graph = Graph("rows", size)
    graph.node("Mul", "x", graph.constant(np.full(size, factor, np.float32)))
    return graph.save(path)


def from_text(path: Path, graph: str, header: str = "") -> Path:
    text = f'<ir_version: 8, opset_import: ["" : 17] {header}> {graph}'
    onnx.save(onnx.parser.parse_model(text), path)
    return path
