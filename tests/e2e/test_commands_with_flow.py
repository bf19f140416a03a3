"""What the commands show and take for models with free sizes, loops and the less usual types."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

from tests.cli import attempt, peer_session, relative_error, run_library, run_peer, whet
from tests.e2e.onnx_text import compile_model, save_model

CACHE_AND_MASK = """
(float[past] old, float[seq] new, float[total] mask, float[height] x) => (float[] y, float[] z) {
  both = Concat<axis = 0>(old, new)
  masked = Unsqueeze(mask, zero)
  joined = Unsqueeze(both, zero)
  y = Concat<axis = 0>(masked, joined)
  z = Reshape(x, rows)
}"""
COUNTED_LOOP = """
(float[n, 5] x, int64 turns) => (float[n, 5] y, int64[2, found] where) {
  y = Loop(turns, , x) <body = body (int64 i, bool go, float[n, 5] v) => (bool on, float[n, 5] u) {
    on = Identity(go)
    product = MatMul(v, w)
    u = Tanh(product)
  }>
  positive = Relu(y)
  where = NonZero(positive)
}"""


def counted_loop(seed=0, name="model"):
    w = np.random.default_rng(seed).standard_normal((5, 5), np.float32)
    return save_model(COUNTED_LOOP, {"w": w}, name=name)


def test_made_up_inputs_meet_steps_and_conditions():
    constants = {"zero": np.array([0]), "rows": np.array([-1, 6])}
    library = compile_model(save_model(CACHE_AND_MASK, constants))

    def shapes(*flags):
        return [y["shape"] for y in whet("run", library, "--bench", *flags)["outputs"]]

    np.save("old.npy", np.ones(9000, np.float32))
    flags = ("--input", "old=old.npy", "--dim", "seq=3", "--dim", "height=60000")
    assert shapes(*flags) == [[2, 9003], [10000, 6]]
    for flags, message in (
        (["--dim=height=7"], r"range \d+\.\. .* in steps of 6"),
        (["--dim=past=1", "--dim=seq=1", "--dim=total=3"], "total"),
        (["--dim=height=6000000000000000"], "too large"),
    ):
        done = attempt("run", library, "--bench", *flags)
        assert done.returncode == 2 and re.search(message, done.stderr), done.stderr


def test_a_profile_names_the_nodes_of_each_step():
    model = onnx.load(counted_loop())
    model.graph.node[0].attribute[0].g.node[1].name = "mix\x1b[2J"
    onnx.save(model, "model.onnx")
    library = compile_model(Path("model.onnx"))
    rows = whet("run", library, "--profile")["workloads"]
    assert any("where" in row["nodes"] for row in rows)
    assert any(node.startswith("mix") for row in rows for node in row["nodes"])
    table = attempt("run", library, "--profile").stdout
    assert "mix" in table and "\x1b" not in table


def test_a_profile_puts_the_main_nodes_first():
    text = """(float[n, 5] x) => (float[5, n] y) {
      a = MatMul(x, w)
      turned = Transpose(a)
      back = Transpose(turned)
      b = MatMul(back, w)
      y = Transpose(b)
    }"""
    library = compile_model(save_model(text, {"w": np.ones((5, 5), np.float32)}))
    steps = whet("run", library, "--profile")["steps"]
    assert [step["nodes"][0] for step in steps[:2]] == ["a", "b"]


def test_max_turns_ends_a_loop():
    library = compile_model(counted_loop())
    np.save("x.npy", np.ones((2, 5), np.float32))
    np.save("turns.npy", np.array(50))
    flags = ("run", library, "--input=x=x.npy", "--input=turns=turns.npy", "--max-turns")
    assert attempt(*flags, 50).returncode == 0
    done = attempt(*flags, 49)
    assert done.returncode == 2 and "49" in done.stderr


def test_weights_inside_a_loop_are_packed():
    library = compile_model(counted_loop(), "--weights=runtime")
    tuned = counted_loop(seed=1, name="tuned")
    whet("pack", library, tuned, "-o", "tuned.pack")
    inputs = {
        "x": np.random.default_rng(2).standard_normal((7, 5), np.float32),
        "turns": np.array(3),
    }
    for name, array in inputs.items():
        np.save(f"{name}.npy", array)
    flags = ("--input=x=x.npy", "--input=turns=turns.npy", "--output-dir=out")
    whet("run", library, "--packed=tuned.pack", *flags)
    want = run_peer(peer_session(tuned), inputs)
    assert relative_error({name: np.load(f"out/{name}.npy") for name in want}, want) < 1e-5


def test_an_untuned_build_says_so_in_one_line(network):
    done = attempt("compile", network, "--threads=2", "-o", "m.so")
    assert re.fullmatch(r"whet: (\d+) of \1 workloads .* whet tune .* --threads 2\n", done.stderr)
    assert "kB per context" in done.stdout
    assert attempt("lookup", network).stderr.count("there is no record") == 5


def test_open_ranges_and_computed_sizes_read_plainly():
    model = counted_loop()
    assert "memory that grows" in attempt("compile", model, "-o", "m.so", "--dump=dump").stdout
    whet("report", model, "-o", "m.html")
    page = Path("m.html").read_text()
    assert re.findall(r"· (\S+ from \d+ \w+)", page) == ["n from 0 up"]
    texts = (page, Path("m.h").read_text(), attempt("lookup", model, "--explain").stdout)
    assert not any(re.search(r"(to |\.\.|=)\d{10}", text) for text in texts)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("i16", "i2"), ("u16", "u2"), ("u32", "u4"), ("u64", "u8"), ("bf16", ml_dtypes.bfloat16)],
)
def test_npy_files_of_each_type(name, dtype):
    Path("m.whet").write_text(f"input X: {name}[3]\noutput Y[i]: {name}[3] = X[2 - i]")
    library = compile_model(Path("m.whet"))
    x = np.array([1, 2, 3e38 if name == "bf16" else np.iinfo(dtype).max], dtype)
    y = run_library(library, {"X": x})["Y"]
    assert y.dtype.kind == x.dtype.kind and y.tobytes() == x[::-1].tobytes()
    np.save("x.npy", x)
    printed = attempt("run", library, "--input=X=x.npy").stdout.split()[-3:]
    assert list(map(float, printed)) == pytest.approx(x[::-1].astype(float), rel=1e-5)
