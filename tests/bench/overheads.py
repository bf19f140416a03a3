"""What `whet.InferenceSession` costs beside the model's own work."""

import os
import time
from typing import Any

import numpy as np

from tests.bench.catalog import SHIPPED
from tests.bench.compare import compare, headings
from tests.bench.runners import Runner
from tests.bench.session import Session, against
from tests.cli import Arrays, relative_error, run_peer
from tests.graphs import dense_layer
from whet.compare.sides import PeerSide, SessionSide, footprints

LOADED = ("silero_vad", "magika", "ocr_recogniser", "yolo11n", "piper", "minilm", "minilm_int8")
TINY: dict[str, int | str] = {"tiny": 1, "tiny_free": "rows"}
CALLS = 1000


def calls(model: Any, inputs: Arrays) -> Runner:
    def run() -> None:
        for _ in range(CALLS):
            model.run(None, inputs)

    return Runner(run, run_peer(model, inputs))


def tiny_calls(session: Session) -> None:
    session.table(
        f"{CALLS} calls of `run` on a dense layer of 8 by 8, with one row or any number",
        ("model", "threads", *headings("Whet", "ORT"), "target", "error"),
    )
    inputs: Arrays = {"x": np.ones((1, 8), np.float32)}
    for threads in session.threads:
        for name in session.chosen(TINY):
            path = dense_layer(session.scratch / f"{name}.onnx", TINY[name], 8, 8)
            ours, theirs = (
                calls(side(path, threads).load(), inputs) for side in (SessionSide, PeerSide)
            )
            result = compare(ours, theirs)
            error = session.judge(name, relative_error(ours.outputs, theirs.outputs))
            session.row(name, threads, *result.cells(), against(result.ratios[0], 1), error)


def loads(session: Session) -> None:
    session.table(
        "The first load compiles. The other times are medians of three fresh processes",
        (
            *("model", "first load s", "Whet ms", "ORT ms", "speed", "target" + " " * 2),
            *("Whet's first run ms", "ORT's first run ms"),
        ),
    )
    threads = max(session.threads)
    for name in session.chosen(LOADED):
        path, inputs = SHIPPED[name].file(), SHIPPED[name].cases()[1]
        start = time.perf_counter()
        outputs = [output.name for output in SessionSide(path, threads).load().get_outputs()]
        first = time.perf_counter() - start
        sides = (SessionSide(path, threads), PeerSide(path, threads))
        ours, theirs = footprints(sides, outputs, inputs, seconds=60)
        speed = theirs.load_ms / ours.load_ms
        session.row(
            *(name, f"{first:.1f}", f"{ours.load_ms:.1f}", f"{theirs.load_ms:.1f}"),
            *(f"{speed:.1f}", against(speed, 1)),
            *(f"{side.first_run_ms:.3g}" for side in (ours, theirs)),
        )


def overheads(session: Session) -> None:
    """A session's second load, and a call on a tiny model, against ONNX Runtime's."""
    os.environ["WHET_CACHE_DIR"] = str(session.scratch / "cache")
    tiny_calls(session)
    loads(session)
