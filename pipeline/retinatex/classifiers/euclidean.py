"""Euclidean distances between the square roots of features. For histograms they are Hellinger distances."""

import numpy as np

from retinatex._core.types import FloatArray
from retinatex.classifiers.base import RealArray

# For the few views of one row, dot products read each centre once, in half the time of a matrix product.
_MAX_DOT_PRODUCT_POINTS = 4


def compute_signed_root(features: FloatArray) -> FloatArray:
    """Compute the square root of the magnitude of each value, with the value's sign."""
    if features.min(initial=0) >= 0:
        return np.sqrt(features)
    return np.copysign(np.sqrt(np.abs(features)), features)


def compute_squared_distances(points: RealArray, centres: RealArray, centre_norms: RealArray) -> RealArray:
    """Compute the (..., centre) squared distances from (..., dimension) `points` to each centre.

    `centre_norms` are squared. The expansion ‖x − z‖² = ‖x‖² − 2 x·z + ‖z‖² needs one matrix product.
    """
    flat_points = points.reshape(-1, points.shape[-1])
    if 1 < len(flat_points) <= _MAX_DOT_PRODUCT_POINTS:
        distances = np.vecdot(centres[:, None], flat_points.astype(centres.dtype), order="C").T.copy()
    else:
        distances = flat_points @ centres.T
    distances *= -2
    distances += centre_norms
    distances += np.vecdot(flat_points, flat_points)[:, None]
    np.maximum(distances, 0, out=distances)  # Rounding can give a negative value.
    return distances.reshape(*points.shape[:-1], len(centres))
