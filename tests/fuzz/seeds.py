"""Writes the first inputs of each fuzzer into FOLDER/NAME/."""

import io
import struct
import sys
from pathlib import Path

import numpy as np
from onnx import parser

TEXTS = [
    """input X: f32[M, 8] const W: f32[3, 8] in -1..1e0 # dense
    output Y[m, n]: f32[M, 3] = max(sum(k < 8, X[m, k] * W[n, k]), 0)""",
    """input X: f16[N, 5] let T[i]: f32[5 * N] = f32(X[i / 5, i % 5]) dim K
    output Y[i]: f32[(5 * N + 1) / 2] = t * tanh(t)
    where t = max(r < K, pad(T[2 * i + r - 1], -inf))""",
    """input T: i8[7, 2] input "a\\x20b": i64[N]
    output Y[i, j]: i32[N, 2] = i32(T["a b"[i], j]) % 3 + i32(index(i) / 2) + i32(nan(5))
    output Z: bool = min(i < N, lookup(v < 7, "a b"[i], T[v, 0] != 1 || !true)) outputs Z, Y""",
    """input A: f64[N] input B: f64[M] output Y[i]: f64[N + M] =
    when(0 <= i < N && i % 2 == 0, A[p], select(i > 1, 0.5, pow(2, i))) where p = max(i - 1, 0)""",
    """input X: u8[A, B] output Y[i]: u8[A * B] = prod(k < min(A, 2), j < 2, X[i / B, i % B])""",
]

GRAPHS = [
    """(float[1,2,5,5] x, float[4,1,3,3] w, float[4] b) => (float y) {
      c = Conv<group=2, pads=[1,1,1,1], strides=[2,1], dilations=[1,2]>(x, w, b)
      n = BatchNormalization(c, b, b, b, b)
      p = MaxPool<kernel_shape=[2,2], ceil_mode=1>(n)
      a = AveragePool<kernel_shape=[2,1], auto_pad="SAME_UPPER">(p)
      g = GlobalAveragePool(a)
      f = Flatten<axis=1>(g)
      y = Gemm<transB=1>(f, f) }""",
    """(int64[1,seq] ids, float[9,4] table, float[4] b) => (float y)
      <int64[1] at = {1}, int64[2] tail = {2, -1}> {
      e = Gather<axis=0>(table, ids)
      n = LayerNormalization<axis=-1>(e, b, b)
      s = Shape(n)
      l = Gather(s, at)
      shape = Concat<axis=0>(l, tail)
      r = Reshape(n, shape)
      t = Transpose<perm=[0,2,1]>(r)
      m = MatMul(r, t)
      y = Softmax<axis=-1>(m) }""",
    """(float[3,seq] x) => (float y) <int64[1] a = {1}, int64[1] b = {-9}, int64[1] c = {-2},
      int64[4] pads = {1,0,2,1}, int64[3] shape = {2,1,1}, int64[2] sizes = {2,4}> {
      p = Pad<mode="edge">(x, pads)
      u, v = Split<axis=0>(p, sizes)
      s = Slice(v, c, b, a, c)
      e = Expand(s, shape)
      t = Tile(e, shape)
      q = Unsqueeze(t, a)
      y = ReduceSum<keepdims=0>(q, a) }""",
    """(float[2,3] x, int8[3,2] w) => (float y) <float scale = {0.5}, uint8 zero = {3}> {
      q = QuantizeLinear(x, scale, zero)
      m = MatMulInteger(q, w, zero)
      d = DequantizeLinear(m, scale)
      l = Less(d, scale)
      c = Cast<to=1>(l)
      y = Where(l, c, d) }""",
    """(float[1,1,2,3] x) => (float y) <float[4] scales = {1,1,2,1.5}, int64 a = {0}, int64 b = {4},
      int64 c = {1}> {
      r = Resize<mode="linear">(x, , scales)
      i = Range(a, b, c)
      s = Shape(i)
      z = ConstantOfShape(s)
      y = Add(r, z) }""",
]


def npy(array: np.ndarray, version: tuple[int, int]) -> bytes:
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def main() -> None:
    header = '<ir_version: 8, opset_import: ["": 17]> g '
    seeds = {
        "text": [text.encode() for text in TEXTS],
        "onnx": [parser.parse_model(header + graph).SerializeToString() for graph in GRAPHS],
        "npy": [
            npy(np.ones((2, 3), ">f4", order="F"), (1, 0)),
            npy(np.ones((), "bool"), (2, 0)),
            npy(np.ones((0, 2), "<i8"), (3, 0)),
        ],
        "packed": [struct.pack("<8sIIQ", b"WHETPACK", 2, 128, 256).ljust(256, b"\0")],
    }
    for name, inputs in seeds.items():
        folder = Path(sys.argv[1], name)
        folder.mkdir(parents=True, exist_ok=True)
        for number, contents in enumerate(inputs):
            (folder / f"seed-{number}").write_bytes(contents)


if __name__ == "__main__":
    main()
