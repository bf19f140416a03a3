"""Benchmarks Whet beside its peers, and checks every output. Needs a quiet machine."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import onnxruntime

from tests.bench.agreement import agreement, fleet
from tests.bench.building import building
from tests.bench.plans import plans
from tests.bench.runners import onednn_version
from tests.bench.session import Session
from tests.bench.shapes import lengths, square
from tests.bench.speed import dense, models, trials
from tests.cli import command

SUITES = {
    suite.__name__: suite
    for suite in (models, plans, dense, trials, agreement, fleet, lengths, square, building)
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="suites (all of them take about half an hour):\n"
        + "\n".join(f"  {name:<10} {suite.__doc__}" for name, suite in SUITES.items()),
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="all by default")
    parser.add_argument("--only", nargs="+", default=[], metavar="ROW", help="just these rows")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], metavar="N")
    parser.add_argument("--time", type=float, metavar="SECONDS", help="for each tuning; 0 for none")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep and reuse databases here")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    return arguments


def describe_machine() -> None:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    facts = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", cpuinfo, re.MULTILINE))
    print(", ".join(f"{name} {value}" for name, value in facts.items()), end="; ")
    print(f"{len(os.sched_getaffinity(0))} cores; load {os.getloadavg()[0]:.2f}")
    print(subprocess.check_output(command("--version"), text=True).strip(), end=", ")
    print(f"ONNX Runtime {onnxruntime.__version__}, oneDNN {onednn_version()}")
    print("A speed above 1 means that the side named first is the faster.")


def main() -> int:
    arguments = parse_arguments()
    describe_machine()
    with tempfile.TemporaryDirectory(prefix="whet-bench-") as folder:
        # Without --db, whet must find no records: that is how untuned libraries are made.
        os.environ.update(WHET_DB="", WHET_SERVER="", XDG_DATA_HOME=folder)
        databases = arguments.keep or Path(folder)
        databases.mkdir(parents=True, exist_ok=True)
        session = Session(
            Path(folder), databases, arguments.time, arguments.threads, arguments.only
        )
        for name in arguments.suites or SUITES:
            SUITES[name](session)
    if session.wrong:
        print(f"\nWrong or failed: {', '.join(session.wrong)}")
    return 1 if session.wrong else 0


if __name__ == "__main__":
    sys.exit(main())
