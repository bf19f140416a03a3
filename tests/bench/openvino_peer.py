"""OpenVINO on the CPU, at the model's own precision."""

import functools
import importlib
import math
import sys
from pathlib import Path
from typing import Any

from tests.bench.runners import Runner
from tests.cli import Arrays


@functools.cache
def core() -> Any:
    # Importing OpenVINO reports to Intel if this module can be imported, and else uses a stub.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return importlib.import_module("openvino").Core()


def runner(file: Path, inputs: Arrays, threads: int, pinned: bool) -> Runner:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # Or it may take fewer threads than the others have.
        "ENABLE_CPU_PINNING": pinned,
    }
    compiled = core().compile_model(core().read_model(file), "CPU", settings)
    if (taken := compiled.get_property("INFERENCE_NUM_THREADS")) != threads:
        raise RuntimeError(f"OpenVINO takes {taken} threads when given {threads}")
    request = compiled.create_infer_request()
    results = request.infer(inputs)
    outputs = {name: array for port, array in results.items() for name in port.get_names()}
    return Runner(functools.partial(request.infer, share_outputs=True), outputs)


def ways(file: Path, inputs: Arrays, threads: int) -> dict[str, Runner]:
    return {
        "pinned": runner(file, inputs, threads, pinned=True),
        "unpinned": runner(file, inputs, threads, pinned=False),
    }


def count_operations(file: Path) -> float:
    """Of the model's convolutions and matrix products, computed directly."""
    total = 0
    for node in core().read_model(file).get_ops():
        kind = node.get_type_name()
        if kind == "MatMul":
            terms = node.get_input_shape(0)[-2 if node.get_attributes()["transpose_a"] else -1]
        elif kind in ("Convolution", "GroupConvolution"):
            terms = math.prod(list(node.get_input_shape(1))[1 if kind == "Convolution" else 2 :])
        else:
            continue
        total += 2 * terms * math.prod(node.get_output_shape(0))
    return total
