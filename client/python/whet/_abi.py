"""compiler/runtime/interface.h, for ctypes. Fields that a later Whet appends are not read."""

import ctypes as c
from typing import Any

import numpy as np

from whet._errors import Error, InvalidArgument

VERSION = 1
MAX_RANK = 16
ALIGNMENT = 64
SKIP_CHECKSUM = 1
_CALLERS_FAULTS = range(1, 7)  # WHET_INVALID_ARGUMENT to WHET_WRONG_WEIGHTS.

DTYPES: dict[int, np.dtype[Any]] = {
    1: np.dtype(np.float32),
    2: np.dtype(np.uint8),
    3: np.dtype(np.int8),
    6: np.dtype(np.int32),
    7: np.dtype(np.int64),
    9: np.dtype(np.bool_),
    10: np.dtype(np.float16),
    11: np.dtype(np.float64),
}
TYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}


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
}


def text(value: bytes) -> str:
    return value.decode(errors="backslashreplace")


def check(status: Status) -> None:
    if status.code:
        raise (InvalidArgument if status.code in _CALLERS_FAULTS else Error)(text(status.message))
