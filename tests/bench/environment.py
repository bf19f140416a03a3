"""Where things are installed, and what must be settled before any peer or NumPy is loaded."""

import ctypes as c
import functools
import os
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "whet"
BUILD = Path(os.environ.get("WHET_BUILD") or Path(__file__).resolve().parents[2] / "build")
PROGRAMS = BUILD / "tests/bin"
WHEEL_LIBRARIES = Path(sys.prefix) / "lib"
CONDA_LIBRARIES = CACHE / "onednn-3.13.4/lib"


@functools.cache
def machine_library() -> c.CDLL:
    library = c.CDLL(str(PROGRAMS / "libbench_machine.so"))
    library.RunFmaLoop.restype = c.c_double
    library.HideFeatures.restype = c.c_bool
    return library


def has_vnni() -> bool:
    return "vnni" in Path("/proc/cpuinfo").read_text()


def hold_peers(avx2: bool) -> str | None:
    """Keeps the peers from AMX, or from all that is newer than AVX2. Says what it could do."""
    if not avx2 and "amx_tile" not in Path("/proc/cpuinfo").read_text():
        return None
    limit = "to AVX2" if avx2 else "from AMX"
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2" if avx2 else "AVX512_CORE_FP16"
    os.environ["MKL_ENABLE_INSTRUCTIONS"] = "AVX2" if avx2 else "AVX512_E3"
    if machine_library().HideFeatures(avx2):
        return f"All peers are held {limit}: CPUID shows this process nothing more."
    return (
        f"OpenVINO, oneDNN and MKL are held {limit}. ONNX Runtime is NOT: "
        "it has no switch, and this machine cannot trap CPUID."
    )


def prepare(avx2: bool) -> str | None:
    """Returns what hold_peers says."""
    os.environ.update(
        ORT_DISABLE_TELEMETRY="1",
        # Long enough to span the gap between two calls, and no longer: the next side waits for it.
        KMP_BLOCKTIME="10",
        TVM_NUM_THREADS="1",
        TVM_BIND_THREADS="0",
    )
    # conda-forge's oneDNN needs a newer libstdc++ than the system's, and a process has only one.
    if CONDA_LIBRARIES.exists():
        c.CDLL(str(CONDA_LIBRARIES / "libstdc++.so.6"))
    return hold_peers(avx2)
