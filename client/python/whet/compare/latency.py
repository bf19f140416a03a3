"""Compares two speeds on a machine whose own speed wanders.

The sides take turns in short rounds, and the speedup is the median of the rounds' ratios. The first
side has a second turn in each round, as a control: against itself it should come out at 1.
"""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

STEADY_WITHIN = 0.02
RUNS_FOR_A_PERCENTILE = 100
_FEWEST_ROUNDS, _GOOD_ROUNDS = 3, 9
_LONGEST_TURN_SECONDS = 0.1
_OVERTIME = 4

Run = Callable[[], object]


@dataclass(frozen=True)
class Latency:
    median_us: float
    p99_us: float
    runs: int


@dataclass(frozen=True)
class Race:
    first: Latency
    second: Latency
    speedup: float  # How many times as long the second takes.
    quartiles: tuple[float, float]  # Of that, over the rounds.
    control: float
    rounds: int


def _wait_for_spinning_threads() -> None:
    """Thread pools spin for a while after their last task, and would slow the other side."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def _take_turn(run: Run, seconds: float) -> list[float]:
    """The time of each run. The first quarter of the turn wakes threads and fills caches."""
    _wait_for_spinning_threads()
    times: list[float] = []
    now = time.perf_counter()
    end = now + seconds
    while len(times) < 4 or now < end:
        start = time.perf_counter()
        run()
        now = time.perf_counter()
        times.append(now - start)
    return times[len(times) // 4 :]


def _latency(turns: list[list[float]]) -> Latency:
    times = np.concatenate(turns) * 1e6
    return Latency(float(np.median(times)), float(np.percentile(times, 99)), len(times))


def race(first: Run, second: Run, seconds: float) -> Race:
    """Takes `seconds`, and up to four times that while runs are too few or the control is off."""
    sides = (first, second, first)
    turns: list[list[list[float]]] = [[], [], []]
    ratios: list[float] = []
    controls: list[float] = []
    turn_seconds = min(_LONGEST_TURN_SECONDS, seconds / (_GOOD_ROUNDS * len(sides)))
    start = time.monotonic()
    while True:
        for side in (0, 1, 2) if len(ratios) % 2 else (2, 1, 0):
            turns[side].append(_take_turn(sides[side], turn_seconds))
        ours, theirs, ours_again = (statistics.median(side[-1]) for side in turns)
        ratios.append(theirs / ours)
        controls.append(ours_again / ours)
        enough = (
            len(ratios) >= _GOOD_ROUNDS
            and all(sum(map(len, side)) >= RUNS_FOR_A_PERCENTILE for side in turns)
            and abs(statistics.median(controls) - 1) <= STEADY_WITHIN
        )
        allowed = seconds if enough else seconds * _OVERTIME
        if len(ratios) >= _FEWEST_ROUNDS and time.monotonic() - start >= allowed:
            break
    low, speedup, high = statistics.quantiles(ratios, method="inclusive")
    control = statistics.median(controls)
    return Race(_latency(turns[0]), _latency(turns[1]), speedup, (low, high), control, len(ratios))
