"""How far outputs are from a peer's, for models whose largest error would mislead."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.cli import Arrays, relative_error

# The largest error of a float model, as a share of its largest output.
FLOAT_LIMIT = 1e-3
# Rounding may put a box on the other side of a threshold, so this share may lack a partner.
MOST_UNMATCHED = 0.02


def of_candidates(got: Arrays, want: Arrays) -> float:
    """YOLO's boxes are in pixels and would hide any error in its scores, so each has its scale."""
    ours, theirs = (
        {"boxes": side["output0"][:, :4], "scores": side["output0"][:, 4:]} for side in (got, want)
    )
    return relative_error(ours, theirs)


def of_detections(got: Arrays, want: Arrays) -> float:
    """Each row is a box, a score and a class. Rows of nearly equal scores may change places."""
    if got["output0"].shape != want["output0"].shape or not np.isfinite(got["output0"]).all():
        return math.inf
    ours, theirs = (rows[rows[:, 4] > 0] for rows in (got["output0"][0], want["output0"][0]))
    if len(ours) == 0 or len(theirs) == 0:
        return 0 if len(ours) == len(theirs) else math.inf
    scales = [*[np.abs(theirs[:, :4]).max()] * 4, 1, 1]
    gaps = (np.abs(ours[:, np.newaxis] - theirs) / scales).max(axis=2)
    nearest = (np.sort(gaps.min(axis=axis)) for axis in (0, 1))
    return max(float(each[-1 - int(MOST_UNMATCHED * len(each))]) for each in nearest)


def band_decibels(sound: NDArray[Any]) -> NDArray[Any]:
    frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), 2048)[::512]
    power = np.abs(np.fft.rfft(frames * np.hanning(2048))[:, 1:]) ** 2
    return np.asarray(10 * np.log10(power.reshape(len(frames), 16, -1).sum(axis=2) + 1e-4))


def of_sound(got: Arrays, want: Arrays) -> float:
    """The mean difference of 16 bands' levels, in decibels. The lengths must be equal.

    Kokoro reads the phases of near silence, which rounding decides. ONNX Runtime with and without
    its optimisations gives waveforms that differ by over half of their amplitude.
    """
    if got["waveform"].shape != want["waveform"].shape:
        return math.inf
    difference = band_decibels(got["waveform"]) - band_decibels(want["waveform"])
    return float(np.nan_to_num(np.abs(difference).mean(), nan=np.inf))
