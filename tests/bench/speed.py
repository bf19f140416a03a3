"""How fast the generated code is, beside the peers, and how fast the tuner is."""

import os
import statistics

import numpy as np
from onnx import numpy_helper

from tests.bench.catalog import MODELS, noise
from tests.bench.compare import compare, headings
from tests.bench.runners import onednn_runner, onnxruntime_runner, whet_runner
from tests.bench.session import Session
from tests.cli import peer_session, relative_error, whet
from tests.graphs import Graph, dense_layer

# Rows, terms of each sum, columns.
DENSE_SHAPES = (
    "128x768x3072",
    "7x768x768",
    "97x384x389",
    "1024x1024x1024",
    "1x2048x1000",
    "16x384x1536",
    "384x3072x768",
    "3136x64x256",
)


def models(session: Session) -> None:
    """Image models against ONNX Runtime, after 120 s of tuning. --only takes any model."""
    session.table(
        "Whet against ONNX Runtime",
        ["model", "threads", *headings("Whet", "peer"), "untuned speed", "error", "weights"],
    )
    names = session.chosen(MODELS) if session.only else ["resnet18", "resnet50", "mobilenetv2"]
    for model in (MODELS[name] for name in names):
        inputs = model.cases()[-1]
        for threads in session.threads:
            flags = (model.file(), *model.flags, "--threads", threads)
            tuned = session.tuned(f"{model.name}-{threads}", 120, *flags)
            peer = onnxruntime_runner(peer_session(model.file(), threads), inputs)
            ours = [whet_runner(library, inputs) for library in (tuned, session.load(*flags))]
            result = compare(ours[0], peer, ours[1])
            error = max(relative_error(runner.outputs, peer.outputs) for runner in ours)
            session.row(
                model.name,
                threads,
                *result.cells(),
                f"{result.ratios[0] / result.ratios[1]:.3f}",
                # Two right quantised models differ; the agreement suite judges them.
                f"{error:.3g}" if model.float_model else session.judge(model.name, error),
                model.origin(),
            )


def dense(session: Session) -> None:
    """Dense layers with constant weights against the faster of oneDNN's two primitives."""
    session.table(
        "Whet against oneDNN with packed weights",
        ["M x K x N", "threads", *headings("Whet", "peer"), "GFLOP/s", "error"],
    )
    for threads in session.threads:
        speeds = []
        for name in session.chosen(DENSE_SHAPES):
            rows, terms, columns = map(int, name.split("x"))
            graph = Graph(rows, terms)
            graph.dense("x", terms, columns)
            file = graph.save(session.scratch / "dense.onnx")
            inputs, weights = noise(rows, terms), numpy_helper.to_array(graph.constants[0])
            want = {"y": (inputs["x"].astype(np.float64) @ weights).astype(np.float32)}

            library = session.tuned(f"dense-{name}-{threads}", 8, file, "--threads", threads)
            sides = [whet_runner(library, inputs)]
            sides += [onednn_runner(inputs["x"], weights, threads, kind) for kind in (False, True)]
            result = compare(*sides)
            speeds.append(min(result.ratios))
            session.row(
                name,
                threads,
                *result.cells(1 + result.ratios.index(speeds[-1])),
                f"{2e-9 * rows * terms * columns / result.seconds[0]:.1f}",
                session.judge(name, max(relative_error(side.outputs, want) for side in sides)),
            )
        if speeds:
            session.row(
                "geometric mean", threads, "", "", f"{statistics.geometric_mean(speeds):.3f}"
            )


def trials(session: Session) -> None:
    """Trials a second for kernels under 1 ms, with tuner and worker sharing one core."""
    convolution = Graph(1, 64, 28, 28)
    convolution.node("Relu", convolution.conv("x", (64, 64), 3))
    files = {
        "dense": dense_layer(session.scratch / "dense.onnx", 97, 384, 389),
        "convolution": convolution.save(session.scratch / "convolution.onnx"),
    }
    session.table("Tuning on one core", ["workload", "kernel us", "trials", "seconds", "a second"])
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        for name in session.chosen(files):
            database = session.scratch / f"trials-{name}.db"
            report = whet(
                "tune", files[name], "--db", database, "--time", f"{session.seconds or 10}s"
            )
            count, seconds = report["trials"], report["seconds"]
            best_us = max(workload["best_us"] for workload in report["workloads"])
            session.row(name, f"{best_us:.0f}", count, f"{seconds:.1f}", f"{count / seconds:.1f}")
    finally:
        os.sched_setaffinity(0, cores)
