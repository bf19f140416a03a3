"""What it costs to reach Whet through stock ONNX Runtime."""

import functools
from typing import Any

import numpy as np
import onnx
import onnxruntime

import whet
from tests.bench.agreement import judge
from tests.bench.catalog import SHIPPED, Model
from tests.bench.compare import compare, headings
from tests.bench.runners import Runner
from tests.bench.session import Session, against
from tests.cli import Arrays, peer_session, relative_error, run_peer

MOST_OVER_OWN = 1.05
TIMING_SECONDS = 10


@functools.cache
def whet_devices() -> list[Any]:
    onnxruntime.register_execution_provider_library("bench", whet.get_library_path())
    return [d for d in onnxruntime.get_ep_devices() if d.ep_name == whet.get_ep_name()][:1]


def through_plugin(model: object, threads: int, *, fallback: bool) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3 if fallback else 2
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "0" if fallback else "1")
    options.add_provider_for_devices(whet_devices(), {"threads": str(threads)})
    return onnxruntime.InferenceSession(model, options, enable_fallback=0)


def runner(session: Any, inputs: Arrays) -> Runner:
    """As applications call it."""
    return Runner(functools.partial(session.run, None, inputs), run_peer(session, inputs))


def measure(session: Session, model: Model, threads: int) -> list[object]:
    inputs = model.cases()[1]
    plugged = runner(through_plugin(model.file(), threads, fallback=False), inputs)
    own = runner(whet.InferenceSession(model.file(), threads=threads), inputs)
    result = compare(own, plugged, most_seconds=TIMING_SECONDS)
    want = run_peer(peer_session(model.file(), threads), inputs)
    return [
        *result.cells(),
        against(result.ratios[0], MOST_OVER_OWN, at_most=True),
        judge(session, model, [inputs], [plugged.outputs], [want]),
    ]


def cut_by_determinants(layers: int, width: int) -> bytes:
    """Dense layers, with an operator that Whet lacks, and that uses the runtime's pool, in each."""
    body = "".join(
        f"p{i} = MatMul(x{i}, w{i}) t{i} = Tanh(p{i}) m{i} = Reshape(t{i}, squares) "
        f"d{i} = Det(m{i}) r{i} = Reshape(d{i}, rows) x{i + 1} = Concat<axis=1>(t{i}, r{i}) "
        for i in range(layers)
    )
    terms = width + width // 256
    made = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 17]> g (float[32, {terms}] x0) '
        f"=> (float[32, {terms}] x{layers}) {{ {body} }}"
    )
    random = np.random.default_rng(0)
    weights = {
        f"w{i}": random.standard_normal((terms, width), np.float32) / width for i in range(layers)
    }
    shapes = {"squares": np.array([-1, 16, 16]), "rows": np.array([32, -1])}
    for name, array in (weights | shapes).items():
        made.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return bytes(made.SerializeToString())


def provider(session: Session) -> None:
    """Shipped models through the plug-in against Whet's own session, and a model in pieces."""
    session.table(
        f"The plug-in in ONNX Runtime {onnxruntime.__version__}, with its CPU fallback disabled, "
        "untuned. Speed is the plug-in's time over that of whet.InferenceSession",
        ["model" + " " * 17, "threads", *headings("own", "plug-in"), "target     ", "error"],
    )
    for threads in session.threads:
        for model in (SHIPPED[name] for name in session.chosen(SHIPPED)):
            try:
                session.row(model.name, threads, *measure(session, model, threads))
            except Exception as error:  # The runtime's have no common base.
                session.failed(model.name, error)

    for name in session.chosen(["pieces"]):
        session.table(
            "Six dense layers, each a piece, against ONNX Runtime alone",
            ["model", "threads", *headings("plug-in", "ORT"), "error"],
        )
        file = session.scratch / "pieces.onnx"
        file.write_bytes(cut_by_determinants(6, 1024))
        inputs = {"x0": np.random.default_rng(1).standard_normal((32, 1028), np.float32)}
        for threads in session.threads:
            ours = runner(through_plugin(file, threads, fallback=True), inputs)
            theirs = runner(peer_session(file, threads), inputs)
            error_cell = session.judge(name, relative_error(ours.outputs, theirs.outputs))
            session.row(name, threads, *compare(ours, theirs).cells(), error_cell)
