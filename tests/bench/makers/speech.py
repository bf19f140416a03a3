"""Networks that listen, exported from PyTorch."""

from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from tests.bench.makers.sources import PUBLISHED


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any) -> Any:
        return self.model(x)[0]


def whisper_encoder(path: Path) -> str:
    name = "openai/whisper-tiny"
    torch.onnx.export(
        FirstOutput(transformers.WhisperModel.from_pretrained(name).encoder).eval(),
        (torch.randn(1, 80, 3000),),
        path,
        input_names=["input_features"],
        output_names=["last_hidden_state"],
        dynamic_axes={"input_features": {0: "batch"}, "last_hidden_state": {0: "batch"}},
        dynamo=False,
    )
    return PUBLISHED.format(name)


def wav2vec2(path: Path) -> str:
    name = "facebook/wav2vec2-base-960h"
    torch.onnx.export(
        FirstOutput(transformers.Wav2Vec2ForCTC.from_pretrained(name)).eval(),
        (torch.randn(1, 4000),),
        path,
        input_names=["input_values"],
        output_names=["logits"],
        dynamic_axes={
            "input_values": {0: "batch", 1: "samples"},
            "logits": {0: "batch", 1: "frames"},
        },
        dynamo=False,
    )
    return PUBLISHED.format(name)
