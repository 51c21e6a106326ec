"""The paired test against SciPy, and its error rates on simulated data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist

from retinatex.model_selection.groups import SplitGroups, SplitUnit
from retinatex.model_selection.metrics import CrossValidationPredictions
from retinatex.model_selection.significance import (
    compute_corrected_t_p_value,
    compute_p_value,
    compute_sign_flip_p_value,
)
from retinatex.model_selection.splits import SplitSet

GROUP_COUNT = 60
PROTOCOLS = ["random", "few-shot", "folds", "predefined"]


def create_split_set(protocol, group_size, rng):
    """Split two classes of `GROUP_COUNT` / 2 groups each, without dividing a group."""
    group_ids = np.repeat(np.arange(GROUP_COUNT), group_size)
    ranks = np.arange(GROUP_COUNT) // 2  # of each group within its class
    if protocol == "folds":
        masks = [ranks % 5 != fold for fold in range(5)]
    elif protocol == "predefined":
        masks = [ranks < GROUP_COUNT // 4]
    else:
        train_count = 6 if protocol == "few-shot" else GROUP_COUNT // 4
        masks = [rng.permutation(GROUP_COUNT // 2)[ranks] < train_count for _ in range(20)]
    splits = [(np.flatnonzero(mask[group_ids]), np.flatnonzero(~mask[group_ids])) for mask in masks]
    return SplitSet(["a", "b"], group_ids % 2, SplitGroups(group_ids, SplitUnit.GROUP), splits)


def cross_validate_nearest_neighbour(split_set, separation, rng):
    """Draw features in which the class means are `separation` apart and the samples of a group are close."""
    group_ids, labels = split_set.groups.group_ids, split_set.labels
    features = rng.normal(size=(GROUP_COUNT, 3))[group_ids] + 0.1 * rng.normal(size=(len(labels), 3))
    features[:, 0] += separation * labels
    distances = cdist(features, features)
    predicted = [
        labels[train[distances[np.ix_(test, train)].argmin(axis=1)]] for train, test in split_set.splits
    ]
    return CrossValidationPredictions(split_set).add_repeat(np.concatenate(predicted))


def measure_rejection_rate(protocol, group_size, separations, trial_count):
    rng = np.random.default_rng(0)
    split_set = create_split_set(protocol, group_size, rng)
    p_values = [
        compute_p_value(*([cross_validate_nearest_neighbour(split_set, each, rng)] for each in separations))
        for _ in range(trial_count)
    ]
    return np.mean(np.less(p_values, 0.05))


@pytest.mark.parametrize("group_size", [1, 4])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_equally_good_methods_are_rarely_significant(protocol, group_size):
    assert measure_rejection_rate(protocol, group_size, (1.5, 1.5), trial_count=100) <= 0.1


@pytest.mark.parametrize("group_size", [1, 4])
@pytest.mark.parametrize("protocol", ["random", "folds", "predefined"])
def test_a_real_difference_is_detected(protocol, group_size):
    assert measure_rejection_rate(protocol, group_size, (0, 6), trial_count=20) >= 0.8


def test_noise_repeats_and_copies_within_a_group_add_no_evidence():
    def compute_for_size(group_size, repeat_count):
        split_set = create_split_set("predefined", group_size, None)
        ((_, test),) = split_set.splits
        labels = split_set.labels[test]
        worse_labels = np.where(split_set.groups.group_ids[test] >= GROUP_COUNT - 4, 1 - labels, labels)
        better = worse = CrossValidationPredictions(split_set)
        for _ in range(repeat_count):
            better, worse = better.add_repeat(labels), worse.add_repeat(worse_labels)
        return compute_p_value([better], [worse])

    # Four groups differ, and all four signs agree with probability 2 / 2**4.
    assert [compute_for_size(1, 1), compute_for_size(7, 3)] == pytest.approx([0.125, 0.125])


def test_identical_predictions_have_a_p_value_of_one():
    rng = np.random.default_rng(0)
    predictions = cross_validate_nearest_neighbour(create_split_set("random", 1, rng), 1, rng)
    assert compute_p_value([predictions], [predictions]) == 1


@given(st.integers(1, 200), st.integers(0, 200))
def test_differences_of_equal_size_give_mcnemars_exact_test(win_count, loss_count):
    differences = np.repeat([1.0, -1.0, 0.0], [win_count, loss_count, 5])
    expected = stats.binomtest(win_count, win_count + loss_count).pvalue
    assert compute_sign_flip_p_value(differences) == pytest.approx(expected)


@pytest.mark.parametrize(("group_count", "tolerance"), [(5, 1e-9), (12, 1e-9), (15, 0.03), (60, 0.03)])
def test_unequal_differences_agree_with_a_permutation_test(group_count, tolerance):
    differences = np.random.default_rng(group_count).normal(3, 10, group_count).round()
    expected = stats.permutation_test((differences,), np.sum, permutation_type="samples", rng=0).pvalue
    assert compute_sign_flip_p_value(differences) == pytest.approx(expected, abs=tolerance)


def test_the_corrected_t_test_scales_the_paired_t_statistic():
    differences = np.random.default_rng(0).normal(0.02, 0.02, 10)
    statistic = stats.ttest_1samp(differences, 0).statistic * np.sqrt(0.1 / (0.1 + 0.25))
    assert compute_corrected_t_p_value(differences, 0.25) == pytest.approx(2 * stats.t.sf(statistic, 9))
