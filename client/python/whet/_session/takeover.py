"""Patches ONNX Runtime's InferenceSession in place.

So the patch reaches names that were imported earlier, subclasses, and `isinstance`. An instance
that Whet has taken has an Engine as `_whet`, and any other behaves as before.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from whet._session import options, runtime
from whet._session.engine import Engine
from whet._session.request import Request
from whet._session.session import InferenceSession
from whet._session.source import Source


def take_over(classes: Any) -> None:
    stock = classes.InferenceSession
    if hasattr(stock, "_whet"):
        return
    added = {
        name: _either(method, getattr(InferenceSession, name, None) or _delegated(name))
        for name, method in inspect.getmembers(stock, inspect.isfunction)
        if not name.startswith("_") or name == "_reset_session"
    }
    added["run"] = _run(stock.run)
    added["__init__"] = _init(stock.__init__)
    added["__delattr__"] = InferenceSession.__delattr__
    for name, value in {**added, "_whet": None, "__getattr__": _getattr}.items():
        setattr(stock, name, value)
    classes.IOBinding.__new__ = staticmethod(_new_binding)


def _init(theirs: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(theirs)
    def init(self: Any, *arguments: Any, **keywords: Any) -> None:
        self._whet = None
        try:
            request = None if runtime.wants_stock.get() else _read(*arguments, **keywords)
        except (OSError, TypeError, ValueError):
            request = None  # ONNX Runtime says what is wrong, in its own words.
        if request is None:
            theirs(self, *arguments, **keywords)
        else:
            self._whet = Engine(request)

    return init


def _read(
    path_or_bytes: Any,
    sess_options: Any = None,
    providers: Any = None,
    provider_options: Any = None,
    **keywords: Any,
) -> Request | None:
    """None for a session that is to be left alone."""
    chosen = options.read_providers(providers, provider_options)
    if options.other_devices(chosen) or options.has_providers(sess_options):
        return None
    if sess_options is not None and not options.are_stock(sess_options):
        return None
    source = Source(path_or_bytes, options.data_folder(sess_options))
    return Request(source, sess_options, chosen, options.Settings(), keywords, patched=True)


def _run(theirs: Callable[..., Any]) -> Callable[..., Any]:
    """As `_either` would give, with one call less."""

    @functools.wraps(theirs)
    def run(self: Any, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        engine = self._whet
        if engine is None:
            return theirs(self, output_names, input_feed, run_options)
        return engine.run(output_names, input_feed, run_options)

    return run


def _either(theirs: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(theirs)
    def method(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return (theirs if self._whet is None else ours)(self, *arguments, **keywords)

    return method


def _delegated(name: str) -> Callable[..., Any]:
    def method(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return getattr(self._whet.delegate(), name)(*arguments, **keywords)

    return method


def _getattr(self: Any, name: str) -> Any:
    if self._whet is not None and name in ("tune", "_describe"):
        return functools.partial(getattr(InferenceSession, name), self)
    return InferenceSession.__getattr__(self, name)


def _new_binding(cls: type[Any], session: Any = None, *_: Any, **__: Any) -> Any:
    """Optimum makes its bindings as `IOBinding(session)`."""
    engine = getattr(session, "_whet", None)
    if engine and engine.native and cls is runtime.module().IOBinding:
        return InferenceSession.io_binding(session)
    return object.__new__(cls)
