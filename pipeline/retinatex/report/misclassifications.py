"""Selection of the most often misclassified samples, with thumbnails for the HTML page."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from retinatex.datasets import SampleTable
from retinatex.execution import Executor
from retinatex.extraction.previews import fetch_thumbnails
from retinatex.model_selection.metrics import CrossValidationPredictions

_MAX_SAMPLES = 12
_MAX_SAMPLES_PER_CLASS_PAIR = 3  # so that one frequent confusion does not hide the others


@dataclass(frozen=True)
class Misclassification:
    """A sample that got a wrong label in at least one split. The images are PNG files, if readable."""

    sample_name: str
    true_label: str
    modal_label: str  # the label predicted most often
    test_count: int
    error_count: int
    thumbnail: bytes | None
    reference_image: bytes | None  # a sample of `modal_label`, unless that is the true label


def collect_misclassifications(
    samples: SampleTable, predictions: CrossValidationPredictions, executor: Executor
) -> list[Misclassification]:
    """Return the samples with the highest error rates, reading their thumbnails on `executor`."""
    reference_rows = {row: _find_reference_row(predictions, row) for row in _select_worst_rows(predictions)}
    displayed_rows = {*reference_rows, *(row for row in reference_rows.values() if row is not None)}
    thumbnails = fetch_thumbnails(samples, sorted(displayed_rows), executor)
    return [
        Misclassification(
            sample_name=format_sample_name(samples, row),
            true_label=str(samples.label[row]),
            modal_label=predictions.class_names[predictions.modal_labels[row]],
            test_count=int(predictions.tested_counts[row]),
            error_count=int(predictions.tested_counts[row] - predictions.correct_counts[row]),
            thumbnail=thumbnails[row],
            reference_image=None if reference_row is None else thumbnails[reference_row],
        )
        for row, reference_row in reference_rows.items()
    ]


def format_sample_name(samples: SampleTable, row: int) -> str:
    """Return the path of a sample, followed by its corner if it is a tile."""
    if not samples.is_tiled:
        return str(samples.path[row])
    y, x = samples.window[row, :2]
    return f"{samples.path[row]} at y={y}, x={x}"


def _select_worst_rows(predictions: CrossValidationPredictions) -> list[int]:
    """Rank misclassified samples by error rate, then by how frequent their confusion is."""
    rows = np.flatnonzero(predictions.correct_counts < predictions.tested_counts)
    true_labels = predictions.split_set.labels[rows]
    modal_labels = predictions.modal_labels[rows]
    confusion_counts = np.where(
        true_labels == modal_labels, 0, predictions.confusion_matrix[true_labels, modal_labels]
    )
    accuracies = predictions.correct_counts[rows] / predictions.tested_counts[rows]

    selected: list[int] = []
    pair_counts: Counter[tuple[int, int]] = Counter()
    for index in np.lexsort((-confusion_counts, accuracies)).tolist():
        class_pair = true_labels[index], modal_labels[index]
        pair_counts[class_pair] += 1
        if pair_counts[class_pair] <= _MAX_SAMPLES_PER_CLASS_PAIR:
            selected.append(int(rows[index]))
        if len(selected) == _MAX_SAMPLES:
            break
    return selected


def _find_reference_row(predictions: CrossValidationPredictions, row: int) -> int | None:
    """Return the most often correct sample of the class predicted for `row`, unless that is its own."""
    labels = predictions.split_set.labels
    modal_label = predictions.modal_labels[row]
    candidates = np.flatnonzero(labels == modal_label)
    if modal_label == labels[row] or not len(candidates):
        return None
    return int(candidates[predictions.correct_counts[candidates].argmax()])
