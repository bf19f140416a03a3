"""ONNX Runtime, where it is installed. It is imported only for what Whet cannot do."""

import contextvars
import functools
import importlib
import sys
from typing import Any

from whet._patch import RUNTIME_CLASSES

CPU = "CPUExecutionProvider"

# Whether a session that is made now is to be ONNX Runtime's own, in spite of the patch.
wants_stock = contextvars.ContextVar("wants_stock", default=False)


def module() -> Any:
    """None if it is not installed."""
    try:
        return importlib.import_module("onnxruntime")
    except ImportError:
        return None


def stock_session(*arguments: Any, **keywords: Any) -> Any:
    token = wants_stock.set(True)
    try:
        return importlib.import_module(RUNTIME_CLASSES).InferenceSession(*arguments, **keywords)
    finally:
        wants_stock.reset(token)


def catchable(error: Exception, name: str) -> Exception:
    """`error`, made an instance of ONNX Runtime's exception `name` too if the program has that."""
    theirs = getattr(sys.modules.get("onnxruntime.capi.onnxruntime_pybind11_state"), name, None)
    if theirs is None or isinstance(error, theirs):
        return error
    return _rebuild(type(error), theirs, error.__reduce__()[1])


@functools.cache
def _both(ours: type[Exception], theirs: type[Exception]) -> type[Exception]:
    def reduce(error: Exception) -> tuple[Any, ...]:
        return _rebuild, (ours, theirs, ours.__reduce__(error)[1])

    namespace = {"__module__": ours.__module__, "__reduce__": reduce}
    return type(ours.__name__, (ours, theirs), namespace)


def _rebuild(ours: Any, theirs: Any, arguments: Any) -> Exception:
    return _both(ours, theirs)(*arguments)
