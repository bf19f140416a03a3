"""Sessions among threads and processes."""

import copy
import multiprocessing
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

import whet
from tests.client.python.session.models import (
    X,
    affine,
    assert_same,
    content,
    padded,
    python,
    saved,
    script,
)

SQUARE = "(float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }"


def test_many_threads_run_one_session_at_sizes_of_their_own():
    session = whet.InferenceSession(content(), threads=2)

    def work(rows):
        x = np.full((rows, 3), rows, np.float32)
        for _ in range(50):
            assert_same(session.run(None, {"x": x}), affine(x))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(1, 4000, 250)))


def test_many_threads_make_sessions_of_a_new_model_at_once():
    model = content("(float[n] x) => (float[n] y) { y = Abs(x) }")
    with ThreadPoolExecutor(4) as pool:
        sessions = list(pool.map(whet.InferenceSession, [model] * 4))
    assert sorted(session._describe()["cached"] for session in sessions) == [
        False,
        True,
        True,
        True,
    ]
    for session in sessions:
        assert_same(session.run(None, {"x": [-1]}), [np.float32([1])])


def test_a_run_releases_the_gil():
    session, x = whet.InferenceSession(content(SQUARE), threads=1), np.ones((400, 400), np.float32)
    seen, go = [], threading.Event()
    session.run(None, {"x": x})
    other = threading.Thread(target=lambda: go.wait() and seen.append(True))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # So the other thread gets the lock only if a run gives it up.
    try:
        go.set()
        assert any(session.run(None, {"x": x}) and seen for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_a_collected_session_leaves_no_threads_or_files():
    def use():
        whet.InferenceSession(saved(SQUARE), threads=2).run(None, {"x": np.ones((300, 300), "f")})
        return [len(list(Path("/proc/self", kind).iterdir())) for kind in ("task", "fd")]

    before = use()
    for _ in range(5):
        assert all(now <= then + 1 for now, then in zip(use(), before, strict=True))


@pytest.mark.parametrize("save", [saved, padded])
def test_a_program_may_close_all_descriptors(save):
    app = script("""
        import gc, os, pickle
        import whet

        session = whet.InferenceSession("model.onnx")
        os.closerange(3, 1000)
        with open("log", "w") as log:
            twin = pickle.loads(pickle.dumps(session))
            outputs = [each.run(["y"], {"x": [[1, 0, 0]]})[0].tolist() for each in (session, twin)]
            del session, twin
            gc.collect()
            print(*outputs, file=log)
    """)
    save()
    assert python(app).stderr == ""
    assert Path("log").read_text() == "[[1.0, 2.0]] [[1.0, 2.0]]\n"


def test_a_pickle_holds_the_model_and_its_settings():
    options = ort.SessionOptions()
    options.intra_op_num_threads = 3
    session = whet.InferenceSession(saved(), options, dims={"rows": 2})
    pickled = pickle.dumps(session)
    saved(SQUARE, "other.onnx").replace("model.onnx")
    for twin in (pickle.loads(pickled), copy.deepcopy(session), copy.copy(session)):
        assert_same(twin.run(None, {"x": X}), affine())
        assert twin._describe()["threads"] == 3
        with pytest.raises(whet.InvalidArgument, match=r"must be \[2, 3\]"):
            twin.run(None, {"x": X[:1]})


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_a_pool_takes_sessions_and_gives_back_outputs_and_errors(method):
    app = script("""
        import multiprocessing, sys
        import onnxruntime, whet

        def work(session, x):
            return session.run(["y"], {"x": x})[0].tolist()

        if __name__ == "__main__":
            session = whet.InferenceSession("model.onnx", threads=2)
            with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
                print(pool.apply(work, (session, [[1, 0, 0]])))
                try:
                    pool.apply(work, (session, [[1, 0]]))
                except whet.InvalidArgument:
                    print("refused")
    """)
    saved()
    assert python(app, method).stdout == "[[1.0, 2.0]]\nrefused\n"


def test_a_session_works_after_a_fork_that_came_during_a_run():
    app = script("""
        import os, sys, threading
        import numpy as np, whet

        session = whet.InferenceSession("model.onnx", threads=2)
        x = np.ones((200, 200), np.float32)

        def right(session):
            return (session.run(None, {"x": x})[0] == 200).all()

        def keep_running():
            while right(session):
                pass
            os._exit(1)

        threading.Thread(target=keep_running, daemon=True).start()
        for _ in range(5):
            if (child := os.fork()) == 0:
                fresh = whet.InferenceSession("model.onnx", threads=2)
                sys.exit(0 if right(session) and right(fresh) else 1)
            assert os.waitpid(child, 0)[1] == 0
    """)
    saved(SQUARE)
    python(app)  # It also ends while a daemon thread is in a run.


def test_ctrl_c_ends_a_compile_and_leaves_no_child():
    app = script("""
        import os, signal, threading, time
        from pathlib import Path
        import whet

        children = Path(f"/proc/self/task/{os.getpid()}/children")

        def interrupt():
            while not children.read_text():
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt, daemon=True).start()
        try:
            whet.InferenceSession("model.onnx")
        except KeyboardInterrupt:
            print("children:", children.read_text())
        print(whet.InferenceSession("model.onnx").run(None, {"x": [4]})[0])
    """)
    saved("(float[n] x) => (float[n] y) { y = Sqrt(x) }")
    assert python(app).stdout == "children: \n[2.]\n"
