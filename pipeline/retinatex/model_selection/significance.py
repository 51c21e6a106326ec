"""A paired test of two methods that were cross-validated on the same splits.

Two sources of chance can make one method look better: which groups were sampled, and which of them
each model was trained on. A sign-flip test covers the first, and a corrected t-test the second. The
p-value is the larger of the two, so it is valid wherever either test is.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from retinatex.model_selection.metrics import CrossValidationPredictions

_MAX_ENUMERATED_GROUPS = 12  # 4,096 sign patterns, which take about 0.1 ms
_TOLERANCE = 1e-9  # differences are counts divided by a repeat count, so smaller ones are rounding errors


def compute_p_value(
    first: Sequence[CrossValidationPredictions], second: Sequence[CrossValidationPredictions]
) -> float:
    """Test, two-sided, whether two methods are equally accurate.

    `first[i]` and `second[i]` must have the same splits. Several items are several predefined splits
    of one dataset. Noise repeats are averaged, because they reuse the same images and splits.
    """
    sample_differences = sum(map(_average_correct_counts, first)) - sum(map(_average_correct_counts, second))
    group_ids = np.max([predictions.split_set.groups.group_ids for predictions in first], axis=0)
    is_included = group_ids >= 0
    group_differences = np.bincount(group_ids[is_included], np.asarray(sample_differences)[is_included])
    p_value = compute_sign_flip_p_value(np.asarray(group_differences, float))

    splits = [split for predictions in first for split in predictions.split_set.splits]
    if len(splits) == 1:  # also that of a saved model, which has no training samples
        return p_value
    size_ratio = sum(len(test) for _, test in splits) / sum(len(train) for train, _ in splits)
    split_differences = _average_split_accuracies(first) - _average_split_accuracies(second)
    return max(p_value, compute_corrected_t_p_value(split_differences, size_ratio))


def compute_sign_flip_p_value(differences: NDArray[np.float64]) -> float:
    """Return the probability of a sum as far from 0 if each of `differences` had a random sign.

    With differences of equal size, this is McNemar's exact test. Otherwise the signs of the largest
    differences are enumerated, and the sum of the others is approximated by a normal distribution.

    >>> compute_sign_flip_p_value(np.array([3.0, 1.0, 2.0, 0.0]))
    0.25
    """
    from scipy import special

    magnitudes = np.sort(np.abs(differences))[::-1]
    magnitudes = magnitudes[magnitudes > _TOLERANCE]
    observed = abs(float(differences.sum()))
    if observed <= _TOLERANCE:
        return 1.0
    if magnitudes[0] - magnitudes[-1] <= _TOLERANCE:
        minority_count = round((len(magnitudes) - observed / magnitudes[0]) / 2)
        return min(1.0, 2 * float(special.bdtr(minority_count, len(magnitudes), 0.5)))

    sums = np.zeros(1)
    for magnitude in magnitudes[:_MAX_ENUMERATED_GROUPS]:
        sums = np.concatenate([sums - magnitude, sums + magnitude])
    others = magnitudes[_MAX_ENUMERATED_GROUPS:]
    if len(others):
        # One sign changes the sum by twice its magnitude, so the smallest is the continuity correction.
        tail = special.ndtr((sums - observed + others[-1]) / np.linalg.norm(others))
    else:
        tail = sums >= observed - _TOLERANCE
    return min(1.0, 2 * float(tail.mean()))


def compute_corrected_t_p_value(differences: NDArray[np.float64], size_ratio: float) -> float:
    """Apply the corrected resampled t-test (Nadeau and Bengio 2003) to the difference on each split.

    `size_ratio` is the test size divided by the training size. It accounts for the overlap of the
    splits, so that more splits of the same images cannot make a small difference significant.
    """
    from scipy import special

    mean = abs(float(differences.mean()))
    standard_error = math.sqrt((1 / len(differences) + size_ratio) * differences.var(ddof=1))
    if standard_error <= _TOLERANCE:
        return float(mean <= _TOLERANCE)
    return 2 * float(special.stdtr(len(differences) - 1, -mean / standard_error))


def _average_correct_counts(predictions: CrossValidationPredictions) -> NDArray[np.float64]:
    return predictions.correct_counts / len(predictions.repeat_scores)


def _average_split_accuracies(parts: Sequence[CrossValidationPredictions]) -> NDArray[np.float64]:
    return np.concatenate([predictions.run_accuracies.mean(axis=0) for predictions in parts])
