"""Networks for text and other sequences, exported from PyTorch."""

from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from tests.bench.makers.sources import PUBLISHED, RANDOM, Maker


class Encoder(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any) -> Any:
        result = self.model(
            input_ids=input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids
        )
        return result.last_hidden_state, result.pooler_output


def encoder(name: str, dynamo: bool, opset: int | None = None) -> Maker:
    def make(path: Path) -> str:
        inputs = ["input_ids", "attention_mask", "token_type_ids"]
        axes = {key: {0: "batch", 1: "seq"} for key in inputs}
        mask = torch.ones(2, 16, dtype=torch.int64)
        mask[1, 12:] = 0
        torch.onnx.export(
            Encoder(transformers.AutoModel.from_pretrained(name)).eval(),
            (torch.randint(1000, (2, 16)), mask, torch.zeros_like(mask)),
            path,
            input_names=inputs,
            output_names=["last_hidden_state", "pooler_output"],
            opset_version=opset,
            dynamo=dynamo,
            dynamic_shapes=axes if dynamo else None,
            dynamic_axes=None if dynamo else axes,
        )
        return PUBLISHED.format(name)

    return make


class Decoder(nn.Module):
    """Takes and returns the cache as plain tensors: a key and a value for each layer."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any, position_ids: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache,
        ).logits
        return logits, *(tensor for kept in cache.layers for tensor in (kept.keys, kept.values))


def small_gpt2(path: Path) -> str:
    layers, heads, width = 2, 4, 128
    config = transformers.GPT2Config(
        vocab_size=1000, n_positions=256, n_embd=width, n_layer=layers, n_head=heads
    )
    config.initializer_range = 0.1
    slots = [f"{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]
    axes = {name: {0: "batch", 1: "seq"} for name in ("input_ids", "position_ids", "logits")}
    axes["attention_mask"] = {0: "batch", 1: "total"}
    axes |= {f"past.{slot}": {0: "batch", 2: "past"} for slot in slots}
    axes |= {f"present.{slot}": {0: "batch", 2: "total"} for slot in slots}
    example = (
        torch.randint(1000, (2, 3)),
        torch.ones(2, 8, dtype=torch.int64),
        torch.arange(5, 8).repeat(2, 1),
        *(torch.randn(2, heads, 5, width // heads) for _ in slots),
    )
    torch.onnx.export(
        Decoder(transformers.GPT2LMHeadModel(config)).eval(),
        example,
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past.{s}" for s in slots)],
        output_names=["logits", *(f"present.{slot}" for slot in slots)],
        dynamic_axes=axes,
        dynamo=False,
    )
    return RANDOM


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(80, 256, num_layers=2, batch_first=True, bidirectional=True)

    def forward(self, x: Any) -> Any:
        y, (hidden, cell) = self.lstm(x)
        return y, hidden, cell


def lstm(path: Path) -> str:
    steps, state = {0: "batch", 1: "length"}, {1: "batch"}
    torch.onnx.export(
        Recurrent().eval(),
        (torch.randn(1, 10, 80),),
        path,
        input_names=["x"],
        output_names=["y", "hidden", "cell"],
        dynamic_axes={"x": steps, "y": steps, "hidden": state, "cell": state},
        dynamo=False,
    )
    return RANDOM
