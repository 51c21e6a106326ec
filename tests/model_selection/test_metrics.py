import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binomtest
from sklearn import metrics

import retinatex
from retinatex.model_selection.groups import SplitGroups, SplitUnit
from retinatex.model_selection.metrics import CrossValidationPredictions, compute_metrics
from retinatex.model_selection.splits import SplitSet
from tests.generated import generate_texture, write_textures

FAST_OPTIONS = "--recipe lbp --classifier nearest --json"


def test_copies_of_training_images_are_left_out_of_the_count_and_the_wilson_interval(cli):
    # The first two test images of each class are identical to its training images.
    write_textures(Path("data/train"), per_class=2)
    write_textures(Path("data/test"), per_class=10)
    [row] = cli(f"evaluate data {FAST_OPTIONS}").json["results"]
    assert (row["left_out"], row["test_units"], row["train_per_class"]) == (6, 24, 2)
    expected = binomtest(round(24 * row["accuracy"]), 24).proportion_ci(method="wilson")
    assert [row["interval_low"], row["interval_high"]] == pytest.approx(expected, abs=1e-6)


def test_the_interval_counts_groups_instead_of_images(cli, textures):
    command = f"evaluate {{0}} {FAST_OPTIONS} --folds 2"
    [by_image] = cli(command, textures).json["results"]
    [by_group] = cli(rf"{command} --group-from '(.*/\d\d)\d'", textures).json["results"]
    assert by_image["test_units"] == 36
    assert (by_group["test_units"], by_group["split_unit"]) == (6, "group")
    assert by_group["interval_low"] < by_image["interval_low"] - 0.2


def test_metrics_agree_with_scikit_learn(tmp_path):
    labels = np.repeat([0, 1, 2, 0, 1, 2], [3, 3, 3, 20, 9, 4])
    subsets = ["train"] * 9 + ["test"] * 33
    images = np.array([generate_texture(kind, seed, 10) for seed, kind in enumerate(labels)])
    coordinates = {"label": ("sample", labels), "subset": ("sample", subsets)}
    dataset = xr.DataArray(images, dims=("sample", "y", "x"), coords=coordinates)
    results = retinatex.evaluate(dataset, "lbp", "nearest", store=tmp_path / "store")

    features = retinatex.TextureFeatures("lbp").transform(images).astype(float)
    nearest_indices = metrics.pairwise.additive_chi2_kernel(features[9:], features[:9]).argmax(axis=1)
    true_labels, predicted_labels = labels[9:], labels[nearest_indices]
    accuracy = metrics.accuracy_score(true_labels, predicted_labels)
    balanced_accuracy = metrics.balanced_accuracy_score(true_labels, predicted_labels)
    # The comparison is meaningful only if some predictions are correct and some are not.
    assert accuracy > 0.4
    assert balanced_accuracy < 1

    assert float(results.accuracy) == pytest.approx(accuracy)
    assert float(results.balanced_accuracy) == pytest.approx(balanced_accuracy)
    assert_array_equal(results.confusion, metrics.confusion_matrix(true_labels, predicted_labels))
    assert_allclose(results.recall, metrics.recall_score(true_labels, predicted_labels, average=None))
    precision = metrics.precision_score(true_labels, predicted_labels, average=None, zero_division=np.nan)
    assert_allclose(results.precision, precision)
    assert_allclose(results.f1, metrics.f1_score(true_labels, predicted_labels, average=None))
    assert results.class_test_samples.values.tolist() == [20, 9, 4]
    assert (float(results.test_samples), float(results.chance)) == (33, 20 / 33)


def test_accuracy_is_the_fraction_of_correct_predictions_even_with_unequal_folds(tmp_path):
    groups = np.repeat(np.arange(10), [30] + [2] * 9)
    images = [generate_texture(0, seed, 16) for seed in range(48)]
    results = retinatex.evaluate(
        images, "lbp", "nearest", labels=groups % 2, groups=groups, folds=5, store=tmp_path
    )
    assert float(results.accuracy) == np.trace(results.confusion) / 48


def create_random_predictions(seed):
    """Return two repeats of random labels for three overlapping test sets, with their split set."""
    rng = np.random.default_rng(seed)
    labels, group_ids = rng.integers(3, size=40), rng.integers(6, size=40)
    splits = [(np.arange(0), np.flatnonzero(group_ids % 3 != fold)) for fold in range(3)]
    split_set = SplitSet(list("abc"), labels, SplitGroups(group_ids, SplitUnit.GROUP), splits)
    return split_set, rng.integers(3, size=(2, 80))


@pytest.mark.parametrize("seed", range(5))
def test_group_accuracy_is_that_of_a_majority_vote_in_each_run(seed):
    split_set, repeats = create_random_predictions(seed)
    predictions = CrossValidationPredictions(split_set).add_repeat(repeats[0]).add_repeat(repeats[1])

    votes = defaultdict(list)
    for repeat_index, predicted in enumerate(map(iter, repeats)):
        for split_index, (_, test) in enumerate(split_set.splits):
            for row in test:
                voter = repeat_index, split_index, split_set.groups.group_ids[row], split_set.labels[row]
                votes[voter].append(next(predicted))
    winners = {voter: statistics.multimode(labels) for voter, labels in votes.items()}
    expected = statistics.fmean((voter[-1] in labels) / len(labels) for voter, labels in winners.items())
    assert compute_metrics(predictions, has_groups=True).group_accuracy == pytest.approx(expected)


def test_the_order_of_repeats_has_no_effect():
    split_set, repeats = create_random_predictions(0)
    forward = CrossValidationPredictions(split_set).add_repeat(repeats[0], 0).add_repeat(repeats[1], 1)
    backward = CrossValidationPredictions(split_set).add_repeat(repeats[1], 1).add_repeat(repeats[0], 0)
    assert_array_equal(forward.run_accuracies, backward.run_accuracies)
    assert compute_metrics(forward, has_groups=True) == compute_metrics(backward, has_groups=True)
