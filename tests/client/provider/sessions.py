"""Small models in ONNX's text form, and stock sessions with and without the plug-in."""

from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

import whet
from whet._provider import PluginSession

VERSION = tuple(map(int, ort.__version__.split(".")[:3]))
PASSES_CAPTURES = VERSION >= (1, 27)
FUSES_IN_BODIES = VERSION >= (1, 24, 4)


def noise(*shape: int, seed: int = 0) -> Any:
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def model(text: str, opset: int = 17, **weights: Any) -> bytes:
    made = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "f": 1]> {text}')
    made.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    return bytes(made.SerializeToString())


DENSE = model(
    "g (float[rows, 19] x) => (float[rows, 33] y) { p = MatMul(x, w) y = Relu(p) }",
    w=noise(19, 33),
)
# Whet lacks Det.
SPLIT = model(
    """g (float[n, 256, 256] x) => (float[n, 256, 256] y) {
        a = MatMul(x, w)
        s = Slice(a, zeros, twos, axes)
        d = Det(s)
        u = Unsqueeze(d, axes)
        b = Add(a, u)
        y = MatMul(b, w)
    }""",
    w=noise(256, 256) / 16,
    zeros=np.array([0, 0]),
    twos=np.array([2, 2]),
    axes=np.array([1, 2]),
)


def with_whet(
    source: Any, *, fallback: bool = False, intra_op: int = 0, **whet_options: str
) -> Any:
    """As the manual shows it. Without `fallback`, Whet must take every node."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = intra_op
    if not fallback:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    devices = [d for d in ort.get_ep_devices() if d.ep_name == whet.get_ep_name()]
    options.add_provider_for_devices(devices, whet_options)
    return ort.InferenceSession(source, options, enable_fallback=0)


def plugin_session(source: bytes, options: Any = None, **keywords: Any) -> PluginSession:
    return PluginSession(ort.InferenceSession, source, options, **keywords)


def check(session: Any, source: bytes, **feeds: Any) -> None:
    want = ort.InferenceSession(source, providers=["CPUExecutionProvider"]).run(None, feeds)
    for got, wanted in zip(session.run(None, feeds), want, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-3, strict=True)
