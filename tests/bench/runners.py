"""Whet's libraries and the peers, called in this process with nothing allocated per call."""

import ctypes as c
import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tests.cli import ROOT, Arrays, run_peer
from whet import Model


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


def whet_runner(library: Model, inputs: Arrays) -> Runner:
    binding = library.bind({name: aligned_copy(array) for name, array in inputs.items()})
    binding.run()
    return Runner(binding.run, dict(binding.outputs))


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
