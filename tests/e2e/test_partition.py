"""Which nodes Whet takes as a plug-in. ONNX Runtime shows what each piece has to compute."""

import functools
import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import whet
from tests.cli import attempt, peer_session
from tests.e2e.onnx_text import compile_model

HEADER = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3, "com.microsoft": 1]> graph'
RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.standard_normal(shape, dtype=np.float32)


class Split:
    """A model in text form, partitioned. Keywords are its constants; `w` is a 4x4 matrix.

    Nodes go by the names of their first outputs.
    """

    def __init__(self, text, metadata=None, **constants):
        model = onnx.parser.parse_model(f"{HEADER} {text}")
        for name, value in ({"w": noise(4, 4)} | constants).items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        onnx.helper.set_model_props(model, metadata or {})
        self.model = onnx.shape_inference.infer_shapes(model)
        onnx.save(self.model, "model.onnx")
        self.answer = partition("model.onnx")
        names = [node.output[0] for node in model.graph.node]
        self.pieces = [[names[i] for i in piece["nodes"]] for piece in self.answer["pieces"]]
        self.left = {node["name"]: node for node in self.answer["left"]}
        assert sorted(sum(self.pieces, list(self.left))) == sorted(names)
        self.libraries = {}

    def library(self, number):
        if number not in self.libraries:
            piece = self.answer["pieces"][number]
            path = Path(f"piece{number}.onnx")
            path.write_bytes(bytes.fromhex(piece["model"]))
            flags = [f"--dim={dim}" for dim in piece["dims"]]
            self.libraries[number] = whet.load(compile_model(path, *flags))
        return self.libraries[number]

    def agree(self, **inputs):
        """Each piece gives what ONNX Runtime does for the same values."""
        opened = onnx.ModelProto()
        opened.CopyFrom(self.model)
        ends = {name for p in self.answer["pieces"] for name in p["inputs"] + p["outputs"]}
        ends -= {output.name for output in opened.graph.output} | set(inputs)
        opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(ends))
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        peer = onnxruntime.InferenceSession(opened.SerializeToString(), options)
        names = [output.name for output in peer.get_outputs()]
        values = inputs | dict(zip(names, peer.run(names, inputs), strict=True))
        for number, piece in enumerate(self.answer["pieces"]):
            feeds = {name: values[name] for name in piece["inputs"]}
            for name, (sizes, position) in piece["size_inputs"].items():
                feeds[name] = np.empty((0, values[sizes].flat[position]), np.int64)
            results = self.library(number).run(piece["outputs"], feeds)
            for name, result in zip(piece["outputs"], results, strict=True):
                np.testing.assert_allclose(result, values[name], 1e-4, 1e-4, strict=True)

    def inputs(self, number):
        """The shapes that the piece declares."""
        model = onnx.load_from_string(bytes.fromhex(self.answer["pieces"][number]["model"]))
        return {
            value.name: [d.dim_param or d.dim_value for d in value.type.tensor_type.shape.dim]
            for value in model.graph.input
        }


def partition(path):
    done = attempt("internal-partition", path)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@functools.cache
def whet_devices():
    onnxruntime.register_execution_provider_library(__name__, whet.get_library_path())
    return [d for d in onnxruntime.get_ep_devices() if d.ep_name == whet.get_ep_name()][:1]


def through_plugin(path):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_provider_for_devices(whet_devices(), {})
    session = onnxruntime.InferenceSession(path, options, enable_fallback=0)
    used = [part.ep_name for part in session.get_provider_graph_assignment_info()]
    assert whet.get_ep_name() in used
    return session


def test_a_model_that_imports_is_one_piece_however_small():
    split = Split(
        """(float[n, 4] x, string[1] unused, float[2, 2] m) => (float[n, 4] y) {
            y = Neg(x)
            dead = Det(m)
        }"""
    )
    assert split.pieces == [["y", "dead"]]
    assert split.inputs(0) == {"x": ["n", 4]}
    split.agree(x=noise(3, 4), unused=np.array(["a"]), m=noise(2, 2))


def test_a_path_around_a_foreign_operator_makes_no_cycle():
    split = Split(
        """(float[n, 4, 4] x) => (float[n, 4, 4] y) {
            a = MatMul(x, w)
            det = Det(a)
            beside = MatMul(a, w)
            scale = Unsqueeze(det, axes)
            scaled = Mul(beside, scale)
            y = MatMul(scaled, w)
        }""",
        axes=[1, 2],
    )
    assert split.pieces == [["a", "beside"], ["scale", "scaled", "y"]]
    assert split.left["det"] | {"node": 0} == {
        **{"node": 0, "name": "det", "operator": "Det", "reason": "Whet lacks this operator"},
        **{"refused": True, "lacks": True},
    }
    assert split.inputs(1)["beside"] == ["n", 4, 4]
    split.agree(x=noise(3, 4, 4))


def test_what_a_subgraph_captures_counts_as_read():
    split = Split(
        """(float[4, 4] x, bool c) => (float[4, 4] y) {
            a = MatMul(x, w)
            chosen = If(c) <
                then_branch = g () => (float t) { t = Det(a) },
                else_branch = g () => (float e) { e = ReduceMax<keepdims = 0>(x) }
            >
            b = Mul(a, chosen)
            y = MatMul(b, w)
        }"""
    )
    assert split.pieces == [["a"], ["b", "y"]]
    assert split.left["chosen"]["lacks"]
    split.agree(x=noise(4, 4), c=np.array(True))


def test_types_attributes_and_axes_that_whet_refuses_are_all_found():
    split = Split(
        """(float[3, 4] x, int64[1] axes, bool training) => (float[3, 4] y, string[3, 4] text)
           <float[?, ?] d> {
            a = MatMul(x, w)
            b, mask = Dropout(a, half, training)
            c = MatMul(b, w)
            d = ReduceSum(c, axes)
            e = Add(c, d)
            y = MatMul(e, w)
            text = Cast<to = 8>(y)
        }""",
        half=np.float32(0.5),
    )
    assert split.pieces == [["a"], ["c"], ["e", "y"]]
    assert "training" in split.left["b"]["reason"]
    assert split.left["d"]["reason"].startswith("an axis must be known when compiling")
    assert "string" in split.left["text"]["reason"]
    assert [node["lacks"] for node in split.left.values()] == [False, False, True]
    split.agree(x=noise(3, 4), axes=np.array([1]), training=np.array(False))


def test_pieces_too_small_to_pay_stay_behind_unless_all_is_wanted():
    text = """(float[n, 4, 4] x) => (float[n] y, float[n, 4, 4] z) {
        a = Relu(x)
        det = Det(a)
        y = Neg(det)
        z = MatMul(x, w)
    }"""
    split = Split(text)
    assert split.pieces == [["z"]]
    assert not split.left["a"]["refused"]
    assert Split(text, {"whet.take_all": "1"}).pieces == [["a", "z"], ["y"]]


def test_stale_numbers_and_names_in_declarations_are_only_hints():
    split = Split(
        """(float[n, 4, 4] x, float[m, 4] other) => (float[] y, float[] z)
           <float[1] det, float[m] traces> {
            det = Det(x)
            traces = Det(x)
            column = Unsqueeze(det, one)
            wide = Mul(column, row)
            y = MatMul(wide, w)
            sum = ReduceSum(traces)
            scaled = Mul(other, sum)
            z = MatMul(scaled, w)
        }""",
        one=[1],
        row=noise(4),
    )
    assert "det_dim0=0..@1" in split.answer["pieces"][0]["dims"]
    split.agree(x=noise(3, 4, 4), other=noise(5, 4))


def test_shape_arithmetic_stays_known_across_a_cut():
    split = Split(
        """(float[b, s, 4] x) => (float[] y) <float[] inverse> {
            shape = Shape<end = 2>(x)
            target = Concat<axis = 0>(shape, heads)
            a = MatMul(x, w)
            first = Reshape(a, target)
            inverse = com.microsoft.Inverse(first)
            back = Shape(x)
            flat = Reshape(inverse, back)
            c = MatMul(flat, w)
            y = Reshape(c, target)
        }""",
        heads=[2, 2],
    )
    assert split.pieces == [["shape", "target", "a", "first"], ["back", "flat", "c", "y"]]
    assert [list(output.shape) for output in split.library(1).get_outputs()] == [["b", "s", 2, 2]]
    split.agree(x=noise(2, 3, 4))


def test_dequantisation_goes_with_the_product_that_reads_it():
    split = Split(
        """(uint8[4, 4] x) => (float[4, 4] y) {
            weights = DequantizeLinear(q, scale)
            real = DequantizeLinear(x, scale)
            a = MatMul(real, w)
            det = Det(a)
            b = Mul(a, det)
            y = MatMul(b, weights)
        }""",
        q=np.arange(16, dtype=np.int8).reshape(4, 4),
        scale=np.float32(0.01),
    )
    assert split.pieces == [["real", "a"], ["weights", "b", "y"]]


def test_a_pipeline_between_classical_operators_is_one_piece():
    split = Split(
        """(float[n, 4] x) => (string[n] label) <float[] scaled> {
            scaled = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(x)
            scores = MatMul(scaled, w)
            best = ArgMax<axis = 1, keepdims = 0>(scores)
            label = ai.onnx.ml.LabelEncoder<keys_int64s = [0], values_strings = ["a"]>(best)
        }"""
    )
    assert split.pieces == [["scores", "best"]]
    assert split.inputs(0) == {"scaled": ["n", 4]}
    split.agree(x=noise(5, 4))


def test_an_input_without_a_rank_is_taken_from_where_it_has_one():
    split = Split(
        """(float[] x, float[] image) => (float[] y, float[] z) {
            a = Relu(x)
            flat = Reshape(a, shape)
            y = MatMul(flat, w)
            z = Conv(image, kernel)
        }""",
        shape=[-1, 4],
        kernel=noise(2, 3, 1),
    )
    assert split.pieces == [["y", "z"]]
    split.agree(x=noise(2, 2, 4), image=noise(1, 3, 5))


def test_no_sequence_crosses_a_cut():
    links = " ".join(f"s{i + 1} = SequenceInsert(s{i}, a)" for i in range(20))
    split = Split(
        f"""(float[4, 4] x) => (seq(float[4, 4]) s20, float[] y) {{
            a = MatMul(x, w)
            s0 = SequenceEmpty()
            {links}
            inner = SequenceConstruct(a, a)
            y = ConcatFromSequence<axis = 0>(inner)
        }}"""
    )
    assert split.pieces == [["a", "inner", "y"]]
    split.agree(x=noise(4, 4))


def test_an_initializer_that_may_be_overridden_is_an_input():
    split = Split("(float[2, 4] x, float[4, 4] w) => (float[2, 4] y) { y = MatMul(x, w) }")
    assert split.answer["pieces"][0]["inputs"] == ["x", "w"]
    split.agree(x=noise(2, 4), w=noise(4, 4))


def squeeze_if(condition):
    return f"""
        length = Shape<start = 2>(x)
        single = Equal(length, one)
        chosen = If({condition}) <
            then_branch = g () => (float[] t) {{ t = Squeeze(x, two) }},
            else_branch = g () => (float[] e) {{ e = Identity(x) }}
        >
    """


def beside_a_foreign_node(inputs, nodes, **constants):
    head = f"({inputs}, float[2, 2] square) => (float[] y, float det)"
    return Split(f"{head} {{ det = Det(square) {nodes} }}", {"whet.take_all": "1"}, **constants)


def test_a_branch_whose_arms_differ_in_rank_is_taken_only_if_one_cannot_run():
    def left(last):
        nodes = f"{squeeze_if('single')} y = {last}"
        return beside_a_foreign_node("float[3, 4, n] x", nodes, one=[1], two=[2]).left

    assert list(left("Gemm(chosen, w)")) == ["det"]
    assert "rank" in left("Neg(chosen)")["chosen"]["reason"]


def test_a_squeeze_of_a_free_axis_is_taken_only_if_a_size_of_1_would_run():
    def pieces(rest):
        nodes = f"a = MatMul(x, w) b = Squeeze(a) {rest}"
        return beside_a_foreign_node("float[n, 4] x", nodes).pieces

    assert pieces("y = Neg(b)") == [["a", "b", "y"]]
    assert pieces("c = Transpose(b) y = MatMul(w, c)") == [["a"]]


ADDING_LOOP = """
    y = Loop(n, "", zero) <body = g (int64 i, bool c, float[] t) => (bool d, float[] u) {
        d = Identity(c)
        u = Add(t, x)
    }>
"""


@pytest.mark.parametrize("count", ["Identity(given)", "Size(x)"])
def test_a_loop_that_changes_a_rank_in_its_first_turn_may_take_none(count):
    nodes = f"n = {count} {ADDING_LOOP}"
    split = beside_a_foreign_node("float[length] x, int64 given", nodes, zero=np.float32(0))
    assert "rank" in split.left["y"]["reason"]


@pytest.mark.parametrize(
    "nodes",
    [
        f"{squeeze_if('single')} y = Neg(chosen)",
        "b = Squeeze(x) y = Transpose(b)",
        f"n = Size(x) {ADDING_LOOP}",
    ],
    ids=["If", "Squeeze", "Loop"],
)
def test_a_whole_model_whose_ranks_follow_its_shapes_is_one_piece(nodes):
    text = f"(float[3, 4, k] x) => (float[] y) {{ {nodes} }}"
    assert not Split(text, one=[1], two=[2], zero=np.float32(0)).left
    plugged = through_plugin("model.onnx")
    for length in (5, 1, 0, 5):
        feed = {"x": noise(3, 4, length)}
        want = peer_session("model.onnx").run(None, feed)[0]
        np.testing.assert_allclose(plugged.run(None, feed)[0], want, 1e-5, strict=True)


def test_ranks_that_follow_values_are_taken_only_without_a_fallback():
    nodes = f"{squeeze_if('flag')} y = Neg(chosen)"
    text = f"(float[3, 4, n] x, bool flag) => (float[3, 4, n] y) {{ {nodes} }}"
    assert "rank" in Split(text, one=[1], two=[2]).left["chosen"]["reason"]
    split = Split(text, {"whet.take_all": "1"}, one=[1], two=[2])
    assert not split.left
    split.agree(x=noise(3, 4, 5), flag=np.array(False))


@pytest.mark.parametrize(
    ("node", "taken"),
    [
        ("RandomNormalLike(x)", True),
        ("RandomNormalLike<seed = 1.0>(x)", False),
        ('MaxPool<kernel_shape = [1], strides = [2], auto_pad = "SAME_UPPER">(x)', True),
        ('MaxPool<kernel_shape = [1], strides = [4], auto_pad = "SAME_UPPER">(x)', False),
        ('MaxPool<kernel_shape = [2], dilations = [2], auto_pad = "SAME_LOWER">(x)', False),
        ('ConvTranspose<strides = [2], auto_pad = "SAME_UPPER">(x, kernel)', False),
        ("NonZero(scalar)", False),
    ],
)
def test_what_would_change_a_programs_answers_stays_behind(node, taken):
    kind = "int64" if "NonZero" in node else "float"
    text = f"(float[1, 1, n] x, float scalar) => ({kind}[] y) {{ y = {node} }}"
    assert bool(Split(text, kernel=noise(1, 1, 1)).pieces) == taken


def test_a_piece_names_only_the_external_data_that_it_uses():
    split = Split(
        """(float[4, 4] x) => (float[4, 4] y) {
            a = MatMul(x, w)
            det = Det(a)
            b = Mul(a, det)
            y = MatMul(b, v)
        }""",
        v=noise(4, 4),
    )
    external = {"all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(split.model, "external.onnx", save_as_external_data=True, **external)
    assert [piece["data"] for piece in partition("external.onnx")["pieces"]] == [["w"], ["v"]]


def test_a_graph_with_many_refused_nodes_keeps_a_bounded_number_of_pieces():
    link = "a{0} = MatMul(t{0}, w) t{1}, m{0} = Dropout(a{0}, half, training)"
    links = " ".join(link.format(i, i + 1) for i in range(300))
    split = Split(
        f"(float[n, 4] t0, bool training) => (float[n, 4] t300) {{ {links} }}",
        half=np.float32(0.5),
    )
    assert len(split.pieces) == 64
    assert sum(node["refused"] for node in split.left.values()) == 300


@pytest.mark.parametrize("foreign", ["Det(x)", "ReduceMax<keepdims = 0>(x, axes)"])
def test_many_results_of_the_runtime_that_broadcast_are_spread_over_pieces(foreign):
    links = " ".join(f"d{i} = {foreign} t{i + 1} = Add(t{i}, d{i})" for i in range(320))
    declared = ", ".join(f"float[?] d{i}" for i in range(320))
    head = "(float[n, 4, 4] x, int64[2] axes, float[n] t0) => (float[n] t320)"
    split = Split(f"{head} <{declared}> {{ {links} }}")
    assert [len(piece) for piece in split.pieces] == [16] * 20
    del split.answer["pieces"][1:-1]
    split.agree(x=noise(3, 4, 4), axes=np.array([1, 2]), t0=noise(3))


def test_a_file_that_is_no_graph_is_an_error():
    model = onnx.parser.parse_model(f"{HEADER} (float x) => (float y) {{ y = Add(x, y) }}")
    onnx.save(model, "cycle.onnx")
    done = attempt("internal-partition", "cycle.onnx")
    assert done.returncode == 2
    assert "depends on itself" in done.stderr
