"""compiler/runtime/interface.h, for ctypes. Fields that a later Whet appends are not read."""

import ctypes as c
from typing import Any

import numpy as np

from whet._errors import Error, InvalidArgument

VERSION = 1
MAX_RANK = 16
ALIGNMENT = 64
SKIP_CHECKSUM = 1
NO_UPPER_END = 2**63 - 1
# WHET_INVALID_ARGUMENT to WHET_WRONG_WEIGHTS, and WHET_TOO_MANY_TURNS.
_CALLERS_FAULTS = (*range(1, 7), 10)

TYPE_NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
}
TYPE_CODES = {name: code for code, name in TYPE_NAMES.items()}


def dtype_of(code: int) -> np.dtype[Any]:
    if TYPE_NAMES[code] != "bfloat16":
        return np.dtype(TYPE_NAMES[code])
    try:
        import ml_dtypes
    except ImportError:
        raise Error(
            "the model has bfloat16 tensors, which NumPy lacks: pip install ml_dtypes"
        ) from None
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype.name == "bfloat16"


class Status(c.Structure):
    _fields_ = (("struct_size", c.c_uint32), ("code", c.c_int32), ("message", c.c_char * 504))


class Tensor(c.Structure):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("type", c.c_int32),
        ("data", c.c_void_p),
        ("bytes", c.c_uint64),
        ("rank", c.c_int32),
        ("shape", c.c_int64 * MAX_RANK),
    )


class Dimension(c.Structure):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("name", c.c_char_p),
        ("lowest", c.c_int64),
        ("highest", c.c_int64),
        ("typical", c.c_int64),
        ("step", c.c_int64),
    )


class TensorInfo(c.Structure):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("type", c.c_int32),
        ("name", c.c_char_p),
        ("rank", c.c_int32),
        ("place", c.c_int32),
        ("dimensions", c.POINTER(c.POINTER(Dimension))),
        ("max_bytes", c.c_uint64),
        ("lowest_value", c.c_double),
        ("highest_value", c.c_double),
        ("sized_by_run", c.c_int64),
    )


class Descriptor(c.Structure):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("abi_version", c.c_uint32),
        ("whet_version", c.c_char_p),
        ("name", c.c_char_p),
        ("target", c.c_char_p),
        ("graph_hash", c.c_char_p),
        ("model_hash", c.c_char_p),
        ("packed_bytes", c.c_uint64),
        ("context_bytes", c.c_uint64),
        ("threads", c.c_int32),
        ("input_count", c.c_uint32),
        ("output_count", c.c_uint32),
        ("weight_count", c.c_uint32),
        ("symbol_count", c.c_uint32),
        ("step_count", c.c_uint32),
        ("flag_count", c.c_uint32),
        ("inputs", c.POINTER(c.POINTER(TensorInfo))),
        ("outputs", c.POINTER(c.POINTER(TensorInfo))),
        ("weights", c.POINTER(c.POINTER(TensorInfo))),
        ("symbols", c.POINTER(c.POINTER(Dimension))),
    )


class Options(c.Structure):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("threads", c.c_int32),
        ("packed", c.c_void_p),
        ("packed_bytes", c.c_uint64),
        ("flags", c.c_uint64),
        ("max_turns", c.c_uint64),
        ("max_context_bytes", c.c_uint64),
    )


# ctypes releases the GIL around each call.
_POINTER = c.c_void_p
_RUN = c.CFUNCTYPE(Status, _POINTER, _POINTER, c.c_size_t, _POINTER, c.c_size_t)
PROTOTYPES = {
    "describe": c.CFUNCTYPE(Status, _POINTER),
    "prepack": c.CFUNCTYPE(Status, _POINTER, _POINTER, c.c_size_t, _POINTER, c.c_uint64),
    "model_create": c.CFUNCTYPE(Status, _POINTER, _POINTER),
    "model_destroy": c.CFUNCTYPE(Status, _POINTER),
    "context_create": c.CFUNCTYPE(Status, _POINTER, _POINTER),
    "context_destroy": c.CFUNCTYPE(Status, _POINTER),
    "output_shapes": _RUN,
    "run": _RUN,
    "fetch_output": c.CFUNCTYPE(Status, _POINTER, c.c_size_t, _POINTER),
}


def later_field(struct: c.Structure, name: str) -> int:
    """A field that the structs of older libraries lack, where it counts as 0."""
    field = getattr(type(struct), name)
    return int(getattr(struct, name)) if field.offset + field.size <= struct.struct_size else 0


def text(value: bytes) -> str:
    return value.decode(errors="backslashreplace")


def check(status: Status) -> None:
    if status.code:
        raise (InvalidArgument if status.code in _CALLERS_FAULTS else Error)(text(status.message))
