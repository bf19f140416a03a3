"""What a user is told when something that a GPU needs is missing."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import whet as package
from tests.cli import attempt, reserved_address, whet
from tests.e2e.onnx_text import compile_model, save_model
from tests.gpu.models import floats, wide_network
from tests.graphs import dense_layer

LIBRARIES = ("--backends", "cudnn,cublas")
ANYWHERE = ("--target", "host,gpu=any")


def refusal(*arguments):
    done = attempt(*arguments)
    assert done.returncode in (1, 2), done.stderr
    return done.stderr


def refusals(model, library):
    """Of each command that needs the device."""
    yield refusal("tune", model, *LIBRARIES, "--trials", 2)
    yield refusal("compile", model, *LIBRARIES, "-o", "other.so")
    yield refusal("run", library, "--bench")
    with pytest.raises(package.Error) as raised:
        package.load(library)
    yield str(raised.value)


def test_without_a_driver(monkeypatch, network):
    monkeypatch.setenv("WHET_CUDA_DRIVER", "/nowhere/libcuda.so.1")
    library = compile_model(network, *LIBRARIES, *ANYWHERE)
    for said in refusals(network, library):
        assert "needs NVIDIA's driver" in said
        assert "/nowhere/libcuda.so.1" in said
    assert "--target host,gpu=any" in refusal("compile", network, *LIBRARIES, "-o", "other.so")
    assert "there is no backend 'cubals'" in refusal("lookup", network, "--backends", "cuda,cubals")
    with reserved_address() as address:
        assert "needs NVIDIA's driver" in refusal("worker", "--gpu", "--server", address)


def test_a_session_without_a_driver(monkeypatch, tmp_path, layer):
    monkeypatch.setenv("WHET_CUDA_DRIVER", "/nowhere/libcuda.so.1")
    monkeypatch.setenv("WHET_CACHE_DIR", str(tmp_path / "cache"))
    with pytest.raises(package.Error, match="needs NVIDIA's driver"):
        package.InferenceSession(layer, backends="cublas")
    with pytest.raises(package.InvalidArgument, match="there is no backend 'cubals'"):
        package.InferenceSession(layer, backends="cubals")


def test_without_a_device(gpu, monkeypatch, layer):
    library = compile_model(layer, *LIBRARIES)
    monkeypatch.setenv("STAND_IN_GPUS", "")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for command in (("run", library, "--bench"), ("tune", layer, *LIBRARIES)):
        assert "finds no GPU, with CUDA_VISIBLE_DEVICES set to ''" in refusal(*command)


@pytest.mark.parametrize(
    ("variable", "needed"),
    [("WHET_CUBLAS_LIBRARY", "needs cuBLASLt"), ("WHET_CUDNN_LIBRARY", "needs cuDNN 9")],
)
def test_without_a_library(gpu, monkeypatch, variable, needed):
    network = wide_network()
    library = compile_model(network, *LIBRARIES)
    monkeypatch.setenv(variable, "/nowhere/library.so")
    for said in refusals(network, library):
        assert needed in said
        assert "pip install" in said
    monkeypatch.setenv(variable, "libm.so.6")
    assert "The one that was found has no function" in refusal("run", library, "--bench")


def test_a_model_needs_only_the_libraries_that_it_calls(gpu, monkeypatch):
    library = compile_model(dense_layer(Path("m.onnx"), 128, 128, 128), *LIBRARIES)
    monkeypatch.setenv("WHET_CUDNN_LIBRARY", "/nowhere/library.so")
    assert whet("run", library, "--bench")["runs"] > 0


def test_a_library_that_pip_installed_comes_before_the_systems(stand_in, monkeypatch):
    library = compile_model(wide_network(), *LIBRARIES)
    monkeypatch.delenv("WHET_CUBLAS_LIBRARY")
    Path("nvidia/cu13/lib").mkdir(parents=True)
    Path("nvidia/cu13/lib/libcublasLt.so.13").symlink_to(stand_in)
    monkeypatch.delenv("WHET_NVIDIA_FOLDER", raising=False)
    script = (
        f"import sys; sys.path.insert(0, {str(Path.cwd())!r}); import whet; whet.load('{library}')"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_toolkits_stub_is_no_driver(monkeypatch, layer):
    stub = Path(shutil.which("nvcc") or "/").resolve().parent.parent / "lib64/stubs/libcuda.so"
    if not stub.exists():
        pytest.skip("the CUDA toolkit is not installed")
    monkeypatch.setenv("WHET_CUDA_DRIVER", str(stub))
    assert "the toolkit's stub" in refusal("tune", layer, *LIBRARIES)


def test_a_gpu_that_is_too_old(stand_in, monkeypatch, layer):
    monkeypatch.setenv("STAND_IN_CAPABILITY", "70")
    library = compile_model(layer, *LIBRARIES)
    for command in (("run", library, "--bench"), ("tune", layer, *LIBRARIES)):
        assert "has compute capability 7.0, and Whet needs 7.5" in refusal(*command)


def test_tuning_for_a_gpu_that_this_machine_lacks(gpu, layer):
    assert "voodoo-2" in refusal("tune", layer, *LIBRARIES, "--target", "host,gpu=voodoo-2")


@pytest.mark.parametrize(("memory", "purpose"), [(20_000, "the weights"), (45_000, "the tensors")])
def test_too_little_memory_for_a_model(stand_in, monkeypatch, layer, memory, purpose):
    library = compile_model(layer, *LIBRARIES)
    monkeypatch.setenv("STAND_IN_BYTES", str(memory))
    said = refusal("run", library, "--bench")
    assert f"the GPU has too little memory for {purpose}" in said
    assert f"of its {memory} are free" in said


def test_too_little_memory_for_a_run_leaves_the_model_usable(gpu):
    text = """(float[n, 2] x) => (float[] y) {
      t = Transpose(x)  pairs = MatMul(x, t)  y = MatMul(pairs, x)
    }"""
    model = package.load(compile_model(save_model(text, {}), *LIBRARIES), max_context_bytes=1 << 50)
    (before,) = model.run(None, floats(4, 2))
    with pytest.raises(package.Error, match="the GPU has too little memory for the tensors"):
        model.run(None, floats(400_000, 2))  # The pairs take 640 GB.
    assert (model.run(None, floats(4, 2))[0] == before).all()


def test_without_the_flags_nothing_of_cuda_is_loaded_or_linked(monkeypatch, layer):
    monkeypatch.setenv("LD_DEBUG", "libs")
    monkeypatch.setenv("LD_DEBUG_OUTPUT", "loader")
    whet("tune", layer, "--trials", 2, "-o", "m.so")
    whet("run", "m.so", "--bench")
    monkeypatch.setenv("WHET_CACHE_DIR", str(Path("cache").absolute()))
    script = f"import whet; whet.InferenceSession({str(layer)!r}, enable_fallback=0)"
    subprocess.run([sys.executable, "-c", script], check=True)
    searched = "".join(file.read_text() for file in Path().glob("loader.*"))
    assert "libc.so.6" in searched
    assert "libcu" not in searched.replace("libcurl", "")
    assert b"libcu" not in Path("m.so").read_bytes()
