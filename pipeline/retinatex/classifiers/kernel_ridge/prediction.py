"""Prediction from the fitted arrays, which are the same for the exact fit and the Nyström fit.

`columns`, (view, dimension)
    The feature columns of each view in use.
`pseudo_counts`, (feature,) or (0,)
    Added to the features, so that their roots do not reveal the number of pixels.
`origin`, (dimension,)
    Subtracted from the features, or from their square roots.
`block_sizes`, `block_scales` and `block_is_unit_length`, (block in use,)
    The number of dimensions of each block, the factor of its squared distances, and its transform.
`block_weights`, (block,)
    The weight of each block of the layout, for reports.
`centres`, (centre, dimension), and `norms`, (centre,)
    The points on which the kernels are centred, and their squared norms.
`centre_steps`, (dimension,), only in a model with degraded copies
    The factors of `centres`, which are then int16.
`gamma`, ()
    The kernel's γ.
`weights`, (centre, class)
    The regression weights, times the class weights and the inverse temperature.
`present`, (class,)
    Whether each class had training rows.
`support_scales`, (class,)
    The inverse of the factors in `weights`, for novelty. All are 0 for model format 1.

The arrays of `novelty` complete them.
"""

import numpy as np

from retinatex._core.arrays import generate_slices
from retinatex._core.types import FloatArray
from retinatex.classifiers.base import ArrayLike2D, FittedArrays, Predictions, RealArray, read_features
from retinatex.classifiers.calibration import compute_softmax
from retinatex.classifiers.euclidean import compute_squared_distances
from retinatex.classifiers.kernel_ridge.linalg import compute_gaussian_kernel
from retinatex.classifiers.kernel_ridge.points import add_pseudo_counts, convert_to_points
from retinatex.classifiers.kernel_ridge.quantization import compute_quantized_distances
from retinatex.classifiers.kernel_ridge.scaling import compute_distance_scale
from retinatex.classifiers.novelty import compute_novelty, get_novelty_schema
from retinatex.classifiers.validation import (
    UNKNOWN_COUNT,
    Schema,
    get_array_size,
    is_in_range,
    matches_schema,
)

# The rounding of a matrix product depends on its shape, so this must not depend on the worker count.
TEST_BLOCK_ROWS = 512

# Above the largest γ that tuning can give, and finite in float32.
_GAMMA_LIMIT = 1e31


def compute_points(fitted_arrays: FittedArrays, features: FloatArray) -> FloatArray:
    """Convert rows to (view, row, dimension) points, in which the blocks are scaled and concatenated."""
    features = add_pseudo_counts(features, fitted_arrays["pseudo_counts"])
    parts = []
    start = 0
    for size, scale, is_unit_length in zip(
        fitted_arrays["block_sizes"],
        fitted_arrays["block_scales"],
        fitted_arrays["block_is_unit_length"],
        strict=True,
    ):
        dimensions = slice(start, start + size)
        points = convert_to_points(
            features,
            fitted_arrays["columns"][:, dimensions],
            fitted_arrays["origin"][dimensions],
            "unit_length" if is_unit_length else "sqrt",
        )
        parts.append(points if scale == 1 else np.sqrt(scale) * points)
        start += size
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)


def compute_centre_distances(fitted_arrays: FittedArrays, points: FloatArray) -> RealArray:
    """Compute the (..., centre) squared distances of (..., dimension) `points`."""
    if "centre_steps" in fitted_arrays:
        return compute_quantized_distances(fitted_arrays, points)
    return compute_squared_distances(points, fitted_arrays["centres"], fitted_arrays["norms"])


def decision_function(fitted_arrays: FittedArrays, features: ArrayLike2D) -> tuple[RealArray, RealArray]:
    """Compute the (row, class) scores, and the squared distance from each row to its nearest centre.

    A class without training rows has the score −∞.
    """
    is_present = fitted_arrays["present"]
    scores = np.empty((len(features), len(is_present)))
    nearest_distances = np.empty(len(features))
    for block in generate_slices(len(features), TEST_BLOCK_ROWS):
        points = compute_points(fitted_arrays, read_features(features[block]))
        distances = compute_centre_distances(fitted_arrays, points)  # (view, row, centre)
        kernel_values = compute_gaussian_kernel(distances, float(fitted_arrays["gamma"]))
        scores[block] = kernel_values.mean(axis=0) @ fitted_arrays["weights"]
        nearest_distances[block] = distances.min(axis=(0, 2))
    scores[:, ~is_present] = -np.inf
    return scores, nearest_distances


def predict_rows(fitted_arrays: FittedArrays, features: FloatArray) -> Predictions:
    """Compute the calibrated probabilities and the novelty."""
    scores, distances = decision_function(fitted_arrays, features)
    labels = scores.argmax(axis=1)
    supports = scores.max(axis=1) * fitted_arrays["support_scales"][labels]
    probabilities = compute_softmax(scores * compute_distance_scale(distances, float(fitted_arrays["gamma"])))
    return Predictions.from_probabilities(
        probabilities, compute_novelty(fitted_arrays, distances, supports, labels)
    )


def validate_fitted_arrays(fitted_arrays: FittedArrays, feature_count: int, class_count: int) -> bool:
    """Return whether the arrays have consistent shapes, and values in range."""
    block_count = get_array_size(fitted_arrays, "block_sizes")
    schema: Schema = {
        "pseudo_counts": (
            np.float32,
            (feature_count if get_array_size(fitted_arrays, "pseudo_counts") else 0,),
        ),
        "block_sizes": (np.int32, (block_count,)),
        "block_scales": (np.float32, (block_count,)),
        "block_is_unit_length": (np.bool_, (block_count,)),
        "block_weights": (np.float64, (get_array_size(fitted_arrays, "block_weights"),)),
        "support_scales": (np.float64, (class_count,)),
        **get_novelty_schema(class_count),
    }
    if "centre_steps" in fitted_arrays:
        schema["centre_steps"] = (np.float32, (get_array_size(fitted_arrays, "origin"),))
    return (
        _validate_arrays(fitted_arrays, feature_count, class_count, schema)
        and is_in_range(fitted_arrays["block_sizes"], 1, UNKNOWN_COUNT)
        and int(fitted_arrays["block_sizes"].sum()) == fitted_arrays["origin"].size
        and is_in_range(fitted_arrays["block_scales"], 0, np.inf)
        and bool(fitted_arrays["block_weights"].max(initial=0) > 0)
    )


def validate_version_1_arrays(fitted_arrays: FittedArrays) -> bool:
    """Return whether the arrays of model format 1 are consistent among themselves."""
    return _validate_arrays(fitted_arrays, UNKNOWN_COUNT, get_array_size(fitted_arrays, "present"), {})


def _validate_arrays(
    fitted_arrays: FittedArrays, feature_count: int, class_count: int, other_arrays: Schema
) -> bool:
    centre_count = get_array_size(fitted_arrays, "norms")
    dimension_count = get_array_size(fitted_arrays, "origin")
    column_count = get_array_size(fitted_arrays, "columns")
    if 0 in (centre_count, dimension_count, column_count):
        return False
    return (
        matches_schema(
            fitted_arrays,
            columns=(np.int32, (column_count // dimension_count, dimension_count)),
            origin=(np.float32, (dimension_count,)),
            centres=(
                np.int16 if "centre_steps" in other_arrays else np.float32,
                (centre_count, dimension_count),
            ),
            norms=(np.float32, (centre_count,)),
            gamma=(np.float64, ()),
            weights=(np.float64, (centre_count, class_count)),
            present=(np.bool_, (class_count,)),
            **other_arrays,
        )
        and is_in_range(fitted_arrays["columns"], 0, feature_count)
        and is_in_range(fitted_arrays["gamma"], 0, _GAMMA_LIMIT)
        and bool(fitted_arrays["present"].any())
    )
