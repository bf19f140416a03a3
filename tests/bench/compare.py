"""Compares speeds on a machine whose own speed wanders.

The sides take turns in short rounds, and a figure is the median of the rounds' ratios. The first
side has two turns a round; rounds go on until that control, a side against itself, is within 2%.
"""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tests.bench.runners import Peak, Runner

FEWEST_ROUNDS, MOST_ROUNDS = 9, 45
HURRIED_ROUNDS = 3
TURN_SECONDS = 0.06
HEAT_ROUNDS = 5


@dataclass(frozen=True)
class Comparison:
    seconds: list[float]  # Of one run of each side.
    # For each side after the first: how many times as long it takes, and the quartiles of that.
    ratios: list[float]
    quartiles: list[tuple[float, float]]
    control: float
    rounds: int

    def cells(self, side: int = 1) -> list[str]:
        """The columns named by headings()."""
        low, high = self.quartiles[side - 1]
        return [
            f"{self.seconds[0] * 1e3:.4g}",
            f"{self.seconds[side] * 1e3:.4g}",
            f"{self.ratios[side - 1]:.3f}",
            f"{low:.2f}-{high:.2f}",
            f"{self.control:.3f} ({self.rounds})",
        ]

    def share_of_peak(self, operations: float, peak: Peak) -> list[str]:
        """The first side's GFLOP/s, and its share of the peak, which must be the last side."""
        share = operations / peak.operations * self.ratios[-1]
        return [f"{1e-9 * operations / self.seconds[0]:.1f}", f"{share:.0%}"]


def headings(first: str, second: str) -> list[str]:
    return [f"{first} ms", f"{second} ms", "speed", "quartiles", "control (rounds)"]


def wait_for_spinning_threads() -> None:
    """Thread pools spin for a while after their last task, and would slow the next side."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return
    raise RuntimeError("some thread of this process never stops spinning")


def take_turn(runner: Runner) -> float:
    """The median time of a run. The first third of the turn wakes threads and fills caches."""
    wait_for_spinning_threads()
    times: list[float] = []
    end = time.perf_counter() + TURN_SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        runner.run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 3 :])


def fastest(ways: Mapping[str, Runner]) -> tuple[str, Runner]:
    """A peer's best way to do one thing. The comparison that counts then times it afresh."""
    names = list(ways)
    if len(names) == 1:
        return names[0], ways[names[0]]
    rounds = [{name: take_turn(ways[name]) for name in names} for _ in range(HEAT_ROUNDS)]
    best = min(names, key=lambda name: statistics.median(r[name] / r[names[0]] for r in rounds))
    return best, ways[best]


def compare(
    *sides: Runner,
    fewest_rounds: int = FEWEST_ROUNDS,
    most_seconds: float = math.inf,
    time_turn: Callable[[Runner], float] = take_turn,
) -> Comparison:
    """After `most_seconds`, three rounds are enough, whatever the control says."""
    deadline = time.monotonic() + most_seconds
    turns = [*sides, sides[0]]
    times: list[list[float]] = [[] for _ in turns]

    def ratios(turn: int) -> list[float]:
        return [other / first for first, other in zip(times[0], times[turn], strict=True)]

    for number in range(1, MOST_ROUNDS + 1):
        for turn in range(len(turns))[:: 1 if number % 2 else -1]:
            times[turn].append(time_turn(turns[turn]))
        control = statistics.median(ratios(-1))
        if number >= fewest_rounds and abs(control - 1) <= 0.02:
            break
        if number >= HURRIED_ROUNDS and time.monotonic() > deadline:
            break
    quartiles = [statistics.quantiles(ratios(side)) for side in range(1, len(sides))]
    return Comparison(
        seconds=[statistics.median(side) for side in times[:-1]],
        ratios=[middle for _, middle, _ in quartiles],
        quartiles=[(low, high) for low, _, high in quartiles],
        control=control,
        rounds=len(times[0]),
    )
