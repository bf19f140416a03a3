"""Whether compiled models give what ONNX Runtime gives."""

from collections.abc import Callable

import numpy as np

from tests import cli
from tests.bench.catalog import MODELS, Model
from tests.bench.runners import whet_runner
from tests.bench.session import Session
from tests.cli import Arrays, peer_session, relative_error, run_peer
from whet import Model as Library

# Of our error against the float model, as a multiple of ONNX Runtime's own.
QUANTISED_LIMIT = 1.25
LEGEND = (
    "Float: the largest error over the largest output. "
    "Quantised: the RMS error against the float model over ONNX Runtime's."
)


def peer_outputs(model: Model) -> list[Arrays]:
    peer = peer_session(model.file())
    return [run_peer(peer, inputs) for inputs in model.cases()]


def distance(first: list[Arrays], second: list[Arrays]) -> float:
    pairs = zip(first, second, strict=True)
    return float(np.sqrt(sum(np.square(a[name] - b[name]).sum() for a, b in pairs for name in a)))


def judge_for(session: Session, model: Model) -> Callable[[Library], str]:
    want = peer_outputs(model)
    exact = peer_outputs(MODELS[model.float_model]) if model.float_model else None

    def judge(library: Library) -> str:
        got = [whet_runner(library, inputs).outputs for inputs in model.cases()]
        if exact is None:
            return session.judge(model.name, max(map(relative_error, got, want)))
        ratio = distance(got, exact) / distance(want, exact)
        return session.judge(model.name, ratio, QUANTISED_LIMIT)

    return judge


def agreement(session: Session) -> None:
    """Every model, untuned and after 12 s of tuning."""
    threads = max(session.threads)
    session.table(
        f"Agreement with ONNX Runtime at {threads} threads. {LEGEND}",
        ["model", "untuned", "tuned", "weights"],
    )
    for model in (MODELS[name] for name in session.chosen(MODELS)):
        judge = judge_for(session, model)
        flags = (model.file(), *model.flags, "--threads", threads)
        try:
            untuned = judge(session.load(*flags))
            tuned = judge(session.tuned(f"agreement-{model.name}", 12, *flags))
            session.row(model.name, untuned, tuned, model.origin())
        except RuntimeError as error:
            session.wrong.append(model.name)
            session.row(model.name, "FAILED", "", " ".join(str(error).split()))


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
