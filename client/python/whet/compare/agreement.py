"""Whether Whet's outputs agree with ONNX Runtime's.

Most models are judged by their largest difference. That fails a correct model which magnifies
rounding, as a quantised one does, or which draws noise. There ONNX Runtime is first compared with
itself, on nudged values, and Whet may be as far from it as that, with a margin.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from whet._abi import is_float
from whet._tensors import Array
from whet.compare import accuracy
from whet.compare.accuracy import Accuracy, judge, judge_by_spread
from whet.compare.inputs import Inputs
from whet.compare.rewrite import Rewriter
from whet.compare.sides import PeerSide, run_checked

# Relative to the value. It is some ten times what the order of a long sum changes in f32, and a
# sixtieth of the tolerance.
NUDGE = 2**-16
_HALF_NUDGE = 2**-10
_MOST_CASES, _MOST_DRAWS = 8, 32
# Runs of ONNX Runtime against itself, and the output values that they may add up to. The measures
# of a large output vary little, so few runs do.
_FEWEST_RUNS, _MOST_RUNS, _MOST_VALUES = 6, 64, 2**25


@dataclass(frozen=True)
class Agreement:
    tolerance: float
    outputs: list[Accuracy]
    # Why outputs are judged by ONNX Runtime's spread: "quantised", "noise", "rounding", or "".
    spread: str = ""


def _as_array(output: Any) -> Array:
    """ONNX Runtime gives a sequence as a list, a map as a dict, and an absent value as None."""
    if isinstance(output, dict):
        return np.array([output[key] for key in sorted(output)])
    if isinstance(output, list) and output:
        return np.concatenate([_as_array(each).ravel() for each in output])
    return np.asarray([] if output is None else output)


def _by_output(session: Any, names: list[str], cases: Sequence[Inputs]) -> list[list[Array]]:
    runs = [run_checked(session, names, inputs) for inputs in cases]
    return [list(map(_as_array, values)) for values in zip(*runs, strict=True)]


def _nudged(inputs: Inputs, share: float, random: np.random.Generator) -> Inputs:
    """Whole numbers stay as they are, since they may be counts or masks."""

    def nudge(array: Array) -> Array:
        factors = random.uniform(1 - share, 1 + share, array.shape)
        return np.where(array == np.round(array), array, array * factors).astype(array.dtype)

    return {name: nudge(x) if is_float(x.dtype) else x for name, x in inputs.items()}


def _is_random(session: Any, names: list[str], inputs: Inputs) -> bool:
    pairs = zip(*(_by_output(session, names, [inputs]) for _ in range(2)), strict=True)
    return not all(judge("", one, other, accuracy.FLOAT_TOLERANCE).agrees for one, other in pairs)


def judge_model(
    ours: Any,
    peer: PeerSide,
    session: Any,
    names: list[str],
    inputs: Inputs,
    more_inputs: Callable[[int], list[Inputs]],
    tolerance: float | None,
) -> Agreement:
    """`session` is the peer's. A tolerance that is given is the only rule."""
    got, want = (_by_output(side, names, [inputs]) for side in (ours, session))
    arrays = [*inputs.values(), *(values[0] for values in want)]
    half = any(array.dtype.name in ("float16", "bfloat16") for array in arrays)
    limit = accuracy.HALF_TOLERANCE if half else accuracy.FLOAT_TOLERANCE
    limit = limit if tolerance is None else tolerance
    plain = [judge(*output, limit) for output in zip(names, got, want, strict=True)]
    if tolerance is not None:
        return Agreement(limit, plain)

    original = peer.model.read_bytes()
    rewriter = Rewriter(peer.model.parent, 0)
    literal = rewriter.model(original)
    share = _HALF_NUDGE if half else NUDGE
    if rewriter.quantised:
        nudged = Rewriter(peer.model.parent, share).model(original)
        session, rival = peer.load_exact(literal), peer.load_exact(nudged)
    elif all(output.agrees for output in plain):
        return Agreement(limit, plain)
    else:
        session, rival = peer.load_exact(literal), peer.load_exact(literal, optimised=False)
    noisy = _is_random(session, names, inputs)

    count = _MOST_VALUES // max(sum(values[0].size for values in want), 1)
    count = min(max(count, _FEWEST_RUNS), _MOST_RUNS)
    cases = [inputs, *more_inputs(min(math.isqrt(count), _MOST_CASES) - 1)]
    got, want = (_by_output(side, names, cases) for side in (ours, session))
    random = np.random.default_rng(0)
    draws = [
        _by_output(rival, names, [_nudged(case, share, random) for case in cases])
        for _ in range(min(count // len(cases), _MOST_DRAWS))
    ]

    margin = accuracy.WIDE_MARGIN if noisy else accuracy.RMS_MARGIN
    outputs = []
    for first, values, expected, *own in zip(plain, got, want, *draws, strict=True):
        name = first.name
        if rewriter.quantised or not all(judge(name, each, expected, limit).agrees for each in own):
            outputs.append(judge_by_spread(name, values, expected, own, limit, margin))
        elif (output := judge(name, values, expected, limit)).agrees and not first.agrees:
            note = f"once ONNX Runtime adds in f64; by default they differ by {first.error:.2g}"
            outputs.append(replace(output, note=note))
        else:
            outputs.append(output)
    if all(output.rms_limit is None for output in outputs):
        return Agreement(limit, outputs)
    reason = "noise" if noisy else "quantised" if rewriter.quantised else "rounding"
    return Agreement(limit, outputs, reason)
