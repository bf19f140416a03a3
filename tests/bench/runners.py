"""Computations that are called in this process, with nothing allocated per call."""

import ctypes as c
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tests.bench.environment import machine_library
from tests.cli import Arrays, run_peer
from whet import Model


@dataclass(frozen=True)
class Runner:
    """A computation on fixed inputs. `outputs` holds the results of a run."""

    run: Callable[[], object]
    outputs: Arrays


@dataclass(frozen=True)
class Peak(Runner):
    """A loop of nothing but multiply-adds."""

    operations: float  # Of one run.


def peak_runner(threads: int, avx2: bool) -> Peak:
    run = functools.partial(machine_library().RunFmaLoop, threads, avx2)
    return Peak(run, {}, run())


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


def address(array: NDArray[Any]) -> c.c_void_p:
    """For a foreign call. It keeps the array alive."""
    return array.ctypes.data_as(c.c_void_p)
