"""whet.InferenceSession takes and gives what ONNX Runtime's does."""

import gc
import inspect
import queue
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as errors

import whet
from tests.client.python.session.models import (
    AFFINE,
    X,
    affine,
    assert_same,
    content,
    model_of,
    saved,
    saved_with_data,
)
from tests.client.python.session.odd_calls import CALLS

CPU = "CPUExecutionProvider"


def described(infos):
    return [(info.name, info.type, info.shape) for info in infos]


@pytest.mark.parametrize("form", [str, lambda path: path, lambda path: path.read_bytes()])
def test_a_model_is_a_path_or_bytes(form):
    session = whet.InferenceSession(form(saved(name="-mod èle,1.onnx")), None, [CPU], [{}])
    assert_same(session.run(None, {"x": X}), affine())
    assert_same(
        session.run(output_names=["y"], input_feed={"x": X}, run_options=None), affine()[:1]
    )


def test_every_method_is_there_with_the_same_parameters():
    session = whet.InferenceSession(content())
    for name, theirs in inspect.getmembers(ort.InferenceSession, inspect.isfunction):
        if not name.startswith("_"):
            parameters = list(inspect.signature(getattr(session, name)).parameters)
            assert parameters == list(inspect.signature(theirs).parameters)[1:], name
    assert not hasattr(session, "predict")


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_an_odd_call_ends_as_in_onnx_runtime(call):
    session = whet.InferenceSession(content())
    try:
        want = ort.InferenceSession(content()).run(*call)
    except Exception as theirs:
        with pytest.raises(type(theirs)) as ours:
            session.run(*call)
        assert isinstance(ours.value, whet.InvalidArgument)
    else:
        assert_same(session.run(*call), want)
    assert_same(session.run(None, {"x": X}), affine())


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {"X": X}, "missing input 'x'; the feed has 'X'"),
        (None, {"x": X, "z": X}, "no input 'z'; it has 'x'"),
        (None, {"x": X.astype(np.float64)}, "'x' has the wrong type: float64, but must be float32"),
        (None, [X], "must be a dict by name, not list"),
        (["z"], {"x": X}, "no output 'z'; it has 'y', 'negated'"),
    ],
)
def test_an_error_names_its_cause(names, feed, message):
    with pytest.raises(whet.InvalidArgument, match=message):
        whet.InferenceSession(content()).run(names, feed)


def test_the_other_byte_order_is_read_by_value():
    session = whet.InferenceSession(content())
    assert_same(session.run(None, {"x": X.astype(">f4")}), affine())


def test_every_type_passes_through():
    types = {"float": np.float32, "double": np.float64, "float16": np.float16, "bool": np.bool_}
    types |= {f"{u}int{bits}": f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}
    types["bfloat16"] = ml_dtypes.bfloat16
    inputs = ", ".join(f"{name}[2, 3] x_{name}" for name in types)
    outputs = ", ".join(f"{name}[3, 2] y_{name}" for name in types)
    nodes = " ".join(f"y_{name} = Transpose(x_{name})" for name in types)
    session = whet.InferenceSession(content(f"({inputs}) => ({outputs}) {{ {nodes} }}"))
    feed = {f"x_{name}": X.astype(dtype) for name, dtype in types.items()}
    assert [info.type for info in session.get_inputs()] == [f"tensor({name})" for name in types]
    assert_same(session.run(None, feed), [x.T for x in feed.values()])


def test_scalars_unused_inputs_and_outputs_that_values_size():
    model = content(
        """(float[n] x, float limit, int64[k] unused)
        => (int64[1, m] found, float twice, float[n] x)
        { above = Greater(x, limit) found = NonZero(above) twice = Add(limit, limit) }"""
    )
    ours, theirs = whet.InferenceSession(model), ort.InferenceSession(model)
    for limit in (2, 9):
        feed = {"x": X.ravel(), "limit": np.array(limit, np.float32), "unused": np.arange(3)}
        outputs = ours.run(None, feed)
        assert_same(outputs, theirs.run(None, feed))
        assert not np.shares_memory(outputs[2], X)


def test_a_model_may_have_no_inputs():
    session = whet.InferenceSession(
        content("() => (float[2] y) <float[2] c = {1, 2}> {y = Neg(c)}")
    )
    assert_same(session.run(None, {}), [np.float32([-1, -2])])


@pytest.mark.parametrize("rows", [2, 50_000])
def test_outputs_are_the_callers_own(rows):
    session, x = whet.InferenceSession(content()), np.ones((rows, 3), np.float32)
    first = session.run(None, {"x": x})
    session.run(None, {"x": x * 2})[0][...] = 0
    del session
    assert_same(first, affine(x))
    assert all(y.flags.c_contiguous and y.flags.writeable for y in first)


def test_runs_keep_no_memory_or_references():
    session, x = whet.InferenceSession(content()), X.copy()

    def run_often():
        for _ in range(2000):
            session.run(["y"], {"x": x})
            session.run(None, {"x": x[::-1]})
            with pytest.raises(whet.InvalidArgument):
                session.run(["z"], {"x": x})

    run_often()
    references = sys.getrefcount(x), sys.getrefcount(x.dtype)
    tracemalloc.start()
    try:
        run_often()
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 30_000
    finally:
        tracemalloc.stop()
    assert (sys.getrefcount(x), sys.getrefcount(x.dtype)) <= references


def test_inputs_outputs_and_metadata_are_as_the_file_declares():
    model = model_of(
        """(float["batch size", ?, 3] x, float[3] bias, int64 n) => (float["batch size", ?, 3] y,
        int64 m) <float[3] bias = {1, 2, 3}> { y = Add(x, bias) m = Neg(n) }"""
    )
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    model.doc_string, model.graph.doc_string = "about", "more"
    onnx.helper.set_model_props(model, {"character": '字\n"\\', "names": "{0: 'person'}"})
    ours = whet.InferenceSession(model.SerializeToString())
    theirs = ort.InferenceSession(model.SerializeToString())
    for getter in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert described(getattr(ours, getter)()) == described(getattr(theirs, getter)())
    assert str(ours.get_inputs()[0]) == str(theirs.get_inputs()[0])
    for name in dir(theirs.get_modelmeta()):
        if not name.startswith("_"):
            assert getattr(ours.get_modelmeta(), name) == getattr(theirs.get_modelmeta(), name)

    ours.get_inputs()[0].shape[0] = 1
    assert ours.get_inputs()[0].shape == ["batch size", None, 3]


def test_the_attributes_that_libraries_read():
    options = ort.SessionOptions()
    session = whet.InferenceSession(saved(), options)
    assert (session._model_path, session._model_bytes) == ("model.onnx", None)
    assert session._sess_options is session.get_session_options() is options
    assert session._providers == ["WhetExecutionProvider", CPU]
    assert session.end_profiling() == ""


def test_threads_come_from_the_keyword_or_else_the_options():
    options = ort.SessionOptions()
    options.intra_op_num_threads = 3
    assert whet.InferenceSession(content(), options)._describe()["threads"] == 3
    assert whet.InferenceSession(content(), options, threads=1)._describe()["threads"] == 1


@pytest.mark.parametrize("dims", [{"rows": range(1, 3)}, {"rows": "1..2"}, ["rows=1..2"]])
def test_dims_narrow_a_dimension(dims):
    session = whet.InferenceSession(content(), dims=dims)
    assert_same(session.run(None, {"x": X}), affine())
    with pytest.raises(whet.InvalidArgument, match="rows"):
        session.run(None, {"x": np.ones((3, 3), np.float32)})


def test_the_options_may_fix_a_dimension():
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("rows", 2)
    ours, theirs = (
        make(content(), options) for make in (whet.InferenceSession, ort.InferenceSession)
    )
    assert described(ours.get_inputs()) == described(theirs.get_inputs())
    assert_same(ours.run(None, {"x": X}), affine())
    with pytest.raises(errors.InvalidArgument, match=r"must be \[2, 3\]"):
        ours.run(None, {"x": X[:1]})


def test_the_optimized_model_is_still_written(tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = "optimized.onnx"
    assert whet.InferenceSession(content(), options)._describe()
    assert len(onnx.load(tmp_path / "optimized.onnx").graph.node) == 2


def test_external_data_is_found_from_a_path_and_from_bytes():
    path = saved_with_data(AFFINE, "folder")
    options = ort.SessionOptions()
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, "folder")
    for arguments in [(path,), (path.read_bytes(), options)]:
        assert_same(whet.InferenceSession(*arguments).run(None, {"x": X}), affine())


@pytest.mark.parametrize(
    ("model", "theirs", "ours"),
    [
        ("absent.onnx", errors.NoSuchFile, FileNotFoundError),
        (b"not a model", errors.InvalidProtobuf, whet.InvalidArgument),
        (b"", errors.InvalidArgument, whet.InvalidArgument),
        (".", errors.InvalidProtobuf, whet.InvalidArgument),
        (bytearray(b"x"), TypeError, TypeError),
    ],
)
def test_a_bad_model_raises_what_programs_catch(model, theirs, ours):
    for make in (ort.InferenceSession, whet.InferenceSession):
        with pytest.raises(theirs) as caught:
            make(model)
    assert isinstance(caught.value, ours)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"threads": -1}, ValueError, "threads must be from 1"),
        ({"dims": {"row": 1}}, ValueError, "row"),
        ({"providers": 1}, ValueError, "must be a list"),
        ({"providers": [CPU], "provider_options": [{}, {}]}, ValueError, "a dict for each"),
        ({"sess_options": [CPU]}, TypeError, "SessionOptions, not list"),
        ({"tune_misses": True}, ValueError, "server|daemon"),
    ],
)
def test_a_bad_argument_is_named(keywords, error, message):
    with pytest.raises(error, match=message):
        whet.InferenceSession(content(), **keywords)


def test_slips_that_onnx_runtime_forgives_are_forgiven():
    assert whet.InferenceSession(content(), providers=CPU, provider_options=[])._describe()
    with pytest.warns(RuntimeWarning, match="ignores the unknown keyword 'session_options'"):
        assert whet.InferenceSession(content(), session_options=None)._describe()


def test_run_options_can_terminate():
    session, options = whet.InferenceSession(content()), ort.RunOptions()
    options.terminate = True
    with pytest.raises(errors.Fail, match="terminate flag"):
        session.run(None, {"x": X}, options)
    options.terminate = False
    assert_same(session.run(None, {"x": X}, options), affine())


def test_run_async_calls_back_with_outputs_or_an_error():
    session, ends = whet.InferenceSession(content()), queue.Queue()
    session.run_async(None, {"x": X}, lambda *end: ends.put(end), "data")
    outputs, data, error = ends.get(timeout=60)
    assert_same(outputs, affine())
    assert (data, error) == ("data", "")
    session.run_async(["z"], {"x": X}, lambda *end: ends.put(end), None)
    assert "no output 'z'" in ends.get(timeout=60)[2]


def test_providers():
    session = whet.InferenceSession(content(), providers=ort.get_available_providers())
    assert session.get_providers() == ["WhetExecutionProvider", CPU]
    assert list(session.get_provider_options()) == session.get_providers()
    session.set_providers([(CPU, {"arena_extend_strategy": "kSameAsRequested"})])
    session.set_providers(session.get_providers())
    with pytest.warns(RuntimeWarning, match="'CUDAExecutionProvider' is not available"):
        session.set_providers(["CUDAExecutionProvider", CPU])
    assert session._describe()
    assert_same(session.run(None, {"x": X}), affine())


def test_it_may_be_put_in_the_place_of_onnx_runtimes_class(monkeypatch):
    monkeypatch.setattr(ort, "InferenceSession", whet.InferenceSession)
    session = ort.InferenceSession(content(), ort.SessionOptions())
    assert_same(session.run(None, {"x": X}), affine())


def test_tuning_stores_records_and_switches_to_them():
    session = whet.InferenceSession(content(), threads=1, db="records.db")
    session.run(None, {"x": np.ones((37, 3), np.float32)})
    assert session._describe()["tuned_workloads"] == 0
    report = session.tune(seconds=3)
    assert [size["dimensions"] for size in report["sizes"]] == [{"rows": 37}]
    assert_same(session.run(None, {"x": X}), affine())
    later = whet.InferenceSession(content(), threads=1, db="records.db")
    assert later._describe()["tuned_workloads"] == session._describe()["tuned_workloads"] > 0


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), float("inf"), "60s"])
def test_tuning_needs_a_time(seconds):
    with pytest.raises(whet.InvalidArgument, match="positive number"):
        whet.InferenceSession(content()).tune(seconds)
