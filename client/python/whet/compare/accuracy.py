"""How far one runtime's outputs are from another's."""

import math
import mmap
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from whet import Description
from whet._abi import is_float
from whet._tensors import Array

FLOAT_TOLERANCE, HALF_TOLERANCE, QUANTISED_TOLERANCE = 1e-3, 1e-2, 1e-1

# A node's `op_type` as protobuf writes it: field 4, then the length.
_QUANTISERS = [
    b"\x22" + bytes([len(name)]) + name
    for name in (b"QuantizeLinear", b"DynamicQuantizeLinear", b"DynamicQuantizeMatMul")
]


@dataclass(frozen=True)
class Accuracy:
    name: str
    largest_difference: float
    error: float  # That, as a share of the largest value expected.
    agrees: bool
    note: str = ""


def default_tolerance(model: Path, description: Description) -> float:
    """Where activations are quantised, one rounding that falls the other way moves the rest."""
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if any(data.find(node) >= 0 for node in _QUANTISERS):
            return QUANTISED_TOLERANCE
    types = {info.dtype.name for info in description.inputs + description.outputs}
    half = not types.isdisjoint(("float16", "bfloat16"))
    return HALF_TOLERANCE if half else FLOAT_TOLERANCE


def judge(name: str, got: Array, want: Array, tolerance: float) -> Accuracy:
    """Bytes may be quantised values, and get the tolerance; wider integers must be equal."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        forms = f"{got.dtype}{list(got.shape)} against {want.dtype}{list(want.shape)}"
        return Accuracy(name, math.inf, math.inf, False, forms)
    finite = np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True) or not np.all(
        np.isfinite(got[finite])
    ):
        return Accuracy(name, math.inf, math.inf, False, "NaNs or infinities differ")
    expected = want[finite].astype(np.float64)
    difference = float(np.abs(got[finite] - expected).max(initial=0))
    scale = float(np.abs(expected).max(initial=0))
    error = difference / scale if scale else math.inf if difference else 0.0
    if not is_float(want.dtype) and want.dtype not in (np.uint8, np.int8):
        wrong = np.count_nonzero(got != want)
        note = f"{wrong} of {want.size} values differ" if wrong else ""
        return Accuracy(name, difference, error, not wrong, note)
    note = "" if finite.all() else f"{np.count_nonzero(~finite)} values are not finite in both"
    return Accuracy(name, difference, error, error <= tolerance, note)
