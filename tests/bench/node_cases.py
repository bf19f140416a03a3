"""ONNX's own node cases, run by ONNX Runtime with and without Whet's plug-in."""

import collections
import enum
import multiprocessing
import os
import warnings
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.test_case import TestCase as Case
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import whet
from tests.bench.session import Session


class Outcome(enum.Enum):
    SKIPPED = "ONNX Runtime fails it alone"
    WHOLE = "passes, all in Whet"
    SHARED = "passes, partly in Whet"
    LEFT = "passes, all in ONNX Runtime"
    BROKEN = "FAILS with the plug-in"


def as_array(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def check(case: Case, options: Any) -> Any:
    """Judges as ONNX's own runner does. Gives the session, or raises."""
    assert case.model is not None and case.data_sets is not None
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    model = case.model.SerializeToString()
    session = onnxruntime.InferenceSession(model, options, enable_fallback=0)
    names = [value.name for value in session.get_inputs()]
    for inputs, outputs in case.data_sets:
        results = session.run(None, dict(zip(names, map(as_array, inputs), strict=False)))
        Runner.assert_similar_outputs(list(map(as_array, outputs)), results, case.rtol, case.atol)
    return session


def run_case(case: Case, cache: Path) -> tuple[Outcome, str]:
    """Must have a process to itself."""
    os.environ["WHET_CACHE_DIR"] = str(cache)
    try:
        check(case, onnxruntime.SessionOptions())
    except Exception:
        return Outcome.SKIPPED, ""
    onnxruntime.register_execution_provider_library("whet", whet.get_library_path())
    devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name == whet.get_ep_name()]
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(devices, {"threads": "1"})
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    try:
        session = check(case, options)
    except Exception as error:
        return Outcome.BROKEN, str(error)
    used = {part.ep_name for part in session.get_provider_graph_assignment_info()}
    if whet.get_ep_name() not in used:
        return Outcome.LEFT, ""
    return Outcome.WHOLE if len(used) == 1 else Outcome.SHARED, ""


def run_all(cases: Sequence[Case], cache: Path) -> Iterator[tuple[Case, Outcome, str]]:
    """Each case has a process of its own, so that a crash is a result like any other."""
    context = multiprocessing.get_context("fork")
    waiting = collections.deque(cases)
    running: dict[Connection, tuple[Case, Any]] = {}
    while waiting or running:
        while waiting and len(running) < len(os.sched_getaffinity(0)):
            case = waiting.popleft()
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(
                target=lambda w, c: w.send(run_case(c, cache)), args=(writer, case)
            )
            process.start()
            writer.close()
            running[reader] = case, process
        for ready in wait(list(running)):
            assert isinstance(ready, Connection)
            case, process = running.pop(ready)
            try:
                outcome, message = ready.recv()
            except EOFError:
                outcome, message = Outcome.BROKEN, "the process crashed"
            process.join()
            yield case, outcome, message


def node_cases(session: Session) -> None:
    """ONNX's node cases through the plug-in; each that ONNX Runtime passes must still pass."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Making the cases overflows on purpose.
        cases = {case.name: case for case in load_model_tests(kind="node")}
    session.table(
        f"Node cases of ONNX {onnx.__version__}, in ONNX Runtime {onnxruntime.__version__}",
        [f"{'Outcome':<30}", "Cases"],
    )
    counts: collections.Counter[Outcome] = collections.Counter()
    chosen = [cases[name] for name in session.chosen(cases)]
    for case, outcome, message in run_all(chosen, session.scratch / "cache"):
        counts[outcome] += 1
        if outcome is Outcome.BROKEN:
            session.failed(case.name, RuntimeError(message))
    for outcome in Outcome:
        session.row(outcome.value, counts[outcome])
