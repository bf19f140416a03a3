"""The parts of ONNX Runtime's options that can be set but not read.

It shows them by how it treats a model of no nodes.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from whet._errors import Error
from whet._onnx_bytes import empty_model
from whet._session import runtime
from whet._session.options import from_plain_values


class RuntimeOnly(Error):  # noqa: N818
    """The options change the model in a way that only ONNX Runtime can read."""


class HiddenOptions:
    """Finds the `sizes` that SessionOptions give to free dimensions, or raises RuntimeOnly.

    The empty model's input has the dimensions of the real one. Its session hands back a copy of the
    options, and that refuses to be given an initializer or a file whose name it already has.
    """

    def __init__(self, options: Any, declarations: Mapping[str, Any]) -> None:
        sizes = (size for info in declarations["inputs"] for size in info["shape"])
        names = list(dict.fromkeys(size for size in sizes if isinstance(size, str)))
        try:
            probe = runtime.stock_session(empty_model(names), options, [runtime.CPU])
        except Exception as error:
            raise RuntimeOnly("its session options replace or add to the model") from error
        if profile := probe.end_profiling():
            Path(profile).unlink()
        # Later changes to the program's own object do not reach this one.
        self.copy = probe.get_session_options()
        found = zip(names, probe.get_inputs()[0].shape, strict=True)
        self.sizes = {name: size for name, size in found if isinstance(size, int)}

        scratch, byte = probe._sess.session_options, np.zeros(1, np.uint8)
        value = runtime.module().OrtValue.ortvalue_from_numpy(byte)
        add_file = getattr(scratch, "add_external_initializers_from_files_in_memory", None)
        try:
            for name in set(declarations["initializers"]):
                scratch.add_initializer(name, value)
            for name in set(declarations["data_files"]) if add_file else ():
                add_file([name], [byte], [1])  # type: ignore[misc]
        except RuntimeError:
            raise RuntimeOnly(f"its session options replace {name!r}") from None


class AdapterProbe:
    """Tells whether RunOptions have a LoRA adapter, whose parameters are inputs that this lacks."""

    def __init__(self) -> None:
        options = from_plain_values({"intra_op_num_threads": 1, "log_severity_level": 4})
        self._session = runtime.stock_session(empty_model(), options, [runtime.CPU])

    def finds_one(self, run_options: Any) -> bool:
        try:
            self._session.run(None, {"x": np.zeros((), np.float32)}, run_options)
        except Exception:
            return True
        return False
