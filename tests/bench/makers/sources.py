"""Models that their makers publish as ONNX files, on the model hub or inside a Python package."""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import hf_hub_download

RANDOM = "seeded random weights"
PUBLISHED = "published weights of {}"

# Writes a model to the path, and says where its weights come from.
Maker = Callable[[Path], str]


def from_hub(repository: str, file: str, settings: str | None = None) -> Maker:
    """The file `settings` is put beside the model, as NAME.json."""

    def make(path: Path) -> str:
        shutil.copyfile(hf_hub_download(repository, file), path)
        if settings:
            shutil.copyfile(hf_hub_download(repository, settings), path.with_suffix(".json"))
        return PUBLISHED.format(repository)

    return make


def from_wheel(requirement: str, file: str) -> Maker:
    """The package is not installed, and none of its code runs."""

    def make(path: Path) -> str:
        with tempfile.TemporaryDirectory() as folder:
            download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder]
            subprocess.run([*download, "--only-binary=:all:", requirement], check=True)
            with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
                path.write_bytes(wheel.read(file))
        return f"{Path(file).name} of the package {requirement}"

    return make


def rapidocr(file: str) -> Maker:
    return from_wheel("rapidocr-onnxruntime==1.4.4", f"rapidocr_onnxruntime/models/{file}")


def silero(file: str) -> Maker:
    return from_wheel("silero-vad==6.3", f"silero_vad/data/{file}")
