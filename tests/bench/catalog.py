"""The benchmark's models: how each is read, and what it is fed. make_models.py writes them."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.bench.environment import CACHE
from tests.cli import ROOT, Arrays

MODELS_DIR = CACHE / "models"


def noise(*shape: int) -> Arrays:
    return {"x": np.random.default_rng(0).standard_normal(shape, dtype=np.float32)}


def sentence(length: int) -> Arrays:
    """Its last eighth is padding."""
    position = np.arange(length)[np.newaxis]
    return {
        "input_ids": np.random.default_rng(length).integers(1000, 30000, (1, length)),
        "attention_mask": (position < length - length // 8).astype(np.int64),
        "token_type_ids": (position > length // 2).astype(np.int64),
    }


def decoder_step(batch: int, length: int, past: int) -> Arrays:
    random = np.random.default_rng(past)
    inputs: Arrays = {
        "input_ids": random.integers(1000, size=(batch, length)),
        "attention_mask": np.ones((batch, past + length), np.int64),
        "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
    }
    for slot in ("0.key", "0.value", "1.key", "1.value"):
        inputs[f"past.{slot}"] = random.standard_normal((batch, 4, past, 32), dtype=np.float32)
    return inputs


@dataclass(frozen=True)
class Model:
    name: str
    dims: tuple[str, ...] = ()
    cases: Callable[[], list[Arrays]] = lambda: [noise(1, 3, 224, 224)]
    # For a quantised model: the one that it was made from.
    float_model: str | None = None

    @property
    def flags(self) -> list[str]:
        return [f"--dim={dim}" for dim in self.dims]

    def file(self) -> Path:
        """Exports the model if need be, in another process, to keep PyTorch out of this one."""
        path = MODELS_DIR / f"{self.name}.onnx"
        if not path.exists():
            command = [sys.executable, "-m", "tests.bench.make_models", self.name]
            subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=True)
        return path

    def origin(self) -> str:
        return self.file().with_suffix(".txt").read_text().strip()


def sentences() -> list[Arrays]:
    return [sentence(length) for length in (1, 16, 77, 384)]


MINILM_DIMS = ("batch_size=1", "sequence_length=1..512@7,16,77,128,384")
BERT_DIMS = ("batch=1", "seq=128")
MODELS = {
    model.name: model
    for model in (
        Model("resnet18"),
        Model("resnet34"),
        Model("resnet50"),
        Model("mobilenetv2"),
        Model("squeezenet"),
        Model("densenet121"),
        Model("efficientnet_b0"),
        *map(Model, ("inception_v3", "resnext50", "mobilenetv3", "convnext_atto", "vit_small")),
        Model("unet"),
        Model("r3d18", cases=lambda: [noise(1, 3, 8, 56, 56)]),
        Model("resnet50_qdq", float_model="resnet50"),
        Model("resnet50_qoperator", float_model="resnet50"),
        Model("minilm", MINILM_DIMS, sentences),
        Model("minilm_int8", MINILM_DIMS, sentences, float_model="minilm"),
        Model("bert_torchscript", BERT_DIMS, lambda: [sentence(128)]),
        Model("bert_dynamo", BERT_DIMS, lambda: [sentence(128)]),
        Model(
            "gpt2_small",
            ("batch=1..2", "seq=1..16", "past=0..64", "total=past+seq"),
            lambda: [decoder_step(1, 9, 0), decoder_step(2, 1, 33), decoder_step(2, 16, 64)],
        ),
    )
}
