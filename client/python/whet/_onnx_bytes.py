"""As much of ONNX's protobuf encoding as it takes to edit a node or to write a small model.

The package `onnx` does this too, but those who only run models seldom have it.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from whet._errors import InvalidArgument
from whet._tensors import Array

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_FLOAT_TENSOR = 1


# The numbers of the fields in onnx.proto.
class Model(IntEnum):
    IR_VERSION = 1
    GRAPH = 7
    OPSET = 8
    FUNCTION = 25


class Opset(IntEnum):
    DOMAIN = 1
    VERSION = 2


class Graph(IntEnum):
    NODE = 1
    NAME = 2
    INITIALIZER = 5
    INPUT = 11
    OUTPUT = 12


class Function(IntEnum):
    NODE = 7


class Node(IntEnum):
    INPUT = 1
    OUTPUT = 2
    OPERATOR = 4
    ATTRIBUTE = 5


class Attribute(IntEnum):
    NAME = 1
    FLOAT = 2
    INT = 3
    TENSOR = 5
    GRAPH = 6
    INTS = 8
    TYPE = 20


class Tensor(IntEnum):
    EXTERNAL_DATA = 13


class Entry(IntEnum):
    KEY = 1
    VALUE = 2


class Field(NamedTuple):
    number: int
    content: memoryview  # Of a string or a message.
    encoded: memoryview  # With its number and length.


def _read_varint(data: memoryview, position: int) -> tuple[int, int]:
    """The number, and the position after it."""
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise InvalidArgument("the model is not an ONNX file")


def fields(message: memoryview) -> Iterator[Field]:
    end = 0
    while (start := end) < len(message):
        tag, content = _read_varint(message, start)
        if tag & 7 == _VARINT:
            _, end = _read_varint(message, content)
        elif tag & 7 == _DELIMITED:
            length, content = _read_varint(message, content)
            end = content + length
        else:
            end = content + (8 if tag & 7 == _FIXED64 else 4)
        yield Field(tag >> 3, message[content:end], message[start:end])


def standard_opset(model: bytes) -> int:
    for number, content, _ in fields(memoryview(model)):
        if number == Model.OPSET:
            parts = {each.number: each.content for each in fields(content)}
            if parts.get(Opset.DOMAIN, b"") in (b"", b"ai.onnx"):
                return _read_varint(parts[Opset.VERSION], 0)[0]
    return 0


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def field(number: int, value: int | float | str | bytes) -> bytes:
    """A message is its fields, joined. An integer must not be negative."""
    if isinstance(value, int):
        return _varint(number << 3 | _VARINT) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | _FIXED32) + struct.pack("<f", value)
    content = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | _DELIMITED) + _varint(len(content)) + content


def _attribute(name: str, value: int | float | list[int]) -> bytes:
    if isinstance(value, list):
        kind, content = 7, b"".join(field(Attribute.INTS, each) for each in value)
    elif isinstance(value, int):
        kind, content = 2, field(Attribute.INT, value)
    else:
        kind, content = 1, field(Attribute.FLOAT, value)
    return field(Attribute.NAME, name) + field(Attribute.TYPE, kind) + content


def node(
    operator: str,
    inputs: Sequence[str | bytes],
    output: str | bytes,
    **attributes: int | float | list[int],
) -> bytes:
    parts = [field(Node.INPUT, name) for name in inputs]
    parts += [field(Node.OUTPUT, output), field(Node.OPERATOR, operator)]
    parts += [field(Node.ATTRIBUTE, _attribute(*each)) for each in attributes.items()]
    return b"".join(parts)


def float_tensor(name: str, array: Array) -> bytes:
    """A TensorProto: its dims, data_type, name and raw_data."""
    dims = b"".join(field(1, size) for size in array.shape)
    return dims + field(2, _FLOAT_TENSOR) + field(8, name) + field(9, array.astype("<f4").tobytes())


def float_value(name: str, shape: Iterable[int | str]) -> bytes:
    """A ValueInfoProto: its name, and type.tensor_type with its elem_type and shape."""
    dims = b"".join(field(1, field(2 if isinstance(size, str) else 1, size)) for size in shape)
    return field(1, name) + field(2, field(1, field(1, _FLOAT_TENSOR) + field(2, dims)))


def empty_model(dimensions: Iterable[str] = ()) -> bytes:
    """A model of no nodes. Its float input, x, is its output."""
    x = float_value("x", dimensions)
    graph = field(Graph.NAME, "empty") + field(Graph.INPUT, x) + field(Graph.OUTPUT, x)
    opset = field(Model.OPSET, field(Opset.VERSION, 13))
    return field(Model.IR_VERSION, 7) + opset + field(Model.GRAPH, graph)
