"""Programs that load the plug-in, and the `whet` that it starts for them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import whet
from tests.client.provider.sessions import DENSE, SPLIT, noise

EXAMPLE = Path(__file__).parents[3] / "client/provider/example"
PROGRAM = """
import sys, numpy as np, onnxruntime as ort
plugin, model = sys.argv[1:]
ort.register_execution_provider_library("whet", plugin)
options = ort.SessionOptions()
options.add_provider_for_devices([d for d in ort.get_ep_devices() if "Whet" in d.ep_name], {})
session = ort.InferenceSession(model, options, enable_fallback=0)
feeds = {"x": np.full([2, *session.get_inputs()[0].shape[1:]], 0.01, "f")}
want = ort.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feeds)
np.testing.assert_allclose(session.run(None, feeds), want, atol=1e-4)
del session
ort.unregister_execution_provider_library("whet")
"""


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture
def host(tmp_path):
    """Runs a model in a new process, with `script` in front of the real `whet`. Gives the log."""
    plugin = shutil.copy(whet.get_library_path(), tmp_path)
    program = tmp_path / "bin/whet"
    program.parent.mkdir()

    def start(source, script):
        if script is not None:
            program.write_text(f'#!/bin/sh\n{script}\nexec "{os.environ["WHET_PROGRAM"]}" "$@"\n')
            program.chmod(0o755)
        (tmp_path / "model.onnx").write_bytes(source)
        return run(sys.executable, "-c", PROGRAM, plugin, tmp_path / "model.onnx").stderr

    return start


def test_a_second_load_starts_no_child(host, tmp_path):
    started = tmp_path / "started"
    script = f'echo "$1" >> "{started}"'
    first = host(SPLIT, script)
    assert "Det (" in first
    assert started.read_text().count("internal-partition") == 1
    started.unlink()
    assert "Det (" in host(SPLIT, script)
    assert not started.exists()


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ('[ "$1" = internal-partition ] || { echo "whet: worn out" >&2; exit 1; }', "worn out"),
        ('[ "$1" = internal-partition ] || kill -KILL $$', "MatMul, Relu"),
        ("kill -KILL $$", "MatMul, Relu"),
        ("echo nonsense; exit 0", "MatMul, Relu"),
        (None, "bin/whet"),
    ],
)
def test_the_runtime_runs_the_model_if_whet_fails(host, script, reason):
    log = host(DENSE, script)
    assert log.count("2 nodes stay with ONNX Runtime") == 1
    assert reason in log


def test_the_cpp_example_builds_and_runs_a_model(tmp_path):
    """With the headers that the plug-in was built with, and the library in the runtime's wheel."""
    settings = (Path(os.environ["WHET_BUILD"]) / "CMakeCache.txt").read_text()
    found = dict(re.findall(r"^(\w+):\w+=(.*)$", settings, re.MULTILINE))
    prefix, build = tmp_path / "onnxruntime", tmp_path / "build"
    (prefix / "lib").mkdir(parents=True)
    (prefix / "include").symlink_to(found["WHET_ONNXRUNTIME_INCLUDE"])
    (library,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    for name in ("libonnxruntime.so", "libonnxruntime.so.1"):
        (prefix / "lib" / name).symlink_to(library)
    compiler = f"-DCMAKE_CXX_COMPILER={found['CMAKE_CXX_COMPILER']}"
    run(
        "cmake",
        "-G",
        "Ninja",
        "-S",
        EXAMPLE,
        "-B",
        build,
        f"-DCMAKE_PREFIX_PATH={prefix}",
        compiler,
    )
    run("cmake", "--build", build)

    (tmp_path / "dense.onnx").write_bytes(DENSE)
    result = run(build / "example", whet.get_library_path(), tmp_path / "dense.onnx")
    assert "Whet" not in result.stderr  # So nothing stayed behind.
    want = np.maximum(noise(19, 33).sum(axis=0), 0)[:8]
    np.testing.assert_allclose([float(line) for line in result.stdout.split()], want, rtol=1e-4)
