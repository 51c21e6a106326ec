"""Random splits and stratified folds that keep every split group whole.

scikit-learn's splitters cannot draw a fixed number of samples per class from whole groups.
"""

import numpy as np
from numpy.typing import NDArray

from retinatex._core.jit import njit_nogil
from retinatex._core.types import BoolArray, IndexArray
from retinatex.classifiers import Split
from retinatex.exceptions import InputError
from retinatex.model_selection.groups import SplitGroups, SplitUnit


class GroupSplitter:
    """Splits of labelled samples.

    It holds a sparse (group, class) table of sample counts, in compressed-row form: the entries of
    group g are those from `entry_starts[g]` up to `entry_starts[g + 1]`.
    """

    def __init__(
        self, class_names: list[str], labels: IndexArray, groups: SplitGroups, is_tiled: bool
    ) -> None:
        self.class_names, self.labels, self.unit, self.is_tiled = class_names, labels, groups.unit, is_tiled
        self.rows = np.flatnonzero(groups.group_ids >= 0).astype(np.int32)
        self.group_of_row = np.unique(groups.group_ids[self.rows], return_inverse=True)[1]
        self.group_count = self.group_of_row.max() + 1

        class_count = len(class_names)
        entries, self.entry_sizes = np.unique(
            self.group_of_row * class_count + labels[self.rows], return_counts=True
        )
        self.entry_labels = entries % class_count
        self.entry_starts = np.searchsorted(entries // class_count, np.arange(self.group_count + 1))
        self.samples_per_class = np.bincount(self.entry_labels, self.entry_sizes, class_count).astype(
            np.int64
        )
        self.groups_per_class = np.bincount(self.entry_labels, minlength=class_count)

    @property
    def has_multi_sample_groups(self) -> bool:
        return bool(self.entry_sizes.max() > 1)

    def check_group_counts(self) -> None:
        """Raise an error unless every class has a group for training and another for testing."""
        small_classes = np.flatnonzero(self.groups_per_class < 2)
        if not len(small_classes):
            return
        if self.unit is SplitUnit.GROUP:
            remedy = "add another, or choose the groups with `group_from`"
        elif self.is_tiled:
            remedy = "add more, or use a smaller `tile`"
        else:
            remedy = "add more, or cut a large image into tiles with `tile`"
        raise InputError(
            f"The class {self.class_names[small_classes[0]]!r} has only one {self.unit.value}, which cannot "
            f"be used for both training and testing; {remedy}."
        )

    def get_train_sizes(self, train_per_class: int | None) -> IndexArray:
        """Return the number of training samples for each class: `train_per_class`, or else half."""
        if train_per_class is None:
            return self.samples_per_class // 2
        largest_group = np.zeros_like(self.samples_per_class)
        np.maximum.at(largest_group, self.entry_labels, self.entry_sizes)
        max_sizes = self.samples_per_class - largest_group
        label = max_sizes.argmin()
        if train_per_class > max_sizes[label]:
            available = f"{self.samples_per_class[label]} {'tiles' if self.is_tiled else 'images'}"
            if largest_group[label] > 1:
                available += f" in {self.groups_per_class[label]} indivisible units"
            raise InputError(
                f"`train_per_class={train_per_class}` leaves no test sample of the class "
                f"{self.class_names[label]!r}, which has {available}; use at most {max_sizes[label]}."
            )
        return np.full_like(max_sizes, train_per_class)

    def sample_split(self, train_sizes: IndexArray, seed: list[int]) -> Split:
        """Draw whole groups for training until each class has `train_sizes` samples."""
        order = np.random.default_rng(seed).permutation(self.group_count)
        is_training_group = _select_training_groups(
            order,
            self.entry_starts,
            self.entry_labels,
            self.entry_sizes,
            train_sizes.copy(),
            self.groups_per_class.copy(),
        )
        is_training = is_training_group[self.group_of_row]
        untrained = np.setdiff1d(self.entry_labels, self.labels[self.rows[is_training]])
        if len(untrained):
            raise InputError(
                f"A random split of whole groups cannot put the class {self.class_names[untrained[0]]!r} "
                "on both sides; use `folds`."
            )
        return self.rows[is_training], self.rows[~is_training]

    def create_folds(self, fold_count: int, seed: int, allow_fewer: bool) -> list[Split]:
        """Create stratified folds. The only group of a class is in the training set of every fold."""
        order = np.random.default_rng(seed).permutation(self.group_count)
        # Large groups are assigned first, so that small ones can even out the folds.
        order = order[np.argsort(-np.bincount(self.group_of_row)[order], kind="stable")]
        is_testable = (
            np.minimum.reduceat(self.groups_per_class[self.entry_labels], self.entry_starts[:-1]) > 1
        )
        order = order[is_testable[order]]
        if fold_count > len(order) and not allow_fewer:
            raise InputError(f"`folds={fold_count}` exceeds the {len(order)} units that can be split.")

        entry_fractions = self.entry_sizes / self.samples_per_class[self.entry_labels]
        fold_fractions = np.zeros((fold_count, len(self.class_names)))
        fold_of_group = _assign_folds(
            order, self.entry_starts, self.entry_labels, entry_fractions, fold_fractions
        )
        fold_of_row = fold_of_group[self.group_of_row]
        test_masks = (fold_of_row == fold for fold in range(fold_count))
        return [(self.rows[~is_test], self.rows[is_test]) for is_test in test_masks if is_test.any()]


@njit_nogil
def _select_training_groups(
    order: IndexArray,
    entry_starts: IndexArray,
    entry_labels: IndexArray,
    entry_sizes: IndexArray,
    missing_samples: IndexArray,
    remaining_groups: IndexArray,
) -> BoolArray:
    """Select a group if one of its classes needs more samples, unless it is the last group of a class."""
    is_selected = np.zeros(len(order), np.bool_)
    for group in order:
        is_needed, is_allowed = False, True
        for entry in range(entry_starts[group], entry_starts[group + 1]):
            is_needed |= missing_samples[entry_labels[entry]] > 0
            is_allowed &= remaining_groups[entry_labels[entry]] > 1
        if is_needed and is_allowed:
            is_selected[group] = True
            for entry in range(entry_starts[group], entry_starts[group + 1]):
                missing_samples[entry_labels[entry]] -= entry_sizes[entry]
                remaining_groups[entry_labels[entry]] -= 1
    return is_selected


@njit_nogil
def _assign_folds(
    order: IndexArray,
    entry_starts: IndexArray,
    entry_labels: IndexArray,
    entry_fractions: NDArray[np.float64],
    fold_fractions: NDArray[np.float64],
) -> IndexArray:
    """Assign each group to the fold with the least of its classes; on a tie, to the smallest fold."""
    fold_of_group = np.full(len(entry_starts) - 1, -1)
    fold_sizes = np.zeros(len(fold_fractions))
    for group in order:
        best = (np.inf, np.inf, 0)
        for fold in range(len(fold_fractions)):
            overlap = 0.0
            for entry in range(entry_starts[group], entry_starts[group + 1]):
                overlap += fold_fractions[fold, entry_labels[entry]] * entry_fractions[entry]
            if (overlap, fold_sizes[fold], fold) < best:
                best = (overlap, fold_sizes[fold], fold)
        best_fold = best[2]
        fold_of_group[group] = best_fold
        for entry in range(entry_starts[group], entry_starts[group + 1]):
            fold_fractions[best_fold, entry_labels[entry]] += entry_fractions[entry]
            fold_sizes[best_fold] += entry_fractions[entry]
    return fold_of_group
