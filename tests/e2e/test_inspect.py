"""What `whet inspect` says of a file, whether or not Whet can compile it."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from tests.cli import attempt, whet
from tests.e2e.onnx_text import save_model

SKIP_CONNECTION = """
(float[batch, 3, height, 10] x) => (float[batch, 6, rows, 10] y) {
  half = MaxPool<kernel_shape = [4, 1], strides = [4, 1]>(x)
  again = Resize<mode = "nearest">(half, , scales)
  y = Concat<axis = 1>(x, again)
}"""


def skip_connection():
    return save_model(SKIP_CONNECTION, {"scales": np.array([1, 1, 4, 1], np.float32)})


def edited(path, edit):
    model = onnx.load(path)
    edit(model)
    onnx.save(model, path)
    return path


def test_free_dimensions_come_with_their_ranges_and_conditions():
    model = skip_connection()
    said = whet("inspect", model)
    assert said["compiles"] and said["unsupported"] == []
    assert said["inputs"] == [{"name": "x", "type": "f32", "shape": ["batch", 3, "height", 10]}]
    assert said["outputs"] == [
        {"name": "y", "type": "f32", "shape": ["batch", 6, "height", 10], "sized_by_run": False}
    ]
    assert said["operators"] == {"Concat": 1, "MaxPool": 1, "Resize": 1}
    batch, height = said["dimensions"]
    assert (batch["name"], batch["highest"], batch["conditions"]) == ("batch", None, [])
    assert (height["name"], height["highest"], height["step"]) == ("height", None, 4)
    assert any("multiple of 4" in condition for condition in height["conditions"])
    text = attempt("inspect", model).stdout
    assert "up in steps of 4" in text and "height must be a multiple of 4" in text
    assert text.endswith("Whet can compile this model.\n")


def test_the_flags_narrow_and_cut_the_model():
    flags = ("--dim", "batch=2", "--dim", "height=8..64:4@16", "--outputs", "half")
    said = whet("inspect", skip_connection(), *flags)
    [height], [half] = said["dimensions"], said["outputs"]
    assert [height[key] for key in ("lowest", "highest", "step", "typical")] == [8, 64, 4, [16]]
    assert (half["name"], half["shape"][0]) == ("half", 2) and "height" in half["shape"][2]


def test_sizes_that_the_model_does_not_allow_are_the_reason_it_does_not_compile():
    said = whet("inspect", skip_connection(), "--dim", "height=10")
    assert not said["compiles"] and "Concat" in said["refusal"]


def test_an_output_that_the_run_sizes_keeps_the_files_name_for_it():
    model = save_model("(float[n] x) => (int64[1, found] y) { y = NonZero(x) }", {})
    said = whet("inspect", model)
    assert [(y["shape"], y["sized_by_run"]) for y in said["outputs"]] == [([1, "found"], True)]
    assert [dimension["name"] for dimension in said["dimensions"]] == ["n"]


def test_a_file_that_is_refused_still_shows_what_it_declares():
    text = """(float[n, ?] x, string[2] label) => (float[n] y) {
      a = Neg(x)
      b = custom.Sharpen(a, label)
      y = custom.Sharpen(b, label)
    }"""
    model = save_model(text, {})
    said = whet("inspect", model)
    assert not said["compiles"] and "--outputs a" in said["refusal"]
    assert said["unsupported"] == [{"operator": "custom.Sharpen", "nodes": ["b", "y"]}]
    assert [(x["type"], x["shape"]) for x in said["inputs"]] == [("f32", ["n", None]), (None, [2])]
    assert said["dimensions"] == [{"name": "n"}]
    assert "Whet cannot compile model.onnx" in attempt("inspect", model).stdout
    assert whet("inspect", model, "--outputs", "a")["compiles"]


def test_names_and_metadata_stay_text():
    hostile = "größe\x1b[2J\n\x9b\u202e"

    def rename(model):
        helper.set_model_props(model, {"labels": "猫犬" * 1000, hostile: hostile})
        model.producer_name = model.graph.input[0].name = model.graph.node[0].input[0] = hostile
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = hostile

    model = edited(save_model("(float[n] x) => (float[n] y) { y = Neg(x) }", {}), rename)
    said = whet("inspect", model)
    assert said["metadata"] == {"labels": "猫犬" * 1000, hostile: hostile}
    assert said["inputs"][0]["name"] == said["dimensions"][0]["name"] == hostile
    lines = attempt("inspect", model).stdout.split("\n")
    assert "  größe\\x1b[2J\\n\\xc2\\x9b\\xe2\\x80\\xae  from 0 up" in "".join(lines)
    assert all(line.isprintable() and len(line) < 300 for line in lines)


def test_a_file_of_expressions():
    Path("m.whet").write_text("input X: i16[N]\nconst W: i16[3]\noutput Y[i]: i16[N] = X[i] * W[1]")
    said = whet("inspect", "m.whet", "--dim", "N=1..9")
    assert (said["format"], said["compiles"]) == ("whet", True)
    assert said["inputs"] == [{"name": "X", "type": "i16", "shape": ["N"]}]
    Path("m.whet").write_text("input X: f32[N]\noutput Y[i]: f32[N] = X[i + 1]")
    said = whet("inspect", "m.whet")
    assert not said["compiles"] and [y["name"] for y in said["outputs"]] == ["Y"]


def test_what_is_no_model_at_all_is_bad_input():
    Path("m.onnx").write_text("hello")
    Path("m.whet").write_text("hello")
    for arguments in (["m.onnx"], ["m.whet"], ["absent.onnx"], [skip_connection(), "--dim", "n"]):
        done = attempt("inspect", *arguments)
        assert (done.returncode, done.stdout) == (2, "")
