"""Moves a program's sessions from ONNX Runtime to Whet.

It imports nothing that the program may never need: modules are patched as they are loaded.
"""

import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from whet import _package

# Where ONNX Runtime defines its classes. Programs replace the names in `onnxruntime` itself.
RUNTIME_CLASSES = "onnxruntime.capi.onnxruntime_inference_collection"

# A child reads its preparation before it has its parent's search path.
_PATCH_CHILD = """
import sys
sys.path.insert(0, folder)
import whet
sys.path.remove(folder)
whet.patch_onnxruntime()
"""


def patch_onnxruntime() -> None:
    """Makes every `onnxruntime.InferenceSession` that is created from now on run on Whet.

    That includes subclasses, names that were imported earlier, and the children of multiprocessing.
    A session that asks for a GPU is left alone. If Whet fails on a model, ONNX Runtime runs it,
    after one warning. A second call does nothing.
    """
    _package.require("whet.patch_onnxruntime", _package.PROGRAM, _package.EXTENSION)
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _Finder())
    for name, patch in _PATCHES.items():
        if module := sys.modules.get(name):
            patch(module)


def _patch_runtime(classes: ModuleType) -> None:
    from whet._session.takeover import take_over

    take_over(classes)


class _PatchWhenUnpickled:
    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (_PATCH_CHILD, {"folder": _package.FOLDER.rpartition(os.sep)[0]})


def _patch_children(spawn: Any) -> None:
    """A child that is not forked unpickles this data before it imports any of the program."""
    original = spawn.get_preparation_data

    def get_preparation_data(*arguments: Any, **keywords: Any) -> dict[str, Any]:
        return {**original(*arguments, **keywords), "whet": _PatchWhenUnpickled()}

    spawn.get_preparation_data = get_preparation_data


_PATCHES: dict[str, Callable[[ModuleType], None]] = {
    RUNTIME_CLASSES: _patch_runtime,
    "multiprocessing.spawn": _patch_children,
    "joblib.externals.loky.backend.spawn": _patch_children,
}


class _Finder:
    """Lets the other finders find a module, and has it patched once it has been executed."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _PATCHES:
            return None
        # Only the later ones, since an earlier one may be passing the question on as this does.
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.loader:
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _PATCHES[module.__spec__.name](module)
