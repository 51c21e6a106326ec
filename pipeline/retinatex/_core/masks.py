"""Validity masks: (image, y, x) boolean arrays in which True marks a valid pixel.

Invalid pixels are set to 0 where an image enters the package, and every filter sets them to 0 in its
output. Operators rely on this: a sum over a whole map is the sum over its valid pixels.
"""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from retinatex._core.jit import njit_nogil
from retinatex._core.memoization import memoize_per_batch
from retinatex._core.types import BoolArray, FloatArray, IndexArray, Pixels
from retinatex.exceptions import InputError

Footprint = tuple[tuple[int, int], ...]
"""The (y, x) offsets of the pixels that an operator reads around each pixel."""

POSITION_DECIMALS = 9  # Rounding puts a neighbour on an axis exactly on its pixel.


@dataclass(frozen=True, eq=False)
class MaskedMaps:
    """A batch of maps and its mask. A filter that moves pixels returns this when it is given a mask."""

    values: FloatArray
    mask: BoolArray | None = None


def convert_mask(mask: ArrayLike, shape: tuple[int, ...]) -> BoolArray:
    """Validate the `mask` argument for images of `shape`, which has no channel axis, and broadcast it."""
    values: Pixels = np.ma.filled(np.ma.asarray(mask), 0)
    if values.dtype.kind not in "biuf":
        raise InputError(f"`mask` has dtype {values.dtype}; expected booleans, with True for valid pixels.")
    if values.shape not in (shape, shape[-2:]):
        expected = " or ".join(map(str, dict.fromkeys([shape, shape[-2:]])))
        raise InputError(f"`mask` has shape {values.shape}; expected {expected}, like the pixels of `image`.")
    return np.broadcast_to(values if values.dtype == bool else (values != 0) & ~np.isnan(values), shape)


def reduce_channel_flags(flags: BoolArray) -> BoolArray:
    """Return `flags.any(axis=-1)`. NumPy reduces a short last axis 20 times more slowly."""
    result = flags[..., 0].copy()
    for channel in range(1, flags.shape[-1]):
        result |= flags[..., channel]
    return result


def clear_invalid_pixels(pixels: Pixels, mask: BoolArray) -> Pixels:
    """Return a copy of (image, y, x) or (image, y, x, channel) `pixels` that is 0 outside `mask`."""
    if pixels.size == mask.size:
        mask = mask.reshape(pixels.shape)
        if pixels.dtype.kind == "u":
            return np.multiply(pixels, mask.view(np.uint8), order="C")
        return np.ascontiguousarray(np.where(mask, pixels, pixels.dtype.type(0)))
    result = np.array(pixels, order="C")
    _clear_pixels(result.reshape(mask.size, -1), mask.reshape(-1))
    return result


@memoize_per_batch
def count_valid_pixels(mask: BoolArray) -> IndexArray:
    """Return the number of valid pixels of each image."""
    return _sum_rows(mask.reshape(len(mask), -1).view(np.uint8))


@functools.lru_cache(maxsize=256)
def create_circle_footprint(points: int, radius: float) -> Footprint:
    """Return the pixels from which `points` neighbours on a circle are interpolated."""
    pixels: set[tuple[int, int]] = set()
    for index in range(points):
        angle = math.tau * index / points
        y = round(-radius * math.sin(angle), POSITION_DECIMALS)
        x = round(radius * math.cos(angle), POSITION_DECIMALS)
        pixels.update(itertools.product({math.floor(y), math.ceil(y)}, {math.floor(x), math.ceil(x)}))
    return tuple(sorted(pixels))


@memoize_per_batch
def erode_mask(mask: BoolArray, footprint: Footprint, margin: int) -> BoolArray:
    """Keep the valid pixels whose whole `footprint` is valid, and that are `margin` from the image's edge."""
    offsets = [y * mask.shape[2] + x for y, x in footprint]
    offset_groups = np.array(offsets + [0] * (-len(offsets) % 4), np.int64).reshape(-1, 4)
    eroded = np.zeros(mask.shape, bool)
    if min(mask.shape[1:]) > 2 * margin:
        _erode_images(mask.view(np.uint8), offset_groups, margin, eroded.view(np.uint8))
    return eroded


@njit_nogil
def _sum_rows(rows: NDArray[np.uint8]) -> IndexArray:
    sums = np.empty(len(rows), np.int64)
    for index in range(len(rows)):
        row, total = rows[index], np.uint32(0)
        for i in range(len(row)):
            total = np.uint32(total + row[i])
        sums[index] = total
    return sums


@njit_nogil
def _clear_pixels(pixels: NDArray[Any], mask: BoolArray) -> None:
    for i in range(len(mask)):
        if not mask[i]:
            for channel in range(pixels.shape[1]):
                pixels[i, channel] = 0


@njit_nogil
def _erode_images(
    masks: NDArray[np.uint8], offset_groups: IndexArray, margin: int, results: NDArray[np.uint8]
) -> None:
    height, width = masks.shape[1:]
    first, last = margin * width + margin, (height - margin) * width - margin
    for index in range(len(masks)):
        mask, result = masks[index].reshape(-1), results[index].reshape(-1)[first:last]
        centres = mask[first:]
        for i in range(len(result)):
            result[i] = centres[i]
        for offsets in offset_groups:  # Four offsets in each loop save most of the stores.
            mask1, mask2 = mask[first + offsets[0] :], mask[first + offsets[1] :]
            mask3, mask4 = mask[first + offsets[2] :], mask[first + offsets[3] :]
            for i in range(len(result)):
                result[i] &= mask1[i] & mask2[i] & mask3[i] & mask4[i]
        results[index, :, :margin] = 0
        results[index, :, width - margin :] = 0
