"""A test of whether images repeat exactly, up to sensor noise."""

import functools

import numpy as np

from retinatex._core.types import BoolArray, FloatArray, IndexArray

# Images are decimated to this side without a low-pass filter, which would hide their sharp edges.
_MAX_SIDE = 64
_PADDED_SHAPE = (96, 96)  # Shifts of up to half the side do not wrap around.
_MIN_SHIFT_SHARE = 1 / 8  # of the side. Any smooth image matches itself at a smaller shift.
# Few photographs reach this autocorrelation, and gratings with noise exceed it.
_MIN_CORRELATION = 0.9
# A shift by whole pixels misaligns the edges of a two-level pattern, such as oblique checks.
_MIN_TWO_LEVEL_CORRELATION = 0.7
# The share of the variance that two levels explain is 0.64 for Gaussian noise, and 0.81 for a sinusoid.
_MIN_TWO_LEVEL_SHARE = 0.85
_EPSILON = 1e-6  # for values that are scaled to at most 1


def find_periodic_images(
    images: FloatArray, mask: BoolArray | None, indices: IndexArray
) -> tuple[BoolArray, BoolArray]:
    """Return which of `images[indices]` match themselves when shifted, and which have only two levels."""
    row_step, column_step = (-(-side // _MAX_SIDE) for side in images.shape[1:])
    values = images[indices, ::row_step, ::column_step]
    is_valid = np.ones(values.shape, bool) if mask is None else mask[indices, ::row_step, ::column_step]
    valid_counts = np.maximum(is_valid.sum(axis=(1, 2), dtype=np.float32), 1)

    def compute_means(maps: FloatArray | BoolArray) -> FloatArray:
        return maps.sum(axis=(1, 2), dtype=np.float32) / valid_counts

    values = (values - compute_means(values * is_valid)[:, None, None]) * is_valid
    values /= np.maximum(np.abs(values).max(axis=(1, 2), keepdims=True), np.finfo(np.float32).tiny)
    squares, positive_share = np.square(values), compute_means(values > 0)
    between_variance = compute_means(np.abs(values)) ** 2 / (
        4 * positive_share * (1 - positive_share) + _EPSILON
    )
    is_two_level = between_variance >= _MIN_TWO_LEVEL_SHARE * compute_means(squares)
    thresholds = np.where(is_two_level, _MIN_TWO_LEVEL_CORRELATION, _MIN_CORRELATION)
    return _compute_peak_correlations(values, squares) >= thresholds, is_two_level


def _compute_peak_correlations(values: FloatArray, squares: FloatArray) -> FloatArray:
    """Return the lower of the highest autocorrelations at large shifts along y, and along x."""
    height, width = values.shape[1:]
    (row_shifts, row_overlaps), (column_shifts, column_overlaps) = _list_shifts(height), _list_shifts(width)
    spectrum = np.fft.rfft2(values, _PADDED_SHAPE)
    products = np.fft.irfft2(spectrum * spectrum.conj(), _PADDED_SHAPE)
    products = products.take(row_shifts, axis=1).take(column_shifts, axis=2)
    energy = row_overlaps @ squares @ column_overlaps.T
    correlations = 2 * products / (energy + energy[:, ::-1, ::-1] + _EPSILON * height * width)
    along_y = correlations[:, np.abs(row_shifts) >= _MIN_SHIFT_SHARE * height]
    along_x = correlations.max(axis=1)[:, np.abs(column_shifts) >= _MIN_SHIFT_SHARE * width]
    return np.minimum(along_y.max(axis=(1, 2), initial=0), along_x.max(axis=1, initial=0))


@functools.cache
def _list_shifts(length: int) -> tuple[IndexArray, FloatArray]:
    """Return the shifts of up to half of `length`, and for each, which positions stay inside."""
    shifts = np.arange(-(length // 2), length // 2 + 1)
    positions = shifts[:, None] + np.arange(length)
    return shifts, ((positions >= 0) & (positions < length)).astype(np.float32)
