"""Inputs as applications have them, of ImageNet's size and normalised as its models expect."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from skimage import data

from tests.cli import Arrays

SIDE = 224
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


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
