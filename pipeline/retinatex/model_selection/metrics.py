"""Accumulation of cross-validation predictions, and the metrics computed from them."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from retinatex._core.types import IndexArray
from retinatex.model_selection.splits import SplitSet

_Z_95 = 1.959964  # the 97.5th percentile of the standard normal distribution


class RepeatScores(NamedTuple):
    """The scores of one noise repeat."""

    split_accuracies: NDArray[np.float64]
    group_accuracy: float  # of the majority vote of each tested group, pooled over the splits


@dataclass(frozen=True, eq=False)
class CrossValidationPredictions:
    """The held-out predictions of one trial, over all its splits and noise repeats.

    It counts how often each sample received each label, so its size does not grow with the number of
    repeats. Start with `CrossValidationPredictions(split_set)`, and call `add_repeat` for each repeat.
    """

    split_set: SplitSet
    repeat_scores: dict[int, RepeatScores] = field(default_factory=dict)  # by ascending repeat index
    # Each distinct (sample, predicted label), encoded as sample × class count + label, and its count.
    pair_codes: IndexArray = field(default_factory=lambda: np.empty(0, np.int64))
    pair_counts: IndexArray = field(default_factory=lambda: np.empty(0, np.int32))

    def add_repeat(self, predicted: IndexArray, repeat_index: int | None = None) -> Self:
        """Return a copy that also counts `predicted`: the labels of each split's test samples, joined.

        Repeats may be added in any order. `repeat_index` defaults to the number of repeats so far.
        """
        test_indices = [test for _, test in self.split_set.splits]
        tested = np.concatenate(test_indices).astype(np.int64)
        test_sizes = [len(test) for test in test_indices]
        split_indices = np.repeat(np.arange(len(test_sizes)), test_sizes)
        is_correct = predicted == self.split_set.labels[tested]
        scores = RepeatScores(
            np.bincount(split_indices, is_correct, len(test_sizes)) / test_sizes,
            _compute_group_accuracy(self.split_set, tested, split_indices, predicted),
        )
        index = len(self.repeat_scores) if repeat_index is None else repeat_index

        codes = np.concatenate([self.pair_codes, tested * len(self.class_names) + predicted])
        weights = np.concatenate([self.pair_counts, np.ones(len(tested))])
        pair_codes, pair_index = np.unique(codes, return_inverse=True)
        return replace(
            self,
            repeat_scores=dict(sorted((self.repeat_scores | {index: scores}).items())),
            pair_codes=pair_codes,
            pair_counts=np.bincount(pair_index, weights).astype(np.int32),
        )

    @property
    def class_names(self) -> list[str]:
        return self.split_set.class_names

    @property
    def run_accuracies(self) -> NDArray[np.float64]:
        """The accuracy by (repeat, split)."""
        return np.array([scores.split_accuracies for scores in self.repeat_scores.values()])

    @cached_property
    def confusion_matrix(self) -> NDArray[np.int64]:
        """The number of predictions, by (true class, predicted class)."""
        samples, predicted = self.decode_pairs()
        matrix = np.zeros((len(self.class_names), len(self.class_names)), np.int64)
        np.add.at(matrix, (self.split_set.labels[samples], predicted), self.pair_counts)
        return matrix

    @cached_property
    def tested_counts(self) -> NDArray[np.int32]:
        """How often each sample was tested."""
        samples, _ = self.decode_pairs()
        return np.bincount(samples, self.pair_counts, len(self.split_set.labels)).astype(np.int32)

    @cached_property
    def correct_counts(self) -> NDArray[np.int32]:
        """How often each sample was labelled correctly."""
        samples, predicted = self.decode_pairs()
        labels = self.split_set.labels
        return np.bincount(samples, self.pair_counts * (predicted == labels[samples]), len(labels)).astype(
            np.int32
        )

    @cached_property
    def modal_labels(self) -> NDArray[np.int32]:
        """The class index that each sample received most often, or -1 if it was never tested."""
        samples, predicted = self.decode_pairs()
        order = np.lexsort((-self.pair_counts, samples))
        most_frequent = order[np.unique(samples[order], return_index=True)[1]]
        modal_labels = np.full(len(self.split_set.labels), -1, np.int32)
        modal_labels[samples[most_frequent]] = predicted[most_frequent]
        return modal_labels

    def decode_pairs(self) -> tuple[IndexArray, IndexArray]:
        """Return the sample and the predicted label behind each of `pair_counts`."""
        return np.divmod(self.pair_codes, len(self.class_names))


@dataclass(frozen=True)
class Metrics:
    """The measured columns of a result, in their order. None marks one that does not apply."""

    runs: int
    accuracy: float
    std: float | None
    balanced_accuracy: float
    interval_low: float | None
    interval_high: float | None
    split_unit: str | None
    test_units: int | None
    left_out: int | None
    test_samples: int | None = None  # distinct samples that were tested
    chance: float | None = None  # the accuracy of always predicting the most tested class
    group_accuracy: float | None = None


@dataclass(frozen=True)
class ClassMetrics:
    """The sample counts and scores of one class.

    `recall` and `f1` are None if the class was not tested, and `precision` if it was never predicted.
    """

    label: str
    count: int
    recall: float | None
    test_samples: int
    precision: float | None
    f1: float | None


METRIC_COLUMNS = (
    "runs",
    "accuracy",
    "std",
    "balanced_accuracy",
    "interval_low",
    "interval_high",
    "test_units",
    "test_samples",
    "chance",
    "group_accuracy",
    "p_value",
)


def compute_metrics(predictions: CrossValidationPredictions, has_groups: bool = False) -> Metrics:
    """Compute the metrics of a trial. `has_groups` means that the samples are tiles or declare groups."""
    split_set, confusion = predictions.split_set, predictions.confusion_matrix
    run_accuracies = np.sort(predictions.run_accuracies, axis=None)
    group_accuracies = [scores.group_accuracy for scores in predictions.repeat_scores.values()]
    class_totals = confusion.sum(axis=1)
    is_tested = class_totals > 0
    # Predictions are pooled, not averaged by split, because splits of whole groups differ in size.
    accuracy = float(confusion.trace() / class_totals.sum())

    # The samples of one group succeed and fail together, so the interval is for Kish's effective
    # number of groups.
    tested_group_ids = split_set.groups.group_ids[predictions.tested_counts > 0]
    group_sizes = np.unique(tested_group_ids, return_counts=True)[1].astype(float)
    interval_low, interval_high = compute_wilson_interval(
        accuracy, group_sizes.sum() ** 2 / (group_sizes**2).sum()
    )
    return Metrics(
        runs=len(run_accuracies),
        accuracy=accuracy,
        std=float(np.std(run_accuracies, ddof=1)) if len(run_accuracies) > 1 else 0.0,
        balanced_accuracy=float(np.mean(confusion.diagonal()[is_tested] / class_totals[is_tested])),
        interval_low=interval_low,
        interval_high=interval_high,
        split_unit=split_set.groups.unit.value,
        test_units=len(group_sizes),
        left_out=split_set.left_out_count,
        test_samples=len(tested_group_ids),
        chance=float(class_totals.max() / class_totals.sum()),
        group_accuracy=float(np.mean(group_accuracies)) if has_groups else None,
    )


def compute_class_metrics(predictions: CrossValidationPredictions) -> list[ClassMetrics]:
    """Compute the metrics of each class, from the predictions of all splits and repeats."""
    split_set, confusion = predictions.split_set, predictions.confusion_matrix
    class_count = len(split_set.class_names)
    sample_counts = np.bincount(split_set.labels[split_set.groups.group_ids >= 0], minlength=class_count)
    tested_counts = np.bincount(split_set.labels[predictions.tested_counts > 0], minlength=class_count)
    totals = np.column_stack([confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)])
    return [
        ClassMetrics(
            label=split_set.class_names[index],
            count=int(sample_counts[index]),
            recall=correct_total / true_total if true_total else None,
            test_samples=int(tested_counts[index]),
            precision=correct_total / predicted_total if predicted_total else None,
            f1=2 * correct_total / (true_total + predicted_total) if true_total else None,
        )
        for index, (correct_total, true_total, predicted_total) in enumerate(totals.tolist())
    ]


def _compute_group_accuracy(
    split_set: SplitSet, tested: IndexArray, split_indices: IndexArray, predicted: IndexArray
) -> float:
    """Score the majority vote of the test samples that share a split, a split group and a true class.

    If the true class ties with others, the vote scores the probability of a correct random choice.
    """
    group_ids, true_labels = split_set.groups.group_ids, split_set.labels[tested]
    if np.bincount(group_ids[group_ids >= 0]).max() == 1:
        return float(np.mean(predicted == true_labels))
    class_count = len(split_set.class_names)
    voter_codes = (split_indices * (int(group_ids.max()) + 1) + group_ids[tested]) * class_count + true_labels
    vote_codes, vote_counts = np.unique(voter_codes * class_count + predicted, return_counts=True)
    voter_codes, voted_labels = np.divmod(vote_codes, class_count)

    is_first = np.diff(voter_codes, prepend=voter_codes[0] - 1) > 0
    starts, voter_indices = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    is_winner = vote_counts == np.maximum.reduceat(vote_counts, starts)[voter_indices]
    is_correct_winner = is_winner & (voted_labels == voter_codes % class_count)
    return float(
        np.mean(np.bincount(voter_indices, is_correct_winner) / np.bincount(voter_indices, is_winner))
    )


def compute_wilson_interval(proportion: float, trial_count: float) -> tuple[float, float]:
    """Compute the 95% score interval of a proportion of independent trials (Wilson 1927).

    >>> [round(limit, 4) for limit in compute_wilson_interval(0.5, 100)]
    [0.4038, 0.5962]
    """
    z_squared = _Z_95**2 / float(trial_count)
    centre = proportion + z_squared / 2
    half_width = math.sqrt(z_squared * proportion * (1 - proportion) + z_squared**2 / 4)
    low, high = (centre - half_width) / (1 + z_squared), (centre + half_width) / (1 + z_squared)
    # Rounding must not move a limit past the proportion, or outside [0, 1].
    return max(0.0, min(proportion, low)), min(1.0, max(proportion, high))
