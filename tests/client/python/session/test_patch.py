"""Unchanged programs under `python -m whet` and whet.patch_onnxruntime()."""

import multiprocessing
import py_compile
import shutil
import zipapp
from pathlib import Path

import pytest

import whet
from tests.client.python.session import odd_calls
from tests.client.python.session.models import AFFINE, PARTLY_KNOWN, python, saved, script

# Prints an output, and whether Whet's library gave it.
CHECK = """
def check(session):
    [y] = session.run(["y"], {"x": [[1, 0, 0]]})
    engine = getattr(session, "_whet", None)
    print(y.tolist(), bool(engine and engine.native and not engine.fallback.runs), flush=True)
"""
WHETS, THEIRS = "[[1.0, 2.0]] True\n", "[[1.0, 2.0]] False\n"


@pytest.fixture(autouse=True)
def files(no_silent_fallback):
    saved()
    script(CHECK, "check.py")


def patched(source, *arguments):
    return python("-m", "whet", script(source), *arguments)


def test_odd_calls_give_the_same_outputs_and_the_same_errors():
    plain = python(odd_calls.__file__, "model.onnx")
    ours = python("-m", "whet", odd_calls.__file__, "model.onnx")
    assert plain.stdout.count("<class") > 10
    assert ours.stdout == plain.stdout
    assert "whet: " not in ours.stderr


def test_the_patch_reaches_earlier_imports_and_subclasses_but_not_earlier_sessions():
    app = script("""
        from onnxruntime import InferenceSession
        from check import check
        import whet

        class Pickable(InferenceSession):
            def __init__(self, path, **keywords):
                super().__init__(path, **keywords)
                self.path = path

        earlier = InferenceSession("model.onnx")
        whet.patch_onnxruntime()
        whet.patch_onnxruntime()
        later, derived = InferenceSession("model.onnx"), Pickable("model.onnx")
        for session in (earlier, later, derived):
            check(session)
            assert isinstance(session, InferenceSession)
            assert isinstance(session, whet.InferenceSession) == (session is not earlier)
            assert not hasattr(session, "absent")
        assert derived.path == "model.onnx" and callable(later.tune)
    """)
    done = python(app)
    assert (done.stdout, done.stderr) == (THEIRS + WHETS * 2, "")


def test_what_libraries_ask_of_a_session_has_the_same_answers():
    app = script("""
        import numpy as np, onnxruntime as ort
        from check import check

        options = ort.SessionOptions()
        options.log_severity_level, options.enable_cpu_mem_arena = 4, False
        options.inter_op_num_threads = options.intra_op_num_threads = 1
        cpu = ("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})
        for providers in (None, [cpu], ort.get_available_providers()):
            session = ort.InferenceSession("model.onnx", sess_options=options, providers=providers)
            print(type(session), session.get_providers(), sorted(session.get_provider_options()))
        session.set_providers(["CPUExecutionProvider"])
        session._reset_session(["CPUExecutionProvider"], None)
        session.disable_fallback()
        print(session._providers, session._model_path, *session.get_inputs())
        print(session.get_session_options().intra_op_num_threads)
        for binding in (session.io_binding(), ort.IOBinding(session)):
            binding.bind_cpu_input("x", np.ones((1, 3), np.float32))
            binding.bind_output("y")
            session.run_with_iobinding(binding)
            print(binding.copy_outputs_to_cpu())
        for bad in ("absent.onnx", b"junk", 5):
            try:
                ort.InferenceSession(bad)
            except Exception as error:
                print(type(error), error)
        check(session)
        del session._sess
        print(hasattr(session, "_sess"))
    """)
    ours = python("-m", "whet", app)
    assert (ours.stdout, ours.stderr) == (python(app).stdout.replace(THEIRS, WHETS), "")


def test_a_session_that_asks_for_a_gpu_is_left_alone():
    done = patched("""
        import onnxruntime as ort
        from check import check

        gpu = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
        check(ort.InferenceSession("model.onnx", providers=gpu))
        session = ort.InferenceSession("model.onnx")
        for providers in (gpu, gpu[1:]):
            session.set_providers(providers)
            check(session)
    """)
    assert done.stdout == THEIRS * 2 + WHETS
    assert "whet: " not in done.stderr


def test_an_unknown_operator_costs_one_warning():
    saved(PARTLY_KNOWN)
    done = patched("""
        import numpy as np, onnxruntime as ort

        session = ort.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
        for _ in range(2):
            print(session.run(None, {"x": np.eye(200, dtype="f") * 9})[0].round(2))
        print(session.get_providers(), len(session._whet.plugin.describe()))
    """)
    assert done.stdout == "1.0\n1.0\n['CPUExecutionProvider'] 1\n"
    assert done.stderr.count("whet: ") == 1
    assert "app.py:4: RuntimeWarning" in done.stderr and "Det" in done.stderr


def test_a_run_that_whet_fails_costs_one_warning():
    saved(AFFINE.replace("float[rows, 3] x", "float[rows, 3] x, float[3, 2] w"))
    done = patched("""
        import numpy as np, onnxruntime as ort

        session = ort.InferenceSession("model.onnx")
        for n in (7, 8):
            print(session.run(["y"], {"x": [[1, 0, 0]], "w": np.full((3, 2), n, "f")})[0])
    """)
    assert done.stdout == "[[7. 7.]]\n[[8. 8.]]\n"
    assert done.stderr.count("whet: ") == 1


@pytest.fixture
def package(monkeypatch, tmp_path):
    """A copy of the package without the program, which children import."""
    folder = tmp_path / "site/whet"
    shutil.copytree(Path(whet.__file__).parent, folder, ignore=shutil.ignore_patterns("bin"))
    monkeypatch.setenv("PYTHONPATH", str(folder.parent))
    return folder


def test_a_compiler_that_crashes_costs_one_warning(package):
    script("#!/bin/sh\nkill -SEGV $$\n", package / "bin/whet").chmod(0o755)
    done = patched("""
        import onnxruntime as ort
        from check import check

        check(ort.InferenceSession("model.onnx"))
    """)
    assert done.stdout == THEIRS
    assert done.stderr.count("whet: ONNX Runtime runs model.onnx") == 1


@pytest.mark.parametrize(
    "call", ["InferenceSession('model.onnx')", "patch_onnxruntime()", "tune('model.onnx')"]
)
def test_the_light_package_says_what_it_lacks(package, call):
    message = python("-c", f"import whet; whet.{call}", status=1).stderr
    assert "whet._errors.Error" in message and "Install Whet's wheel" in message


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_the_children_of_multiprocessing_are_patched(method):
    source = """
        import multiprocessing, sys
        import onnxruntime as ort
        from check import check

        def work(given):
            check(given)
            check(ort.InferenceSession("model.onnx"))

        if __name__ == "__main__":
            with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
                pool.apply(work, [ort.InferenceSession("model.onnx")])
    """
    assert patched(source, method).stdout == WHETS * 2


INTROSPECTION = """
import atexit, sys
print(__name__, globals().get("__file__"), __package__, __spec__ and __spec__.name, sys.argv)
print(sys.path, sorted(globals()), "numpy" in sys.modules)
atexit.register(lambda: print(vars(sys.modules["__main__"]) is globals()))
"""


@pytest.mark.parametrize(
    "program",
    [
        ["my app/tool.py"],
        ["my app"],
        ["app.pyz"],
        ["tool.pyc"],
        ["-m", "my app.tool"],
        ["-m", "my app"],
        ["-c", INTROSPECTION],
    ],
)
def test_a_program_sees_what_it_would_under_python(program):
    for name in ("tool.py", "__main__.py"):
        script(INTROSPECTION, f"my app/{name}")
    zipapp.create_archive("my app", "app.pyz")
    py_compile.compile("my app/tool.py", "tool.pyc")
    arguments = [*program, "--help", "-m", "two words"]
    assert python("-m", "whet", *arguments).stdout == python(*arguments).stdout


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("raise SystemExit(7)", 7),
        ("def f(): 1 / 0\nf()", 1),
        ("if", 1),
        ("raise KeyboardInterrupt", -2),
    ],
)
def test_a_program_ends_as_it_would_under_python(source, status):
    app = script(source)
    assert python("-m", "whet", app, status=status).stderr == python(app, status=status).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give a program to run"),
        (["absent.py"], "No such file"),
        (["compile", "model.onnx"], "run `whet compile`"),
        (["-u", "app.py"], "go before `-m whet`"),
    ],
)
def test_wrong_usage_is_explained(arguments, message):
    assert message in python("-m", "whet", *arguments, status=2).stderr
