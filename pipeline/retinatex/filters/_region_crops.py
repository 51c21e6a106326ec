"""Crops that hold as much as possible of an image's valid region."""

import numpy as np

from retinatex._core.jit import njit_nogil
from retinatex._core.types import BoolArray, FloatArray, IndexArray


@njit_nogil
def copy_best_crops(
    rows: IndexArray,
    maps: FloatArray,
    masks: BoolArray,
    interiors: BoolArray,
    margin: int,
    cropped_maps: FloatArray,
    cropped_masks: BoolArray,
) -> None:
    """Copy, for each of `rows`, the crop with the most interior pixels, and then the most valid ones.

    An interior pixel counts only if it is at least `margin` from the edge of the crop.
    """
    height, width = cropped_maps.shape[1:]
    for row in rows:
        valid_sums, interior_sums = _integrate_mask(masks[row]), _integrate_mask(interiors[row])
        best_score, best_top, best_left = -1, 0, 0
        for top in range(maps.shape[1] - height + 1):
            for left in range(maps.shape[2] - width + 1):
                score = _sum_window(interior_sums, top, left, height, width, margin) * height * width
                score += _sum_window(valid_sums, top, left, height, width, 0)
                if score > best_score:
                    best_score, best_top, best_left = score, top, left
        for y in range(height):
            for x in range(width):
                cropped_maps[row, y, x] = maps[row, best_top + y, best_left + x]
                cropped_masks[row, y, x] = masks[row, best_top + y, best_left + x]


@njit_nogil
def _integrate_mask(mask: BoolArray) -> IndexArray:
    """Return the integral image, with a first row and column of zeros."""
    sums = np.zeros((mask.shape[0] + 1, mask.shape[1] + 1), np.int64)
    for y in range(mask.shape[0]):
        row_sum = 0
        for x in range(mask.shape[1]):
            row_sum += mask[y, x]
            sums[y + 1, x + 1] = sums[y, x + 1] + row_sum
    return sums


@njit_nogil
def _sum_window(sums: IndexArray, top: int, left: int, height: int, width: int, margin: int) -> int:
    bottom, right = top + height - margin, left + width - margin
    top, left = top + margin, left + margin
    return sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
