"""What it costs to compile."""

import subprocess
import sys
from pathlib import Path

from tests.bench.catalog import MODELS, MODELS_DIR
from tests.bench.session import Session
from tests.cli import command
from tests.graphs import Graph

# A process inherits its parent's peak memory, so the measuring is left to a small one.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
if subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode:
    sys.exit(1)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def compile_cost(library: Path, *arguments: object) -> tuple[float, float]:
    """Seconds, and peak resident bytes."""
    measuring = [sys.executable, "-c", MEASURE, *command("compile", *arguments, "-o", library)]
    done = subprocess.run(measuring, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    seconds, kibibytes = done.stdout.split()
    return float(seconds), float(kibibytes) * 1024


def building(session: Session) -> None:
    """Compiling BERT-base from 20 s of records, and chains of ever more layers."""
    library = session.scratch / "timed.so"
    session.table("whet compile", ["model", "seconds", "peak MB", "times the weights"])
    for model in (MODELS[name] for name in session.chosen(("bert_torchscript", "bert_dynamo"))):
        flags = (model.file(), *model.flags, "--db", session.database(f"building-{model.name}"))
        session.tune(20, *flags)
        seconds, peak = compile_cost(library, *flags, "--require-tuned")
        weights = sum(file.stat().st_size for file in MODELS_DIR.glob(f"{model.name}.onnx*"))
        session.row(model.name, f"{seconds:.2f}", f"{peak / 1e6:.0f}", f"{peak / weights:.2f}")

    for nodes in map(int, session.chosen(("300", "3000", "30000"))):
        graph, x = Graph(8, 16), "x"
        for _ in range(nodes // 3):
            x = graph.node("Add", graph.node("Relu", graph.dense(x, 16, 16)), x)
        seconds, peak = compile_cost(library, graph.save(session.scratch / "chain.onnx"))
        session.row(f"{nodes} nodes", f"{seconds:.2f}", f"{peak / 1e6:.0f}")
