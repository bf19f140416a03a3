"""oneDNN 3 through its C interface, with weights and images put ahead in the layouts it prefers."""

import contextlib
import ctypes as c
import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.bench.environment import CONDA_LIBRARIES, WHEEL_LIBRARIES
from tests.bench.kernels import Convolution, Dense
from tests.bench.runners import Runner, address, aligned, aligned_copy

# From dnnl_types.h.
CPU, IN_ORDER, F32, ANY_LAYOUT, INFERENCE, AUTOMATIC_ALGORITHM = 1, 1, 3, 1, 96, 3
SOURCE, DESTINATION, WEIGHTS = 1, 17, 33
QUERY_IMPLEMENTATION = 8
QUERY_LAYOUT = {SOURCE: 129, WEIGHTS: 131, DESTINATION: 133}
ALLOCATE = c.c_void_p(-1)
MAX_RANK = 12

Handle = c.c_void_p


class Argument(c.Structure):
    _fields_ = (("role", c.c_int), ("memory", Handle))


@functools.cache
def library() -> c.CDLL:
    folder = CONDA_LIBRARIES if CONDA_LIBRARIES.exists() else WHEEL_LIBRARIES
    dnnl = c.CDLL(str(folder / "libdnnl.so.3"))
    dnnl.dnnl_version.restype = c.POINTER(c.c_int)
    dnnl.dnnl_primitive_desc_query_md.restype = Handle
    return dnnl


def version() -> str:
    return ".".join(map(str, library().dnnl_version()[:3]))


def call(function: str, *arguments: object) -> None:
    if status := getattr(library(), f"dnnl_{function}")(*arguments):
        raise RuntimeError(f"dnnl_{function} fails with status {status}")


def sizes(values: Sequence[int]) -> object:
    return (c.c_int64 * MAX_RANK)(*values)


class Operation:
    """One primitive. `arrays` are its arguments by role, with their axes in oneDNN's order."""

    def __init__(self, arrays: dict[int, NDArray[Any]], threads: int) -> None:
        library().omp_set_num_threads(threads)
        self.arrays = arrays
        self.handles = contextlib.ExitStack()
        weakref.finalize(self, self.handles.close)
        self.engine = self.create("engine", "engine_create", CPU, c.c_size_t(0))
        self.stream = self.create("stream", "stream_create", self.engine, IN_ORDER)

    def create(self, kind: str, function: str, *arguments: object) -> Handle:
        handle = Handle()
        call(function, c.byref(handle), *arguments)
        self.handles.callback(call, f"{kind}_destroy", handle)
        return handle

    def layout(self, role: int, free: bool) -> Handle:
        """That of the array, or if `free`, whichever oneDNN likes."""
        array = self.arrays[role]
        strides = sizes([stride // array.itemsize for stride in array.strides])
        function, how = ("tag", ANY_LAYOUT) if free else ("strides", strides)
        shape = (array.ndim, sizes(array.shape), F32)
        return self.create("memory_desc", f"memory_desc_create_with_{function}", *shape, how)

    def describe(self, primitive: str, *arguments: object) -> Handle:
        """With no attributes, so that all arithmetic is f32."""
        return self.create("primitive_desc", f"{primitive}_primitive_desc_create", *arguments, None)

    def memory(self, layout: Handle, data: Handle = ALLOCATE) -> Handle:
        return self.create("memory", "memory_create", layout, self.engine, data)

    def bind(self, description: Handle, memories: dict[int, Handle]) -> tuple[object, ...]:
        """The arguments of dnnl_primitive_execute, which on a CPU returns when it is done."""
        primitive = self.create("primitive", "primitive_create", description)
        arguments = (Argument * len(memories))(*(Argument(*item) for item in memories.items()))
        return primitive, self.stream, len(memories), arguments

    def reorder(self, source: tuple[Handle, Handle], destination: tuple[Handle, Handle]) -> None:
        """Each is a layout and a memory that has it."""
        description = self.describe("reorder", source[0], self.engine, destination[0], self.engine)
        memories = {SOURCE: source[1], DESTINATION: destination[1]}
        call("primitive_execute", *self.bind(description, memories))

    def prepare(self, description: Handle, y: NDArray[Any]) -> tuple[str, Runner]:
        """Gives the implementation's name too. `y` is the destination, with the caller's axes."""
        ours, theirs = {}, {}
        for role, array in self.arrays.items():
            plain = self.layout(role, free=False)
            best = Handle(
                library().dnnl_primitive_desc_query_md(description, QUERY_LAYOUT[role], 0)
            )
            ours[role] = plain, self.memory(plain, address(array))
            theirs[role] = best, self.memory(best)
            self.reorder(ours[role], theirs[role])
        arguments = self.bind(description, {role: memory for role, (_, memory) in theirs.items()})
        call("primitive_execute", *arguments)
        self.reorder(theirs[DESTINATION], ours[DESTINATION])

        name = c.c_char_p()
        call("primitive_desc_query", description, QUERY_IMPLEMENTATION, 0, c.byref(name))
        run = functools.partial(library().dnnl_primitive_execute, *arguments)
        run.owner = self  # type: ignore[attr-defined]
        return (name.value or b"").decode(), Runner(run, {"y": y})


def dense_ways(kernel: Dense, threads: int) -> dict[str, Runner]:
    """It has two primitives for a dense layer, and either may be the faster."""
    ways = {}
    for primitive, w, kind in (
        ("matmul", kernel.w, ()),
        ("inner_product_forward", kernel.w.T, (INFERENCE,)),
    ):
        y = aligned(kernel.shapes[2], np.float32)
        operation = Operation({SOURCE: aligned_copy(kernel.x), WEIGHTS: w, DESTINATION: y}, threads)
        x, weights, result = (operation.layout(role, role == WEIGHTS) for role in operation.arrays)
        description = operation.describe(
            primitive, operation.engine, *kind, x, weights, None, result
        )
        ways[primitive.removesuffix("_forward")] = operation.prepare(description, y)[1]
    return ways


def convolution_ways(kernel: Convolution, threads: int) -> dict[str, Runner]:
    """In the layouts that it chooses, and with channels last if that brings another kernel."""
    ways: dict[str, Runner] = {}
    for free in (True, False):
        y = aligned(kernel.shapes[2], np.float32)
        arrays = {
            SOURCE: kernel.x.transpose(0, 3, 1, 2),
            WEIGHTS: kernel.w.transpose(3, 2, 0, 1),
            DESTINATION: y.transpose(0, 3, 1, 2),
        }
        operation = Operation(arrays, threads)
        x, weights, result = (operation.layout(role, free or role == WEIGHTS) for role in arrays)
        strides, dilations, padding = (sizes([n, n]) for n in (kernel.stride, 0, kernel.padding))
        description = operation.describe(
            "convolution_forward",
            *(operation.engine, INFERENCE, AUTOMATIC_ALGORITHM, x, weights, None, result),
            *(strides, dilations, padding, padding),
        )
        ways.setdefault(*operation.prepare(description, y))
    return ways
