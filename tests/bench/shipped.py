"""How fast the models that applications ship run in a session, before and after it is tuned."""

import functools
import os
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from tests.bench import openvino_peer
from tests.bench.agreement import judge
from tests.bench.cases import feeds, pictures
from tests.bench.catalog import SHIPPED, SOURCES, Model, print_in, silero, speech
from tests.bench.compare import compare, fastest
from tests.bench.environment import has_vnni
from tests.bench.runners import Runner, onnxruntime_runner
from tests.bench.session import Session, against
from tests.bench.subjects import with_shapes_of
from tests.cli import Arrays, peer_session, run_peer
from whet import InferenceSession

TUNING_SECONDS = 60
TIMING_SECONDS = 15
MEAN_TARGET, LOWEST_TARGET, TUNING_TARGET = 1.7, 1.1, 1.1
HEADINGS = (
    *("model" + " " * 17, "threads", "Whet ms", "ORT ms", "OpenVINO ms", "speed", "quartiles"),
    *("target" + " " * 5, "untuned speed", "tuning adds", "control (rounds)", "error"),
    "peers' best ways",
)


@dataclass(frozen=True)
class Row:
    name: str
    inputs: Callable[[], Arrays]
    target: float  # As a multiple of the faster peer's speed.
    # The same model after ONNX Runtime's transformer optimiser.
    fused: str | None = None

    @property
    def model(self) -> Model:
        return SHIPPED[self.name]


def sentences() -> Arrays:
    return feeds.tokens(64, 23, 41, 12, 57, 30, 48, 35)


ROWS = {
    row.name: row
    for row in (
        Row("minilm", sentences, 1.4, fused="minilm_fused"),
        Row("minilm_int8", sentences, 1.6 if has_vnni() else 1.15),
        Row("ocr_detector", lambda: print_in(1, 1184, 832, 22), 1.5),
        Row("ocr_recogniser", lambda: print_in(6, 48, 528, 34), 1.4),
        Row("yolo11n", lambda: {"images": pictures.scene(640, 640)}, 1.8),
        Row("unet_free", lambda: {"x": pictures.scene(256, 256)}, 2.0),
        Row("whisper_encoder", lambda: SHIPPED["whisper_encoder"].cases()[1], 1.4),
        Row("magika", lambda: feeds.file_ends(SOURCES[0]), 4.0),
        Row("piper", lambda: feeds.for_piper(SHIPPED["piper"].file(), 30), 1.4),
        Row("lstm", lambda: {"x": feeds.log_mel(speech(), 1, 32)}, 1.3),
        Row("silero_vad", lambda: silero(1), 2.0),
    )
}


def files_for_peers(session: Session, row: Row, inputs: Arrays) -> dict[str, Path]:
    fixed = session.scratch / f"{row.name}-fixed.onnx"
    if not fixed.exists():
        onnx.save(with_shapes_of(inputs, onnx.load(row.model.file())), fixed)
    return {"as shipped": row.model.file(), "fixed shapes": fixed}


def onnxruntime_ways(
    files: dict[str, Path], row: Row, inputs: Arrays, threads: int
) -> dict[str, Runner]:
    fused = {"fused": SHIPPED[row.fused].file()} if row.fused else {}
    return {
        way: onnxruntime_runner(peer_session(file, threads), inputs)
        for way, file in (files | fused).items()
    }


def openvino_ways(files: dict[str, Path], inputs: Arrays, threads: int) -> dict[str, Runner]:
    """Leaves out the files that OpenVINO refuses."""
    ways: dict[str, Runner] = {}
    for form, file in files.items():
        try:
            found = openvino_peer.ways(file, inputs, threads)
        except RuntimeError:
            continue
        ways |= {f"{form}, {way}": runner for way, runner in found.items()}
    return ways


def session_runner(ours: Any, inputs: Arrays) -> Runner:
    return Runner(functools.partial(ours.run, None, inputs), run_peer(ours, inputs))


def whet_runners(session: Session, row: Row, inputs: Arrays, threads: int) -> list[Runner]:
    """A session that is tuned from an empty database for the one shape, and one that is not."""
    databases = (session.scratch / f"shipped{next(session.serial)}.db" for _ in range(2))
    tuned, untuned = (
        InferenceSession(row.model.file(), threads=threads, db=database) for database in databases
    )
    if seconds := session.budget(TUNING_SECONDS):
        tuned.run(None, inputs)
        tuned.tune(seconds=seconds)
    return [session_runner(tuned, inputs), session_runner(untuned, inputs)]


def measure(session: Session, row: Row, threads: int) -> tuple[float, float]:
    """Prints a row. Gives Whet's speed over the faster peer's, and over its own untuned."""
    inputs = row.inputs()
    tuned, untuned = whet_runners(session, row, inputs, threads)
    files = files_for_peers(session, row, inputs)
    offers = onnxruntime_ways(files, row, inputs, threads), openvino_ways(files, inputs, threads)
    ways, peers = zip(*(fastest(offer) for offer in offers if offer), strict=True)

    result = compare(tuned, untuned, *peers, most_seconds=TIMING_SECONDS)
    gain, *speeds = result.ratios
    speed = min(speeds)
    *_, quartiles, control = result.cells(2 + speeds.index(speed))
    peers_ms = [f"{seconds * 1e3:.4g}" for seconds in result.seconds[2:]]
    got, want = [tuned.outputs, untuned.outputs], offers[0]["as shipped"].outputs
    session.row(
        *(row.name, threads, f"{result.seconds[0] * 1e3:.4g}", *[*peers_ms, "refused"][:2]),
        *(f"{speed:.3f}", quartiles, against(speed, row.target)),
        *(f"{speed / gain:.3f}", f"{gain:.3f}", control),
        judge(session, row.model, [inputs] * 2, got, [want] * 2),
        "; ".join(ways),
    )
    return speed, gain


def shipped(session: Session) -> None:
    """Eleven shipped models in a session, tuned for 60 s each, against the faster peer."""
    os.environ["WHET_CACHE_DIR"] = str(session.scratch / "cache")
    rows = [ROWS[name] for name in session.chosen(ROWS)]
    session.table("Whet against the faster peer, on real inputs", HEADINGS)
    for threads in session.threads if rows else ():
        speeds, gains = zip(*(measure(session, row, threads) for row in rows), strict=True)
        for label, value, target in (
            (f"mean of {len(rows)} rows", statistics.geometric_mean(speeds), MEAN_TARGET),
            ("lowest row", min(speeds), LOWEST_TARGET),
            ("mean of tuning's gain", statistics.geometric_mean(gains), TUNING_TARGET),
        ):
            session.row(label, threads, *[""] * 3, f"{value:.3f}", "", against(value, target))
