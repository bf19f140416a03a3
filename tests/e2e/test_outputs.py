"""No file that a command writes may take the place of the model that it reads."""

from pathlib import Path

import onnx
import pytest

from tests.cli import attempt, whet


@pytest.mark.parametrize("victim", ["m.onnx", "m.data"])
@pytest.mark.parametrize(
    "arguments",
    [
        ("compile", "m.onnx", "-o", "other.so", "--depfile"),
        ("report", "m.onnx", "-o"),
        ("pack", "m.so", "m.onnx", "-o"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_model_and_its_external_data_are_spared(layer, arguments, victim):
    model = onnx.load(layer)
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    whet("compile", "m.onnx", "--weights", "runtime", "-o", "m.so")
    before = Path(victim).read_bytes()
    done = attempt(*arguments, f"./{victim}")
    assert done.returncode == 2
    assert victim in done.stderr
    assert Path(victim).read_bytes() == before
