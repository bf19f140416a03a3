"""The thinnest host of a session, in which ONNX Runtime never stands in for Whet.

As a program it loads a model of `scaling`, and prints what it found.
"""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np

from whet import _abi, _native


class Session:
    def __init__(self, model, threads=1, dims=(), db="", server=""):
        self.notes = []
        path, content = (b"", model) if isinstance(model, bytes) else (os.fsencode(model), None)
        dims = [dim.encode() for dim in dims]
        store = os.fsencode(db), server.encode(), False
        self.native = _native.Session(path, content, threads, dims, *store, _abi.dtype_of, self)

    def note(self, text):
        self.notes.append(text)

    def progress(self, line, done):
        pass

    def tick(self):
        pass

    def __getitem__(self, key):
        return json.loads(self.native.describe())[key]

    def run(self, **inputs):
        return self.native.run(inputs, None, self)

    def factor(self):
        """Of a model of `scaling`."""
        size = json.loads(self.native.declarations())["inputs"][0]["shape"][1]
        (y,) = self.run(x=np.ones((2, size), np.float32))
        assert y.min() == y.max()
        return float(y[0, 0])


def work_of_children():
    """Grows whenever a child has ended."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


def start(model, *prefix):
    command = [*prefix, sys.executable, __file__, model]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def finish(process):
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 0
    return json.loads(output)


if __name__ == "__main__":
    loaded = Session(Path(sys.argv[1]))
    found = {key: loaded[key] for key in ("cached", "library")}
    print(json.dumps({**found, "factor": loaded.factor(), "notes": loaded.notes}))
