"""Detection of images whose label is probably wrong, from their held-out predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retinatex._core.arrays import factorize
from retinatex.datasets import SampleTable
from retinatex.experiments.results import TrialResult
from retinatex.model_selection.metrics import CrossValidationPredictions

MIN_AGREEMENT = 0.9
"""The fraction of an image's predictions that must name one other class."""

MIN_CLASS_SCORE = 0.6
"""The recall that the labelled class, and the precision that the predicted class, must have without the
image. Below it, the method confuses these classes so often that one more error is no evidence.
On KTH-TIPS with a fifth of the labels changed, 0.8 finds almost none of them, and 0.6 finds most."""


@dataclass(frozen=True)
class MislabelledImage:
    """An image that is consistently predicted as another class. `row` is its first row in `samples`."""

    samples: SampleTable
    row: int
    predicted_label: str
    agreeing_count: int  # predictions of `predicted_label`, over all tiles and runs
    prediction_count: int


def find_mislabelled_images(results: Sequence[TrialResult]) -> list[MislabelledImage]:
    """List the likely mislabelled images of each dataset, by its most accurate result on clean images."""
    clean_results = (result for result in results if result.settings.get("noise") is None)
    best_results: dict[tuple[str, object], tuple[SampleTable, CrossValidationPredictions]] = {}
    for result in sorted(clean_results, key=lambda result: -result.metrics.accuracy):
        if result.predictions:
            key = result.samples.name, result.identity.get("problem")
            best_results.setdefault(key, (result.samples, result.predictions))

    images: dict[tuple[str, str], MislabelledImage] = {}
    for samples, predictions in best_results.values():
        for image in _find_consistent_errors(samples, predictions):
            images.setdefault((samples.name, samples.path[image.row]), image)
    return list(images.values())


def _find_consistent_errors(
    samples: SampleTable, predictions: CrossValidationPredictions
) -> list[MislabelledImage]:
    """Return the images that meet both thresholds, starting with those of the rarest confusions."""
    class_count, confusion = len(predictions.class_names), predictions.confusion_matrix
    # A label belongs to a whole image, so the predictions of its tiles are pooled.
    image_ids = factorize(samples.path)[1] if samples.is_tiled else np.arange(len(samples))
    rows, predicted = predictions.decode_pairs()
    _, first_pairs, vote_indices = np.unique(
        image_ids[rows].astype(np.int64) * class_count + predicted, return_index=True, return_inverse=True
    )
    rows, predicted = rows[first_pairs], predicted[first_pairs]
    labels = predictions.split_set.labels[rows]
    agreeing_counts = np.bincount(vote_indices, predictions.pair_counts)
    prediction_counts = np.bincount(image_ids, predictions.tested_counts)[image_ids[rows]]
    correct_counts = np.bincount(image_ids, predictions.correct_counts)[image_ids[rows]]

    other_true_totals = np.maximum(confusion.sum(axis=1)[labels] - prediction_counts, 1)
    other_predicted_totals = np.maximum(confusion.sum(axis=0)[predicted] - agreeing_counts, 1)
    recalls = (confusion.diagonal()[labels] - correct_counts) / other_true_totals
    precisions = confusion.diagonal()[predicted] / other_predicted_totals
    is_consistent_error = (predicted != labels) & (agreeing_counts >= MIN_AGREEMENT * prediction_counts)
    indices = np.flatnonzero(is_consistent_error & (np.minimum(recalls, precisions) >= MIN_CLASS_SCORE))
    return [
        MislabelledImage(
            samples,
            int(rows[index]),
            predictions.class_names[predicted[index]],
            int(agreeing_counts[index]),
            int(prediction_counts[index]),
        )
        for index in indices[np.argsort(-(recalls * precisions)[indices], kind="stable")]
    ]
