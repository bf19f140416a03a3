"""TVM's MetaSchedule with its default settings, on one thread, with the weights packed ahead."""

import functools
import importlib
import json
import os
import platform
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from tests.bench.environment import CACHE
from tests.bench.kernels import SEARCH_KERNELS, Convolution, Kernel
from tests.bench.runners import Runner


def tvm_module(name: str = "") -> Any:
    """On first use, since TVM is large and most suites do without it."""
    sys.modules["torch"] = None  # type: ignore[assignment]
    return importlib.import_module(f"tvm.{name}" if name else "tvm")


def define(kernel: Kernel) -> Any:
    te, topi = tvm_module("te"), tvm_module("topi")
    x, w = te.placeholder(kernel.shapes[0], name="x"), te.placeholder(kernel.shapes[1], name="w")
    # This lets the search choose the layout of the weights, and leaves their packing untimed.
    compute = functools.partial(
        te.compute, kernel.shapes[2], name="y", attrs={"layout_free_placeholders": [w]}
    )
    if not isinstance(kernel, Convolution):
        k = te.reduce_axis((0, w.shape[0]), "k")
        return te.create_prim_func([x, w, compute(lambda m, n: te.sum(x[m, k] * w[k, n], k))])

    padded = topi.nn.pad(x, [0, kernel.padding, kernel.padding, 0]) if kernel.padding else x
    r, s, c = (te.reduce_axis((0, w.shape[axis]), name) for axis, name in enumerate("rsc"))

    def element(n: Any, i: Any, j: Any, f: Any) -> Any:
        pixel = (n, i * kernel.stride + r, j * kernel.stride + s)
        if kernel.depthwise:
            return te.sum(padded[(*pixel, f)] * w[r, s, 0, f], [r, s])
        return te.sum(padded[(*pixel, c)] * w[r, s, c, f], [r, s, c])

    return te.create_prim_func([x, w, compute(element)])


def pack(schedule: Any, w: Any) -> Any:
    """The weights in the layout that the schedule chose."""
    for instruction in schedule.trace.insts:
        if instruction.kind.name == "TransformLayout":
            return instruction.inputs[1].map_tensor(tvm_module("runtime").tensor(w)).numpy()
    return w


def tune(kernel: Kernel, trials: int, folder: Path) -> None:
    tvm, search = tvm_module(), tvm_module("s_tir.meta_schedule")
    cpu = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": 1})
    tvm_module(f"s_tir.tensor_intrin.{'x86' if platform.machine() == 'x86_64' else 'arm_cpu'}")
    function = define(kernel)

    start = time.perf_counter()
    database = search.tune_tir(
        function, target, str(folder), trials, seed=1, num_tuning_cores="logical"
    )
    seconds = time.perf_counter() - start

    schedule = search.tir_integration.compile_tir(database, function, target)
    if schedule is None:
        raise RuntimeError(f"MetaSchedule could time no schedule; its logs are in {folder}")
    unpacking = tvm_module("s_tir.transform").RemoveWeightLayoutRewriteBlock(True)
    tvm.driver.build(unpacking(schedule.mod), target=target).export_library(str(folder / "y.so"))
    packed = pack(schedule, kernel.w)
    np.save(folder / "w.npy", packed)
    facts = {"seconds": seconds, "trials": len(database), "weights": packed.shape, "cpu": cpu}
    (folder / "report.json").write_text(json.dumps(facts))


def tune_apart(name: str, trials: int, folder: Path) -> None:
    """Tunes one of SEARCH_KERNELS in another process, for `report` and `runner` to read."""
    here = Path(__file__).parent
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(here / "tvm_site"), *sys.path]),
        # Or each of its processes would compile all of TVM's Python again.
        "PYTHONPYCACHEPREFIX": str(CACHE / "pycache"),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    command = [sys.executable, "-m", __name__, name, str(trials), str(folder)]
    log = folder / "output.txt"
    with log.open("w") as file:
        done = subprocess.run(command, env=environment, stdout=file, stderr=file, check=False)
    if done.returncode:
        raise RuntimeError(f"MetaSchedule fails on {name}:\n{log.read_text()[-3000:]}")


def report(folder: Path) -> Any:
    """None unless a tuning ran to its end."""
    file = folder / "report.json"
    return json.loads(file.read_text()) if file.exists() else None


def runner(kernel: Kernel, folder: Path) -> Runner:
    runtime = tvm_module("runtime")
    arrays = (kernel.x, np.load(folder / "w.npy"), np.zeros(kernel.shapes[2], np.float32))
    x, w, y = map(runtime.tensor, arrays)
    run = functools.partial(runtime.load_module(str(folder / "y.so"))["main"], x, w, y)
    run()
    return Runner(run, {"y": y.numpy()})


if __name__ == "__main__":
    tune(SEARCH_KERNELS[sys.argv[1]], int(sys.argv[2]), Path(sys.argv[3]))
