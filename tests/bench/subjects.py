"""Models at fixed sizes: the rows of the tables that compare speed and memory."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from tests.bench.catalog import MODELS, Model, noise, sentence
from tests.bench.environment import has_vnni
from tests.bench.session import Session
from tests.cli import Arrays

TUNING_SECONDS = 60
FLOAT_TARGET = 1.4


@dataclass(frozen=True)
class Case:
    """A subject at a batch size."""

    name: str
    file: Path  # Its inputs have fixed shapes.
    inputs: Arrays


@dataclass(frozen=True)
class Subject:
    model: Model
    target: float  # As a multiple of the faster peer's speed.
    tokens: int | None = None

    @property
    def name(self) -> str:
        return f"{self.model.name}@{self.tokens}" if self.tokens else self.model.name

    def case(self, session: Session, batch: int = 1) -> Case:
        name = self.name if batch == 1 else f"{self.name}x{batch}"
        if self.tokens:
            inputs = {key: np.tile(row, (batch, 1)) for key, row in sentence(self.tokens).items()}
        else:
            inputs = noise(batch, 3, 224, 224)
        if batch == 1 and not self.tokens:
            return Case(name, self.model.file(), inputs)
        file = session.scratch / f"{name}.onnx"
        if not file.exists():
            onnx.save(with_shapes_of(inputs, onnx.load(self.model.file())), file)
        return Case(name, file, inputs)


def with_shapes_of(inputs: Arrays, model: onnx.ModelProto) -> onnx.ModelProto:
    for value in model.graph.input:
        dimensions = value.type.tensor_type.shape.dim
        for dimension, size in zip(dimensions, inputs[value.name].shape, strict=True):
            dimension.dim_value = size
    for value in model.graph.output:
        for dimension in value.type.tensor_type.shape.dim:
            dimension.Clear()
    model.graph.ClearField("value_info")
    return model


def tuned_flags(session: Session, case: Case, threads: int) -> tuple[object, ...]:
    """For `whet compile`, after the full tuning. The suites that need one share it."""
    flags = (case.file, *session.target(threads))
    return session.records(f"{case.name}-{threads}", session.budget(TUNING_SECONDS), *flags)


IMAGE_MODELS = (
    *("resnet18", "resnet50", "mobilenetv2"),
    *("squeezenet", "densenet121", "efficientnet_b0"),
)
SUBJECTS = {
    subject.name: subject
    for subject in (
        *(Subject(MODELS[name], FLOAT_TARGET) for name in IMAGE_MODELS),
        Subject(MODELS["minilm"], FLOAT_TARGET, tokens=16),
        Subject(MODELS["minilm"], FLOAT_TARGET, tokens=128),
        Subject(MODELS["bert_torchscript"], FLOAT_TARGET, tokens=128),
        Subject(MODELS["resnet50_qdq"], 1.2 if has_vnni() else 1.1),
    )
}
OTHER_SUBJECTS = {
    name: Subject(MODELS[name], 1.0)
    for name in ("inception_v3", "resnext50", "mobilenetv3", "convnext_atto", "vit_small")
}
