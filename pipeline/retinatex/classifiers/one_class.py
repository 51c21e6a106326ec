"""A model of novelty alone, for training rows of one class.

A row is compared with its nearest references: its residual from their mean is divided, feature by
feature, by their variance. So a feature counts most where similar good material varies least. The score
is the mean logarithm of that ratio over segments of columns, which no single noisy histogram dominates.
Subtracting the median held-out score of the same references makes different materials comparable.

`reference_columns`, (dimension,), and `reference_origin`, (dimension,)
    The features in use, and the mean of their square roots.
`references`, (reference, dimension), `reference_norms` and `reference_scores`, (reference,)
    A sample of the training rows, their squared norms, and their held-out scores.
`neighbour_count`, ()
    The number of references that a row is compared with. It is 0 if there was one training sample.
`variance_floor`, ()
    Added to the variance of each feature.
`score_threshold`, ()
    The relative score at which novelty is 1.
"""

import numpy as np

from retinatex._core.arrays import generate_slices
from retinatex._core.types import FloatArray, IndexArray
from retinatex.classifiers.base import (
    FLOAT32_BYTES,
    ArrayLike2D,
    FittedArrays,
    Predictions,
    RealArray,
    Task,
    TaskFactory,
    TrainingSet,
    read_features,
)
from retinatex.classifiers.blocks import SHARED_BYTES, get_row_capacity, select_columns
from retinatex.classifiers.euclidean import compute_signed_root, compute_squared_distances
from retinatex.classifiers.novelty import MIN_DISTANCE, fit_threshold
from retinatex.classifiers.sampling import get_holdout_ids, select_balanced_rows
from retinatex.classifiers.validation import get_array_size, is_in_range, matches_schema

# Bounds the size of the model, and the time to fit and to predict.
_MAX_REFERENCE_ROWS = 3072
# These values were chosen on tiles of the AITEX fabric images.
_MEAN_NEIGHBOUR_COUNT = 8
_VARIANCE_NEIGHBOUR_COUNT = 32
_RELATIVE_VARIANCE_FLOOR = 0.003
_SEGMENT_COLUMNS = 32
_SEGMENT_FLOOR = 0.02

_BLOCK_ROWS = 512
# The features, their roots, and the distances between the references.
_WORKING_COPIES = 4


def is_one_class_model(fitted_arrays: FittedArrays) -> bool:
    """Return whether `fitted_arrays` come from `build_fit_task`."""
    return "reference_scores" in fitted_arrays


def build_fit_task(training_set: TrainingSet, create_task: TaskFactory, seed: int) -> Task:
    """Return a task of the fitted arrays. It reads only a sample of the rows, spread over the groups."""
    columns = training_set.layout.get_required_columns(training_set.features.shape[1])
    max_row_count = min(_MAX_REFERENCE_ROWS, get_row_capacity(SHARED_BYTES // 2, len(columns)))
    sample = training_set.take(select_balanced_rows(training_set, max_row_count, seed))
    memory_bytes = _WORKING_COPIES * FLOAT32_BYTES * len(sample.labels) * len(columns)
    features = select_columns(sample.features, columns)
    return create_task(_fit_references, features, columns, get_holdout_ids(sample), memory_bytes=memory_bytes)


def predict(fitted_arrays: FittedArrays, features: FloatArray) -> Predictions:
    """Predict the only class, with the novelty of each row."""
    novelty = np.full(len(features), np.nan)
    if fitted_arrays["neighbour_count"] > 0:
        points = compute_signed_root(features.take(fitted_arrays["reference_columns"], axis=1))
        points -= fitted_arrays["reference_origin"]
        distances = compute_squared_distances(
            points, fitted_arrays["references"], fitted_arrays["reference_norms"]
        )
        neighbours = _find_neighbours(distances, int(fitted_arrays["neighbour_count"]))
        scores = _compute_scores(fitted_arrays, points, neighbours)
        scores -= np.median(fitted_arrays["reference_scores"][neighbours], axis=1)
        novelty = np.exp(scores - fitted_arrays["score_threshold"])
    return Predictions.from_probabilities(np.ones((len(features), 1)), novelty)


def validate_state(fitted_arrays: FittedArrays, feature_count: int) -> bool:
    """Return whether the arrays have consistent shapes, and values in range."""
    reference_count = get_array_size(fitted_arrays, "reference_scores")
    dimension_count = get_array_size(fitted_arrays, "reference_columns")
    return (
        dimension_count > 0
        and matches_schema(
            fitted_arrays,
            reference_columns=(np.int32, (dimension_count,)),
            reference_origin=(np.float32, (dimension_count,)),
            references=(np.float32, (reference_count, dimension_count)),
            reference_norms=(np.float32, (reference_count,)),
            reference_scores=(np.float64, (reference_count,)),
            neighbour_count=(np.int32, ()),
            variance_floor=(np.float32, ()),
            score_threshold=(np.float64, ()),
            novelty_exponent=(np.float64, ()),
        )
        and is_in_range(fitted_arrays["reference_columns"], 0, feature_count)
        and is_in_range(fitted_arrays["neighbour_count"], 0, reference_count)
        and bool(fitted_arrays["variance_floor"] > 0)
    )


def _fit_references(features: ArrayLike2D, columns: IndexArray, holdout_ids: IndexArray) -> FittedArrays:
    """Score each reference against those of the other groups, and set the threshold from these scores."""
    references = compute_signed_root(read_features(features))
    origin = references.mean(axis=0, dtype=float).astype(np.float32)
    references -= origin
    norms = np.vecdot(references, references)
    _, group_sizes = np.unique_counts(holdout_ids)
    neighbour_count = min(_VARIANCE_NEIGHBOUR_COUNT, len(references) - group_sizes.max())
    fitted_arrays: FittedArrays = {
        "reference_columns": columns,
        "reference_origin": origin,
        "references": references,
        "reference_norms": norms,
        "reference_scores": np.zeros(len(references)),
        "neighbour_count": np.array(neighbour_count, np.int32),
        "variance_floor": np.array(MIN_DISTANCE, np.float32),
        "score_threshold": np.array(0.0),
        "novelty_exponent": np.array(0.0),
    }
    if neighbour_count == 0:
        return fitted_arrays

    distances = compute_squared_distances(references, references, norms)
    distances[holdout_ids[:, None] == holdout_ids] = np.inf
    neighbours = _find_neighbours(distances, neighbour_count)
    # The squared distance between two similar rows is twice the sum of their variances.
    mean_variance = distances.min(axis=1).mean() / (2 * len(columns))
    # Rare histogram bins are empty in all of a few neighbours, so these need a higher floor.
    relative_floor = _RELATIVE_VARIANCE_FLOOR * (_VARIANCE_NEIGHBOUR_COUNT / neighbour_count) ** 2
    fitted_arrays["variance_floor"] += relative_floor * mean_variance
    scores = _compute_scores(fitted_arrays, references, neighbours)
    threshold, exponent = fit_threshold(scores - np.median(scores[neighbours], axis=1))
    return fitted_arrays | {
        "reference_scores": scores,
        "score_threshold": np.array(threshold),
        "novelty_exponent": np.array(exponent),
    }


def _find_neighbours(distances: RealArray, neighbour_count: int) -> IndexArray:
    """Return the indices of the nearest references of each row, the nearest first."""
    neighbours = np.empty((len(distances), neighbour_count), np.intp)
    for block in generate_slices(len(distances), _BLOCK_ROWS):
        nearest = distances[block].argpartition(neighbour_count - 1, axis=1)[:, :neighbour_count]
        order = np.take_along_axis(distances[block], nearest, axis=1).argsort(axis=1)
        neighbours[block] = np.take_along_axis(nearest, order, axis=1)
    return neighbours


def _compute_scores(fitted_arrays: FittedArrays, points: FloatArray, neighbours: IndexArray) -> RealArray:
    """Compute the logarithm of each point's typical residual, in standard deviations of its `neighbours`."""
    segment_starts = np.arange(0, points.shape[1], _SEGMENT_COLUMNS)
    segment_sizes = np.diff(segment_starts, append=points.shape[1])
    segment_sums = np.empty((len(points), len(segment_starts)))
    # The neighbours of one row fit in the cache, and those of many rows do not.
    for point, indices, sums in zip(points, neighbours, segment_sums, strict=True):
        rows = fitted_arrays["references"][indices]
        residual = point - rows[:_MEAN_NEIGHBOUR_COUNT].mean(axis=0)
        rows -= rows.mean(axis=0)
        variance = np.einsum("ij,ij->j", rows, rows) / len(rows) + fitted_arrays["variance_floor"]
        sums[:] = np.add.reduceat(residual * residual / variance, segment_starts)
    return np.log(segment_sums / segment_sizes + _SEGMENT_FLOOR).mean(axis=1) / 2
