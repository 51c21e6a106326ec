"""The χ² distance between all pairs of rows."""

import math

import numpy as np

from retinatex._core.jit import njit_fastmath
from retinatex._core.types import FloatArray

# A tile of this many rows and features (24 KiB) stays in the L1 cache.
_TILE_ROWS = 128
_TILE_FEATURES = 48  # A multiple of 4, by which the loop over features is unrolled.

# Prevents 0/0 in empty bins. Its square is still a normal float32.
_MIN_DENOMINATOR = np.float32(1e-18)


def compute_chi_square(first: FloatArray, second: FloatArray) -> FloatArray:
    """Compute Σ (a − b)² / (|a| + |b|) for each row a of `first` and b of `second`.

    Both are C-contiguous float32 (row, feature) matrices, and the result has the shape
    (len(first), len(second)). Empty bins contribute 0. A pair's distance does not depend on the other rows.

    >>> compute_chi_square(np.float32([[1, 0, 0]]), np.float32([[1, 0, 0], [0, 1, 0], [3, 0, 0]]))
    array([[0., 2., 1.]], dtype=float32)
    """
    padded_count = math.ceil(len(second) / _TILE_ROWS) * _TILE_ROWS
    distances = np.zeros((len(first), padded_count), np.float32)
    if min(first.min(initial=0), second.min(initial=0)) < 0:
        # The distance is the sum of the distances between the positive parts and the negative parts.
        for sign in (1, -1):
            _accumulate_distances(np.maximum(sign * first, 0), np.maximum(sign * second, 0), distances)
    else:
        _accumulate_distances(first, second, distances)
    return distances[:, : len(second)]


@njit_fastmath
def _accumulate_distances(first: FloatArray, second: FloatArray, distances: FloatArray) -> None:
    """Add the χ² distances of non-negative rows to `distances`, whose columns are padded to whole tiles."""
    # The tile is transposed, so SIMD lanes run across the rows of `second`, and narrow rows are as
    # efficient as wide ones. Both buffers are padded with zeros, which contribute nothing.
    tile = np.empty((_TILE_FEATURES, _TILE_ROWS), np.float32)
    row = np.empty(_TILE_FEATURES, np.float32)
    sums = np.empty((len(first), _TILE_ROWS), np.float32)
    for row_start in range(0, len(second), _TILE_ROWS):
        sums[:] = 0
        for feature_start in range(0, first.shape[1], _TILE_FEATURES):
            feature_count = min(_TILE_FEATURES, first.shape[1] - feature_start)
            tile[:] = 0
            row[:] = 0
            for j in range(min(_TILE_ROWS, len(second) - row_start)):
                source = second[row_start + j, feature_start:]
                for k in range(feature_count):
                    tile[k, j] = source[k]

            for i in range(len(first)):
                source = first[i, feature_start:]
                for k in range(feature_count):
                    row[k] = source[k]
                row_sums = sums[i]
                for k in range(0, feature_count, 4):
                    a0, a1, a2, a3 = row[k], row[k + 1], row[k + 2], row[k + 3]
                    b0, b1, b2, b3 = tile[k], tile[k + 1], tile[k + 2], tile[k + 3]
                    for j in range(_TILE_ROWS):
                        first_pair = _sum_two_terms(a0, b0[j], a1, b1[j])
                        second_pair = _sum_two_terms(a2, b2[j], a3, b3[j])
                        row_sums[j] += first_pair + second_pair

        for i in range(len(first)):
            output = distances[i, row_start:]
            for j in range(_TILE_ROWS):
                output[j] += sums[i, j]


@njit_fastmath
def _sum_two_terms(a0: np.float32, b0: np.float32, a1: np.float32, b1: np.float32) -> np.float32:
    """Add the terms of two features over a common denominator, since division is the slowest step."""
    denominator0 = max(a0, _MIN_DENOMINATOR) + b0
    denominator1 = max(a1, _MIN_DENOMINATOR) + b1
    numerator = (a0 - b0) * (a0 - b0) * denominator1 + (a1 - b1) * (a1 - b1) * denominator0
    return numerator / (denominator0 * denominator1)
