"""Makes a quantised model show how far rounding can move its outputs.

A quantiser turns an error in the last bit into a whole step wherever a value lies near the middle
of two. The next layer spreads that step over many values, and more of those fall the other way. So
two correct runtimes differ by far more than their floats do, and by how much depends on the model.
To measure it, we multiply what each quantiser rounds by a random number very near 1.
"""

import itertools

from whet.compare.onnx_bytes import Attribute, Function, Graph, Model, Node, field, fields, node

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


class Rewriter:
    """Gives a model whose quantisers are nudged by up to `share`, anew in each run."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._serial = itertools.count(1)
        self.quantised = False  # Whether it has met a quantiser.

    def model(self, model: bytes) -> bytes:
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
            else:
                parts.append(encoded)
        return b"".join(parts)

    def _attribute(self, attribute: memoryview) -> bytes:
        return b"".join(
            field(number, self._graph(content, Graph.NODE))
            if number == Attribute.GRAPH
            else encoded
            for number, content, encoded in fields(attribute)
        )

    def _nodes(self, original: memoryview) -> list[bytes]:
        """The node, after any that nudge its input."""
        inputs: list[bytes] = []
        rest: list[bytes | memoryview] = []
        operator = b""
        for number, content, encoded in fields(original):
            if number == Node.INPUT:
                inputs.append(bytes(content))
            elif number != Node.ATTRIBUTE:
                operator = bytes(content) if number == Node.OPERATOR else operator
                rest.append(encoded)
            elif (Attribute.NAME, b"accuracy_level") in (each[:2] for each in fields(content)):
                self.quantised = True  # It lets MatMulNBits round to bytes. Whet does not.
            else:
                rest.append(field(number, self._attribute(content)))
        added = []
        if (position := _QUANTISERS.get(operator)) is not None:
            self.quantised = True
            if self._share:
                added, inputs[position] = self._nudge(inputs[position])
        return [*added, b"".join([*(field(Node.INPUT, name) for name in inputs), *rest])]

    def _nudge(self, value: bytes) -> tuple[list[bytes], bytes]:
        """The nodes that nudge the value, and the name of their result."""
        serial = next(self._serial)
        factor, result = f"whet.compare.factor{serial}", f"whet.compare.nudged{serial}"
        low, high = 1 - self._share, 1 + self._share
        draw = node("RandomUniformLike", [value], factor, low=low, high=high, seed=float(serial))
        return [draw, node("Mul", [value, factor], result)], result.encode()
