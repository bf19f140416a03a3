"""The two runtimes, and what each costs a fresh process."""

import contextlib
import importlib
import multiprocessing
import statistics
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import whet
from whet._tensors import Array

_MOST_STARTS = 3


@dataclass(frozen=True)
class LibrarySide:
    library: Path
    packed: Path | None
    threads: int
    modules = ("whet._model",)

    def load(self) -> whet.Model:
        return whet.load(self.library, threads=self.threads, weights=self.packed)


@dataclass(frozen=True)
class SessionSide:
    model: Path
    threads: int | None
    modules = ("whet._session.session", "whet._native", "onnxruntime")

    def load(self) -> Any:
        return whet.InferenceSession(self.model, threads=self.threads)


@dataclass(frozen=True)
class PeerSide:
    """ONNX Runtime on the CPU, with its own defaults for everything but the threads."""

    model: Path
    threads: int
    modules = ("onnxruntime",)

    def load(self) -> Any:
        return self._load(str(self.model), {}, optimised=True)

    def load_exact(self, model: bytes, *, optimised: bool = True) -> Any:
        """What Rewriter made of the model, computed as the standard defines its operators."""
        settings = {
            "model_external_initializers_file_folder_path": "/",
            # Its fused forms round differently, and some quantise what the file leaves in floats.
            "disable_quant_qdq": "1",
            # Without VNNI its products of bytes would saturate.
            "x64quantprecision": "1",
        }
        return self._load(model, settings, optimised=optimised)

    def _load(self, model: str | bytes, settings: dict[str, str], *, optimised: bool) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 4  # Its errors are raised as well.
        if not optimised:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        for name, value in settings.items():
            options.add_session_config_entry(f"session.{name}", value)
        try:
            return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its exceptions have no common base.
            raise whet.InvalidArgument(f"ONNX Runtime cannot load {self.model}: {error}") from None


Side = LibrarySide | SessionSide | PeerSide


def import_modules(side: Side) -> None:
    """So that they do not count in a load. The light package's load says what it lacks."""
    with contextlib.suppress(ImportError):
        for module in side.modules:
            importlib.import_module(module)


def run_checked(session: Any, outputs: list[str] | None, inputs: dict[str, Array]) -> list[Any]:
    """Runs either side's session, and raises only whet.Error."""
    try:
        return list(session.run(outputs, inputs))
    except whet.Error:
        raise
    except Exception as error:
        raise whet.InvalidArgument(f"ONNX Runtime cannot run the model: {error}") from None


@dataclass(frozen=True)
class Footprint:
    """Neither times nor memory include importing the runtime. Memory includes mapped weights."""

    load_ms: float
    first_run_ms: float
    resident_bytes: int
    peak_bytes: int


def _status(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith(f"{field}:")), 0)


def usable_threads(side: LibrarySide) -> int:
    """A model starts fewer threads than asked where affinity or quota is short. Counts them."""
    before = _status("Threads")
    model = side.load()
    started = _status("Threads") - before
    del model
    return max(1, min(side.threads, 1 + started))


def _start(side: Side, outputs: list[str], inputs: dict[str, Array]) -> Footprint:
    import_modules(side)
    warnings.simplefilter("ignore")  # The first load has shown them.
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before_kb = _status("VmRSS")
    start = time.perf_counter()
    model = side.load()
    loaded = time.perf_counter()
    model.run(outputs, inputs)
    ran = time.perf_counter()
    # ONNX Runtime plans its memory in the first run, and allocates that in the second.
    model.run(outputs, inputs)
    resident, peak = (max(_status(field) - before_kb, 0) * 1024 for field in ("VmRSS", "VmHWM"))
    return Footprint((loaded - start) * 1e3, (ran - loaded) * 1e3, resident, max(resident, peak))


def footprints(
    sides: Sequence[Side],
    outputs: list[str],
    inputs: dict[str, Array],
    seconds: float,
) -> list[Footprint]:
    """For each side, the medians of three starts, or of as many as begin within `seconds`."""
    starts: list[list[Footprint]] = [[] for _ in sides]
    end = time.monotonic() + seconds
    for _ in range(_MOST_STARTS):
        for side, results in zip(sides, starts, strict=True):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results.append(process.submit(_start, side, outputs, inputs).result())
        if time.monotonic() > end:
            break
    return [
        Footprint(*map(statistics.median_low, zip(*map(astuple, results), strict=True)))
        for results in starts
    ]
