"""Decoding with Pillow: BMP, GIF, WebP, animated PNG, and less common 8-bit formats."""

import importlib
import io
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from retinatex._core.types import Pixels
from retinatex.exceptions import BadImageError
from retinatex.io import limits
from retinatex.io.decoders.pages import select_page
from retinatex.io.reader_views import apply_orientation
from retinatex.io.readers import EagerReader, ImageReader

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow's plug-in classes are instantiated directly, because `Image.open` tries each format in turn.
# The JPEG class also reads only the main image of a camera's MPO file, which is then not a stack.
_SIGNATURE_BY_PLUGIN = {
    "Jpeg": rb"\xff\xd8",
    "Png": rb"\x89P",
    "Bmp": rb"BM",
    "Gif": rb"GIF",
    "WebP": rb"RIFF.{4}WEBP",
    "Sun": rb"\x59\xa6",
    "Ppm": rb"P[14f]",
    "Avif": rb".{4}ftyp(?:.{4}){0,8}avi[fs]",
    "Qoi": rb"qoif",
    "Psd": rb"8BPS",
    "Dds": rb"DDS ",
    # Pillow would reduce the 16-bit variant to 8 bits.
    "Sgi": rb"\x01\xda[\0\1]\x01",
    "Pcx": rb"\x0a[\0\2\3\5]\x01",
    # These two have no magic number, so the valid values of their first fields stand for one.
    "Dib": rb"[\x28\x6c\x7c]\0\0\0.{8}\x01\0",
    "Tga": rb".[\0\1][\1\2\3\x09\x0a\x0b].{13}[\x08\x10\x18\x20]",
}
_SIGNATURE = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), pattern) for name, pattern in _SIGNATURE_BY_PLUGIN.items()),
    re.DOTALL,
)
_GREY_MODES = ("1", "L", "LA", "La", "F", "I", "I;16", "I;16B", "I;16L", "I;16N")
# The modes whose stored values are not grey or RGB with straight alpha.
_CONVERSION_BY_MODE = {
    "CMYK": "RGB",
    "RGBX": "RGB",
    "YCbCr": "RGB",
    "HSV": "RGB",
    "LAB": "RGB",
    "PA": "RGBA",
    "RGBa": "RGBA",
    "La": "LA",
}
_EXIF_ORIENTATION_TAG = 0x0112
_PALETTE_SIZE = 256

# `warnings.catch_warnings` modifies global state, and is not thread-safe.
_WARNING_FILTER_LOCK = threading.Lock()


def has_pillow_signature(data: bytes) -> bool:
    """Return whether `data` starts with the signature of a format that `open_with_pillow` reads."""
    return _SIGNATURE.match(data) is not None


def open_with_pillow(data: bytes, page: int | None) -> ImageReader:
    """Open one frame of an image for which `has_pillow_signature` is true."""
    with open_pillow_header(data) as image:
        # Counting frames and seeking may decode pixels, so the size is checked first.
        limits.check_decodable(image.height, image.width)
        # The frames of a Photoshop file are the layers of its one image.
        frame_count = 1 if image.format == "PSD" else getattr(image, "n_frames", 1)
        frame_index = select_page(page, frame_count, "frames")
        if frame_index:
            image.seek(frame_index)
        orientation = image.getexif().get(_EXIF_ORIENTATION_TAG) if "exif" in image.info else None
    has_colour = image.mode not in _GREY_MODES
    has_alpha = image.has_transparency_data
    reader = EagerReader(
        image.height, image.width, has_colour, lambda: decode_pillow_image(image), has_alpha=has_alpha
    )
    if not image.mode.startswith(("F", "I")):
        reader.value_bytes = 1
    return apply_orientation(reader, orientation)


def read_orientation(data: bytes) -> object:
    """Return the unvalidated value of the EXIF orientation tag, or None if there is none.

    `data` is an image file or an EXIF segment.
    """
    if data.startswith(b"Exif"):
        from PIL.Image import Exif

        exif = Exif()
        with _suppress_warnings():
            exif.load(data)
            return exif.get(_EXIF_ORIENTATION_TAG)
    with open_pillow_header(data) as image:
        return image.getexif().get(_EXIF_ORIENTATION_TAG)


@contextmanager
def open_pillow_header(data: bytes) -> Iterator["Image"]:
    """Yield a Pillow image, while suppressing Pillow's warnings about its size and invalid EXIF data."""
    from PIL.Image import DecompressionBombError

    signature = _SIGNATURE.match(data)
    assert signature is not None
    plugin_name = signature.lastgroup
    module_name = "Bmp" if plugin_name == "Dib" else plugin_name
    plugin_module = importlib.import_module(f"PIL.{module_name}ImagePlugin")
    image_class = getattr(plugin_module, f"{plugin_name}ImageFile")
    with _suppress_warnings():
        try:
            yield image_class(io.BytesIO(data))
        except DecompressionBombError as error:
            raise BadImageError(f"too large; {limits.TILING_HINT} ({error})") from None


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    with _WARNING_FILTER_LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        yield


def decode_pillow_image(image: "Image") -> Pixels:
    """Decode `image` to grey or RGB according to its mode, with alpha last if it has transparency."""
    if image.mode in _CONVERSION_BY_MODE:
        return np.asarray(image.convert(_CONVERSION_BY_MODE[image.mode]))
    if image.mode == "P":
        return np.asarray(image.convert("RGBA")) if image.has_transparency_data else _apply_palette(image)
    if "transparency" not in image.info:
        return np.asarray(image)
    if image.mode.startswith("I"):
        # A conversion to RGBA would clip the values to 8 bits.
        grey = np.asarray(image)
        return np.dstack([grey, grey != image.info["transparency"]])
    return np.asarray(image.convert("RGBA"))


def _apply_palette(image: "Image") -> Pixels:
    """Map palette indices to RGB, or to one channel if every palette entry is grey."""
    image.load()
    palette_values = image.getpalette("RGB")
    if palette_values is None:
        raise ValueError("the palette is missing")
    palette = np.zeros((_PALETTE_SIZE, 3), np.uint8)
    palette.flat[: len(palette_values)] = palette_values
    is_grey = (palette == palette[:, :1]).all()
    lookup_table = palette[:, 0] if is_grey else palette
    return lookup_table.take(np.asarray(image), axis=0)
