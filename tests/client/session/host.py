"""The thinnest host of a session, in which ONNX Runtime never stands in for Whet.

As a program it loads a model of `scaling`, and prints what it found.
"""

import json
import os
import resource
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from whet import _abi, _native


class Session:
    def __init__(
        self,
        model: Path | bytes,
        threads: int = 1,
        dims: Sequence[str] = (),
        db: Path | str = "",
        server: str = "",
    ) -> None:
        self.notes: list[str] = []
        path, content = (b"", model) if isinstance(model, bytes) else (os.fsencode(model), None)
        flags = [dim.encode() for dim in dims]
        store = os.fsencode(db), server.encode(), False
        self.native = _native.Session(
            path, content, threads, flags, *store, _abi.dtype_of, cast(Any, self)
        )

    def note(self, text: str) -> None:
        self.notes.append(text)

    def progress(self, line: str, done: float) -> None:
        pass

    def tick(self) -> None:
        pass

    def __getitem__(self, key: str) -> Any:
        return json.loads(self.native.describe())[key]

    def run(self, **inputs: Any) -> Any:
        return self.native.run(inputs, None, cast(Any, self))

    def factor(self) -> float:
        """Of a model of `scaling`."""
        size = json.loads(self.native.declarations())["inputs"][0]["shape"][1]
        (y,) = self.run(x=np.ones((2, size), np.float32))
        assert y.min() == y.max()
        return float(y[0, 0])


def work_of_children() -> int:
    """Grows whenever a child has ended."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


def start(model: Path, *prefix: str) -> subprocess.Popen[str]:
    command = [*prefix, sys.executable, __file__, str(model)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def finish(process: subprocess.Popen[str]) -> Any:
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 0
    return json.loads(output)


if __name__ == "__main__":
    loaded = Session(Path(sys.argv[1]))
    found = {key: loaded[key] for key in ("cached", "library")}
    print(json.dumps({**found, "factor": loaded.factor(), "notes": loaded.notes}))
