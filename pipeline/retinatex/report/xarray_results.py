"""Conversion of a run's results to an `xarray.Dataset`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from retinatex.experiments.results import RunResult, TrialResult
from retinatex.model_selection.metrics import METRIC_COLUMNS, compute_class_metrics
from retinatex.report.grouping import list_axes

_NUMERIC_COLUMNS = (*METRIC_COLUMNS, "published", "gain", "left_out", "skipped")
_CLASS_VARIABLES = {
    "recall": "recall",
    "precision": "precision",
    "f1": "f1",
    "class_test_samples": "test_samples",
}


def create_results_dataset(run_result: RunResult) -> xr.Dataset:
    """Create a dataset with a dimension for each axis that varies, and a scalar coordinate for the others.

    Combinations that were not run are NaN. A result that lacks an axis has the label "" on it, and
    clean images have an `snr_db` of infinity. Results that have equal labels on all axes are numbered
    along an additional dimension, `result`.
    """
    table = _create_results_frame(run_result.results)
    labels = _create_label_frame(table, list_axes(run_result.results))
    dataset = xr.Dataset(attrs=run_result.get_counts())
    dataset.attrs["notes"] = run_result.messages
    dataset.attrs["skipped"] = [image.path for image in run_result.skipped]

    # `cell_indices[dimension][i]` is the position of result i along that dimension.
    cell_indices = {}
    for axis, column in labels.items():
        indices, distinct_labels = pd.factorize(column)
        if len(distinct_labels) > 1:
            cell_indices[axis] = indices
            dataset.coords[axis] = _create_coordinate(distinct_labels.tolist())
    dimensions = list(cell_indices)

    # The index of the result in each cell. -1 marks a combination that was not run.
    result_indices = np.full([dataset.sizes[dimension] for dimension in dimensions], -1)
    for index in range(len(table)):
        result_indices[tuple(indices[index] for indices in cell_indices.values())] = index
    is_present = result_indices >= 0

    setting_names = {name for result in run_result.results for name in result.setting_columns}
    for name, column in table.items():
        if name in dimensions:
            continue
        is_varying = column.nunique(dropna=False) > 1
        is_numeric_setting = name in setting_names and not any(isinstance(value, str) for value in column)
        if name in _NUMERIC_COLUMNS or (is_varying and is_numeric_setting):
            variables = dataset.coords if is_numeric_setting else dataset
            variables[name] = dimensions, np.where(is_present, column.to_numpy(float)[result_indices], np.nan)
        elif is_varying:
            values = column.fillna("").to_numpy(object)
            dataset.coords[name] = dimensions, np.where(is_present, values[result_indices], "")
        elif column.iloc[0] is not None:
            dataset.coords[name] = column.iloc[0]
    _add_class_variables(dataset, run_result.results, xr.Variable(dimensions, result_indices))
    return dataset


def _create_results_frame(results: Sequence[TrialResult]) -> pd.DataFrame:
    """Create one row for each result. The object dtype keeps Python's types, and None for missing values."""
    columns = list(dict.fromkeys(column for result in results for column in result.row))
    rows = [[result.row.get(column) for column in columns] for result in results]
    return pd.DataFrame(rows, columns=columns, dtype=object)


def _create_label_frame(table: pd.DataFrame, axes: list[str]) -> pd.DataFrame:
    """Return the coordinate labels of each result, with a column `result` that numbers duplicates."""
    labels = table[axes].fillna({axis: np.inf if axis == "snr_db" else "" for axis in axes})
    occurrences = labels.groupby(axes, sort=False).cumcount() if axes else table.index.to_series()
    if occurrences.any():
        labels["result"] = occurrences
    return labels


def _create_coordinate(labels: list[object]) -> np.ndarray:
    """Use the object dtype for a mix of text and numbers, which NumPy would convert to text."""
    is_mixed = len({isinstance(label, str) for label in labels}) > 1
    return np.array(labels, object if is_mixed else None)


def _add_class_variables(
    dataset: xr.Dataset, results: Sequence[TrialResult], result_indices: xr.Variable
) -> None:
    """Add `confusion` and the metrics of each class, provided that all results have the same classes."""
    class_lists = {tuple(result.predictions.class_names) for result in results if result.predictions}
    if len(class_lists) != 1:
        return
    (class_names,) = class_lists
    zeros = np.zeros((len(class_names), len(class_names)), np.int64)
    matrices = [result.predictions.confusion_matrix if result.predictions else zeros for result in results]
    confusion = np.stack([*matrices, zeros])[result_indices.values]  # the index -1 selects the last matrix

    dataset.coords.update({"label": list(class_names), "predicted": list(class_names)})
    dataset["confusion"] = (*result_indices.dims, "label", "predicted"), confusion

    class_metrics = [
        compute_class_metrics(result.predictions) if result.predictions else [] for result in results
    ]
    missing = [None] * len(class_names)  # becomes NaN, as does a metric that is undefined
    for name, attribute in _CLASS_VARIABLES.items():
        rows = [[getattr(metrics, attribute) for metrics in row] or missing for row in [*class_metrics, []]]
        dataset[name] = (*result_indices.dims, "label"), np.array(rows, float)[result_indices.values]
