"""Open ranges, outputs that a run sizes, limits, and the less usual types."""

import ctypes
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import whet
from tests.e2e.onnx_text import save_model
from whet import _abi
from whet.compare.inputs import gather_inputs

# It adds 1 to x so many times, and finds where the result is not 0.
SEARCH = """
(float[n] x, int64 turns) => (int64[1, found] where, float[n] y) {
  y = Loop(turns, , x) <body = body (int64 i, bool go, float[n] v) => (bool on, float[n] u) {
    on = Identity(go)
    u = Add(v, one)
  }>
  where = NonZero(y)
}"""


@pytest.fixture(scope="module")
def search(build, tmp_path_factory):
    name = str(tmp_path_factory.mktemp("search") / "search")
    model = save_model(SEARCH, {"one": np.array(1, np.float32)}, name=name)
    return build(model, model.with_suffix(".so"))


def check(model, size):
    x = np.random.default_rng(size).integers(-3, 0, size).astype(np.float32)
    where, y = model.run(None, {"x": x, "turns": 2})
    assert np.array_equal(y, x + 2) and np.array_equal(where, np.nonzero(x + 2))
    return where


def test_the_description_has_only_the_users_dimensions(search):
    description = whet.describe(search)
    assert [(s.name, s.highest, s.step) for s in description.symbols] == [("n", None, 1)]
    assert [output.sized_by_run for output in description.outputs] == [True, False]


def test_outputs_follow_the_values_at_any_size(search):
    model = whet.load(search)
    first = check(model, 7)
    kept = first.copy()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda size: check(model, size), (0, 7, 300_000, 1, 7, 0, 90, 90)))
    assert np.array_equal(first, kept)
    assert model.run(["where"], {"x": [-1, -1], "turns": 1})[0].shape == (1, 0)


def test_a_binding_gets_a_new_array_for_an_output_that_the_run_sizes(search):
    x = np.zeros(4, np.float32)
    binding = whet.load(search).bind({"x": x, "turns": np.array(0)})
    y = binding.outputs["y"]
    for values, where in (([1, 0, 0, 1], [0, 3]), ([0] * 4, []), ([1] * 4, [0, 1, 2, 3])):
        x[:] = values
        binding.run()
        assert binding.outputs["where"].tolist() == [where]
        assert binding.outputs["y"] is y and y.tolist() == values


def test_a_limit_fails_the_run_and_leaves_the_model_usable(search):
    model = whet.load(search, max_turns=5, max_context_bytes=1_000_000)
    with pytest.raises(whet.InvalidArgument, match="turns"):
        model.run(None, {"x": [1], "turns": 6})
    check(model, 9)
    with pytest.raises(whet.Error, match="max_context_bytes"):
        check(model, 1_000_000)
    check(model, 9)
    with pytest.raises(whet.InvalidArgument, match="max_turns is negative"):
        whet.load(search, max_turns=-1)


def test_fields_past_the_end_of_an_older_struct_count_as_zero():
    info = _abi.TensorInfo(struct_size=ctypes.sizeof(_abi.TensorInfo), sized_by_run=1)
    assert _abi.later_field(info, "sized_by_run") == 1
    info.struct_size = _abi.TensorInfo.sized_by_run.offset
    assert _abi.later_field(info, "sized_by_run") == 0


def test_wide_unsigned_and_16_bit_types(build, tmp_path):
    types = {"i16": np.int16, "u16": np.uint16, "u32": np.uint32, "u64": np.uint64}
    values = {name: [np.iinfo(dtype).max, 1] for name, dtype in types.items()}
    types["bf16"], values["bf16"] = ml_dtypes.bfloat16, [2.0**100, -1.5]
    text = "".join(f"input X{t}: {t}[2]\noutput Y{t}[i]: {t}[2] = X{t}[1 - i]\n" for t in types)
    model = whet.load(build(text, tmp_path / "m.so"))
    assert model.get_inputs()[-1].type == "tensor(bfloat16)"
    for feed in (values, {name: np.array(values[name], dtype) for name, dtype in types.items()}):
        outputs = model.run(None, {f"X{name}": value for name, value in feed.items()})
        assert [y.dtype for y in outputs] == list(types.values())
        assert [y.tolist() for y in outputs] == [value[::-1] for value in values.values()]
    np.save(tmp_path / "x.npy", np.array(values["bf16"], ml_dtypes.bfloat16))
    inputs, _ = gather_inputs(model.description, [f"Xbf16={tmp_path}/x.npy"], [])
    assert model.run(["Ybf16"], inputs)[0].tolist() == values["bf16"][::-1]


def test_made_up_sizes_keep_to_open_ranges_and_steps(build, tmp_path):
    text = "input X: f32[n]\noutput Y[i]: f32[n] = X[i]"
    description = whet.describe(build(text, tmp_path / "m.so", "--dim=n=5..:3"))
    assert len(gather_inputs(description, [], ["n=3002"])[0]["X"]) == 3002
    with pytest.raises(whet.InvalidArgument, match=r"range 5\.\. in steps of 3"):
        gather_inputs(description, [], ["n=6"])


def test_compare_takes_outputs_that_the_run_sizes(search):
    files = (search.with_suffix(".onnx"), search)
    command = [sys.executable, "-m", "whet.compare", *files, "--dim=n=1000", "--seconds=0.01"]
    done = subprocess.run([*command, "--json"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert [output["name"] for output in json.loads(done.stdout)["outputs"]] == ["where", "y"]
