"""Shows what Whet does on this CPU, in under a minute. Nothing is downloaded, and nothing is kept.

usage: python -m whet.demo                  ResNet-18 beside ONNX Runtime, and then a search
       python -m whet.demo MODEL [FLAG...]  A search on MODEL, with the flags of `whet tune`
"""

import functools
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import whet
from whet import _package
from whet._onnx_bytes import Graph, Model, Opset, field, float_tensor, float_value, node
from whet._tensors import Array
from whet.compare.accuracy import FLOAT_TOLERANCE, judge
from whet.compare.inputs import gather_inputs, make_up
from whet.compare.latency import Race, race
from whet.compare.report import duration, table
from whet.compare.sides import PeerSide
from whet.compare.sizes import shape_at

_SEARCH_SECONDS, _RACE_SECONDS = 20, 3
_IMAGE = (1, 3, 224, 224)
_TEMPLATE_MATCHING = """\
# Template matching: how much a patch differs from each place in an image.
input  Image: f32[271, 271]
input  Patch: f32[16, 16]
output Score[h, w]: f32[256, 256] = sum(r < 16, s < 16, abs(Image[h + r, w + s] - Patch[r, s]))
"""


def resnet18() -> bytes:
    """An ONNX file with seeded random weights, and its batch norms folded in as exporters do."""
    random = np.random.default_rng(0)
    parts = [field(Graph.NAME, "resnet18")]

    def add(operator: str, *inputs: str, **attributes: int | list[int]) -> str:
        name = f"{operator}{len(parts)}"
        parts.append(field(Graph.NODE, node(operator, inputs, name, **attributes)))
        return name

    def weights(*shape: int) -> str:
        name = f"weights{len(parts)}"
        values = random.standard_normal(shape, np.float32) / np.sqrt(np.prod(shape[1:]))
        parts.append(field(Graph.INITIALIZER, float_tensor(name, values)))
        return name

    def conv(x: str, depth: int, count: int, size: int, stride: int = 1) -> str:
        kernel, bias = weights(count, depth, size, size), weights(count)
        return add("Conv", x, kernel, bias, pads=[size // 2] * 4, strides=[stride] * 2)

    x, depth = add("Relu", conv("image", 3, 64, 7, stride=2)), 64
    x = add("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for count in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = count // depth
        branch = conv(add("Relu", conv(x, depth, count, 3, stride)), count, count, 3)
        shortcut = x if stride == 1 else conv(x, depth, count, 1, stride)
        x, depth = add("Relu", add("Add", branch, shortcut)), count
    features = add("Flatten", add("GlobalAveragePool", x))
    logits = add("Gemm", features, weights(1000, depth), weights(1000), transB=1)
    parts.append(field(Graph.INPUT, float_value("image", _IMAGE)))
    parts.append(field(Graph.OUTPUT, float_value(logits, (1, 1000))))
    opset_17 = field(Model.OPSET, field(Opset.VERSION, 17))
    return field(Model.IR_VERSION, 8) + opset_17 + field(Model.GRAPH, b"".join(parts))


def _show(names: tuple[str, str], result: Race) -> None:
    """The first side is the one that should be the faster."""
    low, high = result.quartiles
    gain = f"{result.speedup:.2f} times as fast (quartiles {low:.2f}-{high:.2f})"
    rows = [
        [f"{names[1]}:", duration(result.second.median_us), ""],
        [f"{names[0]}:", duration(result.first.median_us), gain],
    ]
    print("", *table(rows), sep="\n")


def _timed_load(model: Path) -> tuple[whet.InferenceSession, str]:
    start = time.perf_counter()
    return whet.InferenceSession(model), duration((time.perf_counter() - start) * 1e6)


def _beside_onnxruntime(folder: Path) -> None:
    print("1. ResNet-18 with random weights, through whet.InferenceSession and untuned\n")
    model = folder / "resnet18.onnx"
    model.write_bytes(resnet18())
    first_load = _timed_load(model)[1]
    session, second_load = _timed_load(model)
    print(f"The first load compiles, and took {first_load}. The second took {second_load}.")
    inputs = {"image": np.random.default_rng(1).standard_normal(_IMAGE, np.float32)}
    ours = functools.partial(session.run, None, inputs)
    if not importlib.util.find_spec("onnxruntime"):
        print(f"A run takes {duration(race(ours, ours, 1).first.median_us)}.")
        print("To see ONNX Runtime beside it: pip install onnxruntime")
        return

    import onnxruntime

    peer = PeerSide(model, (session._describe() or {})["threads"])
    theirs = functools.partial(peer.load().run, None, inputs)
    accuracy = judge("logits", ours(), theirs(), FLOAT_TOLERANCE)
    if not accuracy.agrees:
        raise whet.Error(f"the outputs differ from ONNX Runtime's by {accuracy.error:.2g}")
    print(f"The outputs are within {accuracy.error:.1g} of ONNX Runtime's. Threads: {peer.threads}")
    _show(("Whet", f"ONNX Runtime {onnxruntime.__version__}"), race(ours, theirs, _RACE_SECONDS))


def _runner(library: Path) -> Callable[[], object]:
    """On made-up inputs and weights."""
    description, random = whet.describe(library), np.random.default_rng(0)
    weights: dict[str, Array] = {
        info.name: make_up(info, shape_at(info, {}), random) for info in description.weights
    }
    model = whet.load(library, weights=weights or None)
    inputs, _ = gather_inputs(description, [], [], functools.partial(model.run, None))
    return model.bind(inputs).run


def _search(folder: Path, arguments: Sequence[str]) -> None:
    """`arguments` are a model and its flags."""

    def command(name: str, *flags: str, quiet: bool = True) -> None:
        line = [_package.PROGRAM, name, *arguments, f"--db={folder}/records.db", *flags]
        done = subprocess.run(line, capture_output=quiet, text=True, check=False)
        if done.returncode:
            message = (done.stderr or f"{name} failed").removeprefix("whet: ").strip()
            raise (whet.InvalidArgument if done.returncode == 2 else whet.Error)(message)

    command("compile", "-o", f"{folder}/untuned.so")
    command("tune", f"--time={_SEARCH_SECONDS}s", quiet=False)
    command("compile", "-o", f"{folder}/tuned.so")
    sides = (_runner(folder / f"{kind}.so") for kind in ("tuned", "untuned"))
    _show(("tuned", "untuned"), race(next(sides), next(sides), _RACE_SECONDS))


def _tour(folder: Path) -> None:
    _beside_onnxruntime(folder)
    print(f"\n2. A search of {_SEARCH_SECONDS} s, on a kernel that is written as an expression\n")
    print(_TEMPLATE_MATCHING)
    model = folder / "matching.whet"
    model.write_text(_TEMPLATE_MATCHING)
    _search(folder, [str(model), "--threads=1"])
    print("\nFor a model of your own: python -m whet.compare MODEL.onnx")


def main(arguments: Sequence[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(__doc__, end="")
        return 0
    # What `whet tune` prints comes between our lines.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    try:
        _package.require("whet.demo", _package.PROGRAM)
        with tempfile.TemporaryDirectory(prefix="whet-demo-") as folder:
            os.environ.update(WHET_CACHE_DIR=folder, WHET_DB=f"{folder}/records.db", WHET_SERVER="")
            if arguments:
                _search(Path(folder), arguments)
            else:
                _tour(Path(folder))
    except whet.Error as error:
        print(f"whet.demo: {error}", file=sys.stderr)
        return 2 if isinstance(error, whet.InvalidArgument) else 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
