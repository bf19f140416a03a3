from pathlib import Path

import pytest

from tests import cli
from tests.graphs import dense_layer


def compiled(model: Path, library: Path, *flags: object) -> Path:
    cli.whet("compile", model, "--db", model.with_name("absent.db"), "-o", library, *flags)
    return library


@pytest.fixture(autouse=True)
def private_environment(monkeypatch, tmp_path, tmp_path_factory):
    """No test meets the developer's records or daemon. All share a cache, to compile less."""
    for variable in ("WHET_DB", "WHET_SERVER", "WHET_CA", "WHET_TOKEN", "WHET_TOKEN_FILE"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("WHET_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("WHET_CORE_CLAIMS", str(tmp_path / "cores"))
    monkeypatch.setenv("WHET_SYSFS", str(tmp_path / "sys"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture(scope="session")
def build():
    """build(MODEL, OUT.so, FLAG...), with no records. MODEL may be the text of a .whet file."""

    def build(model, library, *flags):
        if isinstance(model, str):
            library.with_suffix(".whet").write_text(model)
            model = library.with_suffix(".whet")
        return compiled(model, library, *flags)

    return build


@pytest.fixture(scope="session")
def layer(tmp_path_factory):
    """x: f32[rows, 19] to y: f32[rows, 7]."""
    return dense_layer(tmp_path_factory.mktemp("layer") / "layer.onnx", "rows", 19, 7)


@pytest.fixture(scope="session")
def library(layer):
    return compiled(layer, layer.with_suffix(".so"), "--dim=rows=1..40", "--threads=2")


@pytest.fixture(scope="session")
def weightless(layer):
    """The layer without its weights, which are in the .pack file of the same name."""
    path = compiled(layer, layer.with_name("bare.so"), "--dim=rows=1..40", "--weights=runtime")
    cli.whet("pack", path, layer, "-o", path.with_suffix(".pack"))
    return path
