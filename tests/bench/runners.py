"""Whet's libraries and the peers, called in this process with nothing allocated per call."""

import ctypes as c
import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tests.cli import ROOT, Arrays, run_peer

# By their numbers in the C interface.
TYPE_NUMBERS = {"float32": 1, "int64": 7}


@dataclass(frozen=True)
class Runner:
    """A computation on fixed inputs. `outputs` holds the results of the latest run."""

    run: Callable[[], object]
    outputs: Arrays


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that start on a cache line, as any runtime's own buffers do."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy


class Status(c.Structure):
    _fields_ = (("struct_size", c.c_uint32), ("code", c.c_int32), ("message", c.c_char * 504))


class Tensor(c.Structure):
    _fields_ = (
        ("struct_size", c.c_uint32),
        ("type", c.c_int32),
        ("data", c.c_void_p),
        ("bytes", c.c_uint64),
        ("rank", c.c_int32),
        ("shape", c.c_int64 * 16),
    )


def tensors(arrays: list[NDArray[Any]]) -> Any:
    described = (Tensor * len(arrays))()
    for tensor, array in zip(described, arrays, strict=True):
        tensor.struct_size = c.sizeof(Tensor)
        tensor.type = TYPE_NUMBERS[array.dtype.name]
        tensor.data, tensor.bytes, tensor.rank = array.ctypes.data, array.nbytes, array.ndim
        tensor.shape[: array.ndim] = array.shape
    described.keep_alive = arrays  # type: ignore[attr-defined]
    return described


class Library:
    """A compiled model with baked weights. It stays loaded, so no two may have the same path."""

    def __init__(self, path: Path) -> None:
        self.code, self.prefix = c.CDLL(str(path)), path.stem
        model, self.context = c.c_void_p(), c.c_void_p()
        self.call("model_create", None, c.byref(model))
        self.call("context_create", model, c.byref(self.context))

    def function(self, name: str) -> Any:
        function = self.code[f"{self.prefix}_{name}"]
        function.restype = Status
        return function

    def call(self, name: str, *arguments: object) -> None:
        status = self.function(name)(*arguments)
        if status.code != 0:
            raise RuntimeError(f"{self.prefix}_{name}: {status.message.decode()}")

    def runner(self, inputs: Arrays, like: Arrays) -> Runner:
        """Both are in the model's order. The outputs have the names and shapes of `like`."""
        outputs = {name: aligned(array.shape, array.dtype) for name, array in like.items()}
        arguments = (
            self.context,
            tensors([aligned_copy(array) for array in inputs.values()]),
            c.c_size_t(len(inputs)),
            tensors(list(outputs.values())),
            c.c_size_t(len(outputs)),
        )
        self.call("run", *arguments)
        return Runner(functools.partial(self.function("run"), *arguments), outputs)


def onnxruntime_runner(session: Any, inputs: Arrays) -> Runner:
    outputs = {name: aligned_copy(array) for name, array in run_peer(session, inputs).items()}
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, aligned_copy(array))
    for name, array in outputs.items():
        binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    return Runner(functools.partial(session.run_with_iobinding, binding), outputs)


def onednn_peer() -> c.CDLL:
    return c.CDLL(str(ROOT / "build/tests/bench/libonednn_peer.so"))


def onednn_version() -> str:
    version = onednn_peer().dnnl_version
    version.restype = c.POINTER(c.c_int)
    return ".".join(map(str, version()[:3]))


def onednn_runner(x: NDArray[Any], w: NDArray[Any], threads: int, inner_product: bool) -> Runner:
    peer = onednn_peer()
    peer.omp_set_num_threads(threads)
    peer.DenseCreate.restype = c.c_void_p
    arrays = [aligned_copy(x), aligned_copy(w), aligned((len(x), w.shape[1]), np.float32)]
    sizes = [c.c_int64(size) for size in (*x.shape, w.shape[1])]
    pointers = [array.ctypes.data_as(c.c_void_p) for array in arrays]
    dense = c.c_void_p(peer.DenseCreate(c.c_bool(inner_product), *sizes, *pointers))
    runner = Runner(functools.partial(peer.DenseRun, dense), {"y": arrays[2]})
    weakref.finalize(runner.run, lambda _arrays: peer.DenseDestroy(dense), arrays)
    runner.run()
    return runner
