"""Edited copies of images, for the tests of near-duplicates."""

import io

import numpy as np
from PIL import Image


def orient_image(pixels, orientation):
    """Apply one of the eight flips and quarter turns."""
    return np.ascontiguousarray(np.rot90(pixels[:, ::-1] if orientation & 4 else pixels, orientation))


def resize_image(pixels, factor):
    height, width = pixels.shape[:2]
    return np.asarray(Image.fromarray(pixels).resize((round(width * factor), round(height * factor))))


def recompress_image(pixels, quality):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality)
    with Image.open(buffer) as image:
        return np.asarray(image)


def quantize_image(values):
    return np.clip(values, 0, 255).round().astype(np.uint8)


EDITS = {
    "flip": lambda pixels: orient_image(pixels, 4),
    "turn and enlarge": lambda pixels: resize_image(orient_image(pixels, 1), 1.5),
    "transpose and reduce": lambda pixels: resize_image(orient_image(pixels, 5), 0.6),
    "recompress": lambda pixels: recompress_image(pixels, 60),
    "brighten": lambda pixels: quantize_image(pixels * 1.25),
}


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1)
