"""The layers of models for sound and text that have methods of their own."""

from pathlib import Path

import numpy as np
import pytest

from tests.cli import whet
from tests.e2e.agreement import assert_agrees, compiled, noise
from tests.e2e.onnx_text import save_model
from whet import load

# Which implementation is the default depends on the target. This one has 512 KiB of L2.
TARGET = ("--target", "x86-64-v3")
needs_avx2 = pytest.mark.skipif(
    "avx2" not in Path("/proc/cpuinfo").read_text(), reason="the CPU lacks AVX2"
)


@needs_avx2
@pytest.mark.parametrize(("taps", "dilation"), [(3, 2), (5, 6), (7, 12), (11, 5)])
def test_a_dilated_window_takes_winograd_and_keeps_outliers_to_itself(taps, dilation):
    pad = taps // 2 * dilation
    model = save_model(
        f"""(float[1, 160, length] x) => (float[] y) {{
          a = LeakyRelu(x)
          b = Conv<dilations = [{dilation}], pads = [{pad}, {pad}]>(a, w)
          y = Add(b, x)
        }}""",
        {"w": noise(160, 160, taps) / 16},
    )
    plan = whet("compile", model, *TARGET, "--threads", 2, "--dim", "length=1..@2000", "-o", "c.so")
    assert any("winograd" in each["implementation"] for each in plan["workloads"])
    hard = noise(1, 160, 1001)
    hard[0, 3, 100], hard[0, 5, 333], hard[0, 7, -1] = 1e12, np.inf, np.nan
    hard[..., 500:800] = 0
    feeds = [noise(1, 160, length) for length in (1, dilation + 1, 2345)]
    assert_agrees(load("c.so"), model, *({"x": x} for x in [*feeds, hard]), tolerance=2e-4)


ONE_HOT = {
    "equal": "each = Unsqueeze(ids, last)  same = Equal(each, labels)  hot = Cast<to = 1>(same)",
    "one_hot": "hot = OneHot(ids, depth, values)",
}


@pytest.mark.parametrize("spelling", ONE_HOT)
def test_a_product_with_a_one_hot_operand_is_a_gather(spelling):
    table = noise(40, 24)
    table[7, 3], table[9, 5] = np.inf, np.nan
    model = save_model(
        f"""(int64[batch, 6] ids) => (float[] y) {{
          {ONE_HOT[spelling]}
          rows = MatMul(hot, table)
          y = Tanh(rows)
        }}""",
        {
            "table": table,
            "last": np.array([-1]),
            "labels": np.arange(40),
            "depth": np.array(40),
            "values": np.float32([0, 1]),
        },
    )
    plan = whet("compile", model, "-o", "gather.so")
    assert not any("dense" in each["label"] for each in plan["workloads"])
    ids = np.array([[0, 39, 7, 9, 12, 12], [-1, -40, 40, -41, 1 << 40, 3]])
    assert_agrees(load("gather.so"), model, {"ids": ids})


@needs_avx2
@pytest.mark.parametrize(("threads", "batch"), [(1, 1), (2, 1), (2, 3)])
def test_weights_that_are_read_backwards_in_every_other_step_give_the_same(threads, batch):
    hidden = 300
    model = save_model(
        f"""(float[length, batch, 5] x) => (float[] y) {{
          y = GRU<hidden_size = {hidden}, linear_before_reset = 1>(x, w, r)
        }}""",
        {"w": noise(1, 3 * hidden, 5), "r": noise(1, 3 * hidden, hidden) / 16},
    )
    feed = {"x": noise(3, batch, 5)}
    assert_agrees(compiled(model, *TARGET, "--threads", threads), model, feed, feed)
