"""Rewrites a model so that ONNX Runtime gives a closer reference, or shows its own spread.

A quantiser turns an error in the last bit into a whole step wherever a value lies near the middle
of two. The next layer spreads that step over many values, and more of those fall the other way. So
two correct runtimes differ by far more than their floats do, and by how much depends on the model.
To measure it, we multiply what each quantiser rounds by a random number very near 1.

ONNX Runtime adds up a long axis in one f32. Where terms repeat, so do their rounding errors, and a
variance that is made from such sums can be off by a percent. So we have it add in f64.

The result is bytes, for which ONNX Runtime follows no link out of the data's folder, as it does for
a file in Hugging Face's cache. So external data is named by its path from the root.
"""

import itertools
import os
from pathlib import Path

from whet._onnx_bytes import (
    Attribute,
    Entry,
    Function,
    Graph,
    Model,
    Node,
    Tensor,
    field,
    fields,
    node,
    standard_opset,
)

# The operators that round to integers, and the input to nudge: the scale of the first operand, or
# the operand itself where the operator finds its own scale.
_QUANTISERS = {
    **dict.fromkeys((b"DynamicQuantizeLinear", b"DynamicQuantizeMatMul"), 0),
    **dict.fromkeys((b"DynamicQuantizeLSTM", b"QLinearConcat"), 0),
    **dict.fromkeys((b"QuantizeLinear", b"QGemm", b"QLinearConv", b"QLinearMatMul"), 1),
    **dict.fromkeys((b"QLinearAdd", b"QLinearMul", b"QLinearLeakyRelu", b"QLinearSigmoid"), 1),
    **dict.fromkeys((b"QLinearAveragePool", b"QLinearGlobalAveragePool"), 1),
    **dict.fromkeys((b"QLinearReduceMean", b"QLinearSoftmax"), 1),
    b"QLinearWhere": 2,
}
_SUMS = (b"ReduceSum", b"ReduceMean")
_ACCURACY_LEVEL = field(Attribute.NAME, "accuracy_level")
_DOUBLE_TENSOR = 11
_FIRST_OPSET_WITH_CAST_LIKE = 15


class Rewriter:
    """Widens a model's sums, and nudges its quantisers by up to `share`, anew in each run.

    `folder` is the model's.
    """

    def __init__(self, folder: Path, share: float) -> None:
        self._folder = folder
        self._share = share
        self._serial = itertools.count(1)
        self._widens = False
        self.quantised = False  # Whether it has met a quantiser.

    def model(self, model: bytes) -> bytes:
        self._widens = standard_opset(model) >= _FIRST_OPSET_WITH_CAST_LIKE
        places = {Model.GRAPH.value: Graph.NODE, Model.FUNCTION.value: Function.NODE}
        return b"".join(
            field(number, self._graph(content, places[number])) if number in places else encoded
            for number, content, encoded in fields(memoryview(model))
        )

    def _graph(self, graph: memoryview, place_of_nodes: int) -> bytes:
        parts: list[bytes | memoryview] = []
        for number, content, encoded in fields(graph):
            if number == place_of_nodes:
                parts += [field(number, each) for each in self._nodes(content)]
            elif (number, place_of_nodes) == (Graph.INITIALIZER, Graph.NODE):
                parts.append(field(number, self._tensor(content)))
            else:
                parts.append(encoded)
        return b"".join(parts)

    def _attribute(self, attribute: memoryview) -> bytes:
        parts: list[bytes | memoryview] = []
        for number, content, encoded in fields(attribute):
            if number == Attribute.GRAPH:
                parts.append(field(number, self._graph(content, Graph.NODE)))
            elif number == Attribute.TENSOR:
                parts.append(field(number, self._tensor(content)))
            else:
                parts.append(encoded)
        return b"".join(parts)

    def _tensor(self, tensor: memoryview) -> bytes:
        return b"".join(
            field(number, self._data_entry(content)) if number == Tensor.EXTERNAL_DATA else encoded
            for number, content, encoded in fields(tensor)
        )

    def _data_entry(self, entry: memoryview) -> bytes:
        parts = {number: bytes(content) for number, content, _ in fields(entry)}
        if parts.get(Entry.KEY) == b"location":
            file = (self._folder / os.fsdecode(parts[Entry.VALUE])).resolve()
            parts[Entry.VALUE] = os.fsencode(file.relative_to("/"))
        return b"".join(field(*part) for part in parts.items())

    def _nodes(self, original: memoryview) -> list[bytes]:
        """The nodes that take its place."""
        inputs: list[bytes] = []
        outputs: list[bytes] = []
        rest: list[bytes | memoryview] = []
        operator = b""
        for number, content, encoded in fields(original):
            if number == Node.INPUT:
                inputs.append(bytes(content))
            elif number == Node.OUTPUT:
                outputs.append(bytes(content))
            elif number != Node.ATTRIBUTE:
                operator = bytes(content) if number == Node.OPERATOR else operator
                rest.append(encoded)
            elif _ACCURACY_LEVEL in (bytes(each.encoded) for each in fields(content)):
                self.quantised = True  # It lets MatMulNBits round to bytes. Whet does not.
            else:
                rest.append(field(number, self._attribute(content)))
        before, after = [], []
        serial = next(self._serial)
        first, second = (f"whet.compare.{name}{serial}".encode() for name in "ab")
        if (position := _QUANTISERS.get(operator)) is not None:
            self.quantised = True
            if self._share:
                value, inputs[position] = inputs[position], second
                spread = {"low": 1 - self._share, "high": 1 + self._share, "seed": float(serial)}
                before.append(node("RandomUniformLike", [value], first, **spread))
                before.append(node("Mul", [value, first], second))
        elif operator in _SUMS and self._widens:
            before.append(node("Cast", [inputs[0]], first, to=_DOUBLE_TENSOR))
            after.append(node("CastLike", [second, inputs[0]], outputs[0]))
            inputs[0], outputs[0] = first, second
        rest += [field(Node.INPUT, name) for name in inputs]
        rest += [field(Node.OUTPUT, name) for name in outputs]
        return [*before, b"".join(rest), *after]
