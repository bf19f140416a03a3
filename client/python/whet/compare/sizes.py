"""The shapes of made-up inputs. A library does not list its conditions, so we try sizes on it."""

import ast
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from whet import Dimension, InvalidArgument, TensorInfo

Sizes = dict[str, int]

_FARTHEST_STEPS = 4096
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


def nearest_allowed(symbol: Dimension, size: int) -> int:
    size = max(size if symbol.highest is None else min(size, symbol.highest), symbol.lowest)
    return size - (size - symbol.lowest) % symbol.step


def _evaluate(formula: ast.expr, sizes: Sizes) -> int:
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


def _size_of(dimension: Dimension, sizes: Sizes) -> int:
    if not dimension.name:
        return dimension.lowest
    if dimension.name in sizes:
        return sizes[dimension.name]
    try:
        return max(_evaluate(ast.parse(dimension.name, mode="eval").body, sizes), 0)
    except (SyntaxError, KeyError):
        raise InvalidArgument(f"cannot work out {dimension.name}; give every --input") from None


def shape_at(info: TensorInfo, sizes: Sizes) -> tuple[int, ...]:
    return tuple(_size_of(dimension, sizes) for dimension in info.dimensions)


def _combinations(sizes: Sequence[int]) -> list[int]:
    """The sizes, and what a tie between two of them and a third would make the third."""
    pairs = list(itertools.permutations(sizes, 2))
    sums = [size for a, b in pairs for size in (a + b, a - b)]
    products = [size for a, b in pairs if b for size in (a * b, a // b)]
    return list(dict.fromkeys([*sizes, *sums, *products]))


def candidates(symbols: Sequence[Dimension], chosen: Sizes) -> Iterator[Sizes]:
    """Sizes for all symbols that keep the chosen ones: the typical sizes, and then less likely."""
    free = [symbol for symbol in symbols if symbol.name not in chosen]
    typical = chosen | {symbol.name: symbol.typical for symbol in free}
    # Two sizes that must be equal have the same typical one.
    twins = {symbol.typical: chosen[symbol.name] for symbol in symbols if symbol.name in chosen}
    following = chosen | {s.name: nearest_allowed(s, twins.get(s.typical, s.typical)) for s in free}
    # An empty input meets many conditions, and is not worth timing.
    small = chosen | {s.name: s.lowest or nearest_allowed(s, s.step) for s in free}
    starts = [dict(each) for each in dict.fromkeys(tuple(s.items()) for s in (typical, following))]
    yield from starts

    # A size that is the sum of others is the first to give way. Twins also move together.
    free.sort(key=operator.attrgetter("typical"), reverse=True)
    groups = [[symbol] for symbol in free]
    by_size = (list(group) for _, group in itertools.groupby(free, operator.attrgetter("typical")))
    groups += [group for group in by_size if len(group) > 1]

    def moved(start: Sizes, group: list[Dimension], sizes: Sequence[int]) -> Iterator[Sizes]:
        for size in sizes:
            if size > 0 and all(nearest_allowed(symbol, size) == size for symbol in group):
                yield start | {symbol.name: size for symbol in group}

    starts += [small] if small not in starts else []
    for start, group in itertools.product(starts, groups):
        yield from moved(start, group, _combinations(list(start.values())))
    for steps, start, group in itertools.product(range(1, _FARTHEST_STEPS), starts, groups):
        size, distance = start[group[0].name], steps * group[0].step
        yield from moved(start, group, (size - distance, size + distance))
