"""Between NumPy's arrays and the C interface's tensors."""

import ctypes as c
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from whet import _abi
from whet._description import TensorInfo
from whet._errors import InvalidArgument, listed

Array = NDArray[Any]

_BYTE = np.dtype(np.uint8)
_PYTHON_VALUES = (list, tuple, bool, int, float)


def address_of(array: Array) -> int:
    try:
        # Several times as quick as `array.ctypes`, but not for arrays that are read-only or empty.
        return c.addressof(c.c_char.from_buffer(array.data))
    except (TypeError, ValueError):
        return array.ctypes.data


def allocate(shape: Sequence[int], dtype: np.dtype[Any] = _BYTE) -> tuple[Array, int]:
    """An uninitialised array that starts on a cache line, and its address."""
    memory = np.empty(math.prod(shape) * dtype.itemsize + _abi.ALIGNMENT, _BYTE)
    address = address_of(memory)
    offset = -address % _abi.ALIGNMENT
    return np.ndarray(shape, dtype, memory, offset), address + offset


def _from_python(role: str, info: TensorInfo, value: ArrayLike) -> Array:
    """Python's numbers have no width, so they take the model's if that loses no meaning."""
    try:
        exact = np.asarray(value)
    except ValueError as error:
        raise InvalidArgument(f"{role} {info.name!r} is not an array: {error}") from None
    rounds = info.dtype.kind not in "biu"
    if exact.dtype.kind in ("biuf" if rounds else "biu") or exact.size == 0:
        array = exact.astype(info.dtype, copy=False)
        if rounds or np.array_equal(array, exact):
            return array
    elif info.dtype == np.uint64:
        # NumPy makes floats of a list that has integers on both sides of 2**63.
        numbers = np.asarray(value, object)
        if all(type(number) is int and 0 <= number < 2**64 for number in numbers.flat):
            return numbers.astype(np.uint64)
    raise InvalidArgument(f"{role} {info.name!r} has values that are not {info.dtype}")


def _as_array(role: str, info: TensorInfo, value: ArrayLike) -> Array:
    array = _from_python(role, info, value) if type(value) in _PYTHON_VALUES else np.asarray(value)
    if array.dtype != info.dtype:
        raise InvalidArgument(
            f"{role} {info.name!r} has the wrong type: {array.dtype}, but must be {info.dtype}"
        )
    if array.ndim != len(info.dimensions):
        raise InvalidArgument(
            f"{role} {info.name!r} has the wrong shape: {list(array.shape)}, "
            f"but must be [{', '.join(map(str, info.shape))}]"
        )
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def arrange(role: str, infos: Sequence[TensorInfo], given: Mapping[str, ArrayLike]) -> list[Array]:
    """The arrays in the model's order, each copied only if it is not dense and aligned."""
    if type(given) is not dict and not isinstance(given, Mapping):
        raise InvalidArgument(f"{role}s must be a dict by name, not {type(given).__name__}")
    if len(given) == len(infos):
        try:
            return [_as_array(role, info, given[info.name]) for info in infos]
        except KeyError:
            pass
    names = [info.name for info in infos]
    if unknown := [name for name in given if name not in names]:
        raise InvalidArgument(f"the model has no {role} {listed(unknown)}; it has {listed(names)}")
    raise InvalidArgument(f"missing {role} {listed(name for name in names if name not in given)}")


class Tensors:
    """A C array of whet_tensor. It keeps no array alive."""

    def __init__(self, infos: Sequence[TensorInfo]) -> None:
        array = (_abi.Tensor * len(infos))()
        self.arguments = (array, c.c_size_t(len(infos)))
        self.each: list[_abi.Tensor] = list(array)
        for tensor, info in zip(self.each, infos, strict=True):
            tensor.struct_size = c.sizeof(_abi.Tensor)
            tensor.type = _abi.TYPE_CODES[info.dtype.name]
            tensor.rank = len(info.dimensions)

    def set_shapes(self, arrays: Sequence[Array]) -> None:
        for tensor, array in zip(self.each, arrays, strict=True):
            tensor.shape[: array.ndim] = array.shape
            tensor.bytes = array.nbytes

    def set_data(self, arrays: Sequence[Array]) -> None:
        for index, tensor in enumerate(self.each):
            tensor.data = address_of(arrays[index])
