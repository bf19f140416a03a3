"""How far one runtime's outputs are from another's, and whether that is near enough."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from whet._abi import is_float
from whet._tensors import Array

FLOAT_TOLERANCE, HALF_TOLERANCE = 1e-3, 1e-2
# How many times as far off as the worst of ONNX Runtime's own runs Whet may be. Those break about
# half of all ties otherwise than the reference; to break them all so gives 1.41 times the error.
RMS_MARGIN = 1.5
# For measures that rest on a single value, or on noise that is drawn anew in each comparison.
WIDE_MARGIN = 3.0
_QUANTILES = np.linspace(0.005, 0.995, 100)

# One output, for each of several sets of inputs.
Values = Sequence[Array]


@dataclass(frozen=True)
class Accuracy:
    name: str
    largest_difference: float
    error: float  # That, as a share of the largest value expected.
    rms_error: float  # As a share of the RMS of the values expected.
    cosine: float
    agrees: bool
    note: str = ""
    # What those three may be, where the output is judged by ONNX Runtime's own spread.
    error_limit: float | None = None
    rms_limit: float | None = None
    cosine_limit: float | None = None


@dataclass(frozen=True)
class _Distance:
    """Each measure is 0 for equal values."""

    largest: float
    rms: float
    angle: float  # Between the unit vectors, as a chord. The cosine would lose it to rounding.
    size: float  # The RMS of the relative differences in the number of values.

    @property
    def cosine(self) -> float:
        return max(1 - self.angle**2 / 2, -1)


def _is_label(array: Array) -> bool:
    """Bytes may be quantised values. Other integers, booleans and strings are right or wrong."""
    return not is_float(array.dtype) and array.dtype not in (np.uint8, np.int8)


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.inf if part else 0.0


def _mismatch(got: Values, want: Values) -> str:
    """Why the values cannot be compared one by one, if so."""
    for ours, theirs in zip(got, want, strict=True):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"{ours.dtype}{list(ours.shape)} against {theirs.dtype}{list(theirs.shape)}"
        if is_float(theirs.dtype):
            odd = ~(np.isfinite(ours) & np.isfinite(theirs))
            if not np.array_equal(ours[odd], theirs[odd], equal_nan=True):
                return "NaNs or infinities differ"
    return ""


def _joined(values: Values) -> Array:
    return np.concatenate([array.ravel() for array in values])


def _finite(values: Values) -> Array:
    numbers = _joined(values).astype(np.float64)
    return np.asarray(numbers[np.isfinite(numbers)])


def _distance(got: Values, want: Values) -> _Distance:
    """REQUIRES: there is no mismatch. Labels count as 1 where they are right, and else as 0."""
    if _is_label(want[0]):
        ours = (_joined(got) == _joined(want)).astype(np.float64)
        theirs = np.ones_like(ours)
    else:
        ours, theirs = _finite(got), _finite(want)
    largest = _share(np.abs(ours - theirs).max(initial=0), np.abs(theirs).max(initial=0))
    our_length, their_length, gap = (
        float(np.linalg.norm(x)) for x in (ours, theirs, ours - theirs)
    )
    if our_length and their_length:
        angle = float(np.linalg.norm(ours / our_length - theirs / their_length))
    else:
        angle = math.sqrt(2) if gap else 0
    return _Distance(largest, _share(gap, their_length), angle, 0)


def _distribution(array: Array) -> Array:
    numbers = _finite([array])
    return np.asarray(np.quantile(numbers if numbers.size else [0], _QUANTILES))


def _distance_of_distributions(got: Values, want: Values) -> _Distance:
    gaps = [(a.size - b.size) / max(a.size, b.size, 1) for a, b in zip(got, want, strict=True)]
    distance = _distance(list(map(_distribution, got)), list(map(_distribution, want)))
    return replace(distance, size=math.sqrt(np.mean(np.square(gaps))))


def _largest_difference(got: Values, want: Values) -> float:
    if want[0].dtype.kind in "OU":
        return float(np.any(_joined(got) != _joined(want)))
    return float(np.abs(_finite(got) - _finite(want)).max(initial=0))


def judge(name: str, got: Values, want: Values, tolerance: float) -> Accuracy:
    """By the largest difference. Labels must be equal."""
    if mismatch := _mismatch(got, want):
        return Accuracy(name, math.inf, math.inf, math.inf, -1, False, mismatch)
    distance = _distance(got, want)
    expected = _joined(want)
    if _is_label(expected):
        count, what = np.count_nonzero(_joined(got) != expected), "differ"
        agrees = not count
    else:
        count, what = np.count_nonzero(~np.isfinite(expected)), "are not finite in both"
        agrees = distance.largest <= tolerance
    note = f"{count} of {expected.size} values {what}" if count else ""
    difference = _largest_difference(got, want)
    return Accuracy(name, difference, distance.largest, distance.rms, distance.cosine, agrees, note)


def judge_by_spread(
    name: str, got: Values, want: Values, draws: Sequence[Values], tolerance: float, margin: float
) -> Accuracy:
    """By how far `draws`, which are as right as `want` is, are from it.

    What is within the tolerance passes in any case.
    """
    plain = judge(name, got, want, tolerance)
    if any(a.shape != b.shape for draw in draws for a, b in zip(draw, want, strict=True)):
        if (got[0].dtype, got[0].ndim) != (want[0].dtype, want[0].ndim):
            return plain
        if np.isfinite(_joined(want)).all() and not np.isfinite(_joined(got)).all():
            return replace(plain, note="NaNs or infinities differ")
        measure, margin = _distance_of_distributions, WIDE_MARGIN
        plain = replace(plain, note="its shape varies, so only its size and quantiles are compared")
    elif _mismatch(got, want):
        return plain
    else:
        measure, draws = _distance, [draw for draw in draws if not _mismatch(draw, want)]
    own = np.max([astuple(measure(draw, want)) for draw in (want, *draws)], axis=0)
    limits = _Distance(*map(float, own * (WIDE_MARGIN, margin, margin, margin)))
    distance = measure(got, want)
    within = all(map(float.__le__, map(float, astuple(distance)), astuple(limits)))
    return replace(
        plain,
        error=distance.largest,
        rms_error=distance.rms,
        cosine=distance.cosine,
        agrees=plain.agrees or within,
        error_limit=limits.largest,
        rms_limit=limits.rms,
        cosine_limit=limits.cosine,
    )
