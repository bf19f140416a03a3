"""The inputs of a comparison: the user's files, and valid values for the rest."""

import ast
import operator
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from whet import Description, Dimension, InvalidArgument, TensorInfo
from whet._abi import is_float
from whet._errors import listed
from whet._tensors import Array

_MOST_SETTINGS = 4
_OPERATORS: dict[object, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    "min": min,
    "max": max,
}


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
    if size != _nearest_allowed(symbol, size):
        highest = "" if symbol.highest is None else symbol.highest
        steps = f" in steps of {symbol.step}" if symbol.step > 1 else ""
        raise InvalidArgument(
            f"--dim {symbol.name} must be one size in the range {symbol.lowest}..{highest}{steps}"
        )
    return size


def _nearest_allowed(symbol: Dimension, size: int) -> int:
    size = max(size if symbol.highest is None else min(size, symbol.highest), symbol.lowest)
    return size - (size - symbol.lowest) % symbol.step


def _choose_sizes(
    description: Description, flags: Sequence[str], given: dict[str, Array]
) -> dict[str, int]:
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
    return {
        name: _nearest_allowed(symbol, found.get(name, symbol.typical))
        for name, symbol in symbols.items()
    }


def _evaluate(formula: ast.expr, sizes: dict[str, int]) -> int:
    operation: object
    match formula:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name) | ast.Constant(str(name)):
            return sizes[name]
        case ast.BinOp(left, sign, right):
            operation, operands = type(sign), [left, right]
        case ast.UnaryOp(unary_sign, operand):
            operation, operands = type(unary_sign), [operand]
        case ast.Call(ast.Name(operation), operands):
            pass
        case _:
            raise SyntaxError(ast.unparse(formula))
    return int(_OPERATORS[operation](*(_evaluate(operand, sizes) for operand in operands)))


def _size_of(dimension: Dimension, sizes: dict[str, int]) -> int:
    if not dimension.name:
        return dimension.lowest
    if dimension.name in sizes:
        return sizes[dimension.name]
    try:
        return max(_evaluate(ast.parse(dimension.name, mode="eval").body, sizes), 0)
    except (SyntaxError, KeyError):
        raise InvalidArgument(f"cannot work out {dimension.name}; give every --input") from None


def _make_up(info: TensorInfo, sizes: dict[str, int], random: np.random.Generator) -> Array:
    shape = [_size_of(dimension, sizes) for dimension in info.dimensions]
    if not info.values and len(shape) <= 1 and sum(shape) <= _MOST_SETTINGS:
        return np.ones(shape, info.dtype)  # It may hold counts or scales, which 0 would spoil.
    if is_float(info.dtype):
        lowest, highest = info.values or (-1, 1)
        return random.uniform(lowest, highest, shape).astype(info.dtype)
    if info.values:
        lowest, highest = info.values
        return random.integers(int(lowest), int(highest), shape, info.dtype, endpoint=True)
    array = random.integers(0, 1, shape, info.dtype, endpoint=True)
    if array.ndim:
        array[..., :1] = 1  # It may be a mask, which must leave something in each row.
    return array


def gather_inputs(
    description: Description, input_flags: Sequence[str], dim_flags: Sequence[str]
) -> tuple[dict[str, Array], list[str]]:
    """Every input, and the names of those that were made up."""
    infos = {info.name: info for info in description.inputs}
    files = _assignments("--input", input_flags, list(infos))
    given = {name: _read_array(path, infos[name]) for name, path in files.items()}
    sizes = _choose_sizes(description, dim_flags, given)
    random = np.random.default_rng(0)
    inputs = {
        info.name: given[info.name] if info.name in given else _make_up(info, sizes, random)
        for info in description.inputs
    }
    return inputs, [name for name in inputs if name not in given]
