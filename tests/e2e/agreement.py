"""Runs a model in Whet and in ONNX Runtime, on one context each, and compares the outputs."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.cli import Arrays, peer_session, run_peer
from tests.e2e.onnx_text import compile_model
from whet import Model, load


def noise(*shape: int, seed: int = 0) -> NDArray[Any]:
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def compiled(path: Path, *flags: object, max_turns: int | None = None) -> Model:
    return load(compile_model(path, *flags), max_turns=max_turns)


def assert_agrees(model: Model, path: Path, *feeds: Arrays, tolerance: float = 2e-5) -> None:
    session = peer_session(path)
    for number, feed in enumerate(feeds):
        wanted = run_peer(session, feed)
        for (name, want), got in zip(wanted.items(), model.run(None, feed), strict=True):
            message = f"output {name} of feed {number}"
            assert (got.shape, got.dtype) == (want.shape, want.dtype), message
            np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=message)


def check(path: Path, *feeds: Arrays) -> Model:
    """Compiles the model with no flags, and returns it."""
    model = compiled(path)
    assert_agrees(model, path, *feeds)
    return model
