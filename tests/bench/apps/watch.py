"""python -m whet watch.py SCRIPT [ARG...]: runs the script, and writes share.json.

That is the share of its sessions' time that was spent outside ONNX Runtime. A session that goes
through the plug-in counts wholly as ONNX Runtime's.
"""

import json
import runpy
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as native

nanoseconds: Counter[str] = Counter()


def timed(method: Any, account: str) -> Any:
    def call(*arguments: Any, **keywords: Any) -> Any:
        # A call that falls back makes another, which must not count twice.
        before, start = nanoseconds[account], time.perf_counter_ns()
        try:
            return method(*arguments, **keywords)
        finally:
            nanoseconds[account] = before + time.perf_counter_ns() - start

    return call


def watch(session_type: Any, account: str) -> None:
    for name in ("run", "run_with_iobinding", "run_with_ort_values"):
        setattr(session_type, name, timed(getattr(session_type, name), account))


if __name__ == "__main__":
    watch(native.InferenceSession, "stock")
    watch(onnxruntime.InferenceSession, "all")
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
    share = 1 - nanoseconds["stock"] / nanoseconds["all"] if nanoseconds["all"] else 0
    Path("share.json").write_text(json.dumps(share))
