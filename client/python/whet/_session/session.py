"""`whet.InferenceSession`: ONNX Runtime's interface to an Engine."""

import abc
import datetime
import functools
import json
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from whet import _package
from whet._errors import InvalidArgument, listed
from whet._patch import RUNTIME_CLASSES
from whet._progress import warn
from whet._session import options, runtime
from whet._session.binding import BindingError, IOBinding
from whet._session.engine import Engine
from whet._session.request import Request
from whet._session.source import Source
from whet._session.values import ModelMetadata, NodeArg, to_ort_value

if TYPE_CHECKING:
    from concurrent.futures import Executor

_RUNTIME_KEYWORDS = {"enable_fallback", "disabled_optimizers", "read_config_from_model"}

# The attributes of ONNX Runtime's sessions that libraries read, and the methods that give them.
_GETTERS = {
    "_sess_options": "get_session_options",
    "_inputs_meta": "get_inputs",
    "_outputs_meta": "get_outputs",
    "_overridable_initializers": "get_overridable_initializers",
    "_model_meta": "get_modelmeta",
    "_providers": "get_providers",
    "_provider_options": "get_provider_options",
}


@functools.cache
def _executor(process: int) -> "Executor":
    """The child of a fork needs one of its own."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_name_prefix="whet")


class _AlsoPatchedSessions(abc.ABCMeta):
    def __instancecheck__(cls, instance: object) -> bool:
        engine = getattr(instance, "_whet", None) if cls is InferenceSession else None
        return isinstance(engine, Engine) or super().__instancecheck__(instance)


class InferenceSession(metaclass=_AlsoPatchedSessions):
    """An ONNX model, compiled for this CPU. It stands in for `onnxruntime.InferenceSession`.

    The first session of a model compiles it, and later ones take the result from a cache. What Whet
    cannot compile is left to ONNX Runtime, if that is installed, with one warning. Any number of
    threads may use a session at once.

    The first four arguments are ONNX Runtime's. The others mean what the flags of `whet` do:

    threads: by default `sess_options.intra_op_num_threads`, or else one for each physical core.
    dims: narrows free dimensions, as in {"batch": 1, "seq": "1..512"}.
    db, server: where records live; by default as for `whet`.
    tune_misses: has the daemon tune the shapes that are run, and takes up the results.
    backends: what may compute a step, as in "llvm,cudnn,cublas". Arrays stay in the host's memory.
    """

    # The patch puts these methods on ONNX Runtime's class, so they use nothing else of `self`.
    _whet: Engine

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        *,
        threads: int | None = None,
        dims: Mapping[str, int | str | range] | Sequence[str] | None = None,
        db: str | os.PathLike[str] | None = None,
        server: str | None = None,
        tune_misses: bool = False,
        backends: str | Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        if unknown := sorted(kwargs.keys() - _RUNTIME_KEYWORDS):
            # Programs pass such keywords, since ONNX Runtime ignores them.
            warn(f"InferenceSession() ignores the unknown keyword {listed(unknown)}")
        if sess_options is not None and not hasattr(sess_options, "intra_op_num_threads"):
            kind = type(sess_options).__name__
            raise TypeError(f"sess_options must be ONNX Runtime's SessionOptions, not {kind}")
        _package.require("whet.InferenceSession", _package.PROGRAM, _package.EXTENSION)
        settings = options.Settings.of(threads, dims, db, server, tune_misses, backends)
        chosen = options.read_providers(providers, provider_options)
        try:
            source = Source(path_or_bytes, options.data_folder(sess_options))
        except FileNotFoundError as error:
            raise runtime.catchable(error, "NoSuchFile") from None
        self._whet = Engine(Request(source, sess_options, chosen, settings, kwargs))

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """New arrays for the named outputs, or for all of them. Releases the GIL meanwhile."""
        return self._whet.run(output_names, input_feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        arguments = (output_names, input_dict_ort_values, run_options)
        if self._whet.native is None:
            return self._whet.run_delegate(lambda it: list(it.run_with_ort_values(*arguments)))
        return [to_ort_value(array) for array in self._whet.run(*arguments)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Calls `callback(outputs, user_data, error)` on another thread. `error` is "" or text."""
        engine, feed = self._whet, dict(input_feed)

        def work() -> None:
            try:
                outputs, error = engine.run(output_names, feed, run_options), ""
            except Exception as failure:
                outputs, error = [], str(failure)
            try:
                callback(outputs, user_data, error)
            except Exception as failure:
                sys.excepthook(type(failure), failure, failure.__traceback__)

        _executor(os.getpid()).submit(work)

    def io_binding(self) -> Any:
        engine = self._whet
        return IOBinding(engine) if engine.native else engine.delegate().io_binding()

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        if not isinstance(iobinding, IOBinding):
            self._whet.run_runtime_binding(iobinding, run_options)
        elif iobinding._engine is self._whet:
            iobinding._run(run_options)
        else:
            raise BindingError("a binding must be run by the session that made it")

    def tune(self, seconds: float | datetime.timedelta = 60) -> dict[str, Any]:
        """Tunes for the shapes that have run so far, weighted by the time that they took.

        Later runs use the result, and the records go to the database or the daemon. Other threads
        may go on running meanwhile. Ctrl-C ends the search early, and keeps what it found. Returns
        what `whet tune --json` prints.
        """
        if isinstance(seconds, datetime.timedelta):
            seconds = seconds.total_seconds()
        if isinstance(seconds, str) or not 0 < seconds < math.inf:
            raise InvalidArgument(f"seconds must be a positive number, not {seconds!r}")
        return self._whet.tune(float(seconds))

    def get_inputs(self) -> Sequence[NodeArg]:
        return self._whet.inputs

    def get_outputs(self) -> Sequence[NodeArg]:
        return self._whet.outputs

    def get_overridable_initializers(self) -> Sequence[NodeArg]:
        return self._whet.initializers

    def get_modelmeta(self) -> ModelMetadata:
        return self._whet.metadata  # type: ignore[no-any-return]

    def get_session_options(self) -> Any:
        request = self._whet.request
        if request.sess_options is not None:
            return request.sess_options
        return options.from_plain_values({"intra_op_num_threads": request.threads})

    def get_providers(self) -> list[str]:
        return list(self._whet.provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._whet.provider_options()

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """A provider for another device moves the session to ONNX Runtime, and the CPU's back."""
        self._whet = self._whet.with_providers(options.read_providers(providers, provider_options))

    _reset_session = set_providers

    def disable_fallback(self) -> None:
        """A run that Whet fails raises, and is not tried on ONNX Runtime."""
        self._whet.request.keywords["enable_fallback"] = 0

    def enable_fallback(self) -> None:
        self._whet.request.keywords["enable_fallback"] = 1

    def end_profiling(self) -> str:
        """The profile's file, or "" unless the session's options asked for one."""
        return "" if self._whet.native else str(self._whet.delegate().end_profiling())

    def _describe(self) -> dict[str, Any] | None:
        """What Whet's library was built from. None if the plug-in or ONNX Runtime runs it."""
        return dict(json.loads(self._whet.native.describe())) if self._whet.native else None

    def __delattr__(self, name: str) -> None:
        """Libraries delete `_sess` to free the model."""
        frees = name == "_sess" and vars(self).get("_whet")
        object.__delattr__(self, "_whet" if frees else name)

    def __getattr__(self, name: str) -> Any:
        """The rest of ONNX Runtime's session."""
        if engine := vars(self).get("_whet"):
            if name in _GETTERS:
                return getattr(InferenceSession, _GETTERS[name])(self)
            request, source = engine.request, engine.request.source
            own = {
                "_model_path": source.given if source.path else None,
                "_model_bytes": source.content,
                "_sess_options_initial": request.sess_options,
                "_enable_fallback": bool(request.keywords.get("enable_fallback", 1)),
                "_fallback_providers": [runtime.CPU],
            }
            if name in own:
                return own[name]
            theirs = getattr(sys.modules.get(RUNTIME_CLASSES), "InferenceSession", None)
            if theirs and (name == "_sess" or (name[0] != "_" and hasattr(theirs, name))):
                return getattr(engine.delegate(), name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
