"""Compares speeds on a machine whose own speed wanders.

The sides take turns in short rounds, and a figure is the median of the rounds' ratios. The first
side has two turns a round; rounds go on until that control, a side against itself, is within 2%.
"""

import statistics
import time
from dataclasses import dataclass

from tests.bench.runners import Runner

FEWEST_ROUNDS, MOST_ROUNDS = 9, 45
TURN_SECONDS = 0.06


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


def compare(*sides: Runner) -> Comparison:
    turns = [*sides, sides[0]]
    times: list[list[float]] = [[] for _ in turns]

    def ratios(turn: int) -> list[float]:
        return [other / first for first, other in zip(times[0], times[turn], strict=True)]

    for number in range(1, MOST_ROUNDS + 1):
        for turn in range(len(turns))[:: 1 if number % 2 else -1]:
            times[turn].append(take_turn(turns[turn]))
        control = statistics.median(ratios(-1))
        if number >= FEWEST_ROUNDS and abs(control - 1) <= 0.02:
            break
    quartiles = [statistics.quantiles(ratios(side)) for side in range(1, len(sides))]
    return Comparison(
        seconds=[statistics.median(side) for side in times[:-1]],
        ratios=[middle for _, middle, _ in quartiles],
        quartiles=[(low, high) for low, _, high in quartiles],
        control=control,
        rounds=len(times[0]),
    )
