"""client/session/session.h, as client/python/native wraps it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from whet._progress import Progress
from whet._tensors import Array

class Session:
    def __new__(
        cls,
        path: bytes,  # Of the model; or if there is `content`, of the folder with its data.
        content: bytes | None,
        threads: int,
        dims: list[bytes],
        db: bytes,
        server: bytes,
        tune_misses: bool,
        dtype_of: Callable[[int], np.dtype[Any]],
        progress: Progress,
        backends: bytes = ...,
        /,
    ) -> Session: ...
    def inputs(self) -> list[tuple[str, np.dtype[Any]]]: ...
    def outputs(self) -> list[tuple[str, np.dtype[Any]]]: ...
    def declarations(self) -> str: ...
    def describe(self) -> str: ...
    def tune(self, seconds: float, progress: Progress, /) -> str: ...

    # All the outputs, each in its buffer if it has one that fits. None, with nothing done, unless
    # `feed` is a dict of just the inputs as plain arrays of their types; or if the call would have
    # to wait for the compiler and has no `progress`.
    def run(
        self, feed: object, buffers: Mapping[str, Array] | None, progress: Progress | None, /
    ) -> list[Array] | None: ...
