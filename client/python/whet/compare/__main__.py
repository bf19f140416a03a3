"""Should I switch? Runs a model with Whet, beside the installed ONNX Runtime.

Exit status: 0 the outputs agree, 1 they do not or something failed, 2 bad usage or bad input.
"""

import argparse
import functools
import math
import os
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import whet
from whet._errors import listed
from whet.compare.agreement import judge_model
from whet.compare.inputs import Declared, Inputs, declared, gather_inputs, more_inputs
from whet.compare.latency import race
from whet.compare.report import Report, as_json, as_text
from whet.compare.sides import (
    LibrarySide,
    PeerSide,
    SessionSide,
    footprints,
    import_modules,
    run_checked,
    usable_threads,
)


@dataclass(frozen=True)
class _Loaded:
    """Whet's side of the comparison."""

    side: LibrarySide | SessionSide
    model: Any
    description: whet.Description | Declared
    version: str
    threads: int
    first_start_ms: float | None = None


def _parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m whet.compare", description=__doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path, help="the .onnx file")
    add("library", metavar="OUT.so", type=Path, nargs="?", help="what `whet compile` made of it")
    add("--input", metavar="NAME=FILE.npy", action="append", default=[], help="else it is made up")
    add("--dim", metavar="NAME=N", action="append", default=[], help="a size of made-up inputs")
    add("--packed", metavar="FILE.pack", type=Path, help="weights from `whet pack`")
    add("--threads", metavar="N", type=int, help="for both (default: as OUT.so or a session has)")
    add("--seconds", metavar="S", type=float, default=5, help="least time for timing (default: 5)")
    add(
        "--tolerance",
        metavar="SHARE",
        type=float,
        help="largest difference allowed, over the output's largest value "
        "(default: 0.001; 0.01 for 16-bit floats; quantised models go by RMS error and cosine)",
    )
    add("--json", action="store_true", help="print one JSON object")
    flags = parser.parse_intermixed_args()
    if flags.packed is not None and flags.library is None:
        parser.error("--packed needs the library that the weights were packed for")
    if flags.threads is not None and flags.threads < 1:
        parser.error("--threads must be 1 or more")
    if not 0 < flags.seconds < math.inf:
        parser.error("--seconds must be more than 0")
    if flags.tolerance is not None and not 0 <= flags.tolerance < math.inf:
        parser.error("--tolerance must be 0 or more")
    return flags


def _peer_version() -> str:
    try:
        import onnxruntime
    except ImportError as error:
        raise whet.Error(f"cannot import onnxruntime ({error}): pip install onnxruntime") from None
    return str(onnxruntime.__version__)


def _load_library(flags: argparse.Namespace) -> _Loaded:
    description = whet.describe(flags.library)
    if description.weights and flags.packed is None:
        raise whet.InvalidArgument(f"{flags.library} has no weights baked in: give --packed")
    side = LibrarySide(flags.library, flags.packed, flags.threads or description.threads)
    side = replace(side, threads=usable_threads(side))
    return _Loaded(side, side.load(), description, description.whet_version, side.threads)


def _load_session(flags: argparse.Namespace) -> _Loaded:
    side = SessionSide(flags.model, flags.threads)
    import_modules(side)
    start = time.perf_counter()
    session = side.load()
    first_start_ms = (time.perf_counter() - start) * 1e3
    session.disable_fallback()  # Or ONNX Runtime might be compared with itself.
    whole, plugin = session._describe(), session._whet.plugin
    if not (pieces := [whole] if whole else plugin.describe() if plugin else []):
        raise whet.Error(f"there is nothing to compare: Whet runs no part of {flags.model}")
    piece = pieces[0]
    description = whet.describe(piece["library"])
    inputs = description if whole else declared(session.get_inputs())
    return _Loaded(
        side, session, inputs, description.whet_version, piece["threads"], first_start_ms
    )


def _compare(flags: argparse.Namespace) -> Report:
    peer_version = _peer_version()
    ours = _load_library(flags) if flags.library else _load_session(flags)
    model, names = ours.model, [output.name for output in ours.model.get_outputs()]
    peer = PeerSide(flags.model, ours.threads)
    session = peer.load()
    known = {output.name for output in session.get_outputs()}
    if unknown := [name for name in names if name not in known]:
        raise whet.InvalidArgument(
            f"{flags.model} has no output {listed(unknown)}: "
            "the library is from another model, or was cut with --outputs"
        )

    def attempt(inputs: Inputs) -> None:
        for side in (model, session):
            run_checked(side, names, inputs)

    inputs, made_up = gather_inputs(ours.description, flags.input, flags.dim, attempt)
    others = functools.partial(more_inputs, ours.description, inputs, made_up)
    agreement = judge_model(model, peer, session, names, inputs, others, flags.tolerance)

    result = race(
        lambda: model.run(names, inputs), lambda: session.run(names, inputs), flags.seconds
    )
    session = None  # Frees its memory, and stops its threads.
    starts = footprints([ours.side, peer], names, inputs, flags.seconds)
    versions = (ours.version, peer_version)
    return Report(
        versions, ours.threads, inputs, made_up, agreement, result, starts, ours.first_start_ms
    )


def main() -> int:
    flags = _parse_flags()
    try:
        # With an empty cache, a session's first start is a true one and the later loads are hits.
        with tempfile.TemporaryDirectory(prefix="whet-compare-") as cache:
            os.environ["WHET_CACHE_DIR"] = cache
            report = _compare(flags)
    except (whet.Error, OSError) as error:
        print(f"whet.compare: {error}", file=sys.stderr)
        return 2 if isinstance(error, whet.InvalidArgument | OSError) else 1
    except KeyboardInterrupt:
        return 130
    print(as_json(report) if flags.json else as_text(report))
    return 0 if report.agree else 1


if __name__ == "__main__":
    sys.exit(main())
