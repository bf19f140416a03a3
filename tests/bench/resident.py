"""Runs a model in a process that holds nothing else, and prints the memory that it took.

    python -m tests.bench.resident LIBRARY.so|MODEL.onnx INPUTS.npz OUTPUTS.npz THREADS RUNS

The figures are the peak resident bytes and those after the last run, less Python's and NumPy's.
"""

import re
import sys
from pathlib import Path
from typing import Any

import numpy as np


def status_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"^{field}:\s*(\d+) kB", status, re.MULTILINE)[0])


def open_model(file: Path, threads: int) -> Any:
    """Imports only the runtime that it needs, whose own size counts."""
    if file.suffix == ".so":
        import whet

        return whet.load(file, threads=threads)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


def main(file: str, inputs_file: str, outputs_file: str, threads: str, runs: str) -> None:
    inputs = dict(np.load(inputs_file))
    before = status_bytes("VmRSS")
    model = open_model(Path(file), int(threads))
    for _ in range(int(runs)):
        outputs = model.run(None, inputs)
    print(status_bytes("VmHWM") - before, status_bytes("VmRSS") - before)
    names = [output.name for output in model.get_outputs()]
    np.savez(outputs_file, **dict(zip(names, outputs, strict=True)))


if __name__ == "__main__":
    main(*sys.argv[1:])
