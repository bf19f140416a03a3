"""`whet compile` and `whet tune` as functions."""

import json
import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

from whet import _package
from whet._errors import Error, InvalidArgument
from whet._flags import assignments_of, items_of, text_of
from whet._progress import Progress

FilePath = str | os.PathLike[str]

_TICK_SECONDS = 0.1
_BAD_INPUT = 2

# Each gives the arguments for a flag and the value of its keyword.
_Writer = Callable[[str, str, Any], list[str]]


def _single(flag: str, keyword: str, value: object) -> list[str]:
    return [f"{flag}={text_of(keyword, value)}"]


def _joined(flag: str, keyword: str, value: object) -> list[str]:
    items = items_of(keyword, value)
    return [f"{flag}={','.join(items)}"] if items else []


def _repeated(flag: str, keyword: str, value: object) -> list[str]:
    return [f"{flag}={assignment}" for assignment in assignments_of(keyword, value)]


def _switch(flag: str, keyword: str, value: object) -> list[str]:
    if value not in (True, False):
        raise TypeError(f"{keyword} takes True or False, not {value!r}")
    return [flag] if value else []


_SHARED: dict[str, _Writer] = {
    **dict.fromkeys(("dim", "shape"), _repeated),
    **dict.fromkeys(("outputs", "target", "backends", "without"), _joined),
    **dict.fromkeys(("threads", "db", "server", "ca", "token_file", "output"), _single),
}
_FLAGS: dict[str, dict[str, _Writer]] = {
    "compile": {
        **_SHARED,
        **dict.fromkeys(("weights", "name", "depfile", "dump"), _single),
        **dict.fromkeys(("require_tuned", "tune_misses"), _switch),
    },
    "tune": {
        **_SHARED,
        **dict.fromkeys(("time", "trials", "seed", "priority"), _single),
        "detach": _switch,
    },
}
_PLURALS = {"dims": "dim", "shapes": "shape"}


def compile(model: FilePath, output: FilePath, **flags: Any) -> dict[str, Any]:
    """Builds a library and its header, and returns what `whet compile --json` prints.

    whet.compile("encoder.onnx", "encoder.so", threads=2, dims={"seq": "1..512"})

    The keywords are the command's flags, with underscores for dashes.
    """
    return _command("compile", "compiling", model, {**flags, "output": output})


def tune(model: FilePath, output: FilePath | None = None, **flags: Any) -> dict[str, Any]:
    """Searches for fast schedules, stores them, and returns what `whet tune --json` prints.

    whet.tune("encoder.onnx", time="60s", db="records.db")

    The keywords are the command's flags, with underscores for dashes. Ctrl-C ends the search early,
    and the rest goes on as if time had run out. A second one raises KeyboardInterrupt.
    """
    return _command("tune", "tuning", model, {**flags, "output": output})


def _command(name: str, doing: str, model: FilePath, flags: Mapping[str, Any]) -> dict[str, Any]:
    arguments = [_package.PROGRAM, name, "--json", "--internal-events"]
    for keyword, value in flags.items():
        flag = _PLURALS.get(keyword, keyword)
        if flag not in _FLAGS[name]:
            raise TypeError(f"{name}() got an unexpected keyword argument {keyword!r}")
        if value is not None:
            arguments += _FLAGS[name][flag]("--" + flag.replace("_", "-"), keyword, value)
    if isinstance(model, bytes):
        raise TypeError(f"{name}() takes the path of a model, not bytes: save the model first")
    path = text_of("model", model)
    arguments.append(f"./{path}" if path.startswith("-") else path)
    _package.require(f"whet.{name}", _package.PROGRAM)
    with Progress(f"{doing} {Path(path).name}") as progress:
        return _run(arguments, progress)


def _run(arguments: list[str], progress: Progress) -> dict[str, Any]:
    # In a session of its own the child gets each Ctrl-C once, from here, in a notebook too.
    with (
        tempfile.TemporaryFile() as report,
        subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=report,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as child,
    ):
        events = _Events(child, progress)
        try:
            try:
                events.follow()
            except KeyboardInterrupt:
                child.send_signal(signal.SIGINT)
                events.follow()
                if not events.succeeded(report):
                    raise
        finally:
            child.kill()
        if not events.succeeded(report):
            raise events.failure()
        report.seek(0)
        return dict(json.load(report))


class _Events:
    """Reads what `--internal-events` writes to standard error."""

    def __init__(self, child: subprocess.Popen[bytes], progress: Progress) -> None:
        self._child = child
        self._progress = progress
        self._unread = b""
        self._text: list[str] = []

    def follow(self) -> None:
        """Until the child has ended."""
        assert self._child.stderr
        poll = select.poll()
        poll.register(self._child.stderr, select.POLLIN)
        while True:
            if not poll.poll(_TICK_SECONDS * 1000):
                self._progress.tick()
            elif chunk := os.read(self._child.stderr.fileno(), 1 << 16):
                *lines, self._unread = (self._unread + chunk).split(b"\n")
                for line in lines:
                    self._take(line.decode(errors="replace"))
            else:
                self._child.wait()
                return

    def succeeded(self, report: IO[bytes]) -> bool:
        if self._child.returncode != 0 or signal.getsignal(signal.SIGCHLD) == signal.SIG_DFL:
            return self._child.returncode == 0
        # A program that ignores or reaps its children loses the status, which then reads as 0.
        complained = any(line.startswith("whet: ") for line in self._text)
        return not complained and report.seek(0, os.SEEK_END) > 0

    def failure(self) -> Error:
        status = self._child.returncode
        message = "\n".join(self._text).removeprefix("whet: ")
        if status < 0:
            message = f"whet was ended by a signal: {signal.strsignal(-status)}\n{message}".strip()
        return (InvalidArgument if status == _BAD_INPUT else Error)(message)

    def _take(self, line: str) -> None:
        try:
            event = json.loads(line)
        except ValueError:
            event = None
        match event:
            case {"progress": text, "done": done}:
                self._progress.progress(text, done)
            case {"note": text}:
                self._progress.note(text)
            case _:
                self._text.append(line)
