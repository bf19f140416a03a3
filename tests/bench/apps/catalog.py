"""The applications: the script that uses each, what it is given, and when two answers are the same.

A script knows nothing of Whet or of the benchmark. It reads a path on each line of its standard
input, and prints its answer as a line of JSON.
"""

import math
import shutil
import wave
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from skimage import data

from tests.bench.cases import errors, feeds, pictures
from tests.bench.catalog import SHIPPED, speech
from tests.cli import ROOT, relative_error

SCRIPTS = Path(__file__).with_name("scripts")
SENTENCES = (
    "A dull knife is more dangerous than a sharp one, because it slips.",
    "Hold the blade at the same angle for every stroke.",
    "Soak the stone for ten minutes.",
    "Begin with the coarse side, and turn it over once you feel a burr along the whole edge.",
    "Invoice 20417: two whetstones at 19.00 each.",
    "They were sent by post on the fourth of May.",
    "Rinse and dry the knife afterwards.",
)


@dataclass(frozen=True)
class Application:
    package: str
    script: str
    # Writes the input into a folder, and gives its path and then the script's arguments.
    prepare: Callable[[Path], list[Path]]
    # How far an answer is from the plain program's. It may be up to errors.FLOAT_LIMIT.
    error: Callable[[Any, Any], float]
    target: float = 1


def letter(folder: Path) -> list[Path]:
    """Eight lines of print, on half a page."""
    paper = Image.new("RGB", (1024, 736), (250, 248, 240))
    lines = ["Sharpening at home", *(sentence[:66] for sentence in SENTENCES)]
    for number, line in enumerate(lines):
        ImageDraw.Draw(paper).text((60, 60 + 80 * number), line, (20, 20, 30), font_size=28)
    paper.save(folder / "letter.png")
    return [folder / "letter.png"]


def files(folder: Path) -> list[Path]:
    """Up to six files of each kind in this project, without their names."""
    (copies := folder / "files").mkdir()
    for kind in ("cc", "h", "c", "py", "md", "proto", "cmake", "txt", "toml", "yaml", "js", "png"):
        parts = (part for part in ROOT.iterdir() if part.name[0] != "." and part.name != "build")
        found = sorted(file for part in parts for file in part.rglob(f"*.{kind}"))
        for number, file in enumerate(found[:6]):
            shutil.copyfile(file, copies / f"{kind}{number}")
    return [copies]


def recording(folder: Path) -> list[Path]:
    """A minute in which Piper's speech alternates with two seconds of faint noise."""
    pause = np.random.default_rng(0).normal(0, 0.003, 2 * feeds.RATE)
    sound = np.resize(np.concatenate([pause, speech()]), 60 * feeds.RATE)
    with wave.open(str(folder / "recording.wav"), "wb") as file:
        file.setparams((1, 2, feeds.RATE, 0, "NONE", ""))
        file.writeframes((sound * 32767).astype(np.int16).tobytes())
    return [folder / "recording.wav"]


def text_and_voice(folder: Path) -> list[Path]:
    (folder / "text.txt").write_text(" ".join(SENTENCES[:3]))
    voice = SHIPPED["piper"].file()
    (folder / "voice.onnx").symlink_to(voice)
    (folder / "voice.onnx.json").symlink_to(voice.with_suffix(".json"))
    return [folder / "text.txt", folder / "voice.onnx"]


def photographs_and_detector(folder: Path) -> list[Path]:
    """Ultralytics' two sample photographs, and three of scikit-image's."""
    samples = str(distribution("ultralytics").locate_file("ultralytics/assets"))
    photographs = shutil.copytree(samples, folder / "photographs")
    for scene in pictures.SCENES:
        Image.fromarray(getattr(data, scene)()).save(photographs / f"{scene}.jpg")
    return [photographs, SHIPPED["yolo11n"].file()]


def passages(folder: Path) -> list[Path]:
    """Sixty-four passages of one to seven sentences."""
    random = np.random.default_rng(0)
    lines = (" ".join(random.permutation(SENTENCES)[: 1 + n % 7]) for n in range(64))
    (folder / "passages.txt").write_text("\n".join(lines))
    return [folder / "passages.txt"]


def unless_equal(got: Any, want: Any) -> float:
    """An empty answer shows nothing, and so is wrong too."""
    return 0 if got == want and want else math.inf


def of_arrays(got: Any, want: Any) -> float:
    return relative_error({"": np.asarray(got)}, {"": np.asarray(want)})


def of_labels_and_scores(got: Any, want: Any) -> float:
    (our_labels, our_scores), (labels, scores) = (zip(*side, strict=True) for side in (got, want))
    return unless_equal(our_labels, labels) or of_arrays(our_scores, scores)


def of_sounds(got: str, want: str) -> float:
    def samples(path: str) -> Any:
        with wave.open(path) as file:
            return np.frombuffer(file.readframes(file.getnframes()), np.int16)

    return of_arrays(samples(got), samples(want))


def of_boxes(got: Any, want: Any) -> float:
    def detections(rows: Any) -> Any:
        return {
            "output0": np.pad(np.reshape(rows, (1, -1, 6)), ((0, 0), (0, 300 - len(rows)), (0, 0)))
        }

    pairs = zip(map(detections, got), map(detections, want), strict=True)
    return max(errors.of_detections(*pair) for pair in pairs) if any(want) else math.inf


def of_saved_arrays(got: str, want: str) -> float:
    return of_arrays(np.load(got), np.load(want))


APPLICATIONS = {
    "rapidocr": Application("rapidocr-onnxruntime", "read_text.py", letter, unless_equal, 1.15),
    "magika": Application("magika", "identify_files.py", files, of_labels_and_scores),
    "silero_vad": Application("silero-vad", "find_speech.py", recording, unless_equal),
    "piper": Application("piper-tts", "speak.py", text_and_voice, of_sounds),
    "ultralytics": Application(
        "ultralytics", "detect_objects.py", photographs_and_detector, of_boxes
    ),
    "fastembed": Application("fastembed", "embed_texts.py", passages, of_saved_arrays),
}
