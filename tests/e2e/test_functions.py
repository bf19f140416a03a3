"""A model's own functions, its sparse tensors, and what is said of operators that Whet lacks."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.cli import PROGRAM, attempt
from tests.e2e.agreement import check, noise
from tests.e2e.onnx_text import save_model
from whet import load

HEADER = '<ir_version: 10, opset_import: ["": 21, "own": 1]> graph '
OWN = '<domain: "own", opset_import: ["": 21, "own": 1]>'


def save_text(text: str) -> Path:
    onnx.save(onnx.parser.parse_model(HEADER + text), "model.onnx")
    return Path("model.onnx")


def refusal(path: Path) -> str:
    done = attempt("compile", path, "-o", "model.so")
    assert done.returncode == 2, done.stderr
    return done.stderr


def test_functions_nest_and_take_attributes_defaults_and_overloads():
    path = save_text(f"""(float[n] x, bool a) => (float[n] y, float[n] z, float[n] w) {{
      t = own.Leak<slope = 0.5>(x)
      y, z = own.Both<steep = 3.0>(t, a)
      w = own.Leak:other(y)
    }}
    {OWN} Leak<slope: float = 0.25>(x) => (y) {{ y = LeakyRelu<alpha: float = @slope>(x) }}
    <domain: "own", overload: "other", opset_import: ["": 21]> Leak(x) => (y) {{ y = Abs(x) }}
    {OWN} Both<steep>(x, a) => (z, y) {{
      t = own.Leak(x)
      z = Neg(t)
      y = If(a) <then_branch = g () => (float[n] r) {{ r = own.Leak<slope: float = @steep>(t) }},
                 else_branch = g () => (float[n] r) {{ r = Exp(x) }}>
    }}""")
    check(path, *({"x": noise(9), "a": np.array(flag)} for flag in (False, True)))


def test_recursion_and_exponential_expansion_are_refused():
    graph = "(float[2] x) => (float[2] y) { y = own.F0(x) }"
    circle = [f"{OWN} F{i}(x) => (y) {{ y = own.F{1 - i}(x) }}" for i in range(2)]
    assert "calls itself" in refusal(save_text(graph + "\n".join(circle)))
    doubling = [
        f"{OWN} F{i}(x) => (y) {{ t = own.F{i + 1}(x) y = own.F{i + 1}(t) }}" for i in range(50)
    ]
    assert "expand to more than" in refusal(save_text(graph + "\n".join(doubling)))


def test_sparse_initializers_become_dense():
    path = save_model("(float[2, 3] x) => (float[2, 3] y) { y = Sum(x, a, b) }", {})
    model = onnx.load(path)
    for name, indices in (("a", [1, 5]), ("b", [[0, 2], [1, 0]])):
        values = numpy_helper.from_array(np.array([7, 9], np.float32), name)
        places = numpy_helper.from_array(np.array(indices))
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 3]))
    onnx.save(model, path)
    check(path, {"x": noise(2, 3)})


@pytest.mark.parametrize(
    "names",
    [("a,b", "a"), ("it's $HOME", "`*` !x"), ("-dash", "n" * 300), ("größe", "line\nbreak\x1b")],
)
def test_the_suggested_cut_works_when_pasted(names):
    """One operator is unknown inside a branch, and one reads what a third has given."""
    declare = helper.make_tensor_value_info
    arms = {
        arm: helper.make_graph(
            [helper.make_node(op, [names[1]], ["r"])], arm, [], [declare("r", 1, None)]
        )
        for arm, op in (("then_branch", "Inner"), ("else_branch", "Neg"))
    }
    nodes = [
        helper.make_node("Relu", ["x"], [names[0]]),
        helper.make_node("Exp", ["x"], [names[1]]),
        helper.make_node("If", ["flag"], ["chosen"], **arms),
        helper.make_node("Abs", ["chosen"], ["late"]),
        helper.make_node("Outer", [names[0]], ["early"]),
        helper.make_node("Last", ["early", "late"], ["y"]),
    ]
    inputs = [declare("x", 1, [3]), declare("flag", 9, [])]
    graph = helper.make_graph(nodes, "g", inputs, [declare("y", 1, None)])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), "model.onnx")
    message = refusal(Path("model.onnx"))
    assert all(op in message for op in ("Inner", "Outer", "Last"))
    flag = message[message.index("--outputs") :].splitlines()[0]
    subprocess.run(["bash", "-c", f"'{PROGRAM}' compile model.onnx -o model.so {flag}"], check=True)
    assert [port.name for port in load("model.so").get_outputs()] == list(names)
