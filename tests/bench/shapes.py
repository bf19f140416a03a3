"""What it costs to serve a range of sizes from one library."""

import contextlib
import sqlite3

import onnx
from onnx import helper

from tests.bench.catalog import MODELS, noise, sentence
from tests.bench.compare import compare, headings
from tests.bench.runners import whet_runner
from tests.bench.session import Session
from tests.cli import peer_session, relative_error, run_peer


def lengths(session: Session) -> None:
    """MiniLM for 1 to 512 tokens, tuned for 100 s, against libraries for one length, 20 s each."""
    model = MODELS["minilm"]
    ranges = ("--dim=batch_size=1", "--dim=sequence_length=1..512@7,16,77,128,384")
    dynamic = session.tuned("lengths-all", 100, model.file(), *ranges)
    peer = peer_session(model.file(), max(session.threads))
    session.table(
        "One MiniLM library for all lengths against one for each",
        ["tokens", *headings("dynamic", "fixed"), "error"],
    )
    for length in map(int, session.chosen(("7", "16", "77", "128", "384"))):
        dims = ("--dim=batch_size=1", f"--dim=sequence_length={length}")
        fixed = session.tuned(f"lengths-{length}", 20, model.file(), *dims)
        inputs = sentence(length)
        want = run_peer(peer, inputs)
        sides = [whet_runner(library, inputs) for library in (dynamic, fixed)]
        result = compare(*sides)
        error = max(relative_error(side.outputs, want) for side in sides)
        session.row(length, *result.cells(), session.judge(f"minilm at {length}", error))

    # Wherever the boundaries between variants are, this meets them and their neighbours.
    for name in session.chosen(["1..512"]):
        error = 0.0
        for inputs in map(sentence, range(1, 513)):
            want = run_peer(peer, inputs)
            error = max(error, relative_error(whet_runner(dynamic, inputs).outputs, want))
        session.row(f"each of {name}", *[""] * 5, session.judge("minilm at some length", error))


def square(session: Session) -> None:
    """An n by n matmul with and without dispatch, against libraries for one n, 12 s each."""
    a, b, y = (helper.make_tensor_value_info(v, onnx.TensorProto.FLOAT, ["n", "n"]) for v in "aby")
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["a", "b"], ["y"])], "square", [a, b], [y]
    )
    file = session.scratch / "square.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), file)
    flags = (file, "--dim=n=1024..1088@1024,1056,1088")
    dynamic = session.tuned("square-all", 36, *flags)

    # With the records of one size alone, the library has a single variant.
    one_size = session.scratch / "one-size.db"
    with (
        contextlib.closing(sqlite3.connect(session.database("square-all"))) as source,
        contextlib.closing(sqlite3.connect(one_size, isolation_level=None)) as copy,
    ):
        source.backup(copy)
        others = "SELECT id FROM points WHERE sizes NOT LIKE '%=1024'"
        copy.execute(f"DELETE FROM confirmed WHERE point IN ({others})")
    single = session.load(*flags, "--db", one_size)

    session.table(
        "One matmul library for all n against one for each",
        ["n", *headings("dynamic", "fixed"), "speed without dispatch", "error"],
    )
    for n in map(int, session.chosen(("1024", "1056", "1088"))):
        fixed = session.tuned(f"square-{n}", 12, file, f"--dim=n={n}")
        inputs = dict(zip("ab", noise(2, n, n)["x"], strict=True))
        want = {"y": inputs["a"] @ inputs["b"]}
        sides = [whet_runner(library, inputs) for library in (dynamic, fixed, single)]
        result = compare(*sides)
        error = max(relative_error(side.outputs, want) for side in sides)
        without = result.ratios[0] / result.ratios[1]
        session.row(n, *result.cells(), f"{without:.3f}", session.judge(f"matmul at {n}", error))
