"""OrtValues and IO binding. What both can do is tried on ONNX Runtime too."""

import gc

import numpy as np
import onnxruntime as ort
import pytest

import whet
from tests.client.python.session.models import X, affine, assert_same, content

value_of = ort.OrtValue.ortvalue_from_numpy


@pytest.fixture(params=[whet, ort], ids=lambda module: module.__name__)
def session(request):
    return request.param.InferenceSession(content())


def test_run_with_ort_values(session):
    values = session.run_with_ort_values(None, {"x": value_of(X)})
    assert all(type(value) is ort.OrtValue for value in values)
    [again] = session.run_with_ort_values(["negated"], {"x": values[1]})
    arrays = [value.numpy() for value in (*values, again)]
    del values, again
    gc.collect()
    assert_same(arrays, [*affine(), X])


def test_outputs_come_in_the_order_of_binding(session):
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("negated")
    binding.bind_output("y", "cpu")
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    assert_same(binding.copy_outputs_to_cpu(), affine()[::-1])
    assert_same([value.numpy() for value in binding.get_outputs()], affine()[::-1])

    binding.clear_binding_inputs()
    binding.clear_binding_outputs()
    binding.bind_cpu_input("x", X[:1])
    binding.bind_output("y")
    session.run_with_iobinding(binding, ort.RunOptions())
    assert_same(binding.copy_outputs_to_cpu(), affine(X[:1])[:1])


@pytest.mark.parametrize("element_type", [np.float32, 1])
def test_addresses_are_read_and_written_at_each_run(session, element_type):
    x, y = X.copy(), np.zeros((2, 2), np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, element_type, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, element_type, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert_same([y], affine(x)[:1])
    assert binding.get_outputs()[0].data_ptr() == y.ctypes.data


def test_ort_values_are_read_and_written_at_each_run(session):
    x, y = value_of(X.copy()), ort.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    x.update_inplace(X + 1)
    session.run_with_iobinding(binding)
    assert_same([y.numpy(), binding.get_outputs()[0].numpy()], affine(X + 1)[:1] * 2)


def test_the_binding_owns_the_outputs_that_it_allocates(session):
    x, binding = np.asfortranarray(X), session.io_binding()
    binding.bind_cpu_input("x", x)
    x[...] = 0
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    address = binding.get_outputs()[0].data_ptr()
    other = ort.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32)
    [y] = binding.get_outputs()
    assert y.data_ptr() == address != other.data_ptr()
    assert_same([y.numpy()], affine()[:1])

    binding.bind_cpu_input("x", X + 1)
    session.run_with_iobinding(binding)
    vector = binding.get_outputs_as_ortvaluevector()
    outputs = [y.numpy(), vector[0].numpy(), *binding.copy_outputs_to_cpu()]
    assert_same(outputs, affine(X + 1)[:1] * 3)


def test_one_buffer_may_be_an_input_and_an_output():
    session = whet.InferenceSession(content("(float[9,9] x) => (float[9,9] y) {y = Transpose(x)}"))
    state = np.arange(81, dtype=np.float32).reshape(9, 9)
    want = state.T.copy()
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value_of(state))
    binding.bind_ortvalue_output("y", value_of(state))
    session.run_with_iobinding(binding)
    assert_same([state], [want])


@pytest.mark.parametrize("buffer", [np.zeros((1, 2), np.float32), np.zeros((2, 2), np.int32)])
def test_a_buffer_that_does_not_fit_is_refused_and_left_alone(session, buffer):
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("y", value_of(buffer))
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    assert not buffer.any()


def test_wrong_or_missing_names_are_refused(session):
    binding = session.io_binding()
    with pytest.raises(RuntimeError):
        binding.bind_cpu_input("z", X)
    binding.bind_output("y")
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


def test_another_device_or_session_is_refused():
    session, other = (whet.InferenceSession(content()) for _ in range(2))
    with pytest.raises(RuntimeError, match="cannot bind memory on cuda"):
        session.io_binding().bind_output("y", "cuda")
    with pytest.raises(ValueError, match="the session that made it"):
        session.run_with_iobinding(other.io_binding())


def test_a_binding_of_onnx_runtimes_own_runs_there_with_a_warning():
    session = whet.InferenceSession(content())
    binding = ort.IOBinding(session)
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    with pytest.warns(RuntimeWarning, match="io_binding"):
        session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), affine()[:1])
