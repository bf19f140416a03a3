"""Whether choosing over the whole graph pays, and what each kind of choice contributes."""

from dataclasses import replace
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from tests.bench.catalog import MODELS, Model, sentence
from tests.bench.compare import compare, take_turn
from tests.bench.runners import Runner, onnxruntime_runner, whet_runner
from tests.bench.session import Session
from tests.cli import Arrays, peer_session, relative_error, whet

SECONDS = 60
EVERY_BACKEND = "--backends=llvm,dnnl,blas"
IMAGE_MODELS = ("resnet50", "squeezenet", "densenet121")
SUBJECTS = {name: MODELS[name] for name in IMAGE_MODELS} | {
    "minilm": replace(
        MODELS["minilm"],
        dims=("batch_size=1", "sequence_length=128"),
        cases=lambda: [sentence(128)],
    )
}


def with_weights_as_inputs(model: Model, path: Path) -> Arrays:
    """Saves a copy whose contractions have no constant to pack, and gives those weights."""
    loaded = onnx.load(model.file())
    graph = loaded.graph
    names = {node.input[1] for node in graph.node if node.op_type in ("Conv", "Gemm", "MatMul")}
    weights: Arrays = {}
    for tensor in [tensor for tensor in graph.initializer if tensor.name in names]:
        weights[tensor.name] = numpy_helper.to_array(tensor)
        graph.input.append(
            helper.make_tensor_value_info(tensor.name, tensor.data_type, list(tensor.dims))
        )
        graph.initializer.remove(tensor)
    onnx.save(loaded, path)
    return weights


def rivals_of(session: Session, model: Model, inputs: Arrays) -> dict[str, Runner]:
    """Each is tuned from nothing, for as long as the mixed plan was."""
    flags = (model.file(), *model.flags)
    scopes = {backend: [f"--backends={backend}"] for backend in ("llvm", "dnnl", "blas")}
    if model.name in IMAGE_MODELS:
        for layout in ("last", "first", "blocked"):
            scopes[layout] = [EVERY_BACKEND, f"--internal-layouts={layout}"]
    rivals = {
        name: whet_runner(
            session.tuned(f"plans-{model.name}-{name}", SECONDS, *flags, *scope), inputs
        )
        for name, scope in scopes.items()
    }
    generated = ("--db", session.database(f"plans-{model.name}-llvm"))
    direct = session.load(*flags, *generated, "--without=winograd")
    rivals["llvm, no Winograd"] = whet_runner(direct, inputs)

    loose = session.scratch / "loose.onnx"
    weights = with_weights_as_inputs(model, loose)
    unpacked = session.tuned(f"plans-{model.name}-loose", SECONDS, loose, *model.flags)
    rivals["llvm, no prepacking"] = whet_runner(unpacked, inputs | weights)
    return rivals


def plans(session: Session) -> None:
    """The mixed plan against each single backend and layout, and against its own prediction."""
    predictions = []
    session.table(
        "The mixed plan against narrower ones, on one thread",
        ["model", "rival" + " " * 14, "ms", "mixed plan's speed", "quartiles", "error"],
    )
    for model in (SUBJECTS[name] for name in session.chosen(SUBJECTS)):
        inputs = model.cases()[-1]
        name, flags = f"plans-{model.name}-mixed", (model.file(), *model.flags, EVERY_BACKEND)
        mixed = whet_runner(session.tuned(name, SECONDS, *flags), inputs)
        # At once, before the machine's own speed has drifted from what the records saw.
        run_us = 1e6 * sorted(take_turn(mixed) for _ in range(9))[4]
        predictions.append((model, whet("lookup", *flags, "--db", session.database(name)), run_us))

        rivals = rivals_of(session, model, inputs)
        peer = rivals["ONNX Runtime"] = onnxruntime_runner(peer_session(model.file()), inputs)
        result = compare(mixed, *rivals.values())
        error = session.judge(name, relative_error(mixed.outputs, peer.outputs))
        control = f"control {result.control:.3f} ({result.rounds})"
        session.row(model.name, "itself", f"{result.seconds[0] * 1e3:.4g}", control, "", error)
        for side, (rival, runner) in enumerate(rivals.items(), 1):
            error = session.judge(f"{name}: {rival}", relative_error(runner.outputs, peer.outputs))
            session.row(model.name, rival, *result.cells(side)[1:4], error)

    session.table(
        "The mixed plan's latency, in ms",
        ["model", "sum of records", "on the worker", "library", "sum over library", "steps"],
    )
    for model, plan, run_us in predictions:
        steps: dict[str, int] = {}
        for workload in plan["workloads"]:
            kind = f"{workload['backend']} {workload.get('layout', '')}".strip()
            steps[kind] = steps.get(kind, 0) + workload["count"]
        summed_us = sum(workload["count"] * workload["best_us"] for workload in plan["workloads"])
        whole = plan.get("whole_model")
        session.row(
            model.name,
            f"{summed_us / 1e3:.4g}",
            f"{whole['measured_us'] / 1e3:.4g}" if whole else "-",
            f"{run_us / 1e3:.4g}",
            f"{summed_us / run_us:.3f}",
            ", ".join(f"{count} {kind}" for kind, count in sorted(steps.items())),
        )
