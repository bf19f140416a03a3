"""What a fine-tune may change for `whet pack`, and what becomes of a pack that is damaged."""

import ctypes
import struct
from pathlib import Path

import numpy as np
import pytest

import whet as package
from tests.cli import attempt, peer_session, relative_error, run_peer, whet
from tests.graphs import Graph, dense_layer


def quantised(name, gain, input_zero, weight_zero):
    graph = Graph(3, 16)
    scale = graph.constant(np.array(0.03, np.float32))
    zero = graph.constant(np.array(input_zero, np.uint8))
    x = graph.node("DequantizeLinear", graph.node("QuantizeLinear", "x", scale, zero), scale, zero)
    weights = graph.constant(graph.random.integers(0, 128, (16, 8)).astype(weight_zero.dtype))
    w = graph.node("DequantizeLinear", weights, scale, graph.constant(np.array(weight_zero)))
    graph.node("Mul", graph.node("MatMul", x, w), graph.constant(np.array(gain, np.float32)))
    return graph.save(Path(f"{name}.onnx"))


def test_learned_scalars_and_zero_points_are_weights():
    base = quantised("base", 2.66, 0, np.uint8(128))
    tuned = quantised("tuned", 2.71, 121, np.uint8(127))
    whet("compile", base, "--weights", "runtime", "-o", "m.so")
    whet("pack", "m.so", tuned, "-o", "tuned.pack")
    x = np.random.default_rng(0).standard_normal((3, 16)).astype(np.float32)
    np.save("x.npy", x)
    whet("run", "m.so", "--packed", "tuned.pack", "--input", "x=x.npy", "--output-dir", ".")
    assert relative_error({"y": np.load("y.npy")}, run_peer(peer_session(tuned), {"x": x})) < 1e-5


def test_a_constant_in_the_code_is_not_called_another_architecture():
    whet("compile", quantised("base", 0.5, 0, np.int8(0)), "--weights", "runtime", "-o", "m.so")
    for other in quantised("gain", 2, 0, np.int8(0)), quantised("zero", 0.5, 0, np.int8(1)):
        done = attempt("pack", "m.so", other, "-o", "other.pack")
        assert done.returncode == 2
        assert "a scalar constant, a zero point" in done.stderr
        assert "architecture" not in done.stderr


@pytest.fixture
def packed():
    """The bytes of a pack for m.so, with two whole blocks of the checksum and a part of a third."""
    model = dense_layer(Path("m.onnx"), 1, 768, 800)
    whet("compile", model, "--threads", 2, "--weights", "runtime", "-o", "m.so")
    whet("pack", "m.so", model, "-o", "m.pack")
    np.save("x.npy", np.ones((1, 768), np.float32))
    return bytearray(Path("m.pack").read_bytes())


def run_with(contents, *flags):
    Path("given.pack").write_bytes(contents)
    return attempt("run", "m.so", "--packed", "given.pack", "--input", "x=x.npy", *flags)


def test_one_flipped_bit_anywhere_is_refused(packed):
    for offset in (8, 16, 88, 95, 127, 128, 2**20 + 127, 2**20 + 128, len(packed) - 1):
        packed[offset] ^= 1
        done = run_with(packed)
        assert done.returncode == 2, offset
        assert offset < 128 or "damaged" in done.stderr
        packed[offset] ^= 1
    assert run_with(packed).returncode == run_with(packed, "--threads", 1).returncode == 0


def test_the_checksum_is_the_one_in_the_manual(packed):
    xxh64 = ctypes.CDLL("libxxhash.so.0").XXH64
    xxh64.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64
    xxh64.restype = ctypes.c_uint64
    blocks = [bytes(packed[start : start + 2**20]) for start in range(128, len(packed), 2**20)]
    total = sum(xxh64(block, len(block), number) for number, block in enumerate(blocks))
    assert (len(blocks), packed[88:96]) == (3, struct.pack("<Q", total % 2**64))


def test_a_pack_of_the_first_version_has_no_checksum_and_still_loads(packed):
    want = run_with(packed).stdout
    packed[8], packed[88:96] = 1, bytes(8)
    done = run_with(packed)
    assert (done.returncode, done.stdout) == (0, want)


def test_python_verifies_a_pack_unless_it_is_told_not_to(packed):
    packed[-1] ^= 1
    Path("m.pack").write_bytes(packed)
    with pytest.raises(package.InvalidArgument, match="damaged"):
        package.load("m.so", weights="m.pack")
    assert package.load("m.so", weights="m.pack", verify=False).get_inputs()[0].name == "x"
