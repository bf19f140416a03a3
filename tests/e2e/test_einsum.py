"""Einstein sums against NumPy, and the order in which their operands are multiplied."""

import functools
import math
import re

import numpy as np
import pytest

from tests.cli import Arrays, whet
from tests.e2e.node_model import NodeModel

SUMS = {
    "ij,jk,kl->il": "a, b, c",
    "ij,jk,kl,li->": "a, b, c, d",
    "...ij,jk,...lk": "stack, b, wide",
    "ii,ij,jk->ki": "square, a, b",
    "ij,kl->li": "a, c",
    "ij,ij,jk->k": "a, row, b",
    "ij,jk,kl,li,ij,jk,kl,li,ij,jk->ik": "a, b, c, d, a, b, c, d, a, b",
}


@pytest.mark.parametrize("kind", [np.float32, np.int32])
def test_sums_of_many_operands_agree_with_numpy(kind: type) -> None:
    model = NodeModel(
        " ".join(f'y{i} = Einsum<equation="{e}">({x})' for i, (e, x) in enumerate(SUMS.items()))
    )
    model.inputs(kind, (-2, 2), a=["n", 5], b=[5, "m"], c=["m", 3], d=[3, "n"], row=[1, 5])
    model.inputs(kind, (-2, 2), stack=[2, 1, "n", 5], wide=[3, 4, "m"], square=["n", "n"])

    def oracle(inputs: Arrays) -> Arrays:
        return {
            f"y{i}": np.asarray(
                np.einsum(e, *(inputs[name].astype(np.float64) for name in x.split(", "))), kind
            )
            for i, (e, x) in enumerate(SUMS.items())
        }

    model.check({"n": 7, "m": 2}, {"n": 1, "m": 9}, {"n": 3, "m": 0}, oracle=oracle, tolerance=1e-3)


def longest_loop(equation: str, *shapes: list[int]) -> int:
    """The most terms that any stage of the model adds up, over all its elements."""
    names = [f"x{i}" for i in range(len(shapes))]
    model = NodeModel(f'y = Einsum<equation="{equation}">({", ".join(names)})')
    model.inputs(**dict(zip(names, shapes, strict=True)))
    keys = "".join(workload["key"] for workload in whet("lookup", model.save())["workloads"])
    numbers = functools.partial(re.findall, r"\b\d+\b")
    return max(
        math.prod(map(int, numbers(shape) + re.findall(r"r\d+ < (\d+)", body)))
        for shape, body in re.findall(r"^(?:let|output) .*?: f32(\[.*?\])? = (.*)", keys, re.M)
    )


def test_no_loop_is_longer_than_the_job_needs() -> None:
    matrix = [100, 100]
    assert longest_loop("ij,jk,kl->il", matrix, matrix, matrix) == 100**3
    assert longest_loop("ij,jk,k->i", matrix, matrix, [100]) == 100**2
    assert longest_loop("i,j,ij->", [100], [100], matrix) == 100**2
    assert longest_loop("ij,kl->ik", matrix, matrix) == 100**2
    chain = ",".join(a + b for a, b in zip("acegikbdfhj", "bdfhjlcegik", strict=True))
    assert longest_loop(chain + "->al", *[matrix] * 11) == 100**3
