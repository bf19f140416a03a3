import re
import sys

import pytest

from whet import demo


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(demo, "_SEARCH_SECONDS", 2)
    monkeypatch.setattr(demo, "_RACE_SECONDS", 0.01)
    for name in ("WHET_CACHE_DIR", "WHET_DB", "WHET_SERVER"):
        monkeypatch.setenv(name, "")  # So that they are put back.


def test_the_tour_shows_both_comparisons(capfd):
    assert demo.main([]) == 0
    shown = capfd.readouterr().out
    assert re.search(r"^ONNX Runtime .* ms\nWhet: .* times as fast", shown, re.MULTILINE)
    assert re.search(r"^untuned: .*s\ntuned: .* times as fast", shown, re.MULTILINE)


def test_it_does_without_onnxruntime(monkeypatch, capfd):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr(demo, "_search", lambda *_: None)
    assert demo.main([]) == 0
    assert re.search(r"A run takes .*\n.*pip install onnxruntime", capfd.readouterr().out)


def test_a_model_of_ones_own_with_its_flags(layer, capfd):
    assert demo.main([str(layer), "--dim", "rows=4", "--threads=1"]) == 0
    assert "\ntuned: " in capfd.readouterr().out
    assert demo.main([str(layer), "--dim", "columns=4"]) == 2
    assert "columns" in capfd.readouterr().err
