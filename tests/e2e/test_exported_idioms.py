"""The ways in which PyTorch's exporters write common layers, with free sizes."""

import numpy as np
import pytest

from tests.e2e.agreement import assert_agrees, check, compiled, noise
from tests.e2e.onnx_text import save_model
from whet import InvalidArgument


def integers(**values):
    return {name: np.array(value, np.int64) for name, value in values.items()}


def test_an_axis_that_is_padded_to_a_multiple_can_be_cut_into_windows():
    path = save_model(
        """(float[n] x) => (float[] windows, float[] pairs) {
            size = Shape(x)
            over = Mod(size, seven)
            short = Sub(seven, over)
            missing = Mod(short, seven)
            pads = Concat<axis = 0>(zero, missing)
            padded = Pad(x, pads)
            windows = Reshape(padded, by_seven)
            odd = Mod(size, two)
            even_pads = Concat<axis = 0>(odd, zero)
            even = Pad<mode = "edge">(x, even_pads)
            pairs = Reshape(even, by_two)
        }""",
        integers(zero=[0], two=[2], seven=[7], by_seven=[-1, 7], by_two=[-1, 2]),
    )
    model = check(path, *({"x": noise(n)} for n in (1, 6, 7, 8, 14, 30)))
    assert [output.shape[0] for output in model.get_outputs()] == ["(n + 6) / 7", "(n + 1) / 2"]


def test_a_computed_size_that_a_window_has_slid_along_is_not_a_zero_to_reshape():
    path = save_model(
        """(float[1, 2, n] x, int64[1] end) => (float[] y, float[] pooled) {
            cut = Slice(x, zero, end, two)
            pooled = MaxPool<kernel_shape = [3], pads = [1, 1], strides = [2]>(cut)
            length = Shape<start = 2>(pooled)
            target = Concat<axis = 0>(rest, length)
            y = Reshape(pooled, target)
        }""",
        integers(zero=[0], two=[2], rest=[-1]),
    )
    model = check(path, *({"x": noise(1, 2, 9), **integers(end=[end])} for end in (1, 4, 9)))
    assert model.get_outputs()[0].shape[0] == 2


def test_a_reshape_may_join_axes_whose_product_is_a_long_formula():
    path = save_model(
        """(float[a, b, c] x) => (float[] flat, float[] y) {
            size = Shape(x)
            over = Mod(size, five)
            third = Div(size, three)
            pads = Concat<axis = 0>(over, third)
            padded = Pad(x, pads)
            flat = Reshape(padded, rest)
            negated = Neg(flat)
            padded_size = Shape(padded)
            y = Reshape(negated, padded_size)
        }""",
        integers(three=[3], five=[5], rest=[-1]),
    )
    check(path, {"x": noise(1, 1, 1)}, {"x": noise(4, 5, 7)}, {"x": noise(9, 3, 2)})


def test_a_free_size_can_be_halved_with_its_corners_aligned():
    path = save_model(
        """(float[1, 2, h, w] x) => (float[] y) {
            y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , by)
        }""",
        {"by": np.array([1, 1, 0.5, 1.5], np.float32)},
    )
    check(path, *({"x": noise(1, 2, h, w)} for h, w in ((2, 1), (8, 6), (9, 7))))


def test_a_mask_for_windows_of_seven_by_seven_leaves_one_lane_over():
    path = save_model(
        """(float[n, 49] x, float[b, n, 4, 49, 49] scores) => (float[] y) {
            rows = Unsqueeze(x, one)
            columns = Unsqueeze(x, two)
            apart = Sub(rows, columns)
            zero = Constant<value_float = 0.0>()
            low = Constant<value_float = -100.0>()
            same = Equal(apart, zero)
            other = Not(same)
            masked = Where(other, low, apart)
            mask = Where(same, zero, masked)
            for_heads = Unsqueeze(mask, one)
            y = Add(scores, for_heads)
        }""",
        integers(one=[1], two=[2]),
    )
    check(path, {"x": noise(3, 49).round(), "scores": noise(2, 3, 4, 49, 49)})


def test_a_closed_range_may_broadcast_against_a_long_formula():
    path = save_model(
        """(float[b, h, w] x, float[m, 1] z) => (float[] y) {
            size = Shape<start = 1>(x)
            odd = Mod(size, two)
            even = Add(size, odd)
            half = Div(even, two)
            over = Mod(half, seven)
            short = Sub(seven, over)
            missing = Mod(short, seven)
            padded = Add(half, missing)
            windows = Div(padded, seven)
            batch = Shape<end = 1>(x)
            grid = Concat<axis = 0>(batch, windows)
            count = ReduceProd(grid)
            shape = Concat<axis = 0>(count, two)
            ones = ConstantOfShape<value = float[1] {1}>(shape)
            y = Add(ones, z)
        }""",
        integers(two=[2], seven=[7]),
    )
    model = compiled(path, "--dim", "h=8..256", "--dim", "w=8..256")
    assert_agrees(model, path, *({"x": noise(2, 20, 9), "z": noise(m, 1)} for m in (1, 4)))


def test_an_output_loses_a_squeezed_axis_in_the_runs_where_it_is_one():
    path = save_model(
        """(float[batch, 4, 1] x) => (float[] classes, float[] scores, float[] flat) {
            features = Squeeze(x)
            product = MatMul(features, w)
            logits = Add(product, bias)
            classes = Softmax(logits)
            column = MatMul(features, head)
            score = Squeeze(column)
            scores = Sigmoid(score)
            flat = Reshape(features, all)
        }""",
        {"w": noise(4, 3), "bias": noise(3), "head": noise(4, 1), **integers(all=[-1])},
    )
    check(path, *({"x": noise(batch, 4, 1)} for batch in (1, 2, 5, 1)))


def test_a_squeezed_batch_passes_through_what_works_on_the_last_axis():
    path = save_model(
        """(float[batch, 4, 1] x) => (
            int64[] label, float[] best, int64[] places, float[] left, float[] right, float[] norm,
            float[] sums, float[] total, float[] last, float[] tail, float[] column, float[] dot,
            float[] logits
        ) {
            features = Squeeze(x)
            label = ArgMax<axis = -1, keepdims = 0>(features)
            best, places = TopK(features, two)
            left, right = Split<axis = -1, num_outputs = 2>(features)
            norm = ReduceL2(features, back)
            sums = ReduceSum<keepdims = 0>(features, back)
            total = ReduceMax<keepdims = 0>(features)
            last = Gather<axis = -1>(features, three)
            tail = Slice(features, two, end, back)
            column = Unsqueeze(features, back)
            dot = MatMul(features, vector)
            logits = Gemm(features, w)
        }""",
        {"w": noise(4, 3), "vector": noise(4), **integers(two=[2], three=3, end=[9], back=[-1])},
    )
    check(path, *({"x": noise(batch, 4, 1)} for batch in (1, 2, 5)))


@pytest.mark.parametrize(
    "use", ["ArgMax(features)", "ReduceSum(features, zero)", "ReduceSum(features)"]
)
def test_a_squeezed_batch_of_one_fails_where_the_axes_would_be_others(use):
    path = save_model(
        f"""(float[batch, 4, 1] x) => (float[] y) {{
            features = Squeeze(x)
            used = {use}
            y = Cast<to = 1>(used)
        }}""",
        integers(zero=[0]),
    )
    model = check(path, {"x": noise(2, 4, 1)})
    with pytest.raises(InvalidArgument, match="batch is 1, but must not be 1"):
        model.run(None, {"x": noise(1, 4, 1)})


def test_squeezed_positions_gather_one_row_or_several():
    path = save_model(
        """(float[n] x, float[n, 3] table) => (float[] rows) {
            positive = Relu(x)
            found = NonZero(positive)
            positions = Squeeze(found)
            rows = Gather(table, positions)
        }""",
        {},
    )
    signs = ([1, -1, 1], [-1, 1, -1], [-1, -1, -1])
    check(path, *({"x": np.array(x, np.float32), "table": noise(3, 3)} for x in signs))


def test_a_model_that_relies_on_losing_its_batch_takes_a_batch_of_one():
    path = save_model(
        """(float[batch, 4, 1] x) => (float[] y) {
            features = Squeeze(x)
            row = Unsqueeze(features, zero)
            y = Gemm(row, w)
        }""",
        {"w": noise(4, 3), **integers(zero=[0])},
    )
    check(path, {"x": noise(1, 4, 1)})


def test_an_output_that_is_declared_without_its_batch_keeps_a_batch_of_one_working():
    path = save_model(
        """(float[batch, 4, 1] x) => (float[3] logits, float[] flat) {
            features = Squeeze(x)
            logits = MatMul(features, w)
            turned = Transpose(features)
            flat = Reshape(turned, all)
        }""",
        {"w": noise(4, 3), **integers(all=[-1])},
    )
    check(path, {"x": noise(1, 4, 1)})


def test_a_decoder_from_optimum_takes_a_prompt_as_well_as_one_token():
    path = save_model(
        """(
            float[1, sequence_length] x,
            float[1, past_sequence_length] past,
            float[1, "past_sequence_length + 1"] mask
        ) => (float[] y) {
            present = Concat<axis = 1>(past, x)
            y = Mul(present, mask)
        }""",
        {},
    )
    check(
        path,
        *(
            {"x": noise(1, new), "past": noise(1, past), "mask": noise(1, past + new)}
            for new, past in ((5, 0), (1, 5), (3, 6))
        ),
    )
