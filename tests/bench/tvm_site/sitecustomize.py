"""Spares each of MetaSchedule's processes two imports that would count against its wall time.

It starts new builders for every batch. Each would load PyTorch, which is installed only to export
models, and parse the intrinsics of every GPU, which takes longer than a build is allowed to.
"""

import sys
import sysconfig
import types

sys.modules["torch"] = None  # type: ignore[assignment]

intrinsics = types.ModuleType("tvm.s_tir.tensor_intrin")
intrinsics.__path__ = [f"{sysconfig.get_path('platlib')}/tvm/s_tir/tensor_intrin"]
sys.modules[intrinsics.__name__] = intrinsics
