"""A test that takes `gpu` runs twice: on the stand-in for NVIDIA's libraries, and on a real GPU."""

import ctypes
import functools
import os
from pathlib import Path

import pytest

from tests.e2e.conftest import layer, network, private_environment  # noqa: F401

VARIABLES = ("WHET_CUDA_DRIVER", "WHET_CUBLAS_LIBRARY", "WHET_CUDNN_LIBRARY")
STAND_IN = Path(os.environ.get("WHET_BUILD", "build"), "tests/lib/libstand_in_cuda.so").absolute()


@functools.cache
def why_there_is_no_gpu():
    try:
        error = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        return "NVIDIA's driver is not installed"
    return f"NVIDIA's driver finds none (CUDA error {error})" if error else None


@pytest.fixture
def stand_in(monkeypatch):
    if not STAND_IN.exists():
        pytest.skip("needs the stand-in, which only a build of the tests has")
    for variable in VARIABLES:
        monkeypatch.setenv(variable, str(STAND_IN))
    return STAND_IN


@pytest.fixture(params=["stand_in", "real"])
def gpu(request):
    if request.param == "stand_in":
        request.getfixturevalue("stand_in")
    elif reason := why_there_is_no_gpu():
        pytest.skip(f"needs a GPU: {reason}")
    return request.param
