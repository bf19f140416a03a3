"""What Winograd's guard costs on the pictures that applications have."""

import subprocess
from pathlib import Path

import numpy as np

from tests.bench.cases.pictures import page, photograph
from tests.bench.catalog import MODELS
from tests.bench.compare import MOST_ROUNDS, compare
from tests.bench.environment import PROGRAMS
from tests.bench.runners import whet_runner
from tests.bench.session import Session
from tests.cli import Arrays, peer_session, relative_error, run_peer
from whet import Model, load

PICTURES = {"photograph": photograph, "page": page}


def share_that_falls_back(session: Session, model: Path, inputs: Arrays) -> str:
    np.save(session.scratch / "x.npy", inputs["x"])
    counts = subprocess.check_output([PROGRAMS / "fallbacks", model, session.scratch / "x.npy"])
    blocks, failed = map(int, counts.split())
    return f"{failed} of {blocks}"


def rival(session: Session, model: Path, flags: list[str]) -> Model:
    if not session.earlier:
        return session.load(model, *flags, "--without=winograd")
    library = session.scratch / f"earlier{next(session.serial)}.so"
    command = [session.earlier, "compile", model, *flags, "-o", library]
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return load(library)


def guard(session: Session) -> None:
    """Untuned models on a photograph and a page, against --earlier or else without Winograd."""
    other = "earlier" if session.earlier else "no Winograd"
    session.table(
        "Default schedules on real pictures",
        [
            *("model", "picture   ", "threads", "ms", f"{other} ms", "speed", "quartiles"),
            *("control (rounds)", "blocks that fall back", "error"),
        ],
    )
    for name in session.chosen(("resnet18", "resnet50", "unet")):
        model = MODELS[name].file()
        for threads in session.threads:
            flags = session.target(threads)
            libraries = session.load(model, *flags), rival(session, model, flags)
            for picture, make in PICTURES.items():
                inputs = make()
                sides = [whet_runner(library, inputs) for library in libraries]
                error = relative_error(sides[0].outputs, run_peer(peer_session(model), inputs))
                # The differences are as small as the noise of a few rounds.
                comparison = compare(*sides, fewest_rounds=MOST_ROUNDS)
                session.row(
                    *(name, picture, threads, *comparison.cells()),
                    share_that_falls_back(session, model, inputs) if threads == 1 else "",
                    session.judge(f"{name} on the {picture}", error),
                )
