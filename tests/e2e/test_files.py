"""Commands work in any folder, with any names, and beside other writers."""

import os
import re
import shlex
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import whet as package
from tests.cli import background, command, peer_session, relative_error, run_peer, whet
from tests.graphs import dense_layer

ODD = "-%s%% $LIB ${ORIGIN}@#?*[a]=b:c;d,e&f|'\"`\\<(é)>\t\n~"


def adders(names):
    """Output number i is x + i."""
    constants = [numpy_helper.from_array(np.float32([i]), f"c{i}") for i in range(len(names))]
    nodes = [helper.make_node("Add", ["x", f"c{i}"], [name]) for i, name in enumerate(names)]
    x, *outputs = (helper.make_tensor_value_info(name, 1, [1]) for name in ["x", *names])
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", [x], outputs, constants)), "m.onnx")
    np.save("x.npy", np.zeros(1, np.float32))


@pytest.mark.parametrize("inside", [False, True], ids=["named", "current"])
def test_every_file_may_lie_in_a_folder_with_any_characters(layer, inside, tmp_path, monkeypatch):
    x = np.random.default_rng(0).standard_normal((23, 131)).astype(np.float32)
    want = run_peer(peer_session(layer), {"x": x})
    whet("compile", layer, "--weights", "runtime", "-o", "m.so")
    folder = tmp_path / ODD
    folder.mkdir()
    if inside:
        monkeypatch.chdir(folder)
        folder = Path()
    model, library, pack = (layer.rename(folder / "m.onnx"), folder / "m.so", folder / "m.pack")
    np.save(folder / "x.npy", x)

    whet("compile", model, "--weights", "runtime", "-o", library)
    assert library.read_bytes() == (tmp_path / "m.so").read_bytes()
    whet("compile", model, "-o", folder / "static.a")
    whet("pack", library, model, "-o", pack)
    whet("run", library, "--packed", pack, "--input", f"x={folder}/x.npy", "--output-dir", folder)
    assert relative_error({"y": np.load(folder / "y.npy")}, want) < 1e-5
    (y,) = package.load(library, weights=pack).run(None, {"x": x})
    assert relative_error({"y": y}, want) < 1e-5

    whet("tune", model, "--db", folder / "all.db", "--trials", 1)
    whet("db", "export", folder / "cut.db", "--db", folder / "all.db", "--model", model)
    whet("lookup", model, "--db", folder / "cut.db", "--require-tuned")
    assert not list(folder.glob(".whet-*"))


class Build:
    """A model with external data, which only the depfile names, and the library made from it."""

    def __init__(self, sources, outputs):
        for folder in sources, outputs:
            Path(folder).mkdir(exist_ok=True)
        model = onnx.load(dense_layer(Path("m.onnx"), 2, 3, 4))
        onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
        self.sources = [Path(name).rename(f"{sources}/{name}") for name in ("m.onnx", "m.data")]
        self.library = Path(outputs, "m.so")
        self.command = command("compile", self.sources[0], "-o", self.library, "--depfile", "m.d")

    def check(self, is_stale):
        assert not is_stale()
        for source in self.sources:
            before = source.stat().st_mtime
            os.utime(source, (before, self.library.stat().st_mtime + 0.001))
            assert is_stale()
            os.utime(source, (before, before))


@pytest.mark.parametrize(
    ("sources", "outputs"),
    [
        *((name, name) for name in ["a=b", "a:b", "a;b", "a%b", "a|b", "a #$b", "[a]", "a\\ b"]),
        ("a=b", "."),
        (ODD.removeprefix("-"), "a=%:;b"),
        (".", "a\t\n*b"),
    ],
)
def test_make_rebuilds_when_a_source_changes_and_not_otherwise(sources, outputs):
    Path("a").mkdir()
    Path("a/m.data").touch()  # What "[a]/m.data" matches as a pattern.
    build = Build(sources, outputs)
    subprocess.run(build.command, check=True)
    # On the command line, a goal with = would be an assignment.
    Path("Makefile").write_text(".PHONY: all\nall: a*/m.so\n%.so:\n\tfalse\ninclude m.d\n")

    def is_stale():
        goal = "all" if "=" in outputs else build.library
        done = subprocess.run(["make", "--question", goal], capture_output=True)
        assert not done.stderr
        return done.returncode == 1

    build.check(is_stale)


@pytest.mark.parametrize("name", ["a=b", "a:b", "a%b", "a #$b", "[a]", "a\\b", "a;b"])
def test_ninja_rebuilds_when_a_source_changes(name):
    build = Build(name, name)
    Path("compile").write_text(shlex.join(build.command))
    target = re.sub("[ :$]", r"$\g<0>", str(build.library))
    Path("build.ninja").write_text(
        f"rule whet\n command = sh compile\n depfile = m.d\n deps = gcc\nbuild {target}: whet\n"
    )
    subprocess.run("ninja", check=True)

    def is_stale():
        return b"no work to do" not in subprocess.check_output(["ninja", "-n"])

    if name == "a;b":
        assert is_stale()  # Ninja cannot name the sources, and so takes no chances.
    else:
        build.check(is_stale)


@pytest.mark.parametrize("writer", ["pack", "run", "compile"])
def test_a_writer_with_the_same_process_id_is_left_alone(layer, writer):
    whet("compile", layer, "--weights", "runtime", "-o", "m.so")
    arguments = {
        "pack": ("m.so", layer, "-o", "m.pack"),
        "run": ("m.so", "--profile", "--output-dir", "."),
        "compile": (layer, "-o", "other.so", "--depfile", "m.d"),
    }
    script = 'echo theirs >.whet-$$ && exec "$@"'
    subprocess.run(["sh", "-c", script, "sh", *command(writer, *arguments[writer])], check=True)
    assert [file.read_text() for file in Path().glob(".whet-*")] == ["theirs\n"]


def test_long_output_names_are_cut_and_stay_distinct():
    names = ["n" * 251, "n" * 252, "n" * 5000, "é" * 300]
    adders(names)
    whet("compile", "m.onnx", "-o", "m.so")
    said = whet("run", "m.so", "--input", "x=x.npy", "--output-dir", "out")["outputs"]
    assert [output["name"] for output in said] == names
    assert [np.load(output["file"])[0] for output in said] == [0, 1, 2, 3]
    stems = [Path(output["file"]).stem for output in said]
    assert stems == ["n" * 251, "n" * 249 + "-2", "n" * 249 + "-3", "_" * 251]


@pytest.mark.parametrize(
    ("flag", "numbers"),
    [("t[0, 1]", [3]), ("b,t[0, 1],a", [1, 3, 0]), ("a,b", [0, 1]), ("a\\,b", [2])],
)
def test_outputs_may_name_tensors_with_commas(flag, numbers):
    adders(["a", "b", "a,b", "t[0, 1]"])
    whet("compile", "m.onnx", "--outputs", flag, "--weights", "runtime", "-o", "m.so")
    whet("pack", "m.so", "m.onnx", "-o", "m.pack")
    said = whet("run", "m.so", "--packed", "m.pack", "--input", "x=x.npy", "--output-dir", "out")
    assert [np.load(output["file"])[0] for output in said["outputs"]] == numbers


def test_an_interrupted_export_leaves_nothing_behind():
    Path("out").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        arguments = ("db", "export", "out/x.db", "--server", address)
        with background(Path("log"), *arguments) as export, silent.accept()[0]:
            assert any(Path("out").iterdir())
            export.send_signal(signal.SIGINT)
            assert export.wait(10) == -signal.SIGINT
    assert not any(Path("out").iterdir())
