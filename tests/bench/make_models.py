"""Writes the benchmark's models as ONNX files, each as its usual exporter makes it.

    python -m tests.bench.make_models [NAME ...]

Weights are the published ones where the model hub has them. Otherwise they are seeded random
numbers with batch-norm statistics fitted to random images, and NAME.txt beside the model says so.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnxruntime import quantization
from onnxruntime.transformers.optimizer import optimize_model

from tests.bench.catalog import MODELS_DIR
from tests.bench.makers import speech, text, vision, yolo
from tests.bench.makers.sources import Maker, from_hub, from_wheel, rapidocr, silero
from tests.bench.makers.vision import IMAGE

BERT = "google-bert/bert-base-uncased"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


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
    """ONNX Runtime's own tool finds fusions that a session does not."""

    def make(path: Path) -> str:
        optimize_model(str(ensure(source)), "bert", opt_level=0).save_model_to_file(str(path))
        return f"{source}, fused by ONNX Runtime's transformer optimiser"

    return make


def extended(source: str) -> Maker:
    def make(path: Path) -> str:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(path)
        onnxruntime.InferenceSession(ensure(source), options, ["CPUExecutionProvider"])
        return f"{source}, saved by an ONNX Runtime session after its extended optimisations"

    return make


MAKERS: dict[str, Maker] = {
    "resnet18": vision.from_timm("resnet18.a1_in1k"),
    "resnet34": vision.from_timm("resnet34.a1_in1k"),
    "resnet50": vision.from_timm("resnet50.a1_in1k"),
    "mobilenetv2": vision.from_timm("mobilenetv2_100.ra_in1k"),
    "minilm": from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_int8": from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "inception_v3": vision.from_timm("inception_v3"),
    "resnext50": vision.from_timm("resnext50_32x4d"),
    "mobilenetv3": vision.from_timm("mobilenetv3_large_100"),
    "convnext_atto": vision.from_timm("convnext_atto"),
    "vit_small": vision.from_timm("vit_small_patch16_224"),
    "squeezenet": vision.squeezenet,
    "densenet121": vision.from_timm("densenet121.ra_in1k"),
    "efficientnet_b0": vision.from_timm("efficientnet_b0.ra_in1k"),
    "resnet50_qdq": quantised("resnet50", quantization.QuantFormat.QDQ),
    "resnet50_qoperator": quantised("resnet50", quantization.QuantFormat.QOperator, ["Conv"]),
    "unet": vision.unet,
    "r3d18": vision.video_resnet,
    "gpt2_small": text.small_gpt2,
    "bert_torchscript": text.encoder(BERT, dynamo=False),
    "bert_dynamo": text.encoder(BERT, dynamo=True),
    "minilm_fused": fused("minilm"),
    "bert_torchscript_fused": fused("bert_torchscript"),
    "ocr_detector": rapidocr("ch_PP-OCRv4_det_infer.onnx"),
    "ocr_recogniser": rapidocr("ch_PP-OCRv4_rec_infer.onnx"),
    "ocr_classifier": rapidocr("ch_ppocr_mobile_v2.0_cls_infer.onnx"),
    "silero_vad": silero("silero_vad.onnx"),
    "silero_vad_op15": silero("silero_vad_16k_op15.onnx"),
    "silero_vad_sequence": silero("silero_vad_16k_sequence.onnx"),
    "magika": from_wheel("magika==1.0.3", "magika/models/standard_v3_3/model.onnx"),
    "piper": from_hub("rhasspy/piper-voices", VOICE, f"{VOICE}.json"),
    "kokoro": from_hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", "tokenizer.json"),
    "yolo11n": yolo.exported(),
    "yolo11n_dynamic": yolo.exported(dynamic=True),
    "yolo11n_nms": yolo.exported(nms=True),
    "minilm_extended": extended("minilm"),
    "minilm_int8_extended": extended("minilm_int8"),
    "minilm_opset23": text.encoder("sentence-transformers/all-MiniLM-L6-v2", dynamo=True, opset=23),
    "whisper_encoder": speech.whisper_encoder,
    "wav2vec2": speech.wav2vec2,
    "lstm": text.lstm,
    "unet_free": vision.free_unet,
    "detr": vision.detr,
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
