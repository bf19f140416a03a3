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
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from whet._errors import Error, InvalidArgument
from whet._onnx_bytes import empty_model

_OLDEST_RUNTIME = (1, 24)
# Before it, a plug-in can be chosen only by a lasting change to the SessionOptions.
_FIRST_TO_FIND_BY_NAME = (1, 25)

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
    on_tick: Callable[[], None] = lambda: None  # Called ten times a second during a wait.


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
        version = _runtime_version()
        devices = _devices()
        self._handle = os.urandom(16).hex()
        given = {
            "handle": self._handle,
            "threads": str(threads or ""),
            "dims": ";".join(dims),
            "db": os.fspath(db or ""),
            "server": server or "",
            "tune_misses": "1" if tune_misses else "",
        }
        chosen = {name: value for name, value in given.items() if value}
        options = sess_options or _new_options(threads)
        if version >= _FIRST_TO_FIND_BY_NAME:
            keywords["providers"] = [(get_ep_name(), chosen), "CPUExecutionProvider"]
        else:
            options = _copy_of(options)
            options.add_provider_for_devices(devices, chosen)
            # Or the runtime warns that it has to use it.
            options.add_provider_for_devices(_devices_of("CPUExecutionProvider"), {})
        keywords["enable_fallback"] = 0
        # The filter stays, since restoring the earlier ones would undo other threads' changes.
        warnings.filterwarnings("ignore", f"Specified provider '{get_ep_name()}' is not in")
        with _listening(observer):
            self.session = session_class(model, options, **keywords)

    def stayed_behind(self) -> str:
        """What ONNX Runtime runs itself and why, in a sentence. Empty if Whet runs it all."""
        return str(self._description()["stayed_behind"])

    def describe(self) -> list[dict[str, Any]]:
        """What each of Whet's pieces was built from, as Session::Describe gives it."""
        return list(self._description()["pieces"])

    def tune(self, seconds: float, observer: Observer = _SILENT) -> list[dict[str, Any]]:
        """Tunes the pieces that have run, each for its share of the time that they took.

        Gives what `whet tune --json` prints for each. Other threads go on meanwhile. Ctrl-C ends
        the search early, and keeps what it found.
        """
        code = None
        try:
            with _listening(observer) as answers:
                code = _library().WhetProviderTune(self._handle.encode(), ctypes.c_double(seconds))
        except KeyboardInterrupt:
            if code != _OK:
                raise
        return list(_decode(code, answers[0]))

    def _description(self) -> Any:
        with _listening(_SILENT) as answers:
            code = _library().WhetProviderDescribe(self._handle.encode())
        return _decode(code, answers[0])


def _decode(code: int | None, answer: str) -> Any:
    if code != _OK:
        raise (InvalidArgument if code == _BAD_INPUT else Error)(answer)
    return json.loads(answer)


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(get_library_path())
    library.WhetProviderListen.argtypes = [ctypes.c_void_p]
    library.WhetProviderListen.restype = ctypes.c_void_p
    return library


def _runtime_version() -> tuple[int, ...]:
    import onnxruntime

    version = tuple(map(int, onnxruntime.__version__.split(".")[:2]))
    if version < _OLDEST_RUNTIME:
        raise Error(
            "Whet's plug-in needs ONNX Runtime 1.24 or later, but "
            f"{onnxruntime.__version__} is installed: run `pip install --upgrade onnxruntime`"
        )
    return version


def _devices() -> list[Any]:
    """Registers the plug-in, unless the program has done so."""
    import onnxruntime

    with _registering:
        if not _devices_of(get_ep_name()):
            # Under a name that the program is unlikely to want for its own registration.
            onnxruntime.register_execution_provider_library(__name__, get_library_path())
        return _devices_of(get_ep_name())


def _devices_of(provider: str) -> list[Any]:
    import onnxruntime

    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == provider][:1]


def _new_options(threads: int | None) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    return options


def _copy_of(options: Any) -> Any:
    """SessionOptions cannot be copied, but a session gives a copy of its own, less custom ops."""
    from onnxruntime.capi import _pybind_state as native

    return native.InferenceSession(options, empty_model(), False, False).session_options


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
        elif event == _POLL:
            catching(observer.on_tick)
        elif event == _ANSWER:
            answers.append(text)
        return bool(raised)

    with contextlib.ExitStack() as stack:
        handler = signal.getsignal(signal.SIGINT)
        if callable(handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, functools.partial(catching, handler))
            stack.callback(signal.signal, signal.SIGINT, handler)
        listener = _Listener(listen)
        set_listener = _library().WhetProviderListen
        stack.callback(set_listener, set_listener(listener))
        try:
            yield answers
        finally:
            if raised:
                raise raised[0] from None
