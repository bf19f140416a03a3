import ctypes
import gc
import os
import platform
import re
import shutil
import subprocess
import sys
import threading
import tomllib
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import whet
from tests import cli
from whet import _abi

LOOKUP = """
input  Ids: i64[n]
input  Table: f32[5]
output Found[i]: f32[n] = Table[Ids[i]]
output Twice[i]: i64[n] = Ids[i] * 2
"""


def scale(factor, size=4):
    return f"input X: f32[{size}]\noutput Y[i]: f32[{size}] = X[i] * {factor}\n"


def factor_of(model):
    return model.run(None, {"X": np.ones(4, np.float32)})[0][0]


def rows(count):
    return np.random.default_rng(count).standard_normal((count, 19), np.float32)


@pytest.fixture(scope="module")
def peer(layer):
    return cli.peer_session(layer)


@pytest.fixture(scope="module")
def lookup(build, tmp_path_factory):
    return whet.load(build(LOOKUP, tmp_path_factory.mktemp("lookup") / "l.so", "--dim=n=0..9"))


def check(model, peer, x):
    want = peer.run(None, {"x": np.ascontiguousarray(x)})
    np.testing.assert_allclose(model.run(None, {"x": x}), want, atol=1e-5)


def test_stands_in_for_onnx_runtime(library, peer):
    model = whet.load(str(library))
    for ours, theirs in zip(
        model.get_inputs() + model.get_outputs(),
        peer.get_inputs() + peer.get_outputs(),
        strict=True,
    ):
        assert (ours.name, ours.type, ours.shape) == (theirs.name, theirs.type, theirs.shape)
    for count in (3, 40, 3, 1):
        check(model, peer, rows(count))


def test_outputs_are_chosen_by_name_and_belong_to_the_caller(lookup):
    table = np.arange(5, dtype=np.float32) / 2
    twice, found = lookup.run(["Twice", "Found"], {"Table": table, "Ids": [4, 1]})
    lookup.run(None, {"Table": table, "Ids": [0, 0]})
    assert (twice.tolist(), found.tolist()) == ([8, 2], [2, 0.5])
    assert found.flags.writeable and found.ctypes.data % 64 == 0
    assert [y.shape for y in lookup.run(None, {"Table": table, "Ids": []})] == [(0,), (0,)]


@pytest.mark.parametrize("name", ["f16", "f64", "u8", "i8", "i32", "bool"])
def test_every_type_and_scalars(build, tmp_path, name):
    text = f"input X: {name}[]\noutput Y[i]: {name}[2] = X[]"
    model = whet.load(build(text, tmp_path / "m.so"))
    one = np.dtype(name if name == "bool" else f"{name[0]}{int(name[1:]) // 8}").type(1)
    [y] = model.run(None, {"X": one})
    assert y.dtype == one.dtype and y.tolist() == [1, 1]


def test_any_memory_layout(library, peer):
    model, x = whet.load(library), rows(6)
    misaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    read_only = np.frombuffer(x.tobytes(), np.float32).reshape(x.shape)
    for array in (np.asfortranarray(x), x[::-2], misaligned, read_only):
        check(model, peer, array)


def test_a_run_allocates_only_its_outputs_and_a_binding_nothing(build, tmp_path):
    model = whet.load(build(scale(3, 100_000), tmp_path / "m.so"))
    x = np.ones(100_000, np.float32)
    binding = model.bind({"X": x})
    x[:] = 2
    x.flags.writeable = False
    tracemalloc.start()
    binding.run()
    bound = tracemalloc.get_traced_memory()[1]
    model.run(None, {"X": x})
    plain = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert bound < 0.1 * x.nbytes and x.nbytes < plain < 1.1 * x.nbytes
    del model
    binding.run()
    assert (binding.outputs["Y"] == 6).all() and binding.inputs["X"] is x


def test_a_binding_refuses_what_it_would_have_to_copy(library):
    with pytest.raises(whet.InvalidArgument, match="'x' must be a plain, C-contiguous"):
        whet.load(library).bind({"x": rows(4)[::2]})


def test_a_run_releases_the_gil(library):
    """With switching put off, the other thread can go on only when a run lets it."""
    binding = whet.load(library, threads=1).bind({"x": rows(40)})
    gate, passed = threading.Event(), []
    other = threading.Thread(target=lambda: passed.append(gate.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        gate.set()
        assert any(binding.run() or passed for _ in range(10_000_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_threads_share_a_model(library, peer):
    model = whet.load(library)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda i: check(model, peer, rows(1 + i % 40)), range(240)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_and_drops_the_model(library):
    model, feed = whet.load(library), {"x": rows(40)}
    want = model.run(None, feed)
    if (child := os.fork()) == 0:
        try:
            same = np.array_equal(model.run(None, feed), want)
            del model
            os._exit(0 if same else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_weights_from_a_file(weightless, peer):
    model = whet.load(weightless, weights=weightless.with_suffix(".pack"))
    gc.collect()
    check(model, peer, rows(5))


def test_weights_from_arrays_are_not_needed_afterwards(build, tmp_path):
    text = "input X: f32[4]\nconst W: f32[4]\noutput Y[i]: f32[4] = X[i] * W[i]"
    path, weights = build(text, tmp_path / "m.so"), np.full(4, 2, np.float32)
    assert [(w.name, w.shape) for w in whet.describe(path).weights] == [("W", [4])]
    first = whet.load(path, weights={"W": weights})
    weights[:] = 5
    assert (factor_of(whet.load(path, weights={"W": weights})), factor_of(first)) == (5, 2)
    with pytest.raises(whet.InvalidArgument, match="weight 'W' has the wrong shape"):
        whet.load(path, weights={"W": weights[:3]})


def test_wrong_weights(library, weightless, tmp_path):
    pack = weightless.with_suffix(".pack")
    (tmp_path / "short").write_bytes(pack.read_bytes()[:-8])
    (tmp_path / "empty").touch()
    for path, weights, message in (
        (weightless, None, "no weights baked in.*'c0'"),
        (weightless, {}, "missing weight 'c0'"),
        (weightless, tmp_path / "short", "cut short"),
        (weightless, tmp_path / "empty", "is empty"),
        (weightless, library, "not written by prepack"),
        (library, pack, "has its weights baked in"),
    ):
        with pytest.raises(whet.InvalidArgument, match=message):
            whet.load(path, weights=weights)


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {"ids": [1]}, "no input 'ids'; it has 'Ids', 'Table'"),
        (None, {}, "missing input 'Ids'"),
        (None, {"Ids": np.ones(2, np.int32)}, "'Ids' has the wrong type: int32, but must be int64"),
        (None, {"Ids": np.ones(2, ">i8")}, "wrong type: >i8"),
        (None, {"Ids": [1.5]}, "'Ids' has values that are not int64"),
        (None, {"Ids": [2**63]}, "'Ids' has values that are not int64"),
        (None, {"Ids": [[1], [1, 2]]}, "'Ids' is not an array"),
        (None, {"Ids": [[1]]}, "'Ids' has the wrong shape: [1, 1], but must be [n]"),
        (None, {"Ids": [1], "Table": [1]}, "'Table' has the wrong shape: [1], but must be [5]"),
        (None, {"Ids": [1] * 10}, "n is 10 in input 'Ids', outside the range 0..9"),
        (None, {"Ids": [5]}, "index is out of range"),
        (["found"], {"Ids": [1]}, "no output 'found'; it has 'Found', 'Twice'"),
        ("Found", {"Ids": [1]}, "as in ['Found']"),
    ],
)
def test_bad_input_is_named_and_leaves_the_model_usable(lookup, names, feed, message):
    table = {"Table": [0, 10, 20, 30, 40]}
    with pytest.raises(whet.InvalidArgument, match=re.escape(message)):
        lookup.run(names, table | feed)
    assert lookup.run(["Found"], table | {"Ids": [3]})[0].tolist() == [30]


def test_wrong_files(build, layer, library, tmp_path):
    (tmp_path / "short.so").write_bytes(library.read_bytes()[:5000])
    other = "aarch64" if platform.machine() == "x86_64" else "x86-64-v3"
    for path, message in (
        (layer, "is not a shared library"),
        (tmp_path / "short.so", "is cut short"),
        (build(scale(2), tmp_path / "other.so", "--target", other), "but this machine is"),
        (np.random.mtrand.__file__, "is not a model that Whet compiled"),
    ):
        with pytest.raises(whet.InvalidArgument, match=message):
            whet.load(path)
    with pytest.raises(FileNotFoundError):
        whet.load(tmp_path / "absent.so")


def test_a_rebuilt_library_and_its_namesakes_are_separate_models(build, tmp_path, monkeypatch):
    models = []
    for factor, folder in ((2, "a"), (3, "a"), (4, "b")):
        (tmp_path / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)
        models.append(whet.load(build(scale(factor), Path("m.so"))))
    assert list(map(factor_of, models)) == [2, 3, 4]


def test_a_library_overwritten_in_place_loads_anew(build, tmp_path):
    sources = {factor: build(scale(factor), tmp_path / f"{factor}.so") for factor in (2, 3)}
    for factor in (2, 3, 2):
        model = whet.load(shutil.copyfile(sources[factor], tmp_path / "m.so"))
        assert factor_of(model) == factor


def test_dropping_a_model_releases_everything(library, tmp_path):
    path = shutil.copyfile(library, tmp_path / "private.so")
    gc.collect()

    def held():
        mapped = str(path) in Path("/proc/self/maps").read_text()
        return mapped, len(list(Path("/proc/self/fd").iterdir()))

    before = held()
    model = whet.load(path)
    model.bind({"x": rows(2)}).run()
    assert held()[0]
    del model
    assert held() == before


def test_structs_match_the_header(library, tmp_path):
    structs = {"status": _abi.Status, "tensor": _abi.Tensor, "dimension": _abi.Dimension}
    structs |= {"tensor_info": _abi.TensorInfo, "descriptor": _abi.Descriptor}
    structs |= {"options": _abi.Options}
    facts = [
        f"offsetof(whet_{name}, {field}) == {getattr(struct, field).offset}"
        for name, struct in structs.items()
        for field, _ in struct._fields_
    ]
    facts.append(f"sizeof(whet_status) == {ctypes.sizeof(_abi.Status)}")
    source = "".join(f'_Static_assert({fact}, "");\n' for fact in facts)
    command = ["cc", "-fsyntax-only", "-include", library.with_suffix(".h"), "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)


def test_the_package_has_the_version_of_the_program(library):
    project = tomllib.loads((cli.ROOT / "client/python/pyproject.toml").read_text())["project"]
    assert project["version"] == whet.describe(library).whet_version
