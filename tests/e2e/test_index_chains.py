"""Chains of operators that only move elements give the right ones, however long they are."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.cli import run_library
from tests.e2e.onnx_text import compile_model, compute, save_model


def chain(shape, link, count, weights):
    """`link` makes OUT from IN, and has # in the names of its other tensors."""
    names = ["x", *(f"t{i}" for i in range(1, count)), "y"]
    nodes = " ".join(
        link.replace("IN", names[i]).replace("OUT", names[i + 1]).replace("#", str(i))
        for i in range(count)
    )
    arrays = {name: np.array(value) for name, value in weights.items()}
    return save_model(f"(float{list(shape)} x) => (float[] y) {{ {nodes} }}", arrays)


def assert_moves_as_the_standard_says(model, shape):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    want = ReferenceEvaluator(str(model)).run(None, {"x": x})[0]
    np.testing.assert_array_equal(compute(model, x), want)


SHUFFLE = "a# = Reshape(IN, cut) b# = Transpose<perm = [1, 0, 2]>(a#) OUT = Reshape(b#, whole)"


@pytest.mark.parametrize(
    ("groups", "size", "count"), [(7, 1000, 6), (7, 1000, 30), (3, 8, 30), (2, 99991, 12)]
)
def test_channel_shuffles(groups, size, count):
    shape = (groups * size, 2)
    model = chain(shape, SHUFFLE, count, {"cut": [groups, size, 2], "whole": shape})
    assert_moves_as_the_standard_says(model, shape)


LINKS = {
    "blocks": (
        (1, 12, 10, 14),
        "a# = DepthToSpace<blocksize = 2>(IN) b# = Transpose<perm = [0, 1, 3, 2]>(a#) "
        "OUT = Reshape(b#, whole)",
        {"whole": [1, 12, 10, 14]},
    ),
    "strides": (
        (10007,),
        "a# = Tile(IN, times) OUT = Slice(a#, start, end, axis, times)",
        {"times": [101], "start": [5], "end": [2**40], "axis": [0]},
    ),
    "reflections": (
        (3, 101),
        'a# = Pad<mode = "reflect">(IN, pads) OUT = Slice(a#, start, end, axis, step)',
        {"pads": [0, 60, 0, 41], "start": [-1], "end": [-(2**40)], "axis": [1], "step": [-2]},
    ),
}


@pytest.mark.parametrize("kind", LINKS)
def test_other_chains(kind):
    shape, link, weights = LINKS[kind]
    assert_moves_as_the_standard_says(chain(shape, link, 24, weights), shape)


def test_positions_past_32_bits():
    """A view of 2^33 elements, of which a few are taken."""
    weights = {
        "square": np.array([2**16, 2**17]),
        "flat": np.array([-1]),
        "start": np.array([2**31 - 2]),
        "end": np.array([2**33]),
        "axis": np.array([0]),
        "step": np.array([2**29 + 3]),
    }
    nodes = "a = Expand(x, square) b = Reshape(a, flat) y = Slice(b, start, end, axis, step)"
    library = compile_model(
        save_model(f"(float[65536, 1] x) => (float[] y) {{ {nodes} }}", weights)
    )
    x = np.arange(2**16, dtype=np.float32).reshape(-1, 1)
    want = np.arange(2**31 - 2, 2**33, 2**29 + 3) // 2**17
    np.testing.assert_array_equal(run_library(library, {"x": x})["y"], want)
