"""Models of a few independent nodes with named dimensions, and random inputs for them."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper, parser

from tests.cli import Arrays, attempt, peer_session, run_library, run_peer
from tests.e2e.onnx_text import compile_model

Shape = Sequence[int | str]
Oracle = Callable[[Arrays], Arrays]


class NodeModel:
    """`nodes` is in ONNX's text form, with ms for com.microsoft. Results named y... are outputs."""

    def __init__(self, nodes: str, opset: int = 23) -> None:
        self.graph = parser.parse_graph(f"g () => () {{ {nodes} }}")
        self.opset = opset
        self.random = np.random.default_rng(14)
        self.drawn: dict[str, tuple[Shape, Any, tuple[int, int] | None]] = {}
        for node in self.graph.node:
            node.domain = node.domain.replace("ms", "com.microsoft")
            results = [name for name in node.output if name.startswith("y")]
            self.graph.output.extend(map(helper.make_empty_tensor_value_info, results))

    def draw(
        self, shape: Sequence[int], kind: Any = np.float32, within: tuple[int, int] | None = None
    ) -> NDArray[Any]:
        """Normal floats, or integers from `within` or else from the whole type."""
        if np.dtype(kind).kind == "f":
            return np.asarray(self.random.standard_normal(shape), kind)
        if kind == np.bool_:
            return np.asarray(self.random.random(shape) < 0.6)
        lowest, highest = within or (np.iinfo(kind).min, np.iinfo(kind).max)
        return np.asarray(self.random.integers(lowest, highest, shape, endpoint=True), kind)

    def inputs(
        self, kind: Any = np.float32, within: tuple[int, int] | None = None, /, **shapes: Shape
    ) -> None:
        """An extent is a number, a name, or a sum of names."""
        code = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
        for name, shape in shapes.items():
            self.graph.input.append(helper.make_tensor_value_info(name, code, list(shape)))
            self.drawn[name] = (shape, kind, within)

    def constants(self, kind: Any = np.float32, /, **values: Any) -> None:
        self.graph.initializer.extend(
            numpy_helper.from_array(np.asarray(value, kind), name) for name, value in values.items()
        )

    def weights(
        self, kind: Any = np.float32, within: tuple[int, int] | None = None, /, **shapes: list[int]
    ) -> None:
        for name, shape in shapes.items():
            self.constants(kind, **{name: self.draw(shape, kind, within)})

    def sample(self, sizes: Mapping[str, int]) -> Arrays:
        def size(extent: int | str) -> int:
            return (
                extent
                if isinstance(extent, int)
                else sum(map(sizes.__getitem__, extent.split("+")))
            )

        return {
            name: self.draw([size(extent) for extent in shape], kind, within)
            for name, (shape, kind, within) in self.drawn.items()
        }

    def save(self, name: str = "model") -> Path:
        domains = {"": self.opset} | {n.domain: 1 for n in self.graph.node if n.domain}
        imports = [helper.make_opsetid(*item) for item in domains.items()]
        path = Path(f"{name}.onnx")
        onnx.save(helper.make_model(self.graph, ir_version=10, opset_imports=imports), path)
        return path

    def check(
        self, *sizes: Mapping[str, int], oracle: Oracle | None = None, tolerance: float = 1e-4
    ) -> None:
        """Compares one build with `oracle`, or else ONNX Runtime, at each of `sizes`."""
        model = self.save()
        library = compile_model(model)
        for case in sizes or [{}]:
            inputs = self.sample(case)
            want = oracle(inputs) if oracle else run_peer(peer_session(model), inputs)
            got = run_library(library, inputs)
            assert got.keys() == want.keys()
            for name, array in want.items():
                assert_agrees(got[name], array, tolerance, f"{name} at {case}")

    def refusal(self) -> str:
        done = attempt("lookup", self.save())
        assert done.returncode == 2, done.stderr
        return done.stderr


def assert_agrees(got: NDArray[Any], want: NDArray[Any], tolerance: float, what: str) -> None:
    """A few quantised values may differ by one step, where they lie on a tie."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape), what
    if want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=what)
        return
    steps = np.abs(got.astype(np.int64) - want)
    assert steps.max(initial=0) <= (want.itemsize == 1), what
    assert np.count_nonzero(steps) <= 1 + want.size // 50, what
