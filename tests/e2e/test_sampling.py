"""Operators that sample, place and reduce elements, against ONNX Runtime."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpy.typing import NDArray

from tests.cli import Arrays, attempt, peer_session, run_library, run_peer
from tests.e2e.onnx_text import compile_model, save_model

PADDINGS = ("zeros", "border", "reflection")


def normal(*shape: int) -> NDArray[Any]:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def model_of(
    inputs: str, nodes: Iterable[str], setup: str = "", opset: int = 22, **weights: Any
) -> Path:
    """Node i gives the output yi. `setup` has nodes that come before them."""
    body = " ".join(f"y{i} = {node}" for i, node in enumerate(nodes))
    arrays = {name: np.array(value) for name, value in weights.items()}
    path = save_model(f"({inputs}) => () {{ {setup} {body} }}", arrays, opset)
    model = onnx.load(path)
    results = [name for node in model.graph.node for name in node.output if name.startswith("y")]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, results))
    onnx.save(model, path)
    return path


def assert_agrees(model: Path, *cases: Arrays) -> None:
    library, session = compile_model(model), peer_session(model)
    for inputs in cases:
        got = run_library(library, inputs)
        for name, want in run_peer(session, inputs).items():
            assert_allclose(got[name], want, 1e-4, 1e-4, err_msg=name, strict=True)


def grid_samples(*modes: str) -> list[str]:
    return [
        f'GridSample<mode="{mode}", padding_mode="{padding}", align_corners={align}>(x, grid)'
        for mode, padding, align in itertools.product(modes, PADDINGS, (0, 1))
    ]


def test_a_grid_samples_an_image_of_any_size_in_every_mode():
    nodes = grid_samples("nearest", "linear", "cubic")
    assert_agrees(
        model_of("float[n, 3, h, w] x, float[n, rows, 11, 2] grid", nodes),
        {"x": normal(2, 3, 5, 7), "grid": 2 * normal(2, 3, 11, 2)},
        {"x": normal(1, 3, 2, 33), "grid": normal(1, 9, 11, 2)},
    )


def test_a_grid_samples_a_volume():
    nodes = grid_samples("nearest", "linear")[::2]
    inputs = {"x": normal(2, 2, 3, 4, 5), "grid": normal(2, 3, 2, 9, 3)}
    assert_agrees(model_of("float[2, 2, 3, 4, 5] x, float[2, 3, 2, 9, 3] grid", nodes), inputs)


def test_no_coordinate_reads_outside_the_image():
    nodes = grid_samples("bilinear", "bicubic", "nearest")[::2]
    library = compile_model(
        model_of("float[1, 1, h, 3] x, float[1, 1, 7, 2] grid", nodes, opset=16)
    )
    far = [np.nan, -np.inf, -3e38, -1e10, 1e10, 3e38, np.inf]
    grid = np.array([[[[x, 0] for x in far]]], np.float32)
    got = run_library(library, {"x": np.array([[[[2, np.inf, 5]]]], np.float32), "grid": grid})
    for zeros, border in (("y0", "y1"), ("y3", "y4")):
        assert_array_equal(got[zeros].ravel(), [np.nan, 0, 0, 0, 0, 0, 0])
        assert np.isnan(got[border].flat[0])
    assert_array_equal(got["y6"], 0)
    assert_array_equal(got["y7"].ravel(), [2, 2, 2, 2, 5, 5, 5])
    for y in run_library(library, {"x": normal(1, 1, 0, 3), "grid": grid}).values():
        assert_array_equal(y, np.zeros((1, 1, 1, 7)))


def test_an_affine_grid_follows_the_size_of_its_image():
    setup = "size = Shape(x) grid = AffineGrid(theta, size)"
    nodes = ["GridSample(x, grid)", "AffineGrid<align_corners=1>(theta, size)"]
    model = model_of("float[n, 2, h, w] x, float[n, 2, 3] theta", nodes, setup)
    assert_agrees(model, {"x": normal(3, 2, 5, 9), "theta": normal(3, 2, 3)})


BOXES = "float[2, 5, h, w] x, float[r, 4] boxes, int64[r] images"


def roi_align(ratio: int, mode: str = "avg", transformation: str = "half_pixel") -> str:
    return f"""RoiAlign<output_height=3, output_width=2, spatial_scale=0.5, sampling_ratio={ratio},
        mode="{mode}", coordinate_transformation_mode="{transformation}">(x, boxes, images)"""


def box_inputs(*boxes: list[float]) -> Arrays:
    return {
        "x": normal(2, 5, 9, 13),
        "boxes": np.array(boxes, np.float32).reshape(-1, 4),
        "images": np.arange(len(boxes)) % 2,
    }


def test_boxes_of_every_size_are_pooled_with_fixed_and_adaptive_sampling():
    nodes = [roi_align(0), roi_align(2), roi_align(0, "max", "output_half_pixel")]
    nodes.append(roi_align(3, "max"))
    inside = ([1.3, 2.1, 20.7, 15.2], [4.1, 4.2, 4.6, 5.3], [7.1, 3.1, 7.1, 3.1])
    beyond = ([-9.3, -7.1, 11.2, 40.3], [-400.3, -500.1, 330.2, 410.7], [60.1, 70.3, 90.2, 80.4])
    model = model_of(BOXES, nodes, opset=16)
    assert_agrees(model, box_inputs(*inside, *beyond), box_inputs(inside[0]))
    assert run_library(model.with_suffix(".so"), box_inputs())["y0"].shape == (0, 5, 3, 2)


def test_a_wild_box_is_safe_and_a_wrong_batch_index_is_an_error():
    library = compile_model(model_of(BOXES, [roi_align(0), roi_align(2)]))
    inputs = box_inputs([-1e30, -1e30, 1e30, 1e30], [np.nan] * 4, [0, 0, np.inf, np.inf])
    for y in run_library(library, inputs).values():
        assert_allclose(y, 0, atol=1e-30)
    inputs = box_inputs([1, 1, 5, 5]) | {"images": np.array([2])}
    with pytest.raises(RuntimeError, match="index"):
        run_library(library, inputs)


def test_a_deformable_convolution_has_groups_of_weights_and_of_offsets():
    nodes = [
        """DeformConv<group=2, offset_group=3, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 2]>
           (x, w, offsets, b, mask)"""
    ]
    inputs = "float[n, 6, 7, 8] x, float[n, 36, 3, 8] offsets, float[n, 18, 3, 8] mask"
    assert_agrees(
        model_of(inputs, nodes, w=normal(4, 3, 3, 2), b=normal(4)),
        {"x": normal(2, 6, 7, 8), "offsets": 2 * normal(2, 36, 3, 8), "mask": normal(2, 18, 3, 8)},
    )


@pytest.mark.parametrize(
    ("attributes", "blocks"),
    [
        ("strides=[3, 2]", 15),
        ("strides=[2, 1], pads=[1, 0, 2, 1]", 66),
        ("strides=[2, 3], dilations=[2, 4]", 9),
        ("strides=[5, 4], dilations=[2, 3]", 4),
    ],
)
def test_columns_are_added_into_an_image(attributes, blocks):
    nodes = [f"Col2Im<{attributes}>(x, image, block)"]
    model = model_of(f"float[n, 12, {blocks}] x", nodes, image=[10, 11], block=[3, 2])
    assert_agrees(model, {"x": normal(2, 12, blocks)})


def test_columns_fill_an_image_whose_size_is_free():
    nodes = ["Col2Im<strides=[2, 2]>(x, image, block)"]
    inputs = "float[1, 9, blocks] x, float[h, w] like"
    model = model_of(inputs, nodes, "image = Shape(like)", block=[3, 3])
    assert_agrees(model, {"x": normal(1, 9, 12), "like": normal(7, 10)})


def test_unpooling_puts_maxima_back_where_they_were():
    setup = "best, at = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x) size = Shape(x)"
    unpool = "MaxUnpool<kernel_shape=[2, 2], strides=[2, 2]>"
    model = model_of("float[2, 3, h, w] x", [f"{unpool}(best, at, size)"], setup)
    assert_agrees(model, {"x": normal(2, 3, 5, 7)})
    model = model_of("float[2, 3, 4, 6] x", [f"{unpool}(best, at)"], setup)
    assert_agrees(model, {"x": normal(2, 3, 4, 6)})


def test_elements_are_placed_at_any_size():
    nodes = [
        "EyeLike<k=-1, dtype=7>(x)",
        "CenterCropPad(x, size)",
        "OneHot<axis=0>(hot, depth, values)",
        "ReverseSequence<time_axis=1, batch_axis=0>(x, lengths)",
    ]
    weights = {"size": [4, 5], "depth": np.float32(3.5), "values": np.float32([-1, 7])}
    model = model_of("float[a, b] x, int64[a] lengths, int64[c, 2] hot", nodes, **weights)
    hot = np.array([[0, 2], [-1, -3], [3, -4]])
    assert_agrees(
        model,
        {"x": normal(3, 8), "lengths": np.array([8, 1, 5]), "hot": hot},
        {"x": normal(7, 2), "lengths": np.arange(7) % 3, "hot": hot[:1]},
    )
    for length in (-1, 9):
        inputs = {"x": normal(1, 8), "lengths": np.array([length]), "hot": hot}
        with pytest.raises(RuntimeError, match="index"):
            run_library(model.with_suffix(".so"), inputs)


def test_norms_and_reductions_take_any_size():
    nodes = [
        *(f"Reduce{kind}(x, axes)" for kind in ("L1", "LogSumExp", "SumSquare")),
        "Hardmax<axis=1>(x)",
        "LpNormalization<axis=1>(x)",
        "MeanVarianceNormalization(x)",
        "LpPool<kernel_shape=[2, 3], strides=[2, 1], pads=[1, 0, 0, 1], p=3>(x)",
    ]
    model = model_of("float[n, 3, h, w] x", nodes, axes=[1, -1])
    assert_agrees(model, {"x": normal(2, 3, 5, 19)}, {"x": normal(1, 3, 4, 2)})


def test_hardmax_flattens_before_opset_13_and_takes_the_first_of_equals():
    x = np.round(normal(3, 4, 5))
    assert_agrees(model_of("float[3, 4, 5] x", ["Hardmax(x)"], opset=11), {"x": x})


def test_a_reduction_of_nothing_gives_its_identity():
    identities = {"Sum": 0, "L1": 0, "L2": 0, "SumSquare": 0, "Prod": 1, "Mean": np.nan}
    identities |= {"Min": np.inf, "Max": -np.inf, "LogSum": -np.inf, "LogSumExp": -np.inf}
    nodes = [f"Reduce{kind}<keepdims=0>(x, axes)" for kind in identities]
    library = compile_model(model_of("float[3, n, 17] x", nodes, axes=[1]))
    got = run_library(library, {"x": normal(3, 0, 17)})
    for i, (kind, identity) in enumerate(identities.items()):
        assert_array_equal(got[f"y{i}"], np.full((3, 17), identity), kind)
    library = compile_model(model_of("float[3, n] x", ["ArgMax<axis=1>(x)"]))
    with pytest.raises(RuntimeError, match="at least 1"):
        run_library(library, {"x": normal(3, 0)})


def test_either_of_two_free_sizes_may_broadcast():
    nodes = ["Div(x, z)", "Mean(x, z, x)", "Mul(z, x)", "Where(less, x, z)"]
    model = model_of("float[a, 3] x, float[b, 1] z", nodes, "less = Less(x, z)")
    sizes = [(1, 5), (5, 1), (4, 4), (0, 1)]
    assert_agrees(model, *({"x": normal(a, 3), "z": normal(b, 1)} for a, b in sizes))
    with pytest.raises(RuntimeError, match="must be"):
        run_library(model.with_suffix(".so"), {"x": normal(2, 3), "z": normal(3, 1)})


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("GridSample(x, x)", "instead of [1, 2, 3, 2]"),
        ('GridSample<mode="area">(x, grid)', "cannot be 'area'"),
        ("RoiAlign<output_height=0>(x, x, pair)", "output_height cannot be 0"),
        ("AffineGrid(x, pair)", "4 or 5 elements"),
        ("ReverseSequence<time_axis=1>(x, pair)", "one of time_axis and batch_axis"),
        ("BitShift(pair, pair)", "direction must be"),
        ("BitwiseNot(x)", "instead of an integer"),
        ("LpNormalization<p=3>(x)", "p must be 1 or 2"),
    ],
)
def test_a_malformed_node_is_refused_with_its_cause(node, message):
    model = model_of("float[1, 2, 3, 4] x, float[1, 3, 3, 2] grid", [node], pair=[2, 2])
    done = attempt("compile", model, "-o", "m.so")
    assert done.returncode == 2
    assert message in done.stderr
