"""Pictures as applications have them, each scaled as its models expect."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from skimage import data

from tests.cli import Arrays

SIDE = 224
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SCENES = ("coffee", "astronaut", "chelsea")
PROSE = "Invoice 20417: two whetstones at 19.00 each, sent by post on the fourth of May. "


def normalised(pixels: NDArray[np.uint8]) -> Arrays:
    image = (pixels / 255 - MEAN) / DEVIATION
    return {"x": np.ascontiguousarray(image.transpose(2, 0, 1)[np.newaxis], np.float32)}


def photograph() -> Arrays:
    """NASA's portrait of Eileen Collins, which comes with scikit-image."""
    portrait = Image.fromarray(data.astronaut())
    return normalised(np.asarray(portrait.resize((SIDE, SIDE))))


def page() -> Arrays:
    """Four lines of black text on pure white."""
    paper = Image.new("RGB", (SIDE, SIDE), "white")
    text = "Invoice 20417\nTwo whetstones, 38.00\nPostage, 4.50\nTotal, 42.50"
    ImageDraw.Draw(paper).multiline_text((16, 24), text, "black", font_size=16)
    return normalised(np.asarray(paper))


def planes(picture: Image.Image) -> NDArray[np.float32]:
    """A batch of one picture, channels first, from 0 to 1."""
    return np.ascontiguousarray(
        np.asarray(picture).transpose(2, 0, 1)[np.newaxis] / 255, np.float32
    )


def scene(height: int, width: int, name: str = "astronaut") -> NDArray[np.float32]:
    """One of scikit-image's photographs."""
    return planes(Image.fromarray(getattr(data, name)()).resize((width, height)))


def printed(height: int, width: int, font_size: int) -> NDArray[np.float32]:
    """As many lines of text as fill the picture, from -1 to 1, as PaddleOCR's models take them."""
    paper = Image.new("RGB", (width, height), (250, 248, 240))
    text = PROSE * (width // (font_size * len(PROSE) // 3) + 2)
    for line, top in enumerate(range(font_size // 6, height - font_size, 2 * font_size)):
        words = text[line * 17 % len(PROSE) :]
        ImageDraw.Draw(paper).text((font_size // 4, top), words, (20, 20, 30), font_size=font_size)
    return 2 * planes(paper) - 1
