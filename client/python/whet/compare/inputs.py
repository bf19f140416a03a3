"""The inputs of a comparison: the user's files, and valid values for the rest."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from whet import Description, Dimension, Error, InvalidArgument, TensorInfo
from whet._abi import is_float
from whet._errors import listed
from whet._tensors import Array
from whet.compare.sizes import Sizes, candidates, nearest_allowed, shape_at

Inputs = dict[str, Array]

_MOST_SETTINGS = 4
_SEARCH_SECONDS = 10
_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}


@dataclass(frozen=True)
class Declared:
    """What a file says of its inputs, for a model that has no library of its own."""

    inputs: tuple[TensorInfo, ...]
    symbols: tuple[Dimension, ...]


def declared(arguments: Sequence[Any]) -> Declared:
    """From a session's `get_inputs()`. A first axis counts as a batch, and so is typically 1."""
    inputs = []
    symbols: dict[str, Dimension] = {}
    for argument in arguments:
        kind = argument.type.removeprefix("tensor(").removesuffix(")")
        try:
            dtype = np.dtype(_NUMPY_NAMES.get(kind, kind))
        except TypeError:
            raise InvalidArgument(
                f"input {argument.name!r} is a {argument.type}, which no NumPy array can hold"
            ) from None
        dimensions = []
        for axis, size in enumerate(argument.shape):
            if isinstance(size, int) and size >= 0:
                dimensions.append(Dimension("", size, size, size))
            else:
                name = size if isinstance(size, str) and size else f"{argument.name}_dim{axis}"
                typical = 1 if axis == 0 and len(argument.shape) > 1 else 128
                dimensions.append(symbols.setdefault(name, Dimension(name, 0, None, typical)))
        inputs.append(TensorInfo(argument.name, dtype, tuple(dimensions), None))
    return Declared(tuple(inputs), tuple(symbols.values()))


def _assignments(option: str, flags: Sequence[str], names: list[str]) -> dict[str, str]:
    """Splits each NAME=VALUE. Names may hold that sign too, so the longest wins."""
    values: dict[str, str] = {}
    for flag in flags:
        name = max((name for name in names if flag.startswith(f"{name}=")), key=len, default=None)
        if name is None:
            raise InvalidArgument(f"{option} {flag}: the model's names are {listed(names)}")
        if name in values:
            raise InvalidArgument(f"{option} gives {name!r} twice")
        values[name] = flag[len(name) + 1 :]
    return values


def _read_array(path: str, info: TensorInfo) -> Array:
    with Path(path).open("rb") as file:
        try:
            array = np.asarray(np.lib.format.read_array(file, allow_pickle=False), order="C")
        except ValueError as error:
            raise InvalidArgument(f"{path} is not a readable .npy file: {error}") from None
    # The format has no name for bfloat16, and says only that an element has two bytes.
    nameless = array.dtype == np.dtype("V2") and info.dtype.name == "bfloat16"
    return array.view(info.dtype) if nameless else array


def _parse_size(symbol: Dimension, text: str) -> int:
    size = int(text) if text.isdecimal() else -1
    if size != nearest_allowed(symbol, size):
        highest = "" if symbol.highest is None else symbol.highest
        steps = f" in steps of {symbol.step}" if symbol.step > 1 else ""
        raise InvalidArgument(
            f"--dim {symbol.name} must be one size in the range {symbol.lowest}..{highest}{steps}"
        )
    return size


def _chosen_sizes(
    description: Description | Declared, flags: Sequence[str], given: Inputs
) -> Sizes:
    symbols = {symbol.name: symbol for symbol in description.symbols}
    found = {}
    for info in description.inputs:
        if info.name in given:
            for dimension, size in zip(info.dimensions, given[info.name].shape, strict=False):
                if dimension.name in symbols:
                    found[dimension.name] = size
    for name, text in _assignments("--dim", flags, list(symbols)).items():
        size = _parse_size(symbols[name], text)
        if found.setdefault(name, size) != size:
            raise InvalidArgument(f"--dim {name} is {text}, but {found[name]} in an --input")
    # The model reports a size that is out of range.
    return {name: nearest_allowed(symbols[name], size) for name, size in found.items()}


def make_up(info: TensorInfo, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    if info.dtype.kind == "O":
        return random.choice(["a", "dull", "knife", "slips"], shape).astype(object)
    if not info.values and len(shape) <= 1 and sum(shape) <= _MOST_SETTINGS:
        return np.ones(shape, info.dtype)  # It may hold counts or scales, which 0 would spoil.
    if is_float(info.dtype):
        lowest, highest = info.values or (-1, 1)
        return random.uniform(lowest, highest, shape).astype(info.dtype)
    if info.values:
        lowest, highest = info.values
        return random.integers(int(lowest), int(highest), shape, info.dtype, endpoint=True)
    if info.dtype in (np.uint8, np.int8):  # Pixels, or quantised values.
        return random.integers(0, 256, shape).astype(info.dtype)
    array = random.integers(0, 1, shape, info.dtype, endpoint=True)
    if array.ndim:
        array[..., :1] = 1  # It may be a mask, which must leave something in each row.
    return array


def gather_inputs(
    description: Description | Declared,
    input_flags: Sequence[str],
    dim_flags: Sequence[str],
    run: Callable[[Inputs], object] = lambda inputs: None,
) -> tuple[Inputs, list[str]]:
    """Every input, and the names of those that were made up.

    `run` raises Error for inputs that the model refuses. Sizes that are not given then give way.
    """
    infos = {info.name: info for info in description.inputs}
    files = _assignments("--input", input_flags, list(infos))
    given = {name: _read_array(path, infos[name]) for name, path in files.items()}
    made_up = [name for name in infos if name not in given]
    refusals: dict[tuple[tuple[int, ...], ...], Error] = {}
    deadline = time.monotonic() + _SEARCH_SECONDS
    for sizes in candidates(description.symbols, _chosen_sizes(description, dim_flags, given)):
        if refusals and (not made_up or time.monotonic() > deadline):
            break
        shapes = {name: shape_at(infos[name], sizes) for name in made_up}
        if tuple(shapes.values()) in refusals:
            continue
        random = np.random.default_rng(0)
        inputs = {
            name: given[name] if name in given else make_up(info, shapes[name], random)
            for name, info in infos.items()
        }
        try:
            run(inputs)
        except Error as error:
            refusals[tuple(shapes.values())] = error.with_traceback(None)
        else:
            return inputs, made_up
    refusal = next(iter(refusals.values()))
    advice = f" (made up: {listed(made_up)}; --input and --dim change that)" if made_up else ""
    raise type(refusal)(f"{refusal}{advice}")


def more_inputs(
    description: Description | Declared, inputs: Inputs, made_up: Sequence[str], count: int
) -> list[Inputs]:
    """Up to `count` other sets of inputs, in which those that were made up have new values."""
    infos = [info for info in description.inputs if info.name in made_up]
    random = np.random.default_rng(1)
    others = (
        {info.name: make_up(info, inputs[info.name].shape, random) for info in infos}
        for _ in range(count)
    )
    return [
        inputs | other
        for other in others
        if not all(np.array_equal(array, inputs[name]) for name, array in other.items())
    ]
