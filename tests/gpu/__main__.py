"""Runs all the GPU's tests and its benchmark, on a machine with PyTorch and no network.

    python3 -m tests.gpu --wheel whet-*.whl --out FOLDER

If one tiny layer cannot be tuned on the GPU, it runs only the tests. It goes on past any
other failure, and ends within --seconds. docs/gpu.md lists what it writes.
"""

import argparse
import importlib.util
import multiprocessing
import os
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.gpu.report import Report

STAGES = ("tests", "gpu", "cpu")
PACKAGES = "torch onnxruntime transformers nvidia-cublas nvidia-cudnn-cu13"
TINY_LAYER = """input x: f32[8, 24]
const w: f32[24, 16]
output y[m, n]: f32[8, 16] = max(sum(k < 24, x[m, k] * w[k, n]), 0)
"""
VERSIONS = f"""import importlib.metadata as m
print({{d.name: d.version for d in m.distributions() if d.name in "{PACKAGES}".split()}})"""


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, required=True, help="where the results go")
    add("--wheel", type=Path, help="by default, WHET_PROGRAM and the package that Python finds")
    add("--seconds", type=float, default=560, help="for everything; tuning gets what is to spare")
    add("--only", nargs="+", choices=STAGES, default=STAGES, help="the tests, or a benchmark")
    add("--networks", nargs="+", default=["resnet50", "mobilenet_v2", "bert"])
    add("--batches", nargs="+", type=int, default=[1, 32])
    add("--peers", nargs="*", default=["eager", "torch.compile"])
    add("--tiny", action="store_true", help="tiny networks, to try this command itself")
    return parser.parse_args()


def install(report: Report, wheel: Path, site: Path) -> None:
    flags = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--target", site]
    report.run([sys.executable, "-m", "pip", "install", *flags, wheel], 60)
    sys.path.insert(0, str(site))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), os.getenv("PYTHONPATH")]))
    os.environ["WHET_PROGRAM"] = str(site / "bin/whet")


def describe_machine(report: Report) -> None:
    query = ["nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader"]
    for command in (["lscpu"], [sys.executable, "-c", VERSIONS], query):
        with report.attempt(f"running {command[0]}"):
            said = report.run(command, 15)
            name = re.search(r"Model name: *(.*)", said)
            line = f"{name[1]}, {len(os.sched_getaffinity(0))} CPUs" if name else said.strip()
            report.results["machine"] = f"{report.results.get('machine', '')}- {line}\n"


def run_tests(report: Report, work: Path, seconds: float) -> None:
    """Those on a real GPU, and those that need none. The stand-in's are for CI."""
    flags = ["-p", "no:cacheprovider", "-v", "-rs", "--tb=short", "--durations=10"]
    flags += ["-k", "not stand_in", f"--basetemp={work / 'tests'}"]
    flags += ["-n", "6"] if importlib.util.find_spec("xdist") else []
    with report.attempt("the tests"):
        report.results["tests"] = "some failed, or time ran out; see tests.log"
        command = [sys.executable, "-m", "pytest", Path(__file__).parent, *flags]
        said = report.run(command, seconds, "tests.log")
        report.results["tests"] = said.splitlines()[-1].strip("= ")
        if "needs a GPU" in said:
            raise RuntimeError("those that need a GPU were skipped")
    report.say(f"tests: {report.results['tests']}")


def works_at_all(report: Report, work: Path) -> bool:
    """A tuning starts with a checked trial of generated code and of each library."""
    from tests.cli import PROGRAM

    (layer := work / "layer.whet").write_text(TINY_LAYER)
    flags = ["--backends", "cudnn,cublas", "--trials", "8", "--db", work / "layer.db"]
    with report.attempt("tuning a tiny layer, so the benchmarks are left out"):
        report.run([PROGRAM, "tune", layer, *flags], 90)
        return True
    return False


def run_stages(arguments: argparse.Namespace, report: Report, work: Path) -> None:
    from tests.gpu.benchmark import Case, benchmark  # It reads WHET_PROGRAM.

    on_gpu, on_cpu = "gpu" in arguments.only, "cpu" in arguments.only
    if on_gpu and "tests" in arguments.only and not works_at_all(report, work):
        run_tests(report, work, min(report.left(), 120))
        return
    batches = arguments.batches if on_gpu else [1] if on_cpu else []
    cases = [Case(report, work, name, batch) for name in arguments.networks for batch in batches]
    # Nothing is timed yet, so the tests, the exports and PyTorch's compiler share the machine.
    seconds = report.left() * (0.35 if cases and not arguments.tiny else 1)
    report.say("testing and exporting")
    with ThreadPoolExecutor(len(cases) + 1) as pool:
        if "tests" in arguments.only:
            pool.submit(run_tests, report, work, seconds)
        for case in cases:
            pool.submit(case.prepare, arguments.tiny, arguments.peers if on_gpu else [], seconds)
    benchmark(report, [case for case in cases if case.prepared], on_gpu, on_cpu)


def main() -> int:
    arguments = read_arguments()
    report = Report(arguments.out.absolute(), arguments.seconds)
    with tempfile.TemporaryDirectory(prefix="whet-gpu-") as folder:
        work = Path(folder)
        os.environ.update(XDG_DATA_HOME=folder, ORT_DISABLE_TELEMETRY="1", HF_HUB_OFFLINE="1")
        os.environ.update(PYTHONUNBUFFERED="1", TORCHINDUCTOR_COMPILE_THREADS="3")
        for variable in ("WHET_DB", "WHET_SERVER"):
            os.environ.pop(variable, None)
        describe_machine(report)
        with report.attempt("the command itself"):
            if arguments.wheel:
                install(report, arguments.wheel, work / "site")
            run_stages(arguments, report, work)
        for child in multiprocessing.active_children():
            child.kill()
    report.say(f"done\n\n{report.summary()}")
    return 1 if report.results["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
