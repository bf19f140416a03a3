"""ONNX Runtime's IOBinding, for a session that Whet runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from whet._errors import InvalidArgument, listed
from whet._session import runtime
from whet._session.engine import Engine
from whet._session.values import array_at, dtype_of, is_ort_value, to_ort_value, view_of

if TYPE_CHECKING:
    from whet._tensors import Array


class BindingError(InvalidArgument, RuntimeError):
    """ONNX Runtime raises RuntimeError for all that is wrong with a binding."""


def _check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise BindingError(f"the session runs on the CPU, and cannot bind memory on {device_type}")


class IOBinding:
    """Inputs are read in place at each run, and outputs are written in place."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._input_names = [info.name for info in (*engine.inputs, *engine.initializers)]
        self._output_names = [info.name for info in engine.outputs]
        self._inputs: dict[str, Any] = {}
        # In the order of binding. None where the run allocates.
        self._buffers: dict[str, Array | None] = {}
        # OrtValues that were bound or given out. Programs keep their addresses, so they live on.
        self._values: dict[str, Any] = {}
        self._results: dict[str, Array] = {}
        # The buffers that a run may write to. None after a change of what is bound.
        self._direct: dict[str, Array] | None = None

    @property
    def _iobinding(self) -> IOBinding:
        """Optimum reads the outputs through this."""
        return self

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._input_names:
            names = listed(self._input_names)
            raise BindingError(f"the model has no input {name!r}; it has {names}")
        if isinstance(arr_on_cpu, np.ndarray) and not arr_on_cpu.flags.c_contiguous:
            arr_on_cpu = arr_on_cpu.copy()  # As in ONNX Runtime, later changes do not count.
        self._inputs[name] = view_of(arr_on_cpu) if is_ort_value(arr_on_cpu) else arr_on_cpu
        self._direct = None

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _check_device(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, shape, dtype_of(element_type)))

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_device(device_type)
        if buffer_ptr is None:
            self._bind_buffer(name, None)
        elif element_type is None or shape is None:
            raise BindingError("a buffer needs its element_type and shape")
        else:
            self._bind_buffer(name, array_at(buffer_ptr, shape, dtype_of(element_type)))

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        self._bind_buffer(name, view_of(ortvalue))
        self._values[name] = ortvalue

    def get_outputs(self) -> list[Any]:
        """OrtValues, in the order in which the outputs were bound."""
        return [self._value_of(name, array) for name, array in self._outputs().items()]

    def get_outputs_as_ortvaluevector(self) -> Any:
        vector = runtime.module().capi._pybind_state.OrtValueVector()
        for value in self.get_outputs():
            vector.push_back(value._get_c_value())
        return vector

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [array.copy() for array in self._outputs().values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        for each in (self._buffers, self._values, self._results):
            each.clear()
        self._direct = None

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for on a CPU."""

    def synchronize_outputs(self) -> None:
        """There is nothing to wait for on a CPU."""

    def _bind_buffer(self, name: str, buffer: Array | None) -> None:
        if name not in self._output_names:
            names = listed(self._output_names)
            raise BindingError(f"the model has no output {name!r}; it has {names}")
        self._buffers[name] = buffer
        self._values.pop(name, None)
        self._results.pop(name, None)
        self._direct = None

    def _outputs(self) -> dict[str, Array]:
        outputs = {name: self._results.get(name, it) for name, it in self._buffers.items()}
        if missing := [name for name, array in outputs.items() if array is None]:
            raise BindingError(f"output {listed(missing)} has no value before a run")
        return outputs  # type: ignore[return-value]

    def _value_of(self, name: str, array: Array) -> Any:
        if name not in self._values:
            if array is self._buffers[name] and runtime.module():  # The caller's memory.
                self._values[name] = runtime.module().OrtValue.ortvalue_from_numpy(array)
            else:
                self._values[name] = to_ort_value(array)
                self._results[name] = view_of(self._values[name])
        return self._values[name]

    def _keep(self, name: str, result: Array) -> None:
        """An OrtValue that was given out shows each later result that has its shape."""
        if name in self._values and self._results[name].shape == result.shape:
            self._results[name][...] = result
        else:
            self._values.pop(name, None)
            self._results[name] = result

    def _unshared_buffers(self) -> dict[str, Array]:
        """A state may be bound as both input and output, but a run must not write what it reads."""
        taken = [value for value in self._inputs.values() if isinstance(value, np.ndarray)]
        direct = {}
        for name, buffer in self._buffers.items():
            if buffer is not None and not any(np.may_share_memory(buffer, it) for it in taken):
                direct[name] = buffer
                taken.append(buffer)
        return direct

    def _run(self, run_options: Any) -> None:
        if not self._buffers:
            raise BindingError("no output is bound")
        if self._direct is None:
            self._direct = self._unshared_buffers()
        try:
            results = self._engine.run(list(self._buffers), self._inputs, run_options, self._direct)
        except Exception as error:
            raise BindingError(str(error)) from error
        for (name, buffer), result in zip(self._buffers.items(), results, strict=True):
            if buffer is None:
                self._keep(name, result)
            elif result is buffer:
                continue
            elif (buffer.shape, buffer.dtype) != (result.shape, result.dtype):
                raise BindingError(
                    f"output {name!r} is {result.dtype}{list(result.shape)}, "
                    f"but its buffer is {buffer.dtype}{list(buffer.shape)}"
                )
            else:
                buffer[...] = result
