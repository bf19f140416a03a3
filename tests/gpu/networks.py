"""The benchmark's networks, with seeded random weights, so that nothing is downloaded."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from tests.cli import Arrays

SEQUENCE = 128


class Encoder(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def classifier(name: str, batch: int, tiny: bool) -> tuple[nn.Module, Arrays]:
    if tiny:
        layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
        model, image = nn.Sequential(*layers, nn.Linear(72, 5)), (3, 8, 8)
    else:
        import torchvision

        model, image = getattr(torchvision.models, name)(), (3, 224, 224)
    # Fitted statistics keep the activations of a random network at a sensible size.
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
    model.train()(torch.randn(4, *image))
    return model, {"x": np.random.default_rng(0).standard_normal((batch, *image), np.float32)}


def bert(batch: int, tiny: bool) -> tuple[nn.Module, Arrays]:
    import transformers

    small = {"hidden_size": 8, "intermediate_size": 16, "vocab_size": 99}
    small |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(**(small if tiny else {}))
    shape = (batch, 6 if tiny else SEQUENCE)
    ids = np.random.default_rng(0).integers(config.vocab_size, size=shape)
    mask = np.ones(shape, np.int64)
    mask[-1, -2:] = 0
    model = transformers.BertModel(config, add_pooling_layer=False)
    return Encoder(model), {"input_ids": ids, "attention_mask": mask}


def export(name: str, batch: int, tiny: bool, path: Path) -> tuple[nn.Module, Arrays]:
    """Writes the network for this one batch size, and returns it with inputs for it."""
    torch.manual_seed(0)
    with torch.no_grad():
        model, inputs = bert(batch, tiny) if name == "bert" else classifier(name, batch, tiny)
        example = tuple(map(torch.from_numpy, inputs.values()))
        names = {"input_names": list(inputs), "output_names": ["y"]}
        torch.onnx.export(model.eval(), example, path, opset_version=17, dynamo=False, **names)
    return model.eval(), inputs
