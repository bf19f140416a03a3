from pathlib import Path

import numpy as np
import pytest

from tests.cli import attempt, reserved_address, whet
from tests.graphs import Graph, dense_layer

COMMANDS = [("compile", "-o", "out.so"), ("lookup",), ("tune", "--trials", 1)]
each_command = pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])


def snapshot():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


def assert_refused(*arguments, saying, status=2):
    """The command gives one message, with each of `saying` in it, and changes no file."""
    before = snapshot()
    done = attempt(*arguments)
    assert done.returncode == status, done.stderr
    assert done.stdout == ""
    assert done.stderr.count("whet: ") == 1, done.stderr
    for words in saying:
        assert words in done.stderr
    assert snapshot() == before


@each_command
def test_files_that_are_not_models(command, layer):
    Path("out.so").write_text("an earlier result")
    Path("cut.onnx").write_bytes(layer.read_bytes()[:-5000])
    Path("text.onnx").write_text("<html>Not found</html>\n")
    Path("empty.onnx").touch()
    Path("lfs.onnx").write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
    )
    Path("typo.whet").write_text("input X: f32[4]\noutput Y[i]: f32[4] = Z[i]\n")
    for name in ("cut.onnx", "text.onnx"):
        assert_refused(*command, name, saying=[name, "ONNX"])
    assert_refused(*command, "empty.onnx", saying=["empty.onnx", "is empty"])
    assert_refused(*command, "lfs.onnx", saying=["LFS"])
    assert_refused(*command, "absent.onnx", saying=["absent.onnx"])
    assert_refused(*command, "typo.whet", saying=["typo.whet:2:23"])


@each_command
def test_all_unsupported_operators_are_listed_with_their_nodes(command):
    graph = Graph(4, 4)
    graph.node("ImageDecoder", graph.node("Relu", graph.node("Det", "x")))
    model = graph.save(Path("model.onnx"))
    assert_refused(*command, model, saying=["Det", "det0", "ImageDecoder", "imagedecoder2"])


@each_command
def test_a_misspelt_dimension_is_told_the_right_names(command):
    model = dense_layer(Path("model.onnx"), "batch", 8, 8)
    assert_refused(*command, model, "--dim", "bacth=1", saying=["bacth", "batch"])


@each_command
def test_a_file_that_is_no_database(command, layer):
    Path("notes.txt").write_text("Not a database.\n" * 100)
    assert_refused(*command, layer, "--db", "notes.txt", saying=["notes.txt", "database"])


@pytest.mark.parametrize("command", [*COMMANDS[1:], ("status",)], ids=lambda c: c[0])
def test_an_unreachable_server(command, layer):
    model = [layer] if command in COMMANDS else []
    with reserved_address() as address:
        assert_refused(*command, *model, "--server", address, saying=[address], status=1)


def test_inputs_that_do_not_suit_the_model(layer):
    whet("compile", layer, "-o", "layer.so")
    np.save("shape.npy", np.zeros((23, 130), np.float32))
    np.save("type.npy", np.zeros((23, 131), np.float64))
    Path("text.npy").write_text("1, 2, 3\n")
    run = ("run", "layer.so", "--output-dir", "out")
    assert_refused(*run, "--input", "x=shape.npy", saying=["130", "131"])
    assert_refused(*run, "--input", "x=type.npy", saying=["f64", "f32"])
    assert_refused(*run, "--input", "x=text.npy", saying=["text.npy"])
    assert_refused(*run, "--input", "image=shape.npy", saying=["image"])
    assert_refused(*run, saying=["--input x="])
    assert_refused("run", layer, "--bench", saying=["layer.onnx"])


def test_bad_usage(layer):
    assert_refused("tune", layer, "--time", "soon", saying=["--time"])
    assert_refused("tune", layer, "--threads", 0, saying=["--threads"])
    assert_refused("tune", layer, "-o", "absent/out.so", saying=["absent"])
    assert_refused("lookup", layer, "--target", "z80", saying=["z80"])
    assert_refused("compile", layer, saying=["-o"])
    assert_refused("lookup", layer, "--backends", "metal", saying=["metal", "llvm"])
    for command in ("tune", "compile"):
        assert_refused(command, layer, "--db", "a.so", "-o", "./a.so", saying=["database"])


@pytest.mark.parametrize("command", ["tune", "lookup", "compile", "run", "serve", "worker"])
def test_help_has_examples(command):
    done = attempt(command, "--help")
    assert done.returncode == 0
    assert f"whet {command} " in done.stdout.partition("Example")[2]
