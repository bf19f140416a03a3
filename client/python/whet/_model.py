"""Models, and the ways to run them."""

import ctypes as c
import functools
import operator
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

import numpy as np
from numpy.typing import ArrayLike

from whet import _abi
from whet._description import Description, TensorInfo
from whet._errors import InvalidArgument, listed
from whet._library import Library
from whet._tensors import Array, Tensors, address_of, allocate, arrange

FilePath = str | os.PathLike[str]

_MOST_THREADS, _MOST_OF_A_LIMIT = 2**31 - 1, 2**63 - 1


class _Context:
    """The memory of a run, and its arguments. For one thread at a time."""

    def __init__(self, library: Library, model: c.c_void_p) -> None:
        handle = c.c_void_p()
        _abi.check(library.function("context_create")(model, c.byref(handle)))
        library.undo.callback(library.function("context_destroy"), handle)
        self._library = library
        self._inputs = Tensors(library.description.inputs)
        self._outputs = Tensors(library.description.outputs)
        self._arguments = (handle, *self._inputs.arguments, *self._outputs.arguments)
        self._run = functools.partial(library.function("run"), *self._arguments)
        self._infer = library.function("output_shapes")
        self._input_shapes: list[tuple[int, ...]] | None = None
        self._output_shapes: list[list[int]] = []
        # The positions of the outputs that a run leaves in the context, for `fetch`.
        self.late = [i for i, info in enumerate(library.description.outputs) if info.sized_by_run]
        if self.late:  # Older libraries have neither such outputs nor this function.
            self._fetch = functools.partial(library.function("fetch_output"), handle)

    def prepare(self, inputs: list[Array]) -> list[Array]:
        """Allocates outputs, leaving the late ones empty.

        The caller keeps them and the inputs alive while it calls `run`.
        """
        shapes = [array.shape for array in inputs]
        if shapes != self._input_shapes:
            self._input_shapes = None
            self._inputs.set_shapes(inputs)
            _abi.check(self._infer(*self._arguments))
            self._output_shapes = [tensor.shape[: tensor.rank] for tensor in self._outputs.each]
            for index in self.late:
                self._output_shapes[index] = [0] * len(self._output_shapes[index])
            self._input_shapes = shapes
        self._inputs.set_data(inputs)
        outputs = []
        for index, info in enumerate(self._library.description.outputs):
            array, self._outputs.each[index].data = allocate(self._output_shapes[index], info.dtype)
            outputs.append(array)
        for index in self.late:
            self._outputs.each[index].data = None
        return outputs

    def run(self) -> None:
        if (status := self._run()).code:
            _abi.check(status)

    def fetch(self, index: int) -> Array:
        """A new array with a late output of the last run."""
        tensor = _abi.Tensor.from_buffer_copy(self._outputs.each[index])
        dtype = self._library.description.outputs[index].dtype
        array, tensor.data = allocate(tensor.shape[: tensor.rank], dtype)
        _abi.check(self._fetch(index, c.byref(tensor)))
        return array


class Binding:
    """A model on fixed arrays, from `Model.bind`. Calls from several threads take turns.

    Write new values into the arrays of `inputs`, call `run`, and read those of `outputs`.
    """

    def __init__(
        self, context: _Context, inputs: dict[str, Array], outputs: dict[str, Array]
    ) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._inputs, self._outputs = inputs, outputs
        self._late = [(name, index) for index, name in enumerate(outputs) if index in context.late]

    @property
    def inputs(self) -> Mapping[str, Array]:
        return MappingProxyType(self._inputs)

    @property
    def outputs(self) -> Mapping[str, Array]:
        return MappingProxyType(self._outputs)

    def run(self) -> None:
        """Overwrites the outputs. Only those that are `sized_by_run` get new arrays."""
        with self._lock:
            self._context.run()
            for name, index in self._late:
                self._outputs[name] = self._context.fetch(index)


def _map_file(path: Path) -> Array:
    if path.stat().st_size == 0:
        raise InvalidArgument(f"{path} is empty")
    return np.memmap(path, np.uint8, "r")


def _prepack(library: Library, options: _abi.Options, weights: Mapping[str, ArrayLike]) -> Array:
    arrays = arrange("weight", library.description.weights, weights)
    tensors = Tensors(library.description.weights)
    tensors.set_shapes(arrays)
    tensors.set_data(arrays)
    packed, address = allocate([library.packed_bytes])
    prepack = library.function("prepack")
    _abi.check(prepack(c.byref(options), *tensors.arguments, address, packed.size))
    return packed


def _packed_weights(
    library: Library, options: _abi.Options, weights: FilePath | Mapping[str, ArrayLike] | None
) -> Array | None:
    if library.packed_bytes == 0:
        if weights is None:
            return None
        raise InvalidArgument(
            f"{library.path} has its weights baked in; compile it with --weights runtime"
        )
    if isinstance(weights, str | os.PathLike):
        return _map_file(Path(weights))
    if weights is None and library.description.weights:
        raise InvalidArgument(
            f"{library.path} has no weights baked in: give as `weights` a file from `whet pack`, "
            f"or arrays for {listed(info.name for info in library.description.weights)}"
        )
    return _prepack(library, options, {} if weights is None else weights)


class Model:
    """A loaded model, from `load`. Any number of threads may run it at once.

    Its threads and memory are released when it, and every binding of it, is collected.
    """

    def __init__(
        self,
        library: Library,
        options: _abi.Options,
        weights: FilePath | Mapping[str, ArrayLike] | None,
        verify: bool = True,
    ) -> None:
        if not verify or not isinstance(weights, str | os.PathLike):
            options.flags = _abi.SKIP_CHECKSUM
        packed = _packed_weights(library, options, weights)
        if packed is not None:
            options.packed, options.packed_bytes = address_of(packed), packed.size
            library.undo.callback(lambda: packed)  # Outlives the model, which only points to it.
        self._handle = c.c_void_p()
        _abi.check(library.function("model_create")(c.byref(options), c.byref(self._handle)))
        library.undo.callback(library.function("model_destroy"), self._handle)
        self._library = library
        self._positions = {info.name: i for i, info in enumerate(library.description.outputs)}
        # `pop` and `append` are atomic, so there is no lock for a fork to leave held.
        self._idle = [_Context(library, self._handle)]

    @property
    def description(self) -> Description:
        return self._library.description

    def get_inputs(self) -> list[TensorInfo]:
        return list(self.description.inputs)

    def get_outputs(self) -> list[TensorInfo]:
        return list(self.description.outputs)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, ArrayLike]
    ) -> list[Array]:
        """New arrays for the named outputs, or for all of them. Releases the GIL meanwhile.

        Inputs are read in place, unless they are not C-contiguous. An array's type is never
        converted.
        """
        wanted = self._positions_of(output_names) if output_names else None
        inputs = arrange("input", self._library.description.inputs, input_feed)
        context = self._take_context()
        try:
            outputs = context.prepare(inputs)
            context.run()
            for index in context.late:
                outputs[index] = context.fetch(index)
        finally:
            self._idle.append(context)
        return outputs if wanted is None else [outputs[position] for position in wanted]

    def bind(self, input_feed: Mapping[str, Array]) -> Binding:
        """Checks the inputs and allocates the outputs once, for many runs. Does not run."""
        infos = self.description.inputs
        inputs = arrange("input", infos, input_feed)
        named = {info.name: array for info, array in zip(infos, inputs, strict=True)}
        if copied := [name for name, array in named.items() if array is not input_feed[name]]:
            raise InvalidArgument(
                f"input {listed(copied)} must be a plain, C-contiguous and aligned array, "
                "since a binding reads it in place"
            )
        context = self._take_context()
        try:
            outputs = context.prepare(inputs)
        except BaseException:
            self._idle.append(context)
            raise
        by_name = {name: outputs[position] for name, position in self._positions.items()}
        binding = Binding(context, named, by_name)
        weakref.finalize(binding, self._idle.append, context).atexit = False
        return binding

    def _take_context(self) -> _Context:
        try:
            return self._idle.pop()
        except IndexError:
            return _Context(self._library, self._handle)

    def _positions_of(self, names: Sequence[str]) -> list[int]:
        if isinstance(names, str):
            raise InvalidArgument(f"output_names must be None or a list, as in [{names!r}]")
        try:
            return [self._positions[name] for name in names]
        except KeyError as error:
            raise InvalidArgument(
                f"the model has no output {error}; it has {listed(self._positions)}"
            ) from None


def _setting(name: str, value: int | None, most: int) -> int:
    """As whet_options has it, where 0 is the default."""
    count = 0 if value is None else operator.index(value)
    if count < 0:
        raise InvalidArgument(f"{name} is negative: {count}")
    return min(count, most)


def load(
    path: FilePath,
    *,
    threads: int | None = None,
    weights: FilePath | Mapping[str, ArrayLike] | None = None,
    verify: bool = True,
    max_turns: int | None = None,
    max_context_bytes: int | None = None,
) -> Model:
    """Loads a .so from `whet compile`. That runs its code, so load only what you trust.

    threads: in place of the number that it was compiled for. Capped by CPU affinity and quota.
    weights: if they are not baked in, a file from `whet pack`, which is mapped, or arrays by name,
        which are packed now and not needed afterwards.
    verify: whether to read such a file through once, and refuse it if its checksum is wrong.
    max_turns: the most turns in one run, over all loops whose length depends on values.
    max_context_bytes: how far the memory of one run may grow.
    """
    options = _abi.Options(
        struct_size=c.sizeof(_abi.Options),
        threads=_setting("threads", threads, _MOST_THREADS),
        max_turns=_setting("max_turns", max_turns, _MOST_OF_A_LIMIT),
        max_context_bytes=_setting("max_context_bytes", max_context_bytes, _MOST_OF_A_LIMIT),
    )
    return Model(Library(Path(path)), options, weights, verify)


def describe(path: FilePath) -> Description:
    """What a .so says about itself. Needs neither its weights nor its target's CPU features."""
    return Library(Path(path)).description
