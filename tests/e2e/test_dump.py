"""`compile --dump` shows each step of a build, and changes nothing in it."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.cli import ROOT, attempt, whet

DEMO = ROOT / "docs/demo.whet"
PORTABLE = ("--target", "x86-64-v3")


def names(folder):
    return sorted(file.name for file in Path(folder).iterdir())


def instructions(file):
    """Without padding, for which each assembler has its own choice."""
    flags = ["-d", "--no-show-raw-insn", "--no-leading-addr"]
    listing = subprocess.check_output(["llvm-objdump-19", *flags, file], text=True)
    return [line for line in listing.splitlines() if line.startswith(" ") and "nop" not in line]


def test_a_dump_has_every_pass_and_kernel_and_leaves_the_library_alone():
    plain = whet("compile", DEMO, "-o", "m.so")
    before = Path("m.so").read_bytes()
    whet("compile", DEMO, "-o", "m.so", "--dump", "new/dump")
    assert Path("m.so").read_bytes() == before

    passes = names("new/dump/passes")
    assert passes[:2] == ["00-import.whet", "01-simplify.whet"]
    assert passes[-1] == "prepack.whet"
    plan = Path("new/dump/plan.txt").read_text()
    keys = {file.read_text() for file in Path("new/dump/kernels").glob("*.whet")}
    assert keys == {workload["key"] for workload in plain["workloads"]}
    for workload in plain["workloads"]:
        assert workload["schedule"] in plan
    kinds = {".whet": "output ", ".loops": "register tile", ".ll": "define ", ".s": ".text"}
    for number in range(len(keys)):
        for suffix, mark in kinds.items():
            assert mark in Path(f"new/dump/kernels/kernel_{number}{suffix}").read_text()


def test_each_dumped_graph_is_a_model():
    whet("compile", DEMO, "-o", "m.so", "--dump", "dump")
    for graph in Path("dump/passes").glob("[0-9]*"):
        assert whet("lookup", graph)["workloads"]


def test_the_assembly_is_the_code_in_the_library(layer):
    whet("compile", layer, *PORTABLE, "-o", "m.a", "--dump", "dump")
    subprocess.run(["ar", "x", "m.a", "kernel0.o"], check=True)
    subprocess.run(["clang-19", "-c", "dump/kernels/kernel_0.s", "-o", "again.o"], check=True)
    assert instructions("again.o") == instructions("kernel0.o") != []


def test_a_dump_replaces_an_earlier_one_and_nothing_else(layer):
    whet("compile", DEMO, "-o", "m.so", "--dump", "dump")
    np.save("dump/kernels/mine.npy", np.zeros(1))
    whet("compile", layer, "-o", "m.so", "--dump", "dump")
    kernel = [f"kernel_0.{suffix}" for suffix in ("ll", "loops", "s", "whet")]
    assert names("dump/kernels") == [*kernel, "mine.npy"]

    done = attempt("compile", "dump/passes/01-simplify.whet", "-o", "m.so", "--dump", "dump")
    assert done.returncode == 2
    assert "would replace dump/passes/01-simplify.whet" in done.stderr


@pytest.mark.parametrize("file", ["mine/plan.txt", "mine/kernels/kernel_0.s", "mine"])
def test_a_dump_does_not_replace_a_users_file(layer, file):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text("keep")
    done = attempt("compile", layer, "-o", "m.so", "--dump", "mine")
    assert done.returncode == 2
    assert re.search(r"--dump .* mine", done.stderr)
    assert Path(file).read_text() == "keep"
    assert not Path("m.so").exists()
