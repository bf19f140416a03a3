"""Whet's plug-in for ONNX Runtime: where it lies, and sessions that use it."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import functools
import json
import os
import signal
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from whet._errors import Error, InvalidArgument

_OLDEST_RUNTIME = (1, 24)
# A model of one Identity node.
_EMPTY_MODEL = bytes.fromhex(
    "08083a310a120a017812017922084964656e746974793a001201675a0b0a0178"
    "12060a0408011200620b0a017912060a040801120042040a001011"
)

# These mirror client/provider/host.h.
_NOTE, _PROGRESS, _POLL, _ANSWER = range(4)
_OK, _BAD_INPUT = range(2)
_Listener = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_int, ctypes.c_char_p, ctypes.c_double)

_registering = threading.Lock()


def get_ep_name() -> str:
    """The name of Whet's execution provider among `onnxruntime.get_ep_devices()`."""
    return "WhetExecutionProvider"


def get_library_path() -> str:
    """The plug-in, for `onnxruntime.register_execution_provider_library`."""
    path = Path(__file__).absolute().with_name("libwhet_provider.so")
    if not path.exists():
        raise Error(
            f"{path} is missing: this package of Whet was built without the plug-in for "
            "ONNX Runtime. Install Whet's wheel"
        )
    return str(path)


@dataclasses.dataclass(frozen=True)
class Observer:
    """As in client/session/options.h."""

    on_note: Callable[[str], None] = lambda text: None
    on_progress: Callable[[str, float], None] = lambda text, share: None


_SILENT = Observer()


class PluginSession:
    """A stock session of ONNX Runtime, in which Whet runs the pieces that it can.

    `session_class` is ONNX Runtime's own InferenceSession, and `keywords` go to it. The caller's
    `sess_options` are left as they were. Raises `Error` if ONNX Runtime is too old, and whatever
    ONNX Runtime raises for a model that it cannot load.
    """

    def __init__(
        self,
        session_class: Callable[..., Any],
        model: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        *,
        threads: int | None = None,
        dims: Sequence[str] = (),
        db: str | os.PathLike[str] | None = None,
        server: str | None = None,
        tune_misses: bool = False,
        observer: Observer = _SILENT,
        **keywords: Any,
    ) -> None:
        devices = _devices()
        self._handle = uuid.uuid4().hex
        chosen = {
            "handle": self._handle,
            "threads": str(threads or ""),
            "dims": ";".join(dims),
            "db": os.fspath(db or ""),
            "server": server or "",
            "tune_misses": "1" if tune_misses else "",
        }
        options = _copy_of(sess_options)
        options.intra_op_num_threads = threads or options.intra_op_num_threads
        options.add_provider_for_devices(devices, {k: v for k, v in chosen.items() if v})
        with _listening(observer):
            self.session = session_class(model, options, **{"enable_fallback": 0, **keywords})

    def stayed_behind(self) -> str:
        """What ONNX Runtime runs itself and why, in a sentence. Empty if Whet runs it all."""
        return str(self._ask(_library().WhetProviderDescribe)["stayed_behind"])

    def describe(self) -> list[dict[str, Any]]:
        """What each of Whet's pieces was built from, as Session::Describe gives it."""
        return list(self._ask(_library().WhetProviderDescribe)["pieces"])

    def tune(self, seconds: float, observer: Observer = _SILENT) -> list[dict[str, Any]]:
        """Tunes the pieces that have run, each for its share of the time that they took.

        Gives what `whet tune --json` prints for each. Other threads go on meanwhile. Ctrl-C ends
        the search, keeps what it found, and then raises KeyboardInterrupt.
        """
        tune = _library().WhetProviderTune
        return list(self._ask(tune, ctypes.c_double(seconds), observer=observer))

    def _ask(
        self, function: Callable[..., int], *arguments: Any, observer: Observer = _SILENT
    ) -> Any:
        with _listening(observer) as answers:
            code = function(self._handle.encode(), *arguments)
        if code != _OK:
            raise (InvalidArgument if code == _BAD_INPUT else Error)(answers[0])
        return json.loads(answers[0])


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(get_library_path())


def _devices() -> list[Any]:
    """Registers the plug-in, unless the program has done so."""
    import onnxruntime

    version = onnxruntime.__version__
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_RUNTIME:
        raise Error(
            f"Whet's plug-in needs ONNX Runtime 1.24 or later, but {version} is installed: "
            "run `pip install --upgrade onnxruntime`"
        )

    def registered() -> list[Any]:
        return [d for d in onnxruntime.get_ep_devices() if d.ep_name == get_ep_name()][:1]

    with _registering:
        if not registered():
            # Under a name that the program is unlikely to want for its own registration.
            onnxruntime.register_execution_provider_library(__name__, get_library_path())
        return registered()


def _copy_of(options: Any) -> Any:
    """SessionOptions cannot be copied or read out, but a session hands back a copy of its own."""
    from onnxruntime.capi import _pybind_state as native

    if options is None:
        return native.SessionOptions()
    return native.InferenceSession(options, _EMPTY_MODEL, False, False).session_options


@contextlib.contextmanager
def _listening(observer: Observer) -> Iterator[list[str]]:
    """Passes on what the plug-in says on this thread, and gathers its answers.

    No exception can leave a callback. So one from the observer, or from the handler of Ctrl-C,
    interrupts the plug-in and is raised afterwards.
    """
    answers: list[str] = []
    raised: list[BaseException] = []

    def catching(function: Callable[..., Any], *arguments: Any) -> None:
        try:
            function(*arguments)
        except BaseException as error:
            raised.append(error)

    def listen(event: int, message: bytes, share: float) -> bool:
        text = message.decode(errors="replace")
        if event == _NOTE:
            catching(observer.on_note, text)
        elif event == _PROGRESS:
            catching(observer.on_progress, text, share)
        elif event == _ANSWER:
            answers.append(text)
        return bool(raised)

    with contextlib.ExitStack() as stack:
        handler = signal.getsignal(signal.SIGINT)
        if callable(handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, functools.partial(catching, handler))
            stack.callback(signal.signal, signal.SIGINT, handler)
        listener = _Listener(listen)
        _library().WhetProviderListen(listener)
        stack.callback(_library().WhetProviderListen, None)
        try:
            yield answers
        finally:
            if raised:
                raise raised[0] from None
