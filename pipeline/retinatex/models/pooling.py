"""Predictions for rows that have no features, and for images that consist of tiles."""

import numpy as np

from retinatex._core.types import IndexArray
from retinatex.classifiers import Predictions

NO_LABEL = -1


def scatter_predictions(
    predictions: Predictions | None, rows: IndexArray, row_count: int, class_count: int
) -> Predictions:
    """Put `predictions` at `rows` of `row_count` rows. The other rows have `NO_LABEL`."""
    label_indices = np.full(row_count, NO_LABEL, np.int32)
    confidence, novelty = np.zeros(row_count), np.full(row_count, np.nan)
    probabilities = np.zeros((row_count, class_count))
    if predictions is not None:
        label_indices[rows] = predictions.label_indices
        confidence[rows] = predictions.confidence
        probabilities[rows] = predictions.probabilities
        novelty[rows] = predictions.novelty
    return Predictions(label_indices, confidence, probabilities, novelty)


def pool_tile_predictions(tiles: Predictions, image_starts: IndexArray) -> Predictions:
    """Pool the labelled tiles of each image, whose rows start at `image_starts`."""
    assert tiles.probabilities is not None
    # A model of one class looks for defects, which may cover a single tile.
    pool_novelty = np.max if tiles.probabilities.shape[1] == 1 else np.median
    probabilities, known_probabilities, novelty = [], [], []
    for image_rows in np.split(np.arange(len(tiles.label_indices)), image_starts[1:]):
        rows = image_rows[tiles.label_indices[image_rows] != NO_LABEL]
        probabilities.append(tiles.probabilities[rows].mean(axis=0))
        novelty.append(pool_novelty(tiles.novelty[rows]))
        known_probability = tiles.confidence[rows] / tiles.probabilities[rows].max(axis=1)
        known_probabilities.append(1 - pool_novelty(1 - known_probability))
    pooled = np.array(probabilities)
    return Predictions(
        pooled.argmax(axis=1), pooled.max(axis=1) * known_probabilities, pooled, np.array(novelty)
    )
