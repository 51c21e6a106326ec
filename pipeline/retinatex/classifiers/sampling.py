"""Class-balanced sampling of training rows, and the rows that are held out together."""

import numpy as np

from retinatex._core.types import BoolArray, IndexArray
from retinatex.classifiers.base import Split, TrainingSet


def shuffle_balanced(labels: IndexArray, group_ids: IndexArray, rng: np.random.Generator) -> IndexArray:
    """Return a permutation of the rows whose every prefix is balanced over classes, then over groups."""
    order = rng.permutation(len(labels))
    # A stable sort by occurrence number is a round robin over the keys. The last sort has priority.
    for keys in (group_ids, labels):
        occurrence_numbers = _count_previous_occurrences(keys[order])
        order = order[np.argsort(occurrence_numbers, kind="stable")]
    return order


def _count_previous_occurrences(values: IndexArray) -> IndexArray:
    """Count, for each element, the equal elements that precede it."""
    order = np.argsort(values, kind="stable")
    sorted_values = values[order]
    run_starts = np.searchsorted(sorted_values, sorted_values)
    counts = np.empty_like(order)
    counts[order] = np.arange(len(order)) - run_starts
    return counts


def find_informative_rows(labels: IndexArray, group_ids: IndexArray) -> BoolArray:
    """Mark the rows of classes with several groups. Any other class is unseen once its group is held out."""
    class_of_each_group, _ = np.unique([labels, group_ids], axis=1)
    groups_per_class = np.bincount(class_of_each_group)
    return groups_per_class[labels] > 1


def get_holdout_ids(training_set: TrainingSet) -> IndexArray:
    """Return ids of the rows that calibration holds out together.

    These are the groups, except that a class with a single group is divided into its samples.
    """
    _, group_ids = np.unique(training_set.group_ids, return_inverse=True)
    sample_indices = training_set.sample_indices
    if sample_indices is None:
        sample_indices = np.arange(len(group_ids))
    has_several_groups = find_informative_rows(training_set.labels, group_ids)
    return np.where(has_several_groups, group_ids, len(group_ids) + sample_indices)


def find_original_rows(training_set: TrainingSet) -> BoolArray:
    """Mark the first row of each sample. The later ones are its degraded copies."""
    if training_set.sample_indices is None:
        return np.ones(len(training_set.labels), bool)
    return _count_previous_occurrences(training_set.sample_indices) == 0


def select_balanced_rows(training_set: TrainingSet, max_row_count: int, seed: int) -> IndexArray:
    """Return the ascending indices of a balanced sample. It exceeds `max_row_count` to cover each class."""
    order = shuffle_balanced(training_set.labels, training_set.group_ids, np.random.default_rng(seed))
    return np.sort(order[: max(max_row_count, training_set.class_count)])


def create_holdout_splits(
    labels: IndexArray, holdout_ids: IndexArray, fold_count: int, seed: int
) -> list[Split]:
    """Return up to `fold_count` stratified splits of whole groups. A tested class is also trained on."""
    order = np.random.default_rng(seed).permutation(len(labels))
    _, first_rows, group_indices = np.unique(holdout_ids[order], return_index=True, return_inverse=True)
    group_order = np.argsort(first_rows)
    group_folds = np.empty(len(first_rows), int)
    group_folds[group_order] = _count_previous_occurrences(labels[order[first_rows[group_order]]])
    row_folds = np.empty(len(labels), int)
    row_folds[order] = group_folds[group_indices] % fold_count

    splits: list[Split] = []
    for fold in range(fold_count):
        is_test = (row_folds == fold) & np.isin(labels, labels[row_folds != fold])
        if is_test.any():
            splits.append((np.flatnonzero(~is_test), np.flatnonzero(is_test)))
    return splits
