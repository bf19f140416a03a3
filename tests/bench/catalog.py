"""The benchmark's models: how each is read, and what it is fed. make_models.py writes them."""

import functools
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tests.bench.cases import errors, feeds, pictures
from tests.bench.environment import CACHE
from tests.cli import ROOT, Arrays, relative_error

MODELS_DIR = CACHE / "models"


def noise(*shape: int) -> Arrays:
    return {"x": np.random.default_rng(0).standard_normal(shape, dtype=np.float32)}


def several_images() -> list[Arrays]:
    """On one image, the errors of two right quantised models differ by 30%."""
    return [{"x": image[np.newaxis]} for image in noise(10, 3, 224, 224)["x"]]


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
    # For any other: how far its outputs are from a peer's, and how far they may be.
    error: Callable[[Arrays, Arrays], float] = relative_error
    limit: float = errors.FLOAT_LIMIT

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


@functools.cache
def speech() -> feeds.Samples:
    return feeds.spoken(Model("piper").file())


def shipped(
    name: str, feed: Callable[..., Arrays], *sizes: tuple[object, ...], **rest: Any
) -> Model:
    """Takes no flags. Its cases are `feed` of each of the sizes."""
    return Model(name, cases=lambda: [feed(*size) for size in sizes], **rest)


def minilm(name: str, float_model: str | None = None) -> Model:
    return shipped(name, feeds.tokens, (9, 3, 7), (48,), (480,), float_model=float_model)


def print_in(batch: int, height: int, width: int, font_size: int) -> Arrays:
    picture = pictures.printed(height, width, font_size)
    return {"x": np.concatenate([np.roll(picture, 40 * i, axis=3) for i in range(batch)])}


def photograph_as(name: str) -> Callable[..., Arrays]:
    return lambda *size: {name: pictures.scene(*size)}


def silero(batch: int, rate: int = feeds.RATE) -> Arrays:
    return feeds.for_silero(speech(), batch, rate)


def yolo_of_one_size(name: str, error: Callable[[Arrays, Arrays], float]) -> Model:
    scenes = ((640, 640, scene) for scene in pictures.SCENES)
    return shipped(name, photograph_as("images"), *scenes, error=error)


SOURCES = ("README.md", "dev", "CMakeLists.txt", "tests/cli.py", "compiler/ir/model.h")
# Models as applications ship them. Each has three cases: a small one, one of the usual size, and
# one of ten times as many elements, as far as the model allows.
SHIPPED = {
    model.name: model
    for model in (
        shipped("ocr_detector", print_in, (1, 64, 96, 16), (1, 640, 480, 18), (1, 2016, 1536, 30)),
        shipped("ocr_recogniser", print_in, (3, 48, 75, 34), (1, 48, 320, 34), (1, 48, 3200, 34)),
        shipped("ocr_classifier", print_in, (3, 48, 75, 34), (1, 48, 192, 34), (10, 48, 192, 34)),
        shipped("silero_vad", silero, (1, 8000), (1,), (10,)),
        shipped("silero_vad_op15", silero, (2,), (1,), (10,)),
        shipped(
            "silero_vad_sequence",
            lambda count: feeds.for_silero_sequence(speech(), count),
            *((1,), (100,), (1000,)),
        ),
        shipped("magika", feeds.file_ends, ("ruff.toml",), SOURCES[:1], SOURCES * 2),
        shipped("piper", lambda n: feeds.for_piper(Model("piper").file(), n), (6,), (51,), (510,)),
        yolo_of_one_size("yolo11n", errors.of_candidates),
        shipped(
            "yolo11n_dynamic",
            photograph_as("images"),
            *((64, 96), (640, 640), (2016, 2048)),
            error=errors.of_candidates,
        ),
        yolo_of_one_size("yolo11n_nms", errors.of_detections),
        *map(minilm, ("minilm", "minilm_fused", "minilm_extended", "minilm_opset23")),
        *(minilm(name, "minilm") for name in ("minilm_int8", "minilm_int8_extended")),
        shipped(
            "whisper_encoder",
            lambda n: {"input_features": feeds.log_mel(speech(), n, 3000).swapaxes(1, 2).copy()},
            *((2,), (1,), (10,)),
        ),
        shipped(
            "lstm", lambda *size: {"x": feeds.log_mel(speech(), *size)}, (3, 1), (1, 100), (1, 1000)
        ),
        shipped("unet_free", photograph_as("x"), (8, 24), (256, 256), (800, 824)),
        shipped(
            "kokoro",
            lambda n: feeds.for_kokoro(Model("kokoro").file(), n),
            *((5,), (13,), (130,)),
            error=errors.of_sound,
            limit=2,
        ),
        shipped(
            "wav2vec2",
            lambda *size: {"input_values": feeds.windows(speech(), *size)},
            *((2, 1234), (1, 32000), (1, 320000)),
        ),
        shipped("detr", photograph_as("pixel_values"), (67, 90), (320, 427), (1012, 1350)),
    )
}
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
        Model("resnet50_qdq", cases=several_images, float_model="resnet50"),
        Model("resnet50_qoperator", cases=several_images, float_model="resnet50"),
        Model("bert_torchscript", BERT_DIMS, lambda: [sentence(128)]),
        Model("bert_dynamo", BERT_DIMS, lambda: [sentence(128)]),
        Model(
            "gpt2_small",
            ("batch=1..2", "seq=1..16", "past=0..64", "total=past+seq"),
            lambda: [decoder_step(1, 9, 0), decoder_step(2, 1, 33), decoder_step(2, 16, 64)],
        ),
    )
} | SHIPPED
