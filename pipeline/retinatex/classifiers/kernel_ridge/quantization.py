"""Centres as 16-bit integers. The time to label one image is mostly that of reading them from memory."""

import numpy as np
from numpy.typing import NDArray

from retinatex._core.jit import njit_fastmath
from retinatex._core.types import FloatArray
from retinatex.classifiers.base import FittedArrays, RealArray

_MAX_LEVEL = np.iinfo(np.int16).max
# Above this many points, converting the centres once for a matrix product is faster.
_MAX_STREAMED_POINTS = 24


def quantize_centres(fitted_arrays: FittedArrays) -> FittedArrays:
    """Replace `centres` by int16 multiples of the (dimension,) `centre_steps`."""
    centres = fitted_arrays["centres"]
    steps = np.maximum(np.abs(centres).max(axis=0) / np.float32(_MAX_LEVEL), np.finfo(np.float32).tiny)
    return fitted_arrays | {"centres": np.rint(centres / steps).astype(np.int16), "centre_steps": steps}


def compute_quantized_distances(fitted_arrays: FittedArrays, points: FloatArray) -> RealArray:
    """Compute the (..., centre) squared distances from (..., dimension) `points` to quantized centres."""
    centres, flat_points = fitted_arrays["centres"], points.reshape(-1, points.shape[-1])
    scaled_points = flat_points * (-2 * fitted_arrays["centre_steps"])
    if len(flat_points) <= _MAX_STREAMED_POINTS:
        distances = np.empty((len(flat_points), len(centres)), np.float32)
        _multiply_by_centres(scaled_points, centres, distances)
    else:
        distances = scaled_points @ centres.astype(np.float32).T
    distances += fitted_arrays["norms"]
    distances += np.vecdot(flat_points, flat_points)[:, None]
    np.maximum(distances, 0, out=distances)  # Rounding can give a negative value.
    return distances.reshape(*points.shape[:-1], len(centres))


@njit_fastmath
def _multiply_by_centres(points: FloatArray, centres: NDArray[np.int16], products: FloatArray) -> None:
    """Write `points @ centres.T` to `products`. Three points, the views of a row, share each conversion."""
    last = len(points) - 1
    for index in range(len(centres)):
        centre = centres[index]
        for first in range(0, len(points), 3):
            second, third = min(first + 1, last), min(first + 2, last)
            first_point, second_point, third_point = points[first], points[second], points[third]
            first_sum = second_sum = third_sum = np.float32(0)
            for i in range(len(centre)):
                value = np.float32(centre[i])
                first_sum += value * first_point[i]
                second_sum += value * second_point[i]
                third_sum += value * third_point[i]
            products[first, index], products[second, index] = first_sum, second_sum
            products[third, index] = third_sum
