"""YOLO11n as Ultralytics exports it, with random weights that detect a few dozen things."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tests.bench.cases import pictures
from tests.bench.makers.sources import RANDOM, Maker

# Of the 8400 places in a picture, about this share is sure enough of a class to go on to NMS.
CONFIDENT = 0.03
LOGIT_OF_THRESHOLD = -1.1


def bring_to_life(network: Any) -> None:
    """Ultralytics' first weights give every place the same score, of next to nothing."""
    head = network.model[-1]
    scenes = torch.cat(
        [torch.from_numpy(pictures.scene(640, 640, name)) for name in pictures.SCENES]
    )
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
            layer.reset_running_stats()
            # Wider ranges make a network so deep chaotic: it would magnify any rounding.
            nn.init.uniform_(layer.weight, 0.3, 0.7)
            nn.init.normal_(layer.bias, mean=0.5, std=0.3)
    logits: dict[nn.Module, Any] = {}
    scorers = [branch[-1] for branch in head.cv3]
    for last in scorers:
        # Few classes win, so that neighbouring boxes are often of the same one.
        nn.init.normal_(last.weight[:4], std=0.4)
        nn.init.zeros_(last.bias)
    hooks = [last.register_forward_hook(lambda m, _, y: logits.update({m: y})) for last in scorers]
    with torch.no_grad():
        network.train()(scenes)
        for last in scorers:
            means = logits[last].mean((0, 2, 3))
            best = (logits[last] - means[:, None, None]).amax(1)
            last.bias += LOGIT_OF_THRESHOLD - means - best.quantile(1 - CONFIDENT)
    for hook in hooks:
        hook.remove()
    network.eval()


def exported(**options: bool) -> Maker:
    def make(path: Path) -> str:
        with tempfile.TemporaryDirectory() as folder:
            # Ultralytics reads these as it is imported.
            os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=folder)
            from ultralytics import YOLO

            torch.manual_seed(0)
            model = YOLO("yolo11n.yaml")
            bring_to_life(model.model)
            model.model.pt_path = str(Path(folder) / "yolo11n.pt")
            shutil.move(model.export(format="onnx", imgsz=640, **options), path)
        return RANDOM

    return make
