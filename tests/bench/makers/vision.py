"""Networks for pictures and video, exported from PyTorch."""

from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch import nn

from tests.bench.makers.sources import PUBLISHED, RANDOM, Maker

IMAGE = (1, 3, 224, 224)
FREE_IMAGE = {0: "batch", 2: "height", 3: "width"}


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


def free_unet(path: Path) -> str:
    """Three halvings, so that it works only on multiples of 8."""
    model = UNet((16, 32, 64, 128))
    fit_batch_norms(model, IMAGE)
    torch.onnx.export(
        model.eval(),
        (torch.randn(1, 3, 64, 64),),
        path,
        input_names=["x"],
        output_names=["y"],
        dynamic_axes={"x": FREE_IMAGE, "y": FREE_IMAGE},
        dynamo=False,
    )
    return RANDOM


class Detr(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: Any) -> Any:
        result = self.model(pixel_values=pixel_values)
        return result.logits, result.pred_boxes


def detr(path: Path) -> str:
    name = "facebook/detr-resnet-50"
    torch.onnx.export(
        Detr(transformers.DetrForObjectDetection.from_pretrained(name)).eval(),
        (torch.randn(1, 3, 96, 128),),
        path,
        input_names=["pixel_values"],
        output_names=["logits", "pred_boxes"],
        dynamic_axes={
            "pixel_values": FREE_IMAGE,
            "logits": {0: "batch"},
            "pred_boxes": {0: "batch"},
        },
        dynamo=False,
    )
    return PUBLISHED.format(name)
