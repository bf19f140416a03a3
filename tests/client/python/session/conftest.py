import os
import warnings

import pytest


@pytest.fixture(autouse=True)
def no_silent_fallback(monkeypatch, tmp_path):
    """ONNX Runtime would give right answers too, so a turn to it fails unless it is expected."""
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, folders)))
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "whet: ")
        yield
