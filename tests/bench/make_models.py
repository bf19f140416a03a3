"""Writes the benchmark's models as ONNX files, each as its usual exporter makes it.

    python -m tests.bench.make_models [NAME ...]

Weights are the published ones where the model hub has them. Otherwise they are seeded random
numbers with batch-norm statistics fitted to random images, and NAME.txt beside the model says so.
"""

import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.transformers.optimizer import optimize_model
from torch import nn

from tests.bench.catalog import MODELS_DIR

RANDOM = "seeded random weights"
PUBLISHED = "published weights of {}"
IMAGE = (1, 3, 224, 224)

# Writes a model to the path, and says where its weights come from.
Maker = Callable[[Path], str]


def fit_batch_norms(model: nn.Module, shape: tuple[int, ...]) -> None:
    """Keeps the activations of a random network at a sensible size from layer to layer."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d):
            layer.momentum = None
            nn.init.uniform_(layer.weight, 0.5, 1.5)
            nn.init.normal_(layer.bias, std=0.2)
    with torch.no_grad():
        model.train()(torch.randn(4, *shape[1:]))


def export_vision(model: nn.Module, path: Path, shape: tuple[int, ...] = IMAGE) -> None:
    example = (torch.randn(shape),)
    torch.onnx.export(
        model.eval(), example, path, input_names=["x"], output_names=["y"], dynamo=False
    )


def from_timm(name: str) -> Maker:
    def make(path: Path) -> str:
        try:
            model, origin = timm.create_model(name, pretrained=True), PUBLISHED.format(name)
        except OSError:
            model, origin = timm.create_model(name), RANDOM
            fit_batch_norms(model, IMAGE)
        export_vision(model, path)
        return origin

    return make


def squeezenet(path: Path) -> str:
    export_vision(torchvision.models.squeezenet1_1(), path)
    return RANDOM


def video_resnet(path: Path) -> str:
    shape = (1, 3, 8, 56, 56)
    model = torchvision.models.video.r3d_18()
    fit_batch_norms(model, shape)
    export_vision(model, path, shape)
    return RANDOM


class UNet(nn.Module):
    """Ronneberger's shape, with padding and batch norms, at half his width."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 512)) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(self.level, (3, *widths), widths))
        narrower = widths[-2::-1]
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in narrower)
        self.merge = nn.ModuleList(self.level(2 * width, width) for width in narrower)
        self.head = nn.Conv2d(widths[0], 1, 1)

    @staticmethod
    def level(channels: int, filters: int) -> nn.Module:
        layer = torchvision.ops.Conv2dNormActivation
        return nn.Sequential(layer(channels, filters), layer(filters, filters))

    def forward(self, x: Any) -> Any:
        skips = [self.down[0](x)]
        for level in self.down[1:]:
            skips.append(level(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x).sigmoid()


def unet(path: Path) -> str:
    model = UNet()
    fit_batch_norms(model, IMAGE)
    export_vision(model, path)
    return RANDOM


def from_hub(repository: str, file: str) -> Maker:
    def make(path: Path) -> str:
        shutil.copyfile(hf_hub_download(repository, file), path)
        return PUBLISHED.format(repository)

    return make


class Encoder(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any) -> Any:
        result = self.model(
            input_ids=input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids
        )
        return result.last_hidden_state, result.pooler_output


def bert(dynamo: bool) -> Maker:
    def make(path: Path) -> str:
        name = "google-bert/bert-base-uncased"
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


class RandomImages:
    def __init__(self, count: int) -> None:
        random = np.random.default_rng(1)
        self.images = [random.standard_normal(IMAGE, dtype=np.float32) for _ in range(count)]

    def get_next(self) -> dict[str, Any] | None:
        return {"x": self.images.pop()} if self.images else None


def quantised(source: str, form: Any, operators: list[str] | None = None) -> Maker:
    def make(path: Path) -> str:
        quantization.quantize_static(
            ensure(source),
            path,
            RandomImages(4),
            quant_format=form,
            op_types_to_quantize=operators,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
        part = f"{source}'s {', '.join(operators)}" if operators else source
        return f"{part}, quantised by ONNX Runtime on random images"

    return make


def fused(source: str) -> Maker:
    """For ONNX Runtime alone: its own tool finds fusions that a session does not."""

    def make(path: Path) -> str:
        optimize_model(str(ensure(source)), "bert", opt_level=0).save_model_to_file(str(path))
        return f"{source}, fused by ONNX Runtime's transformer optimiser"

    return make


MAKERS: dict[str, Maker] = {
    "resnet18": from_timm("resnet18.a1_in1k"),
    "resnet34": from_timm("resnet34.a1_in1k"),
    "resnet50": from_timm("resnet50.a1_in1k"),
    "mobilenetv2": from_timm("mobilenetv2_100.ra_in1k"),
    "minilm": from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_int8": from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "inception_v3": from_timm("inception_v3"),
    "resnext50": from_timm("resnext50_32x4d"),
    "mobilenetv3": from_timm("mobilenetv3_large_100"),
    "convnext_atto": from_timm("convnext_atto"),
    "vit_small": from_timm("vit_small_patch16_224"),
    "squeezenet": squeezenet,
    "densenet121": from_timm("densenet121.ra_in1k"),
    "efficientnet_b0": from_timm("efficientnet_b0.ra_in1k"),
    "resnet50_qdq": quantised("resnet50", quantization.QuantFormat.QDQ),
    # In this format the other operators would become com.microsoft's, which Whet refuses.
    "resnet50_qoperator": quantised("resnet50", quantization.QuantFormat.QOperator, ["Conv"]),
    "unet": unet,
    "r3d18": video_resnet,
    "gpt2_small": small_gpt2,
    "bert_torchscript": bert(dynamo=False),
    "bert_dynamo": bert(dynamo=True),
    "minilm_fused": fused("minilm"),
    "bert_torchscript_fused": fused("bert_torchscript"),
}


def ensure(name: str) -> Path:
    """Makes the model unless it is there. An interrupted export leaves nothing behind."""
    path = MODELS_DIR / f"{name}.onnx"
    if path.exists():
        return path
    MODELS_DIR.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=MODELS_DIR) as folder:
        torch.manual_seed(0)
        origin = MAKERS[name](Path(folder) / path.name)
        path.with_suffix(".txt").write_text(origin + "\n")
        for file in sorted(Path(folder).iterdir(), key=lambda file: file.name == path.name):
            file.rename(MODELS_DIR / file.name)
    print(f"{path}: {origin}", flush=True)
    return path


if __name__ == "__main__":
    for wanted in sys.argv[1:] or MAKERS:
        ensure(wanted)
