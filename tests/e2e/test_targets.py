"""One library for several CPU types, run on each of them under emulation."""

import json
import platform
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.cli import attempt, fleet, peer_session, relative_error, run_library, run_peer, whet
from tests.graphs import dense_layer

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="It names x86 targets.")

PROGRAM = Path(__file__).with_name("run_on_target.c")
WRONG_WEIGHTS, UNSUPPORTED_CPU = 6, 7


def full(name, cpu):
    return f"{name},cpu={cpu},l1=32768,l2=524288,threads=1"


class Application:
    """A C program that is linked with the model."""

    def __init__(self, model, targets, *flags, library="m.so"):
        self.architecture = "aarch64" if targets.startswith("aarch64") else "x86_64"
        self.built = whet("compile", model, "--target", targets, "-o", library, *flags)
        session = peer_session(model)
        x = np.random.default_rng(0).standard_normal(session.get_inputs()[0].shape, np.float32)
        x.tofile("x.bin")
        numpy_helper.to_array(onnx.load(model).graph.initializer[0]).tofile("w.bin")
        self.expected = run_peer(session, {"x": x})
        cross = ["--target=aarch64-linux-gnu", "-fuse-ld=lld"] * (self.architecture == "aarch64")
        subprocess.run(["clang-19", *cross, "-I.", PROGRAM, f"./{library}", "-lm"], check=True)

    def attempt_on(self, cpu):
        root = ["-L", "/usr/aarch64-linux-gnu"] * (self.architecture == "aarch64")
        emulator = [f"qemu-{self.architecture}", *root, "-cpu", cpu]
        return subprocess.run([*emulator, "./a.out"], capture_output=True, text=True, check=False)

    def target_on(self, cpu):
        """The target that runs, which must give the right answer."""
        Path("y.bin").unlink(missing_ok=True)
        done = self.attempt_on(cpu)
        assert done.returncode == 0, done.stderr
        y = np.fromfile("y.bin", np.float32).reshape(self.expected["y"].shape)
        assert relative_error({"y": y}, self.expected) < 1e-4
        chosen, *listed = done.stdout.split()
        assert listed == [target["target"] for target in self.built["targets"]]
        return chosen


@pytest.mark.parametrize("library", ["m.so", "m.a"])
def test_each_cpu_runs_the_best_target_that_it_can(network, library):
    application = Application(network, "x86-64,x86-64-v4,x86-64-v3", library=library)
    assert application.target_on("Nehalem").startswith("x86-64,")
    assert application.target_on("Haswell,-fma").startswith("x86-64,")
    assert application.target_on("Haswell").startswith("x86-64-v3,")
    assert application.target_on("EPYC-Rome").startswith("x86-64-v3,")


def test_arm_cpus_choose_too(layer):
    application = Application(layer, "aarch64,aarch64+dotprod")
    assert application.target_on("cortex-a53").startswith("aarch64,")
    assert application.target_on("neoverse-n1").startswith("aarch64+dotprod,")


def test_among_equal_features_a_cpu_takes_the_target_of_its_own_model(layer):
    haswell, rome = full("x86-64-v3", "intel-6-60"), full("x86-64-v3", "amd-23-49")
    application = Application(layer, f"{haswell},x86-64-v3,{rome}")
    assert application.target_on("Haswell") == haswell
    assert application.target_on("EPYC-Rome") == rome
    assert "cpu=" not in application.target_on("Broadwell")


def test_a_cpu_that_can_run_none_is_told_what_it_lacks(layer):
    done = Application(layer, "x86-64-v3,x86-64-v4").attempt_on("Nehalem")
    assert done.returncode == UNSUPPORTED_CPU
    assert "this CPU lacks avx2 fma f16c, so it can run none" in done.stderr
    assert "x86-64-v4 or x86-64-v3" in done.stderr


@pytest.mark.parametrize("library", ["m.so", "m.a"])
def test_a_pack_is_the_same_wherever_it_is_made_and_serves_every_target(layer, library):
    application = Application(layer, "x86-64,x86-64-v3", "--weights=runtime", library=library)
    packs = set()
    for maker, user in ("Nehalem", "Haswell"), ("Haswell", "Nehalem"):
        Path("m.pack").unlink(missing_ok=True)
        assert application.target_on(maker) != application.target_on(user)
        packs.add(Path("m.pack").read_bytes())
    assert len(packs) == 1


def test_a_target_verifies_the_part_of_a_pack_that_it_reads():
    # Weights this small keep the layout that each target likes.
    layer = dense_layer(Path("small.onnx"), 64, 32, 96)
    application = Application(layer, "x86-64,x86-64-v3", "--weights=runtime")
    whet("pack", "m.so", layer, "-o", "m.pack")
    packed = Path("m.pack").read_bytes()
    assert len(packed) > 2 * 32 * 96 * 4

    def statuses_with_damage_at(offset):
        Path("m.pack").write_bytes(
            packed[:offset] + bytes([packed[offset] ^ 1]) + packed[offset + 1 :]
        )
        return [application.attempt_on(cpu).returncode for cpu in ("Haswell", "Nehalem")]

    assert statuses_with_damage_at(128) == [WRONG_WEIGHTS, WRONG_WEIGHTS]
    assert statuses_with_damage_at(len(packed) // 4) == [0, WRONG_WEIGHTS]
    assert statuses_with_damage_at(len(packed) - 1) == [WRONG_WEIGHTS, 0]


@pytest.mark.parametrize("targets", ["x86-64-v3,x86-64-v3+vnni", "x86-64-v3,x86-64-v4"])
def test_weights_are_stored_once(targets):
    layer = dense_layer(Path("wide.onnx"), 64, 384, 1536)
    built = whet("compile", layer, "--target", targets, "-o", "m.so")
    assert len({target["workloads"][0]["weight_layout"] for target in built["targets"]}) == 1
    assert Path("m.so").stat().st_size < 1.1 * layer.stat().st_size
    inputs = {"x": np.random.default_rng(0).standard_normal((64, 384), np.float32)}
    expected = run_peer(peer_session(layer), inputs)
    assert relative_error(run_library(Path("m.so"), inputs), expected) < 1e-5


def test_each_target_is_built_from_its_own_records(layer):
    flags = (layer, "--db", "records.db")
    both = (*flags, "--target", "x86-64,x86-64-v3", "--require-tuned", "-o", "m.so")
    tuned = [whet("tune", *flags, "--target", "x86-64-v3", "--trials", 2)]
    done = attempt("compile", *both, "--json")
    assert done.returncode == 3 and not Path("m.so").exists()
    assert "not tuned for x86-64:" in done.stderr and "--target x86-64 " in done.stderr
    first, second = (target["workloads"][0] for target in json.loads(done.stdout)["targets"])
    assert first["match"] == "exact" != second["match"]

    tuned.append(whet("tune", *flags, "--target", "x86-64", "--trials", 2))
    built = whet("compile", *both)["targets"]
    assert [target["workloads"] for target in built] == [job["workloads"] for job in tuned]


def test_a_snapshot_for_no_one_target_serves_a_list(layer):
    for target in "x86-64", "x86-64-v3":
        whet("tune", layer, "--db", "all.db", "--target", target, "--trials", 1)
    whet("db", "export", "cut.db", "--db", "all.db", "--model", layer)
    whet("lookup", layer, "--db", "cut.db", "--target", "x86-64,x86-64-v3", "--require-tuned")


def test_misses_are_queued_for_each_target(layer, tmp_path):
    with fleet(tmp_path / "records.db") as address:
        # No worker has this many cores, so the jobs stay queued.
        flags = ("--server", address, "--threads", 700, "--tune-misses", "-o", "m.so")
        built = whet("compile", layer, "--target", "x86-64-v3,x86-64-v4", *flags)["targets"]
        jobs = whet("status", "--server", address)["jobs"]
    assert {job["target"] for job in jobs} == {target["target"] for target in built}
    assert len({target["job"] for target in built}) == 2


def test_the_order_and_repeats_of_a_list_do_not_matter(layer):
    libraries = set()
    for targets in "x86-64-v3,x86-64-v4", "x86-64-v4, x86-64-v3,x86-64-v4":
        whet("compile", layer, "--target", targets, "-o", "m.so")
        libraries.add(Path("m.so").read_bytes())
    assert len(libraries) == 1


def test_lookup_and_dump_show_each_target(layer):
    flags = (layer, "--target", "x86-64-v3,x86-64-v4")
    built = whet("compile", *flags, "--dump", "dump", "-o", "m.so")["targets"]
    found = whet("lookup", *flags)["targets"]
    assert [target["workloads"] for target in found] == [target["workloads"] for target in built]
    for name, register in ("x86-64-v3", "ymm"), ("x86-64-v4", "zmm"):
        assert Path(f"dump/{name}/passes/00-import.whet").exists()
        assert register in Path(f"dump/{name}/kernels/kernel_0.s").read_text()


@pytest.mark.parametrize(
    ("command", "targets", "message"),
    [
        ("compile", "x86-64-v3,aarch64", "mixes architectures"),
        ("compile", "x86-64-v3,", "has an empty part"),
        ("compile", "x86-64-v3,skylake", "unknown target 'skylake'"),
        ("compile", ",".join(full("x86-64", n) for n in range(17)), "the most is 16"),
        ("tune", "x86-64-v3,x86-64-v4", "once for each target"),
        ("report", "x86-64-v3,x86-64-v4", "once for each target"),
    ],
)
def test_a_list_that_cannot_be_used_is_refused(layer, command, targets, message):
    done = attempt(command, layer, "--target", targets, "-o", "m.so")
    assert done.returncode == 2
    assert message in done.stderr
