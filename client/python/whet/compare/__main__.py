"""Should I switch? Runs a compiled model beside the installed ONNX Runtime.

Exit status: 0 the outputs agree, 1 they do not or something failed, 2 bad usage or bad input.
"""

import argparse
import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import whet
from whet._errors import listed
from whet._tensors import Array
from whet.compare.accuracy import default_tolerance, judge
from whet.compare.inputs import gather_inputs
from whet.compare.latency import race
from whet.compare.report import Report, as_json, as_text
from whet.compare.sides import PeerSide, WhetSide, footprints, usable_threads


def _parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m whet.compare", description=__doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path, help="the .onnx file")
    add("library", metavar="OUT.so", type=Path, help="what `whet compile` made of it")
    add("--input", metavar="NAME=FILE.npy", action="append", default=[], help="else it is made up")
    add("--dim", metavar="NAME=N", action="append", default=[], help="a size of made-up inputs")
    add("--packed", metavar="FILE.pack", type=Path, help="weights from `whet pack`")
    add("--threads", metavar="N", type=int, help="for both (default: as OUT.so was compiled)")
    add("--seconds", metavar="S", type=float, default=5, help="least time for timing (default: 5)")
    add(
        "--tolerance",
        metavar="SHARE",
        type=float,
        help="largest difference allowed, over the output's largest value "
        "(default: 0.001; 0.01 for 16-bit floats; 0.1 for quantised activations)",
    )
    add("--json", action="store_true", help="print one JSON object")
    flags = parser.parse_args()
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


def _start_peer(
    side: PeerSide, names: list[str], inputs: dict[str, Array]
) -> tuple[Any, list[Array]]:
    """The session, and its outputs."""
    # Its exceptions have no common base.
    try:
        session = side.load()
    except Exception as error:
        raise whet.InvalidArgument(f"ONNX Runtime cannot load {side.model}: {error}") from None
    known = {output.name for output in session.get_outputs()}
    if unknown := [name for name in names if name not in known]:
        raise whet.InvalidArgument(
            f"{side.model} has no output {listed(unknown)}: "
            "the library is from another model, or was cut with --outputs"
        )
    try:
        return session, session.run(names, inputs)
    except Exception as error:
        raise whet.InvalidArgument(
            f"ONNX Runtime cannot run {side.model} on the library's inputs: {error}"
        ) from None


def _compare(flags: argparse.Namespace) -> Report:
    description = whet.describe(flags.library)
    if description.weights and flags.packed is None:
        raise whet.InvalidArgument(f"{flags.library} has no weights baked in: give --packed")
    versions = (description.whet_version, _peer_version())
    inputs, made_up = gather_inputs(description, flags.input, flags.dim)
    names = [output.name for output in description.outputs]

    ours = WhetSide(flags.library, flags.packed, flags.threads or description.threads)
    ours = replace(ours, threads=usable_threads(ours))
    theirs = PeerSide(flags.model, ours.threads)
    model = ours.load()
    got = model.run(names, inputs)
    session, want = _start_peer(theirs, names, inputs)
    tolerance = flags.tolerance
    if tolerance is None:
        tolerance = default_tolerance(flags.model, description)
    outputs = [judge(*output, tolerance) for output in zip(names, got, want, strict=True)]

    result = race(
        lambda: model.run(names, inputs), lambda: session.run(names, inputs), flags.seconds
    )
    session = None  # Frees its memory, and stops its threads.
    starts = footprints([ours, theirs], names, inputs, flags.seconds)
    return Report(versions, ours.threads, inputs, made_up, tolerance, outputs, result, starts)


def main() -> int:
    flags = _parse_flags()
    try:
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
