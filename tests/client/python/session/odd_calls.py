"""Calls of `run` on models.AFFINE that are unusual or wrong. As a script, it prints their ends."""

import collections
import re
import sys
from typing import Any

import numpy as np
import onnxruntime

X = np.arange(6, dtype=np.float32).reshape(2, 3)

INPUTS = {
    "list": X.tolist(),
    "list of integers": [[1, 2, 3]],
    "list of arrays": list(X),
    "ragged list": [[1, 2, 3], [4]],
    "list of text": [["a", "b", "c"]],
    "empty list": [],
    "tuple": ((1.0, 2.0, 3.0),),
    "number": 1.0,
    "NumPy's scalar": np.float32(1),
    "no axes": np.array(1, np.float32),
    "text": "abc",
    "column-major": np.asfortranarray(X),
    "strided": np.arange(24, dtype=np.float32).reshape(4, 6)[::2, ::2],
    "reversed": X[::-1, ::-1],
    "broadcast": np.broadcast_to(np.float32(2), (5, 3)),
    "read-only": np.frombuffer(X.tobytes(), np.float32).reshape(2, 3),
    "misaligned": np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3),
    "subclass": np.ma.array(X),
    "OrtValue": onnxruntime.OrtValue.ortvalue_from_numpy(X),
    "no rows": X[:0],
    "many rows": np.ones((5000, 3), np.float32),
    "float64": X.astype(np.float64),
    "int32": X.astype(np.int32),
    "objects": X.astype(object),
    "wrong size": X[:, :2],
    "too few axes": X[0],
    "too many axes": X.reshape((1,) * 20 + X.shape),
}
CALLS: dict[str, tuple[Any, Any]] = {
    **{name: (None, {"x": value}) for name, value in INPUTS.items()},
    "no names": ([], {"x": X}),
    "names reversed": (["negated", "y"], {"x": X}),
    "a name twice": (["y", "y"], {"x": X}),
    "tuple of names": (("y",), {"x": X}),
    "keys as names": ({"negated": 0}.keys(), {"x": X}),
    "a name alone": ("y", {"x": X}),
    "unknown output": (["z"], {"x": X}),
    "input as output": (["x"], {"x": X}),
    "ordered feed": (None, collections.OrderedDict(x=X)),
    "feed that is no dict": (None, collections.UserDict(x=X)),
    "extra None": (None, {"x": X, "z": None}),
    "extra input": (None, {"x": X, "z": X}),
    "missing input": (None, {}),
    "misspelt input": (None, {"X": X}),
}

if __name__ == "__main__":
    session = onnxruntime.InferenceSession(sys.argv[1])
    for name, call in CALLS.items():
        try:
            print(name, [(y.dtype, y.shape, (y + 0).tolist()) for y in session.run(*call)])
        except Exception as error:
            print(name, type(error), re.sub("0x[0-9a-f]+", "", str(error)))
