"""The CSV files of a report: results, scores by split and by class, predictions, and lists of images."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

import numpy as np

from retinatex._core.arrays import generate_slices
from retinatex.datasets import SampleTable
from retinatex.experiments.results import TrialResult
from retinatex.extraction.selection import SkippedImage
from retinatex.io.csv import format_csv_lines
from retinatex.model_selection.metrics import CrossValidationPredictions, compute_class_metrics
from retinatex.report.duplicates import DuplicateSet
from retinatex.report.grouping import find_varying_columns, list_axes
from retinatex.report.mislabelled import MislabelledImage

_ROWS_PER_BLOCK = 50_000  # bounds the text held in memory to a few megabytes
_CLASS_COLUMNS = ("label", "count", "test_samples", "recall", "precision", "f1")


def format_results_csv(results: Sequence[TrialResult]) -> str:
    """Format one row for each result, with the sweep axes first and then every other column of any row."""
    leading_columns = [column for result in results for column in result.leading_columns]
    all_columns = [column for result in results for column in result.row]
    header = list(dict.fromkeys([*list_axes(results), *leading_columns, *all_columns]))
    return _format_csv(header, [[result.row.get(column) for column in header] for result in results])


def format_skipped_csv(skipped: Sequence[SkippedImage]) -> str:
    """Format one row for each skipped image."""
    rows = [(image.dataset, image.path, image.reason) for image in skipped]
    return _format_csv(["dataset", "path", "reason"], rows)


def format_duplicates_csv(duplicate_sets: Sequence[DuplicateSet]) -> str:
    """Format one row for each file that has a copy or a near-duplicate."""
    rows = [
        (each.samples.name, each.number, each.samples.path[row], each.samples.label[row])
        for each in duplicate_sets
        for row in each.rows
    ]
    return _format_csv(["dataset", "near_duplicate_set", "path", "label"], rows)


def format_mislabelled_csv(images: Sequence[MislabelledImage]) -> str:
    """Format one row for each image whose label is probably wrong."""
    rows = [
        (
            image.samples.name,
            image.samples.path[image.row],
            image.samples.label[image.row],
            image.predicted_label,
            image.prediction_count,
            image.agreeing_count,
        )
        for image in images
    ]
    return _format_csv(["dataset", "path", "label", "predicted", "tested", "agreeing"], rows)


def generate_splits_csv(results: Sequence[TrialResult]) -> Iterator[str]:
    """Yield blocks of CSV text with one row for each run of each result, by repeat and then by split."""
    trial_columns = _list_trial_columns(results)
    yield _format_csv([*trial_columns, "repeat", "split", "train_samples", "test_samples", "accuracy"], [])
    for trial_cells, predictions in _encode_trials(results, trial_columns):
        sizes = [f"{len(train)},{len(test)}" for train, test in predictions.split_set.splits]
        yield "".join(
            f"{trial_cells},{repeat_index},{split_index},{sizes[split_index]},{accuracy}\n"
            for repeat_index, scores in predictions.repeat_scores.items()
            for split_index, accuracy in enumerate(scores.split_accuracies.tolist())
        )


def generate_class_metrics_csv(results: Sequence[TrialResult]) -> Iterator[str]:
    """Yield blocks of CSV text with one row for each class of each result."""
    trial_columns = _list_trial_columns(results)
    yield _format_csv([*trial_columns, *_CLASS_COLUMNS], [])
    for trial_cells, predictions in _encode_trials(results, trial_columns):
        rows = map(attrgetter(*_CLASS_COLUMNS), compute_class_metrics(predictions))
        yield "".join(f"{trial_cells},{line}\n" for line in format_csv_lines(rows))


def generate_predictions_csv(results: Sequence[TrialResult]) -> Iterator[str]:
    """Yield blocks of CSV text with one row for each held-out sample of each result."""
    trial_columns = _list_trial_columns(results)
    has_tiles = any(result.samples.is_tiled for result in results if result.predictions)
    sample_columns = ["path", "y", "x", "label"] if has_tiles else ["path", "label"]
    (header,) = format_csv_lines([[*trial_columns, *sample_columns, "predicted", "tested", "correct"]])
    yield f"{header}\n"

    # A sweep has millions of rows but few distinct cells, so cells are encoded once and then only joined.
    encoded_samples: SampleTable | None = None
    sample_cells: list[str] = []
    for result in results:
        if result.predictions is None:
            continue
        if result.samples is not encoded_samples:
            encoded_samples = result.samples
            sample_cells = _encode_samples(encoded_samples, has_tiles)
        trial_cells = _encode_trial(result, trial_columns)
        yield from _generate_prediction_rows(trial_cells, sample_cells, result.predictions)


def _list_trial_columns(results: Sequence[TrialResult]) -> list[str]:
    """Return the columns that identify each result that has predictions."""
    trials = [result for result in results if result.predictions is not None]
    return list(dict.fromkeys(["dataset", *list_axes(trials), *find_varying_columns(trials)]))


def _encode_trials(
    results: Sequence[TrialResult], trial_columns: Sequence[str]
) -> Iterator[tuple[str, CrossValidationPredictions]]:
    """Yield the `trial_columns` of each result that has predictions as CSV text, with those predictions."""
    for result in results:
        if result.predictions is not None:
            yield _encode_trial(result, trial_columns), result.predictions


def _encode_trial(result: TrialResult, trial_columns: Sequence[str]) -> str:
    (trial_cells,) = format_csv_lines([[result.row.get(column) for column in trial_columns]])
    return trial_cells


def _format_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "".join(f"{line}\n" for line in format_csv_lines([header, *rows]))


def _encode_samples(samples: SampleTable, include_corners: bool) -> list[str]:
    """Return the path, the optional tile corner and the label of each sample as CSV text."""
    corner_columns = samples.window[:, :2].T.tolist() if include_corners else []
    rows = zip(samples.path.tolist(), *corner_columns, samples.label.tolist(), strict=True)
    return list(format_csv_lines(rows))


def _generate_prediction_rows(
    trial_cells: str, sample_cells: list[str], predictions: CrossValidationPredictions
) -> Iterator[str]:
    class_cells = list(format_csv_lines([name] for name in predictions.class_names))
    tested_rows = np.flatnonzero(predictions.tested_counts)
    for block in generate_slices(len(tested_rows), _ROWS_PER_BLOCK):
        rows = tested_rows[block]
        values = zip(
            rows.tolist(),
            predictions.modal_labels[rows].tolist(),
            predictions.tested_counts[rows].tolist(),
            predictions.correct_counts[rows].tolist(),
            strict=True,
        )
        yield "".join(
            f"{trial_cells},{sample_cells[row]},{class_cells[label_index]},{test_count},{correct_count}\n"
            for row, label_index, test_count, correct_count in values
        )
