"""Single layers with constant weights: as tensor expressions, and as NumPy computes them."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.bench.runners import Runner, whet_runner
from tests.bench.session import Session
from tests.cli import Arrays

Shape = tuple[int, ...]


class Kernel(ABC):
    """Computes y from an input x and weights w, whose last axis is also y's."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def shapes(self) -> tuple[Shape, Shape, Shape]:
        """Of x, w and y."""

    @abstractmethod
    def definition(self) -> tuple[str, str]:
        """The indices of y, and its element at those."""

    @abstractmethod
    def evaluate(self, x: NDArray[Any], w: NDArray[Any]) -> NDArray[Any]: ...

    @property
    def operations(self) -> int:
        _, w, y = self.shapes
        return 2 * math.prod(w[:-1]) * math.prod(y)

    @cached_property
    def x(self) -> NDArray[np.float32]:
        return np.random.default_rng(0).standard_normal(self.shapes[0], dtype=np.float32)

    @cached_property
    def w(self) -> NDArray[np.float32]:
        return np.random.default_rng(1).standard_normal(self.shapes[1], dtype=np.float32)

    def expected(self) -> Arrays:
        return {"y": self.evaluate(self.x.astype(np.float64), self.w.astype(np.float64))}

    def text(self) -> str:
        x, w, y = (f"f32{list(shape)}" for shape in self.shapes)
        indices, element = self.definition()
        return f"input x: {x}\nconst w: {w}\noutput y[{indices}]: {y} = {element}\n"

    def file(self, session: Session) -> Path:
        path = session.scratch / f"{self.name}.whet"
        path.write_text(self.text())
        return path

    def runner(self, session: Session, *flags: object) -> Runner:
        """Compiles with `flags`, which start with the file."""
        return whet_runner(session.load(*flags, weights={"w": self.w}), {"x": self.x})


@dataclass(frozen=True)
class Dense(Kernel):
    rows: int
    terms: int
    columns: int

    @property
    def name(self) -> str:
        return f"{self.rows}x{self.terms}x{self.columns}"

    @property
    def shapes(self) -> tuple[Shape, Shape, Shape]:
        return (self.rows, self.terms), (self.terms, self.columns), (self.rows, self.columns)

    def definition(self) -> tuple[str, str]:
        return "m, n", f"sum(k < {self.terms}, x[m, k] * w[k, n])"

    def evaluate(self, x: NDArray[Any], w: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(x @ w)


@dataclass(frozen=True)
class Convolution(Kernel):
    """Of one square image, channels last, padded by half of the window."""

    side: int
    channels: int
    filters: int
    window: int
    stride: int = 1
    depthwise: bool = False

    @property
    def name(self) -> str:
        filters = "depthwise" if self.depthwise else self.filters
        return f"{self.side}x{self.channels}-{filters}k{self.window}s{self.stride}"

    @property
    def padding(self) -> int:
        return self.window // 2

    @property
    def shapes(self) -> tuple[Shape, Shape, Shape]:
        side = math.ceil(self.side / self.stride)
        return (
            (1, self.side, self.side, self.channels),
            (self.window, self.window, 1 if self.depthwise else self.channels, self.filters),
            (1, side, side, self.filters),
        )

    def definition(self) -> tuple[str, str]:
        row, column = (f"{i} * {self.stride} + {r} - {self.padding}" for i, r in ("ir", "js"))
        terms = f"r < {self.window}, s < {self.window}"
        if self.depthwise:
            term = f"pad(x[n, {row}, {column}, f], 0) * w[r, s, 0, f]"
        else:
            term = f"c < {self.channels}, pad(x[n, {row}, {column}, c], 0) * w[r, s, c, f]"
        return "n, i, j, f", f"sum({terms}, {term})"

    def evaluate(self, x: NDArray[Any], w: NDArray[Any]) -> NDArray[Any]:
        padded = np.pad(x, [(0, 0), *[(self.padding, self.padding)] * 2, (0, 0)])
        y = np.zeros(self.shapes[2])
        for r, s in np.ndindex(self.window, self.window):
            seen = padded[:, r : r + self.side : self.stride, s : s + self.side : self.stride]
            y += seen * w[r, s, 0] if self.depthwise else seen @ w[r, s]
        return y


# One of each kind, for the suites that judge the search.
SEARCH_KERNELS: dict[str, Kernel] = {
    "dense": Dense(128, 768, 768),
    "3x3": Convolution(28, 128, 128, 3),
    "1x1": Convolution(14, 1024, 256, 1),
    "depthwise": Convolution(56, 144, 144, 3, depthwise=True),
}
