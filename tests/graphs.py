"""Small ONNX models with seeded weights, for the end-to-end tests and the benchmarks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper


class Graph:
    """A model with a float input, x, and one float output, y."""

    def __init__(self, *shape: int | str) -> None:
        self.inputs = {"x": shape}
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def input(self, *shape: int | str) -> str:
        """Another float input."""
        name = f"x{len(self.inputs)}"
        self.inputs[name] = shape
        return name

    def constant(self, value: NDArray[Any]) -> str:
        self.constants.append(numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, shape: Sequence[int], terms: int = 1) -> str:
        return self.constant((self.random.standard_normal(shape) / terms**0.5).astype(np.float32))

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def dense(self, x: str, terms: int, columns: int) -> str:
        return self.node("MatMul", x, self.weights((terms, columns), terms))

    def conv(
        self, x: str, channels: tuple[int, int], size: int, stride: int = 1, group: int = 1
    ) -> str:
        """A convolution and its batch norm. `channels` is those going in and coming out."""
        depth, count = channels[0] // group, channels[1]
        kernel = self.weights((count, depth, size, size), depth * size * size)
        y = self.node("Conv", x, kernel, pads=[size // 2] * 4, strides=[stride] * 2, group=group)
        variance = self.constant(self.random.uniform(0.5, 2, count).astype(np.float32))
        return self.node(
            "BatchNormalization", y, *(self.weights([count]) for _ in range(3)), variance
        )

    def save(self, path: Path) -> Path:
        """The last node's result is the output."""
        self.nodes[-1].output[0] = "y"
        inputs = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
            for name, shape in self.inputs.items()
        ]
        y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, path.stem, inputs, [y], self.constants)
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
        return path


def dense_layer(path: Path, rows: int | str, terms: int, columns: int) -> Path:
    graph = Graph(rows, terms)
    graph.dense("x", terms, columns)
    return graph.save(path)
