"""Downsampled 8-bit overviews of images of any size, for display."""

import math

import numpy as np
from numpy.typing import NDArray

from retinatex._core.types import BoolArray, Pixels
from retinatex.io.normalization import normalize_pixels, split_invalid_pixels
from retinatex.io.readers import ImageReader

# The image is read in windows of about this size, so that memory does not grow with the image.
MAX_WINDOW_PIXELS = 2**23
_MAX_WINDOW_HEIGHT = 256


def create_overview(reader: ImageReader, max_side: int) -> NDArray[np.uint8]:
    """Downsample an image by the smallest integer factor that fits it within `max_side` pixels.

    The result is (y, x) or (y, x, 3). Values that are not 8-bit are rescaled to span 0 to 255, and
    invalid pixels are black. Selected bands are shown as their mean, unless there are three.
    """
    factor = math.ceil(max(reader.height, reader.width) / max_side)
    overview = _downsample_image(reader, factor)
    if overview.ndim == 3 and overview.shape[2] != 3:
        with np.errstate(invalid="ignore"):
            overview = overview.mean(axis=2)
    is_finite = np.isfinite(overview)
    is_uint8 = reader.read_window(0, 0, 1, 1).dtype == np.uint8
    if not is_uint8 and is_finite.any():
        finite_values = overview[is_finite]
        minimum = finite_values.min()
        value_range = finite_values.max() - minimum
        overview = (overview - minimum) / (value_range or 1) * 255
    overview = np.where(is_finite, overview, 0)
    return normalize_pixels(overview.round().astype(np.uint8))


def _downsample_image(reader: ImageReader, factor: int) -> NDArray[np.float64]:
    """Downsample the whole image, in windows whose sides are multiples of `factor`."""
    height_limit = min(_MAX_WINDOW_HEIGHT, MAX_WINDOW_PIXELS // reader.width)
    window_height = factor * max(1, height_limit // factor)
    width_limit = MAX_WINDOW_PIXELS // window_height
    window_width = factor * max(1, width_limit // factor)

    strips = []
    for y in range(0, reader.height, window_height):
        height = min(window_height, reader.height - y)
        windows = []
        for x in range(0, reader.width, window_width):
            width = min(window_width, reader.width - x)
            window = reader.read_window(y, x, height, width)
            pixels, is_invalid = split_invalid_pixels(window, has_bands=reader.has_bands)
            windows.append(_average_valid_pixels(pixels, is_invalid, factor))
        strips.append(np.concatenate(windows, axis=1))
    return np.concatenate(strips)


def _average_valid_pixels(pixels: Pixels, is_invalid: BoolArray | None, factor: int) -> NDArray[np.float64]:
    """Average the valid pixels of each `factor` × `factor` square. A square without any is NaN."""
    if is_invalid is None:
        return _downsample_window(pixels, factor)
    is_valid = ~is_invalid[..., np.newaxis] if pixels.ndim == 3 else ~is_invalid
    means = _downsample_window(np.where(is_valid, pixels, 0), factor)
    with np.errstate(invalid="ignore"):
        return means / _downsample_window(is_valid, factor)


def _downsample_window(pixels: Pixels, factor: int) -> NDArray[np.float64]:
    """Average each `factor` × `factor` square. Edge squares may be smaller."""
    height, width = pixels.shape[:2]
    column_starts = np.arange(0, width, factor)
    column_counts = np.diff(column_starts, append=width)
    if pixels.ndim == 3:
        column_counts = column_counts[:, np.newaxis]

    # The sum of infinities with opposite signs is NaN, which the overview shows as black.
    with np.errstate(invalid="ignore"):
        row_means = [pixels[y : y + factor].mean(axis=0, dtype=np.float64) for y in range(0, height, factor)]
        return np.add.reduceat(np.stack(row_means), column_starts, axis=1) / column_counts
