import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
import pytest

import whet


@pytest.fixture(scope="session", autouse=True)
def registered(tmp_path_factory):
    """The plug-in, with a cache and a database of the tests' own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        onnxruntime.register_execution_provider_library("whet", whet.get_library_path())
        yield
