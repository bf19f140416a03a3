import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """The folder of compiled models. Each test has its own, and its own records."""
    for name in ("WHET_CACHE_SIZE", "WHET_DB", "WHET_SERVER"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("WHET_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/compiled"
