"""Runs ONNX models, compiled for this CPU, on NumPy arrays.

session = whet.InferenceSession("encoder.onnx")
outputs = session.run(None, {"input_ids": ids})
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING

# A model that uses a GPU looks here for the libraries that pip has installed, as for PyTorch.
for _folder in sys.path:
    if str(_folder).startswith("/") and os.access(f"{_folder}/nvidia", os.X_OK):
        os.environ.setdefault("WHET_NVIDIA_FOLDER", f"{_folder}/nvidia")

# Names are imported on first use. `python -m whet` must not load NumPy before the program does,
# since programs set its environment variables first.
_MODULES = {
    "Binding": "_model",
    "Description": "_description",
    "Dimension": "_description",
    "Error": "_errors",
    "InferenceSession": "_session.session",
    "InvalidArgument": "_errors",
    "Model": "_model",
    "TensorInfo": "_description",
    "compile": "_commands",
    "describe": "_model",
    "get_ep_name": "_provider",
    "get_library_path": "_provider",
    "load": "_model",
    "patch_onnxruntime": "_patch",
    "tune": "_commands",
}
__all__ = list(_MODULES)

if TYPE_CHECKING:
    from whet._commands import compile as compile
    from whet._commands import tune as tune
    from whet._description import Description as Description
    from whet._description import Dimension as Dimension
    from whet._description import TensorInfo as TensorInfo
    from whet._errors import Error as Error
    from whet._errors import InvalidArgument as InvalidArgument
    from whet._model import Binding as Binding
    from whet._model import Model as Model
    from whet._model import describe as describe
    from whet._model import load as load
    from whet._patch import patch_onnxruntime as patch_onnxruntime
    from whet._provider import get_ep_name as get_ep_name
    from whet._provider import get_library_path as get_library_path
    from whet._session.session import InferenceSession as InferenceSession
else:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'whet' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"whet.{_MODULES[name]}"), name)
        return value

    def __dir__():
        return sorted({*globals(), *__all__})
