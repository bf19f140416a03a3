"""What it costs to compile."""

import subprocess
import sys

from tests.bench.catalog import MODELS, MODELS_DIR
from tests.bench.session import Session
from tests.cli import command
from tests.graphs import Graph

# A process inherits its parent's peak memory, so the measuring is left to a small one.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def compile_cost(session: Session, *arguments: object) -> tuple[float, float]:
    """Seconds, and peak resident bytes."""
    compiling = command("compile", *arguments, "-o", session.scratch / "timed.so")
    seconds, kibibytes = subprocess.check_output(
        [sys.executable, "-c", MEASURE, *compiling]
    ).split()
    return float(seconds), float(kibibytes) * 1024


def building(session: Session) -> None:
    """Compiling BERT-base from 20 s of records, and chains of ever more layers."""
    session.table("whet compile", ["model", "seconds", "peak MB", "times the weights"])
    for model in (MODELS[name] for name in session.chosen(("bert_torchscript", "bert_dynamo"))):
        flags = (model.file(), *model.flags, "--db", session.database(f"building-{model.name}"))
        session.tune(20, *flags)
        seconds, peak = compile_cost(session, *flags, "--require-tuned")
        weights = sum(file.stat().st_size for file in MODELS_DIR.glob(f"{model.name}.onnx*"))
        session.row(model.name, f"{seconds:.2f}", f"{peak / 1e6:.0f}", f"{peak / weights:.2f}")

    for nodes in map(int, session.chosen(("300", "3000", "30000"))):
        graph, x = Graph(8, 16), "x"
        for _ in range(nodes // 3):
            x = graph.node("Add", graph.node("Relu", graph.dense(x, 16, 16)), x)
        seconds, peak = compile_cost(session, graph.save(session.scratch / "chain.onnx"))
        session.row(f"{nodes} nodes", f"{seconds:.2f}", f"{peak / 1e6:.0f}")
