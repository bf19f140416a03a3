"""What Whet cannot do goes to ONNX Runtime, with one warning."""

import json
import pickle
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as errors

import whet
from tests.client.python.session.models import (
    AFFINE,
    PARTLY_KNOWN,
    X,
    affine,
    assert_same,
    content,
    padded,
    python,
    saved,
    saved_with_data,
    script,
)

OVERRIDABLE = AFFINE.replace("float[rows, 3] x", "float[rows, 3] x, float[3, 2] w")
W = np.ones((3, 2), np.float32)
# Whet takes the product, and leaves the determinant.
SHARED = f"""(float[n, 200, 200] x) => (float[n, 200, 200] y, float[n] d)
    <float[200, 200] w = {{{",".join(["1"] * 40_000)}}}> {{ y = MatMul(x, w) d = Det(y) }}"""


def test_an_unknown_operator_stays_with_onnx_runtime_and_the_rest_is_whets():
    with pytest.warns(RuntimeWarning, match="Det") as warned:
        session = whet.InferenceSession(saved(PARTLY_KNOWN))
    assert [warning.filename for warning in warned] == [__file__]
    assert session.get_providers()[0] == "WhetExecutionProvider"
    assert len(session._whet.plugin.describe()) == 1

    x = np.eye(200, dtype=np.float32) * 1.5
    [want] = ort.InferenceSession("model.onnx").run(None, {"x": x})
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    [value] = session.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(x)})
    for y in (*session.run(None, {"x": x}), *binding.copy_outputs_to_cpu(), value.numpy()):
        np.testing.assert_allclose(y, want, rtol=1e-3)
    assert len(session.tune(2)["pieces"]) == 1


@pytest.mark.parametrize(
    ("graph", "x"),
    [
        ("(string[n] x) => (string[n] y) { y = Identity(x) }", np.array(["a", "b"], object)),
        ("(float[2, 3] x) => (seq(float[3]) y) { y = SplitToSequence<keepdims=0>(x) }", X),
        ("(seq(float[3]) x) => (int64 y) { y = SequenceLength(x) }", list(X)),
    ],
)
def test_what_is_no_tensor_of_numbers_works_too(graph, x):
    with pytest.warns(RuntimeWarning, match="whet: ") as warned:
        session = whet.InferenceSession(content(graph))
    assert len(warned) == 1
    want = ort.InferenceSession(content(graph)).run(None, {"x": x})
    np.testing.assert_equal(session.run(None, {"x": x}), want)


def test_a_model_in_onnx_runtimes_own_format_runs_there():
    options = ort.SessionOptions()
    options.optimized_model_filepath = "model.ort"
    ort.InferenceSession(content(), options)
    with pytest.warns(RuntimeWarning, match="ONNX Runtime runs model.ort"):
        session = whet.InferenceSession("model.ort")
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert_same(session.run(None, {"x": X}), affine())
    with pytest.raises(whet.Error, match="nothing to tune"):
        session.tune(1)


def test_a_fed_initializer_is_used_and_other_runs_stay_with_whet():
    session = whet.InferenceSession(content(OVERRIDABLE))
    with pytest.warns(RuntimeWarning, match="'w' has an initializer") as warned:
        for _ in range(2):
            assert_same(session.run(["y"], {"x": X, "w": W}), [X @ W])
    assert_same(session.run(None, {"x": X}, ort.RunOptions()), affine())
    assert (len(warned), session._whet.fallback.runs) == (1, 2)


def test_an_adapter_is_used():
    adapter_format = ort.AdapterFormat()
    adapter_format.set_parameters({"w": ort.OrtValue.ortvalue_from_numpy(W)})
    adapter_format.export_adapter("w.onnx_adapter")
    adapter, options = ort.LoraAdapter(), ort.RunOptions()
    adapter.Load("w.onnx_adapter")
    options.add_active_adapter(adapter)
    with pytest.warns(RuntimeWarning, match="an adapter replaces weights"):
        outputs = whet.InferenceSession(content(OVERRIDABLE)).run(["y"], {"x": X}, options)
    assert_same(outputs, [X @ W])


def test_an_initializer_in_the_options_is_used():
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(W)
    options.add_initializer("w", value)
    with pytest.warns(RuntimeWarning, match="its session options replace 'w'"):
        session = whet.InferenceSession(content(), options)
    assert_same(session.run(["y"], {"x": X}), [X @ W])
    with pytest.raises(TypeError, match="cannot pickle"):
        pickle.dumps(session)


def test_a_profile_is_written_if_the_options_ask(tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling = True
    session = whet.InferenceSession(content(), options)
    assert_same(session.run(None, {"x": X}), affine())
    profile = Path(session.end_profiling())
    assert "model_run" in {event["name"] for event in json.loads(profile.read_text())}
    assert [file.name for file in tmp_path.glob("*.json")] == [profile.name]


def test_an_index_that_both_refuse_raises_without_a_warning():
    graph = "(int64[n] i) => (float[n] y) <float[2] t = {5, 6}> { y = Gather(t, i) }"
    session = whet.InferenceSession(content(graph))
    with pytest.raises(errors.InvalidArgument) as caught:
        session.run(None, {"i": [2]})
    assert isinstance(caught.value, whet.InvalidArgument)
    assert_same(session.run(None, {"i": [-1]}), [np.float32([6])])


def test_axes_of_one_name_may_differ_without_a_fallback():
    graph = "(float[n] a, float[n] b) => (float[m] y) { y = Concat<axis=0>(a, b) }"
    outputs = whet.InferenceSession(content(graph)).run(None, {"a": [1], "b": [2, 3]})
    assert_same(outputs, [np.float32([1, 2, 3])])


@pytest.mark.parametrize("change", [Path.unlink, lambda path: saved(name="other").replace(path)])
@pytest.mark.parametrize("save", [saved, padded])
def test_a_late_fallback_runs_the_model_that_was_loaded(save, change):
    path = save(OVERRIDABLE)
    session = whet.InferenceSession(path)
    change(path)
    with pytest.warns(RuntimeWarning):
        assert_same(session.run(["y"], {"x": X, "w": W}), [X @ W])


def test_a_small_model_outlasts_being_overwritten():
    session = whet.InferenceSession(saved(OVERRIDABLE))
    saved(OVERRIDABLE.replace("Neg", "Identity"))
    with pytest.warns(RuntimeWarning):
        assert_same(session.run(None, {"x": X, "w": W}), [X @ W, -X])
    assert_same(pickle.loads(pickle.dumps(session)).run(None, {"x": X}), affine())


@pytest.mark.parametrize("make", [lambda it: it, lambda it: pickle.loads(pickle.dumps(it))])
@pytest.mark.parametrize("options", [None, ort.SessionOptions()])
def test_a_late_fallback_finds_the_data_of_a_file_that_is_gone(options, make):
    graph = """(float[2] x, float[2] k) => (float[2] y)
        <float[2] k = {1, 1}, float[2] w = {3, 4}> { a = Mul(x, k) y = Add(a, w) }"""
    path = saved_with_data(graph, "folder")
    saved_with_data(graph, ".", factor=-1)
    session = whet.InferenceSession(path, options)
    path.unlink()
    with pytest.warns(RuntimeWarning, match="'k' has an initializer"):
        outputs = make(session).run(None, {"x": X[0, :2], "k": W[0] * 10})
    assert_same(outputs, [np.float32([3, 14])])


def test_an_unpickled_shared_model_finds_the_data_of_a_file_that_is_gone():
    path = saved_with_data(SHARED, "folder")
    with pytest.warns(RuntimeWarning, match="Det"):
        pickled = pickle.dumps(whet.InferenceSession(path))
    path.unlink()
    with pytest.warns(RuntimeWarning, match="Det"):
        session = pickle.loads(pickled)
    assert session._whet.plugin
    assert (session.run(["y"], {"x": np.ones((1, 200, 200), np.float32)})[0] == 200).all()


@pytest.mark.parametrize(
    ("graph", "x"), [(AFFINE, X), (SHARED, np.ones((1, 200, 200), np.float32))], ids=["all", "part"]
)
def test_another_folder_for_a_files_data_counts_as_in_onnx_runtime(graph, x):
    path, options = saved_with_data(graph, "folder"), ort.SessionOptions()
    saved_with_data(graph, "other", factor=-1)
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, "other")
    with pytest.warns(RuntimeWarning, match="another folder|Det"):
        session = whet.InferenceSession(path, options)
    want = ort.InferenceSession(path, options).run(["y"], {"x": x})
    assert_same(session.run(["y"], {"x": x}), want)


def test_a_late_fallback_never_runs_what_overwrote_a_large_model():
    session = whet.InferenceSession(padded(OVERRIDABLE))
    saved(OVERRIDABLE.replace("Neg", "Identity"))
    with pytest.raises(whet.Error) as caught:
        session.run(None, {"x": X, "w": W})
    assert "has been overwritten" in str(caught.value.__cause__)
    assert_same(session.run(None, {"x": X}), affine())


def test_the_fallback_can_be_turned_off():
    with pytest.raises(whet.Error, match="Det"):
        whet.InferenceSession(content(PARTLY_KNOWN), enable_fallback=0)
    session = whet.InferenceSession(content(OVERRIDABLE))
    session.disable_fallback()
    with pytest.raises(whet.InvalidArgument, match="'w' has an initializer"):
        session.run(None, {"x": X, "w": W})


def test_onnx_runtime_is_not_needed():
    app = script("""
        import pickle, sys
        sys.modules["onnxruntime"] = None
        import whet

        session = pickle.loads(pickle.dumps(whet.InferenceSession(sys.argv[1])))
        binding = session.io_binding()
        binding.bind_cpu_input("x", [[1, 0, 0]])
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        print(binding.get_outputs()[0].numpy())
    """)
    assert python(app, saved()).stdout == "[[1. 2.]]\n"
    message = python(app, saved(PARTLY_KNOWN), status=1).stderr
    assert "Det" in message and "pip install onnxruntime" in message


def test_a_shared_model_survives_a_pickle_and_a_fork():
    app = script("""
        import os, pickle, sys
        import numpy as np, whet

        session = pickle.loads(pickle.dumps(whet.InferenceSession("model.onnx", threads=2)))
        feed = {"x": np.eye(200, dtype="f") * 9}
        assert session._whet.plugin and session.run(None, feed)[0].round(2) == 1
        if (child := os.fork()) == 0:
            os._exit(int(session.run(None, feed)[0].round(2) != 1))
        sys.exit(os.waitpid(child, 0)[1] != 0)
    """)
    saved(PARTLY_KNOWN)
    python(app)
