"""Whether compiled models give what ONNX Runtime gives."""

from collections.abc import Callable

import numpy as np

from tests import cli
from tests.bench.catalog import MODELS, Model
from tests.bench.session import Session
from tests.cli import Arrays, peer_session, run_peer
from whet import Error
from whet import Model as Library

# Of our error against the float model, as a multiple of ONNX Runtime's own.
QUANTISED_LIMIT = 1.25
LEGEND = (
    "Float: the largest error over the largest output. "
    "Detections: the same, each against the nearest. Kokoro: the mean error of its bands, in dB. "
    "Quantised: the RMS error against the float model over ONNX Runtime's."
)


def peer_outputs(model: Model, cases: list[Arrays]) -> list[Arrays]:
    peer = peer_session(model.file())
    return [run_peer(peer, inputs) for inputs in cases]


def distance(first: list[Arrays], second: list[Arrays]) -> float:
    pairs = zip(first, second, strict=True)
    return float(np.sqrt(sum(np.square(a[name] - b[name]).sum() for a, b in pairs for name in a)))


def judge(
    session: Session, model: Model, cases: list[Arrays], got: list[Arrays], want: list[Arrays]
) -> str:
    """A cell for the worst of the cases. `want` is what ONNX Runtime gives for them."""
    if not model.float_model:
        return session.judge(model.name, max(map(model.error, got, want)), model.limit)
    exact = peer_outputs(MODELS[model.float_model], cases)
    return session.judge(model.name, distance(got, exact) / distance(want, exact), QUANTISED_LIMIT)


def judge_for(session: Session, model: Model) -> Callable[[Library], str]:
    """One library runs all the cases, and then the first again in the memory that they left."""
    cases = model.cases()
    want = peer_outputs(model, cases)
    cases, want = [*cases, cases[0]], [*want, want[0]]

    def judge_library(library: Library) -> str:
        names = [output.name for output in library.get_outputs()]
        got = [dict(zip(names, library.run(None, inputs), strict=True)) for inputs in cases]
        return judge(session, model, cases, got, want)

    return judge_library


def agreement(session: Session) -> None:
    """Every model at each of its sizes, untuned and after 12 s of tuning."""
    threads = max(session.threads)
    session.table(
        f"Agreement with ONNX Runtime at {threads} threads. {LEGEND}",
        ["model" + " " * 17, "untuned", "tuned", "weights"],
    )
    for model in (MODELS[name] for name in session.chosen(MODELS)):
        cell_for = judge_for(session, model)
        flags = (model.file(), *model.flags, "--threads", threads)
        try:
            untuned = cell_for(session.load(*flags))
            tuned = cell_for(session.tuned(f"agreement-{model.name}", 12, *flags))
            session.row(model.name, untuned, tuned, model.origin())
        except (RuntimeError, Error) as error:
            session.failed(model.name, error)


def fleet(session: Session) -> None:
    """The same for three models, tuned for 20 s by a daemon and two one-core workers."""
    session.table(
        "Agreement with ONNX Runtime through a daemon and two workers",
        ["model", "trials", "exact matches", "error"],
    )
    with cli.fleet(session.database("fleet")) as address:
        for name in session.chosen(("resnet18", "resnet50", "mobilenetv2")):
            flags = (MODELS[name].file(), "--server", address)
            report = session.tune(20, *flags)
            matches = [workload["match"] for workload in cli.whet("lookup", *flags)["workloads"]]
            session.row(
                name,
                report["trials"] if report else 0,
                f"{matches.count('exact')} of {len(matches)}",
                judge_for(session, MODELS[name])(session.load(*flags)),
            )
