import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests import cli
from tests.client.session.host import Session, work_of_children
from tests.client.session.models import from_text, scaling
from tests.graphs import Graph, dense_layer
from whet._errors import InvalidArgument

RANDOM = np.random.default_rng(0)
CONCAT = "g (float[n] a, float[n] b) => (float[m] y) { y = Concat<axis=0>(a, b) }"


def inputs_of(**shapes):
    return {name: RANDOM.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def check(session, path, **shapes):
    inputs = inputs_of(**shapes)
    expected = cli.peer_session(path).run(None, inputs)
    for ours, theirs in zip(session.run(**inputs), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)


def test_declarations_are_those_of_onnx_runtime(tmp_path):
    path = from_text(
        tmp_path / "model.onnx",
        """net (float[n, 3] x, int64[?] i, float[3] w = {1, 2, 3})
           => (float[n, width] y, float[?, ?] z, int64[count] k, float[] u, int64[2, found] at) {
          y = Mul(x, w)
          z = Relu(y)
          k = Neg(i)
          u = Transpose(x)
          at = NonZero(x)
        }""",
        ', producer_name: "maker", domain: "org", doc_string: "d", metadata_props: ["a": "b"]',
    )
    declared = json.loads(Session(path).native.declarations())
    peer = cli.peer_session(path)
    for kind in ("inputs", "outputs", "overridable_initializers"):
        theirs = getattr(peer, f"get_{kind}")()
        assert declared[kind] == [
            {"name": v.name, "type": v.type, "shape": v.shape} for v in theirs
        ]
    assert len(declared["metadata"]) == 7
    for name, value in declared["metadata"].items():
        assert value == getattr(peer.get_modelmeta(), name)


def test_axes_of_one_name_are_untied_when_they_differ(tmp_path):
    path = from_text(tmp_path / "model.onnx", CONCAT)
    session = Session(path)
    check(session, path, a=3, b=3)
    check(session, path, a=2, b=5)
    before = work_of_children()
    for sized in (session, Session(path)):
        for a, b in [(7, 1), (4, 4), (0, 9)]:
            check(sized, path, a=a, b=b)
    assert work_of_children() == before


@pytest.mark.parametrize("rows", ["n", "5"])
def test_one_name_for_axes_that_the_model_fixes(tmp_path, rows):
    graph = Graph("n", "n")
    y = graph.dense("x", 8, 4)
    if rows == "5":
        graph.node("MatMul", graph.weights((3, 5)), y)
    path = graph.save(tmp_path / "model.onnx")
    session = Session(path)
    (declared,) = json.loads(session.native.declarations())["outputs"]
    assert declared["shape"][0] != 8
    check(session, path, x=(5, 8))


def test_a_scalar_may_be_given_any_shape(tmp_path):
    text = "g (float[n] x, float s) => (float[] y, float[] z) { y = Mul(x, s) z = Neg(s) }"
    path = from_text(tmp_path / "model.onnx", text)
    session = Session(path)
    for shape in [(), (1,), (2, 1)]:
        check(session, path, x=3, s=shape)
    before = work_of_children()
    for shape in [(1,), ()]:
        check(session, path, x=7, s=shape)
    assert work_of_children() == before


def test_a_name_that_only_looks_like_a_formula(tmp_path):
    path = from_text(tmp_path / "model.onnx", CONCAT)
    model = onnx.load(path)
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "n + 1"
    onnx.save(model, path)
    session = Session(path)
    for a, b in [(2, 3), (2, 7), (5, 5)]:
        check(session, path, a=a, b=b)


def test_sizes_that_need_a_library_of_their_own(tmp_path):
    path = from_text(
        tmp_path / "model.onnx",
        """g (float[n, m, 4] x) => (float[] y, int64[] at) {
          s = Squeeze(x)
          y = Transpose(s)
          at = NonZero(y)
        }""",
    )
    session = Session(path)
    for shape in [(2, 3, 4), (1, 3, 4), (3, 1, 4), (1, 1, 4)]:
        check(session, path, x=shape)
    before = work_of_children()
    for shape in [(1, 5, 4), (6, 2, 4), (2, 1, 4)]:
        check(session, path, x=shape)
    assert work_of_children() == before


def test_shapes_that_the_model_does_not_allow_fail_and_are_looked_into_once(tmp_path):
    text = "g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }"
    path = from_text(tmp_path / "model.onnx", text)
    session = Session(path)
    with pytest.raises(InvalidArgument, match=r"dimension 0 is 3, but .* n is 2"):
        session.run(**inputs_of(a=2, b=3))
    before = work_of_children()
    with pytest.raises(InvalidArgument, match="n is 2"):
        session.run(**inputs_of(a=2, b=3))
    with pytest.raises(InvalidArgument, match="'b'"):
        session.run(**inputs_of(a=2, b=(2, 1)))
    assert work_of_children() == before
    check(session, path, a=1, b=3)


def test_a_range_that_the_user_gave_holds(tmp_path):
    session = Session(scaling(tmp_path / "model.onnx", 2), dims=["rows=1..4"])
    with pytest.raises(InvalidArgument, match=r"rows is 5.*1\.\.4"):
        session.run(**inputs_of(x=(5, 8)))


@pytest.mark.parametrize("as_bytes", [False, True])
def test_a_later_library_is_built_from_the_model_as_it_was_loaded(tmp_path, cache, as_bytes):
    path = from_text(tmp_path / "model.onnx", CONCAT)
    model = onnx.load(path)
    model.doc_string = "large " * 100_000
    onnx.save(model, path)
    if as_bytes:
        Session(path.read_bytes())
        (damaged,) = cache.glob("*.source")
        damaged.write_bytes(bytes(damaged.stat().st_size))
    session = Session(path.read_bytes() if as_bytes else path)
    kept = path.rename(tmp_path / "kept.onnx")
    scaling(path, 2)
    check(session, kept, a=2, b=5)


def test_a_later_library_is_not_built_from_an_overwritten_file(tmp_path):
    path = from_text(tmp_path / "model.onnx", CONCAT, f', doc_string: "{"large " * 100_000}"')
    session = Session(path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InvalidArgument, match="has changed since it was loaded"):
        session.run(**inputs_of(a=2, b=5))
    assert session.run(**inputs_of(a=2, b=2))[0].shape == (4,)


def test_threads_run_at_once_while_the_library_is_switched(tmp_path):
    session = Session(from_text(tmp_path / "model.onnx", CONCAT), threads=2)

    def work(number):
        for turn in range(300):
            a = np.full(turn % 9, number, np.float32)
            b = np.full(len(a) + (number % 2 and turn > 100), turn, np.float32)
            assert session.run(a=a, b=b)[0].tolist() == [*a, *b]

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_child_of_a_fork_runs_and_compiles_while_the_parent_is_busy(tmp_path):
    layer = dense_layer(tmp_path / "layer.onnx", "rows", 300, 300)
    sessions = [Session(layer, threads=2), Session(from_text(tmp_path / "concat.onnx", CONCAT))]
    inputs = inputs_of(x=(200, 300))
    (expected,) = sessions[0].run(**inputs)
    done = threading.Event()

    def keep_busy():
        while not done.is_set():
            sessions[0].run(**inputs)

    busy = threading.Thread(target=keep_busy)
    busy.start()
    try:
        for _ in range(5):
            if (child := os.fork()) == 0:
                status = 1
                try:
                    np.testing.assert_array_equal(sessions[0].run(**inputs)[0], expected)
                    assert sessions[1].run(**inputs_of(a=1, b=2))[0].shape == (3,)
                    sessions.clear()
                    status = 0
                finally:
                    os._exit(status)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        done.set()
        busy.join()


def test_a_session_holds_no_descriptor_and_leaves_no_mapping(tmp_path, cache):
    def mappings():
        return Path("/proc/self/maps").read_text().count(str(cache))

    descriptors = set(Path("/proc/self/fd").iterdir())
    session = Session(scaling(tmp_path / "model.onnx", 2), threads=2)
    assert session.factor() == 2
    assert set(Path("/proc/self/fd").iterdir()) == descriptors
    assert mappings()
    del session
    assert not mappings()
