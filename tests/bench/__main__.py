"""Benchmarks Whet beside its peers, and checks every output. Needs a quiet machine."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from tests.bench import environment


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help="all by default, which takes hours")
    add("--only", nargs="+", default=[], metavar="ROW", help="just these rows")
    add("--threads", nargs="+", type=int, default=[1, 2], metavar="N")
    add("--time", type=float, metavar="SECONDS", help="for each tuning; 0 for none")
    add("--trials", type=int, metavar="N", help="for metaschedule and guidance")
    add("--batch", type=int, default=1, metavar="N", help="for models, others and memory")
    add("--avx2", action="store_true", help="hold all sides to AVX2; not in every suite")
    add("--keep", type=Path, metavar="DIR", help="keep tunings here, and reuse those that are")
    add("--earlier", type=Path, metavar="WHET", help="for guard: another version's program")
    add("-h", "--help", action="store_true", help="show this")
    return parser


def folder_for_tunings(root: Path, arguments: argparse.Namespace) -> Path:
    """Tunings for other budgets or instructions are kept apart."""
    folder = root / "avx2" if arguments.avx2 else root
    folder = folder / f"{arguments.time:g}s" if arguments.time else folder
    folder.mkdir(parents=True, exist_ok=True)
    return folder.resolve()


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    restriction = environment.prepare(arguments.avx2)
    # Not before: these load the peers.
    from tests.bench.session import Session
    from tests.bench.suites import AVX2_SUITES, SUITES, describe_machine

    if arguments.help:
        lines = (f"  {name:<13} {suite.__doc__}" for name, suite in SUITES.items())
        parser.epilog = "\n".join(["suites:", *lines])
        parser.print_help()
        return 0
    offered = list(AVX2_SUITES if arguments.avx2 else SUITES)
    if unknown := set(arguments.suites) - set(offered):
        parser.error(f"{', '.join(sorted(unknown))}: the suites are {', '.join(offered)}")

    describe_machine()
    if restriction:
        print(restriction)
    with tempfile.TemporaryDirectory(prefix="whet-bench-") as scratch:
        # Without --db, whet must find no records: that is how untuned libraries are made.
        os.environ.update(WHET_DB="", WHET_SERVER="", XDG_DATA_HOME=scratch)
        session = Session(
            scratch=Path(scratch),
            databases=folder_for_tunings(arguments.keep or Path(scratch), arguments),
            seconds=arguments.time,
            threads=arguments.threads,
            only=arguments.only,
            trials=arguments.trials,
            batch=arguments.batch,
            avx2=arguments.avx2,
            earlier=arguments.earlier,
        )
        for name in arguments.suites or offered:
            SUITES[name](session)
    if session.wrong:
        print(f"\nWrong or failed: {', '.join(session.wrong)}")
    return 1 if session.wrong else 0


if __name__ == "__main__":
    sys.exit(main())
