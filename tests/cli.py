"""Drives the whet program, for the end-to-end tests and the benchmarks."""

import contextlib
import json
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = Path(os.environ.get("WHET_PROGRAM") or ROOT / "build/bin/whet")

Arrays = dict[str, NDArray[Any]]


def command(*arguments: object) -> list[str]:
    return [str(PROGRAM), *map(str, arguments)]


def attempt(*arguments: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command(*arguments), capture_output=True, text=True, check=False)


def whet(*arguments: object) -> Any:
    """Runs a command that must succeed, and returns what it says with --json."""
    done = attempt(*arguments, "--json")
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(done.args)}: status {done.returncode}\n{done.stderr}")
    return json.loads(done.stdout)


def run_library(library: Path, inputs: Arrays) -> Arrays:
    """Runs a compiled model with `whet run`. Its files go beside the library."""
    flags = []
    for number, (name, array) in enumerate(inputs.items()):
        file = library.with_suffix(f".input{number}.npy")
        np.save(file, array)
        flags += ["--input", f"{name}={file}"]
    folder = library.with_suffix(".outputs")
    whet("run", library, *flags, "--output-dir", folder)
    return {file.stem: np.load(file) for file in folder.iterdir()}


def peer_session(model: Path, threads: int = 1) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_peer(session: Any, inputs: Arrays) -> Arrays:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def relative_error(got: Mapping[str, NDArray[Any]], want: Mapping[str, NDArray[Any]]) -> float:
    """The largest error as a share of the largest value, in the worst output. Never NaN."""

    def error_of(ours: NDArray[Any], theirs: NDArray[Any]) -> float:
        if ours.shape != theirs.shape:
            return np.inf
        exact = theirs.astype(np.float64)
        difference = np.abs(ours - exact).max(initial=0)
        return float(difference / np.abs(exact).max()) if difference else 0

    errors = [error_of(got[name], array) for name, array in want.items()]
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)


@contextlib.contextmanager
def background(log: Path, *arguments: object) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a command, with its output going to `log`, for as long as the block lasts."""
    with log.open("wb") as file:
        process = subprocess.Popen(command(*arguments), stdout=file, stderr=file)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(20)
        finally:
            process.kill()


@contextlib.contextmanager
def reserved_address() -> Iterator[str]:
    """A loopback address that refuses connections while the block lasts, and is free after it."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@contextlib.contextmanager
def fleet(database: Path) -> Iterator[str]:
    """Runs a daemon and two one-core workers, and gives the daemon's address."""
    with reserved_address() as address:
        pass
    cores = sorted(os.sched_getaffinity(0))
    with contextlib.ExitStack() as stack:
        log = database.with_suffix(".serve.log")
        stack.enter_context(background(log, "serve", "--db", database, "--listen", address))
        wait_until(lambda: attempt("status", "--server", address).returncode == 0, "the daemon")
        for number, core in enumerate((cores[0], cores[-1])):
            log = database.with_suffix(f".worker{number}.log")
            stack.enter_context(background(log, "worker", "--server", address, "--cores", core))
        wait_until(lambda: len(whet("status", "--server", address)["workers"]) == 2, "workers")
        yield address
