"""The plug-in's options, threads, messages and failures."""

import os
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest

import whet
from tests.client.provider.sessions import (
    DENSE,
    SPLIT,
    check,
    model,
    noise,
    plugin_session,
    with_whet,
)
from whet._provider import Observer, PluginSession


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thread": "2"}, "no option 'thread'"),
        ({"threads": "two"}, "`threads` must be a whole number"),
        ({"threads": "-1"}, "`threads` must be a whole number"),
        ({"tune_misses": "maybe"}, "`tune_misses` must be 1 or 0"),
        ({"dims": "rows"}, "`dims` must be like"),
        ({"dims": "rows=many..few"}, "many"),
        ({"dims": "columns=1"}, "columns"),
    ],
)
def test_a_bad_option_fails_the_session_and_is_named(options, message):
    with pytest.raises(Exception, match=message):
        with_whet(DENSE, fallback=True, **options)


@pytest.mark.parametrize("dims", ["n=1..2;", "n = 1..2"])
def test_dims_narrow_the_pieces_that_have_them(dims):
    session = with_whet(SPLIT, fallback=True, dims=dims)
    check(session, SPLIT, x=noise(2, 256, 256))
    with pytest.raises(Exception, match=r"INVALID_ARGUMENT.* n is 3"):
        session.run(None, {"x": noise(3, 256, 256)})
    check(session, SPLIT, x=noise(1, 256, 256))


def test_what_stayed_behind_is_logged_once(capfd):
    session = with_whet(SPLIT, fallback=True)
    session.run(None, {"x": noise(1, 256, 256)})
    assert capfd.readouterr().err.count("with ONNX Runtime: Det (") == 1
    with pytest.raises(Exception, match="fallback to CPU EP has been explicitly disabled"):
        with_whet(SPLIT)
    assert "Det (" in capfd.readouterr().err


def test_nothing_is_logged_for_a_whole_model_or_one_that_python_reports(capfd):
    with_whet(DENSE).run(None, {"x": noise(1, 19)})
    plugin_session(SPLIT).session.run(None, {"x": noise(1, 256, 256)})
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("intra_op", [1, 3])
def test_runs_may_overlap(intra_op):
    session = with_whet(SPLIT, fallback=True, intra_op=intra_op)
    feeds = [{"x": noise(1 + i % 3, 256, 256, seed=i)} for i in range(24)]
    alone = [session.run(None, feed)[0] for feed in feeds]
    with ThreadPoolExecutor(4) as pool:
        for got, want in zip(pool.map(lambda f: session.run(None, f), feeds), alone, strict=True):
            np.testing.assert_array_equal(got[0], want)


def test_a_filter_of_warnings_that_is_set_during_a_load_stays():
    def load(*arguments, **keywords):
        warnings.filterwarnings("error", "set meanwhile")
        return ort.InferenceSession(*arguments, **keywords)

    PluginSession(load, DENSE)
    with pytest.raises(UserWarning):
        warnings.warn("set meanwhile", stacklevel=1)


def test_pieces_start_no_threads_of_their_own():
    before = set(os.listdir("/proc/self/task"))  # noqa: PTH208
    session = with_whet(SPLIT, fallback=True, intra_op=1, threads="2")
    session.run(None, {"x": noise(1, 256, 256)})
    assert set(os.listdir("/proc/self/task")) <= before  # noqa: PTH208


def test_the_callers_options_are_used_and_left_alone():
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("rows", 5)
    made = plugin_session(DENSE, options)
    assert made.session.get_inputs()[0].shape == [5, 19]
    assert made.session.get_providers()[0] == whet.get_ep_name()
    assert not options.has_providers()
    assert ort.InferenceSession(DENSE, options).get_providers() == ["CPUExecutionProvider"]


def test_weights_that_the_options_replace_are_not_compiled_in():
    source = model(
        "g (float[256, 256] x) => (float[256, 256] y) { a = MatMul(x, v) y = MatMul(a, w) }",
        v=noise(256, 256, seed=1) / 16,
        w=noise(256, 256, seed=2),
    )
    x, other = noise(256, 256), noise(256, 256, seed=3)
    given = ort.OrtValue.ortvalue_from_numpy(other)
    options = ort.SessionOptions()
    options.add_initializer("w", given)
    made = plugin_session(source, options)
    want = x @ (noise(256, 256, seed=1) / 16) @ other
    np.testing.assert_allclose(made.session.run(None, {"x": x})[0], want, atol=1e-3)
    assert len(made.describe()) == 1
    assert "MatMul (the session's options give its weights)" in made.stayed_behind()


def test_an_output_may_be_bound_to_an_inputs_memory():
    w = noise(33, 33) / 6
    session = with_whet(model("g (float[8, 33] x) => (float[8, 33] y) { y = MatMul(x, w) }", w=w))
    state = ort.OrtValue.ortvalue_from_numpy(noise(8, 33))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    for _ in range(2):
        session.run_with_iobinding(binding)
    np.testing.assert_allclose(state.numpy(), noise(8, 33) @ w @ w, atol=1e-4)


def test_tensors_need_not_be_aligned():
    def at_odd_address(array):
        return np.frombuffer(bytearray(1) + array.tobytes(), "f", offset=1).reshape(array.shape)

    session = with_whet(DENSE)
    x, y = at_odd_address(noise(3, 19)), at_odd_address(noise(3, 33))
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    np.testing.assert_allclose(y, np.maximum(x @ noise(19, 33), 0), atol=1e-4)


def test_an_old_runtime_is_named(monkeypatch):
    monkeypatch.setattr(ort, "__version__", "1.23.2")
    with pytest.raises(whet.Error, match=r"needs ONNX Runtime 1\.24 or later, but 1\.23\.2"):
        plugin_session(DENSE)


def test_tuning_needs_a_run_and_is_used_by_the_next(tmp_path):
    made = plugin_session(DENSE, threads=1, db=tmp_path / "records.db")
    with pytest.raises(whet.InvalidArgument, match="run the session"):
        made.tune(1)
    check(made.session, DENSE, x=noise(7, 19))
    assert len(made.tune(2)) == 1
    assert made.describe()[0]["tuned_workloads"] > 0
    check(made.session, DENSE, x=noise(7, 19))


def test_ctrl_c_ends_a_search(tmp_path):
    made = plugin_session(SPLIT, threads=1, db=tmp_path / "records.db")
    check(made.session, SPLIT, x=noise(1, 256, 256))

    def press_once_under_way(text, share):
        if share >= 0:
            signal.raise_signal(signal.SIGINT)

    assert len(made.tune(3600, Observer(on_progress=press_once_under_way))) == 1
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    check(made.session, SPLIT, x=noise(1, 256, 256))
