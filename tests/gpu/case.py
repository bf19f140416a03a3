"""One network at one batch size. Each lives in a process of its own, which holds its PyTorch peers.

Whet and the peers do the same job: from arrays in the host's memory to arrays in the host's memory.
"""

import copy
import dataclasses
import functools
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

import whet
from tests.bench.compare import compare, take_turn
from tests.bench.runners import Runner
from tests.cli import Arrays, peer_session, relative_error, run_peer
from tests.gpu.networks import export

# A side that is this many times slower than the first is timed once, and not in turns with it.
OUT_OF_THE_RACE = 4


@dataclasses.dataclass
class State:
    network: Any = None
    inputs: Arrays = dataclasses.field(default_factory=dict)
    expected: Arrays = dataclasses.field(default_factory=dict)
    sides: dict[str, Runner] = dataclasses.field(default_factory=dict)


STATE = State()


def log_to(path: Path) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)


def prepare(name: str, batch: int, tiny: bool, folder: Path, threads: int) -> None:
    """Writes the model, its inputs and ONNX Runtime's outputs to the folder."""
    torch.set_num_threads(threads)
    STATE.network, STATE.inputs = export(name, batch, tiny, folder / "model.onnx")
    STATE.expected = run_peer(peer_session(folder / "model.onnx", threads), STATE.inputs)
    for file, arrays in (("inputs", STATE.inputs), ("expected", STATE.expected)):
        np.savez(folder / file, allow_pickle=False, **arrays)


def add_pytorch(side: str) -> float:
    """`side` is "eager" or "torch.compile". Returns its error against ONNX Runtime."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = copy.deepcopy(STATE.network).to(device)
    if side == "torch.compile":
        network = torch.compile(network, backend="inductor" if device == "cuda" else "eager")
    tensors = [torch.from_numpy(array) for array in STATE.inputs.values()]
    outputs = {"y": np.empty_like(STATE.expected["y"])}
    result = torch.from_numpy(outputs["y"])

    def run() -> None:
        with torch.inference_mode():
            result.copy_(network(*(tensor.to(device) for tensor in tensors)))

    for _ in range(3):
        run()
    STATE.sides[side] = Runner(run, outputs)
    return relative_error(outputs, STATE.expected)


def whet_runner(library: Path) -> Runner:
    binding = whet.load(library).bind(STATE.inputs)
    for _ in range(4):
        binding.run()
    return Runner(binding.run, dict(binding.outputs))


def add_whet(side: str, library: Path) -> float:
    """Returns its error against ONNX Runtime, in a run that is replayed as it is when timed."""
    STATE.sides[side] = whet_runner(library)
    return relative_error(STATE.sides[side].outputs, STATE.expected)


def time_sides(first: str, most_seconds: float) -> dict[str, Any]:
    """Each side's milliseconds, and how many times as long as `first` it takes."""
    seconds = {name: take_turn(side) for name, side in STATE.sides.items()}
    ratios = {name: time / seconds[first] for name, time in seconds.items()}
    rivals = [name for name in seconds if name != first and ratios[name] < OUT_OF_THE_RACE]
    runners = [STATE.sides[name] for name in (first, *rivals)]
    result = compare(*runners, fewest_rounds=5, most_seconds=most_seconds)
    seconds |= zip((first, *rivals), result.seconds, strict=True)
    ratios |= zip(rivals, result.ratios, strict=True)
    times = {name: {"ms": seconds[name] * 1e3, "ratio": ratios[name]} for name in seconds}
    return {"sides": times, "control": result.control, "rounds": result.rounds}


def time_on_cpu(library: Path, threads: int, most_seconds: float) -> dict[str, float]:
    session = peer_session(library.with_name("model.onnx"), threads)
    peer = Runner(functools.partial(run_peer, session, STATE.inputs), {})
    ours = whet_runner(library)
    result = compare(ours, peer, fewest_rounds=5, most_seconds=most_seconds)
    return {
        "whet_ms": result.seconds[0] * 1e3,
        "onnxruntime_ms": result.seconds[1] * 1e3,
        "ratio": result.ratios[0],
        "control": result.control,
        "error": relative_error(ours.outputs, STATE.expected),
    }
