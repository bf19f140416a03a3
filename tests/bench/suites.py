"""The list of suites, and the lines that head their figures."""

import os
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

from tests.bench import onednn_peer
from tests.bench.agreement import agreement, fleet
from tests.bench.apps.suite import apps
from tests.bench.building import building
from tests.bench.free import free
from tests.bench.guard import guard
from tests.bench.layers import convolutions, dense
from tests.bench.lookups import lookups
from tests.bench.memory import memory
from tests.bench.metaschedule import metaschedule
from tests.bench.node_cases import node_cases
from tests.bench.overheads import overheads
from tests.bench.plans import plans
from tests.bench.provider import provider
from tests.bench.search import budget, guidance, repeats, transfer, trials
from tests.bench.service import endurance, service
from tests.bench.shapes import lengths, square
from tests.bench.shipped import shipped
from tests.bench.speed import models, others
from tests.cli import command

AVX2_SUITES = {suite.__name__: suite for suite in (models, others, dense, convolutions)}
SUITES = AVX2_SUITES | {
    suite.__name__: suite
    for suite in (
        *(apps, overheads, provider, node_cases),
        *(shipped, free, memory, plans, lengths, square, guard),
        *(metaschedule, budget, repeats, transfer, guidance, trials),
        *(agreement, fleet, building, service, endurance, lookups),
    )
}


def describe_machine() -> None:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    facts = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", cpuinfo, re.MULTILINE))
    print(", ".join(f"{name} {value}" for name, value in facts.items()), end="; ")
    print(f"{len(os.sched_getaffinity(0))} cores; load {os.getloadavg()[0]:.2f}")
    print(
        subprocess.check_output(command("--version"), text=True).strip(),
        f"ONNX Runtime {version('onnxruntime')}",
        f"OpenVINO {version('openvino')}",
        f"oneDNN {onednn_peer.version()}",
        f"MKL {version('mkl')}",
        f"TVM {version('apache-tvm')}",
        sep=", ",
    )
    print("A speed above 1 means that the side named first is the faster.")
