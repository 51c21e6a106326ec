"""The comparison of two signatures under the eight flips and quarter turns.

An agreement is the mean product of two ternary planes where neither is zero: 1 for copies, and near 0 for
unrelated images. The thresholds were chosen on the images and edits that docs/splits.md describes.
"""

import numpy as np
from numpy.typing import NDArray

from retinatex._core.jit import njit_inline, njit_nogil
from retinatex.descriptors._signature import PERIODIC, PLANE_SIDE, REGULAR, TWO_LEVEL_PERIODIC

Planes = NDArray[np.uint32]  # (positive or nonzero, spatial or spectral, y), with a bit for each x

# With fewer textured cells, an image is flat or a plain shape, and matches nothing.
_MIN_CELL_COUNT = 4
# With fewer common cells, the spatial agreement is too noisy, and the spectral one must be high.
_MIN_RELIABLE_CELL_COUNT, _SMALL_OBJECT_SPECTRAL_AGREEMENT = 100, 0.9
# Images that share only a frame or an outline reached one of these two, but not both.
_MIN_SPATIAL_AGREEMENT, _MIN_SPECTRAL_AGREEMENT = 0.5, 0.45
# Clipping lowers the spectral agreement. The spatial plane omits the clipped cells.
_CLIPPED_SPATIAL_AGREEMENT, _CLIPPED_SPECTRAL_AGREEMENT = 0.7, 0.3
# Distinct images of a regular texture agree spatially, but not in their weak frequencies. An edit lowers
# both agreements. So the closer the spatial agreement is to 1, the higher the spectral one must be.
_REGULAR_SPECTRAL_RANGE, _REGULAR_SLOPE = (0.4, 0.6), 1.5
# Distinct images of a periodic pattern differ only by noise. With sharp edges, noise changes few signs, and
# only a lossless copy changes none.
_PERIODIC_SPECTRAL_AGREEMENT, _TWO_LEVEL_SPECTRAL_AGREEMENT = 0.9, 0.994
# A smooth image has only noise at high frequencies, so one band of low ones may stand for the whole plane.
# A shared outline also fills those bands, so most cells must be common.
_SMOOTH_SPATIAL_AGREEMENT, _SMOOTH_BAND_AGREEMENT, _SMOOTH_CELL_COUNT = 0.6, 0.6, 600
_BAND_SHAPES = ((8, PLANE_SIDE), (PLANE_SIDE, 8), (14, 14))  # frequencies along y and x
# Unrelated images stay below this in both planes.
_MIN_RELATED_AGREEMENT = 0.3

_ODD_COLUMNS, _ALL_COLUMNS = 0xAAAAAAAA, 0xFFFFFFFF


@njit_inline
def count_bits(word: int) -> int:
    """Count the set bits of a 64-bit word. LLVM compiles this form to one instruction."""
    bits = np.uint64(word)
    bits -= (bits >> np.uint64(1)) & np.uint64(0x5555555555555555)
    bits = (bits & np.uint64(0x3333333333333333)) + ((bits >> np.uint64(2)) & np.uint64(0x3333333333333333))
    bits = (bits + (bits >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64((bits * np.uint64(0x0101010101010101)) >> np.uint64(56))  # type: ignore[return-value]


@njit_nogil
def is_match(first: Planes, second: Planes, regularity: int) -> bool:
    """Return whether two images are near-duplicates. `regularity` is the larger of theirs."""
    spatial, spectral, band, cell_count = compute_agreements(first, second)
    is_smooth_match = spatial >= _SMOOTH_SPATIAL_AGREEMENT and band >= _SMOOTH_BAND_AGREEMENT
    if regularity <= REGULAR and is_smooth_match and cell_count >= _SMOOTH_CELL_COUNT:
        return True
    if regularity == TWO_LEVEL_PERIODIC:
        required = _TWO_LEVEL_SPECTRAL_AGREEMENT
    elif regularity == PERIODIC:
        required = _PERIODIC_SPECTRAL_AGREEMENT
    elif cell_count < _MIN_RELIABLE_CELL_COUNT:
        required = _SMALL_OBJECT_SPECTRAL_AGREEMENT
    elif regularity == REGULAR:
        lowest, highest = _REGULAR_SPECTRAL_RANGE
        required = max(lowest, highest - _REGULAR_SLOPE * (1 - spatial))
    elif spatial >= _CLIPPED_SPATIAL_AGREEMENT:
        required = _CLIPPED_SPECTRAL_AGREEMENT
    else:
        required = _MIN_SPECTRAL_AGREEMENT
    return cell_count >= _MIN_CELL_COUNT and spatial >= _MIN_SPATIAL_AGREEMENT and spectral >= required


@njit_nogil
def is_related(first: Planes, second: Planes) -> bool:
    """Return whether two images agree more than unrelated ones do, as two edits of one image must."""
    spatial, spectral, _, cell_count = compute_agreements(first, second)
    is_reliable = cell_count >= _MIN_RELIABLE_CELL_COUNT
    return spectral >= _MIN_RELATED_AGREEMENT or (is_reliable and spatial >= _MIN_RELATED_AGREEMENT)


@njit_nogil
def compute_agreements(first: Planes, second: Planes) -> tuple[float, float, float, int]:
    """Return the spatial, spectral and best band's agreements, and the common cells, once aligned."""
    mirrored, transposed = np.zeros_like(first), np.zeros_like(second)
    for kind in range(2):
        for y in range(PLANE_SIDE):
            for x in range(PLANE_SIDE):
                mirrored[kind, 0, x] |= ((first[kind, 0, x] >> y) & 1) << (PLANE_SIDE - 1 - y)
                transposed[kind, 0, x] |= ((second[kind, 0, y] >> x) & 1) << y
                transposed[kind, 1, x] |= ((second[kind, 1, y] >> x) & 1) << y

    common_rows, error_rows = np.zeros(PLANE_SIDE, np.int64), np.zeros(PLANE_SIDE, np.int64)
    best, best_score = (0.0, 0.0, 0.0, 0), -np.inf
    for orientation in range(8):
        flips_x, flips_y = orientation & 1, orientation & 2
        left = mirrored if flips_x else first
        right = transposed if orientation & 4 else second
        cell_count = cell_errors = coefficient_count = coefficient_errors = 0
        for y in range(PLANE_SIDE):
            left_y = PLANE_SIDE - 1 - y if flips_y else y
            common = left[1, 0, left_y] & right[1, 0, y]
            cell_count += count_bits(common)
            cell_errors += count_bits((left[0, 0, left_y] ^ right[0, 0, y]) & common)
            # A flip negates the coefficients that have an odd frequency along its axis.
            negated = (_ODD_COLUMNS if flips_x else 0) ^ (_ALL_COLUMNS if flips_y and y & 1 else 0)
            common_rows[y] = first[1, 1, y] & right[1, 1, y]
            error_rows[y] = (first[0, 1, y] ^ right[0, 1, y] ^ negated) & common_rows[y]
            coefficient_count += count_bits(common_rows[y])
            coefficient_errors += count_bits(error_rows[y])
        spatial_sum = cell_count - 2 * cell_errors
        spectral_sum = coefficient_count - 2 * coefficient_errors
        if spatial_sum + spectral_sum > best_score:
            best_score = spatial_sum + spectral_sum
            spatial, spectral = spatial_sum / max(cell_count, 1), spectral_sum / max(coefficient_count, 1)
            best = (spatial, spectral, _compute_band_agreement(common_rows, error_rows), cell_count)
    return best


@njit_nogil
def _compute_band_agreement(common_rows: NDArray[np.int64], error_rows: NDArray[np.int64]) -> float:
    """Return the highest agreement in any of `_BAND_SHAPES`. A zero coefficient adds nothing."""
    best = 0.0
    for height, width in _BAND_SHAPES:
        columns, total = (1 << width) - 1, 0
        for y in range(height):
            total += count_bits(common_rows[y] & columns) - 2 * count_bits(error_rows[y] & columns)
        best = max(best, total / (height * width))
    return best
