"""whet.compile and whet.tune, and the progress that they and sessions show."""

import contextlib
import datetime
import io
import os
import pty
import re
import select
import signal
import subprocess
import sys
import types
from pathlib import Path

import pytest

import whet
from tests import cli
from tests.client.python.session.models import X, affine, assert_same, saved, script
from whet import _commands, _progress


def test_compile_gives_the_library_and_the_report_of_the_command():
    model = saved(name="-a model.onnx")
    report = whet.compile(
        model, "ours.so", threads=2, dims={"rows": range(1, 9)}, outputs=["y"], name="m", dump=None
    )
    flags = ["--threads=2", "--dim=rows=1..8:1", "--outputs=y", "--name=m"]
    theirs = cli.whet("compile", model.absolute(), "-o", "theirs.so", *flags)
    assert report.keys() == theirs.keys()
    assert (report["library"], report["graph_hash"]) == ("ours.so", theirs["graph_hash"])
    library = whet.load("ours.so")
    assert library.description.threads == 2
    assert_same(library.run(None, {"x": X}), affine()[:1])


@pytest.mark.parametrize("command", ["compile", "tune"])
def test_every_flag_is_a_keyword(command):
    text = cli.attempt(command, "--help").stdout.partition("Examples:")[0]
    flags = set(re.findall(r"^ +(?:-\w, ?)?--([a-z-]+)", text, re.MULTILINE)) - {"help", "json"}
    assert {flag.replace("-", "_") for flag in flags} == _commands._FLAGS[command].keys()


@pytest.mark.parametrize(
    ("model", "flags", "error", "message"),
    [
        ("absent.onnx", {}, whet.InvalidArgument, "absent.onnx"),
        (b"\x08\x0a\x00", {}, TypeError, "the path of a model, not bytes"),
        ("model.onnx", {"threads": 0}, whet.InvalidArgument, "--threads"),
        ("model.onnx", {"dim": {"row": 1}}, whet.InvalidArgument, "row"),
        ("model.onnx", {"db": ""}, whet.InvalidArgument, "db cannot be ''"),
        ("model.onnx", {"require_tuned": True}, whet.Error, "record"),
        ("model.onnx", {"require_tuned": "no"}, TypeError, "True or False"),
        ("model.onnx", {"time": 1}, TypeError, "unexpected keyword argument 'time'"),
    ],
)
def test_a_failure_is_an_exception_that_names_the_cause(model, flags, error, message, capfd):
    saved()
    with pytest.raises(error, match=message):
        whet.compile(model, "model.so", **flags)
    assert not Path("model.so").exists()
    assert capfd.readouterr() == ("", "")


def reap(*_):
    with contextlib.suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)


@pytest.mark.parametrize("handler", [signal.SIG_IGN, reap])
def test_a_program_that_ignores_or_reaps_children_still_learns_of_failures(handler):
    before = signal.signal(signal.SIGCHLD, handler)
    try:
        assert whet.compile(saved(), "model.so")["library"] == "model.so"
        with pytest.raises(whet.Error, match="absent"):
            whet.compile("absent.onnx", "model.so")
        with pytest.raises(whet.Error, match="record"):
            whet.compile("model.onnx", "model.so", require_tuned=True)
    finally:
        signal.signal(signal.SIGCHLD, before)


def test_tune_stores_records_and_in_a_notebook_draws_one_line(monkeypatch, capfd):
    shell = types.SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    flags = {"shape": {"x": (37, 3)}, "db": Path("records.db")}
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0)
    report = whet.tune(saved(), time=datetime.timedelta(seconds=30), trials=8, **flags)
    out, err = capfd.readouterr()
    assert re.search(r"\r\[[= ]{16}\] \S", out) and "\x1b" not in out and not err
    assert report["state"] == "done"
    whet.compile("model.onnx", "model.so", require_tuned=True, **flags)


def read_until(terminal, pattern):
    text = b""
    while not re.search(pattern, text):
        text += os.read(terminal, 4096)
    return text


@pytest.mark.parametrize(
    "call",
    [
        "whet.tune('model.onnx', time='1h', db='records.db', dims={'rows': 1})",
        "session.tune(3600)",
    ],
)
def test_a_terminal_shows_progress_and_ctrl_c_keeps_what_was_found(call, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    saved("(float[rows, 300] x, float[300, 300] w) => (float[rows, 300] y) { y = MatMul(x, w) }")
    app = script(f"""
        import whet
        session = whet.InferenceSession("model.onnx", threads=1, db="records.db")
        session.run(None, {{"x": [[0] * 300], "w": [[0] * 300] * 300}})
        print({call}["state"])
    """)
    terminal, theirs = pty.openpty()
    with subprocess.Popen([sys.executable, app], stdout=subprocess.PIPE, stderr=theirs) as child:
        try:
            os.close(theirs)
            read_until(terminal, rb"\r\[[= ]{16}\] ")
            child.send_signal(signal.SIGINT)
            assert (child.communicate(timeout=120)[0], child.returncode) == (b"cancelled\n", 0)
        finally:
            child.kill()
            os.close(terminal)


def test_a_search_ends_with_the_program_that_started_it():
    saved("(float[300, 300] x) => (float[300, 300] y) { y = MatMul(x, x) }")
    app = script("import whet; whet.tune('model.onnx', time='1h', db='records.db')")
    with subprocess.Popen([sys.executable, app]) as host:
        try:
            cli.wait_until(Path("records.db").exists, "the search")
            [search] = Path(f"/proc/{host.pid}/task/{host.pid}/children").read_text().split()
            handle = os.pidfd_open(int(search))
        finally:
            host.kill()
    has_ended = select.select([handle], [], [], 60)[0]
    if not has_ended:
        signal.pidfd_send_signal(handle, signal.SIGKILL)
    os.close(handle)
    assert has_ended


def test_the_line_is_cut_to_the_screen_and_erased(monkeypatch):
    screen = io.StringIO()
    monkeypatch.setattr(_progress, "_screen", lambda: (screen, 25))
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0)
    with _progress.Progress("tuning") as progress:
        progress.progress("twelve trials", 0.5)
        progress.note("a note")
    line = "[========        ] twelv"
    assert screen.getvalue() == f"\r{line}\r{' ' * len(line)}\rwhet: a note\n"
