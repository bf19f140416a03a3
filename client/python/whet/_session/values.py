"""The things that ONNX Runtime takes and gives, besides plain arrays."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from whet import _abi
from whet._errors import InvalidArgument, listed
from whet._session import runtime

if TYPE_CHECKING:
    from whet._tensors import Array


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as the model's file declares it."""

    name: str
    type: str
    _shape: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        return list(self._shape)  # Programs fill in the free sizes of what they get.

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


def node_args(declared: Sequence[Mapping[str, Any]], sizes: Mapping[str, int]) -> list[NodeArg]:
    return [
        NodeArg(info["name"], info["type"], tuple(sizes.get(size, size) for size in info["shape"]))
        for info in declared
    ]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """From NumPy's type or ONNX's number."""
    if not isinstance(element_type, int):
        dtype: np.dtype[Any] = np.dtype(element_type)
        return dtype
    if element_type not in _abi.TYPE_NAMES:
        raise InvalidArgument(f"Whet has no tensors of ONNX's type {element_type}")
    return _abi.dtype_of(element_type)


def array_at(address: int, shape: Sequence[int], dtype: np.dtype[Any], owner: Any = None) -> Array:
    """An array in someone else's memory. It keeps `owner` alive."""
    size = math.prod(shape) * dtype.itemsize
    if size <= 0:
        return np.empty(shape, dtype)
    if not address:
        raise InvalidArgument("the buffer's address is null")
    memory: Any = (ctypes.c_char * size).from_address(address)
    memory.owner = owner
    return np.ndarray(shape, dtype, memory)


class Value:
    """What a binding gives in place of an OrtValue where ONNX Runtime is not installed."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def element_type(self) -> int:
        return _abi.TYPE_CODES[self._array.dtype.name]

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True


def is_ort_value(value: object) -> bool:
    return hasattr(value, "is_tensor") and hasattr(value, "data_ptr")


def view_of(value: Any) -> Array:
    """The memory of an OrtValue."""
    if not value.is_tensor() or value.device_name().lower() != "cpu":
        raise InvalidArgument("an OrtValue must be a tensor on the CPU")
    return array_at(value.data_ptr(), value.shape(), dtype_of(value.element_type()), value)


def to_ort_value(array: Array) -> Any:
    onnxruntime = runtime.module()
    if onnxruntime is None:
        return Value(array)
    # One that only pointed to `array` would not keep it alive for what its `numpy()` gives.
    kind = _abi.TYPE_CODES["bfloat16"] if array.dtype.name == "bfloat16" else array.dtype.type
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, kind)
    view_of(value)[...] = array
    return value


class Malformed(InvalidArgument):
    """The names or types of a call are wrong, for ONNX Runtime as for Whet."""


class WrongArgument(Malformed, TypeError):  # noqa: N818
    """An argument of `run` is not the list or the dict that it must be."""


class NotATensor(Malformed, RuntimeError):  # noqa: N818
    """An input cannot be read as an array. ONNX Runtime raises RuntimeError for that."""


def arrange(
    feed: Mapping[str, Any], dtypes: Mapping[str, np.dtype[Any]], initializers: Sequence[NodeArg]
) -> dict[str, Array]:
    """A plain array of the right type for each input, from all that ONNX Runtime accepts."""
    if not hasattr(feed, "items"):
        raise WrongArgument(f"inputs must be a dict by name, not {type(feed).__name__}")
    given = {name: value for name, value in feed.items() if value is not None}
    if given.keys() != dtypes.keys():
        if missing := [name for name in dtypes if name not in given]:
            raise Malformed(f"missing input {listed(missing)}; the feed has {listed(given)}")
        extra = [name for name in given if name not in dtypes]
        if unknown := [name for name in extra if all(name != it.name for it in initializers)]:
            raise Malformed(f"the model has no input {listed(unknown)}; it has {listed(dtypes)}")
        raise InvalidArgument(f"{listed(extra)} has an initializer, which Whet has compiled in")
    return {name: as_array(name, value, dtypes[name]) for name, value in given.items()}


def as_array(name: str, value: Any, dtype: np.dtype[Any]) -> Array:
    if isinstance(value, list):
        try:
            array = np.array(value, dtype)
        except (OverflowError, TypeError, ValueError) as error:
            raise NotATensor(f"input {name!r} is not a list of {dtype}: {error}") from None
    elif isinstance(value, np.ndarray):
        array = np.asarray(value)
    elif is_ort_value(value):
        array = view_of(value)
    else:
        kind = type(value).__name__
        raise NotATensor(f"input {name!r} must be an array, a list or an OrtValue, not {kind}")
    if array.ndim > _abi.MAX_RANK:
        raise InvalidArgument(f"input {name!r} has {array.ndim} axes, which is too many")
    if array.dtype == dtype:
        return array
    if array.dtype.newbyteorder() == dtype:
        return array.astype(dtype)
    raise Malformed(f"input {name!r} has the wrong type: {array.dtype}, but must be {dtype}")
