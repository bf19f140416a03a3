"""What a compiled model says about itself, copied out of the library."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from whet import _abi

_ONNX_TYPE_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class Dimension:
    name: str  # A symbol, a formula such as "past + seq", or "" for a fixed size.
    lowest: int
    highest: int | None  # None if there is no upper end.
    typical: int  # The typical sizes of all dimensions agree with each other.
    step: int = 1  # At most every so many sizes from the lowest are allowed.


@dataclass(frozen=True)
class TensorInfo:
    """An input, output or weight. `name`, `type` and `shape` are as in ONNX Runtime."""

    name: str
    dtype: np.dtype[Any]
    dimensions: tuple[Dimension, ...]
    # The lowest and highest values that are valid, as for token ids, if the model says.
    values: tuple[float, float] | None
    sized_by_run: bool = False  # Whether it is an output whose shape depends on the inputs' values.

    @property
    def type(self) -> str:
        return f"tensor({_ONNX_TYPE_NAMES.get(self.dtype.name, self.dtype.name)})"

    @property
    def shape(self) -> list[int | str]:
        return [dimension.name or dimension.lowest for dimension in self.dimensions]

    def __repr__(self) -> str:
        return f"TensorInfo(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass(frozen=True)
class Description:
    name: str
    whet_version: str
    target: str
    threads: int  # The number that the model was compiled for.
    graph_hash: str  # SHA-256 of the computation, without tensor names or weight values.
    model_hash: str  # SHA-256 of that and the baked weights.
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    weights: tuple[TensorInfo, ...]  # Empty if they are baked in.
    symbols: tuple[Dimension, ...]  # The sizes that are left to run time.


def _dimension(struct: _abi.Dimension) -> Dimension:
    return Dimension(
        name=_abi.text(struct.name),
        lowest=struct.lowest,
        highest=None if struct.highest == _abi.NO_UPPER_END else struct.highest,
        typical=struct.typical,
        step=_abi.later_field(struct, "step") or 1,
    )


def _dimensions(pointers: Any, count: int) -> tuple[Dimension, ...]:
    return tuple(_dimension(pointer.contents) for pointer in pointers[:count])


def _tensor(info: _abi.TensorInfo) -> TensorInfo:
    values = (info.lowest_value, info.highest_value)
    return TensorInfo(
        name=_abi.text(info.name),
        dtype=_abi.dtype_of(info.type),
        dimensions=_dimensions(info.dimensions, info.rank),
        values=values if all(map(math.isfinite, values)) else None,
        sized_by_run=bool(_abi.later_field(info, "sized_by_run")),
    )


def read_description(descriptor: _abi.Descriptor) -> Description | None:
    """None if the library is from a later Whet, with an interface or a type unknown to this."""
    if descriptor.abi_version != _abi.VERSION:
        return None
    groups = [
        [pointer.contents for pointer in pointers[:count]]
        for pointers, count in (
            (descriptor.inputs, descriptor.input_count),
            (descriptor.outputs, descriptor.output_count),
            (descriptor.weights, descriptor.weight_count),
        )
    ]
    if any(info.type not in _abi.TYPE_NAMES for group in groups for info in group):
        return None
    inputs, outputs, weights = (tuple(map(_tensor, group)) for group in groups)
    return Description(
        name=_abi.text(descriptor.name),
        whet_version=_abi.text(descriptor.whet_version),
        target=_abi.text(descriptor.target),
        threads=descriptor.threads,
        graph_hash=_abi.text(descriptor.graph_hash),
        model_hash=_abi.text(descriptor.model_hash),
        inputs=inputs,
        outputs=outputs,
        weights=weights,
        symbols=_dimensions(descriptor.symbols, descriptor.symbol_count),
    )
