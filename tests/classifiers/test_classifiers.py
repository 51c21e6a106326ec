"""Properties of every classifier."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from retinatex.classifiers import (
    BaseClassifier,
    ExtraTrees,
    KernelRidge,
    NearestNeighbor,
    call_eagerly,
    load_classifier,
)
from retinatex.classifiers.sampling import shuffle_balanced
from retinatex.exceptions import InputError
from retinatex.execution import create_executor, create_task
from retinatex.recipes import FeatureLayout
from tests.classifiers.training_data import (
    RecordingMatrix,
    compute_manhattan_distances,
    fit_predict,
    generate_half_splits,
    generate_histograms,
    parametrize_classifiers,
    predict_splits,
)


def compute_task(task):
    with create_executor(workers=2) as executor:
        [result] = executor.run_jobs([task], "Classifying")
    return result


@parametrize_classifiers
@pytest.mark.parametrize("split_count", [1, 11])
def test_cross_validation_equals_separate_fits(classifier, split_count):
    layout = FeatureLayout(views=(((0, 8),), ((2, 4), (6, 12))))
    training_set = replace(generate_histograms([30] * 3), layout=layout)
    test_features = generate_histograms([30] * 3, seed=1).features
    splits = generate_half_splits(90, split_count)
    labels_per_split = predict_splits(classifier, training_set, test_features, splits, seed=5)
    for (train, test), labels in zip(splits, labels_per_split, strict=True):
        expected = fit_predict(classifier, training_set.take(train), test_features[test], seed=5)
        assert labels.tolist() == expected.label_indices.tolist()


@parametrize_classifiers
def test_predictions_on_dask_do_not_depend_on_the_worker_count(classifier):
    training_set = generate_histograms([30] * 3, noise=0.7)
    test_features = generate_histograms([300] * 3, noise=0.7, seed=1).features
    splits = [(np.arange(90), np.arange(900)), (np.arange(0, 90, 2), np.array([700, 3, 3, 5]))]
    expected = predict_splits(classifier, training_set, test_features, splits, worker_count=1)

    lazy_set = replace(training_set, features=RecordingMatrix(training_set.features))
    task = classifier.cross_val_predict(
        lazy_set, RecordingMatrix(test_features), splits, create_task, seed=0, worker_count=7
    )
    assert lazy_set.features.read_sizes == []
    assert [labels.tolist() for labels in compute_task(task)] == [labels.tolist() for labels in expected]


@parametrize_classifiers
def test_a_fit_on_dask_equals_an_eager_fit(classifier):
    training_set = generate_histograms([20] * 3)
    expected = classifier.fit(training_set, call_eagerly, 0)
    np.testing.assert_equal(compute_task(classifier.fit(training_set, create_task, 0)), expected)


@parametrize_classifiers
def test_negative_features_are_supported(classifier):
    training_set = generate_histograms([20] * 3, noise=0.1)
    test_set = generate_histograms([20] * 3, noise=0.1, seed=1)
    shifted_set = replace(training_set, features=training_set.features - 0.1)
    predictions = fit_predict(classifier, shifted_set, test_set.features - 0.1)
    assert (predictions.label_indices == test_set.labels).mean() > 0.95


@parametrize_classifiers
def test_a_class_without_training_rows_is_never_predicted(classifier):
    features = np.random.default_rng(0).random((200, 12), np.float32) ** 8 * 50
    predictions = fit_predict(classifier, generate_histograms([0, 20, 0, 20]), features)
    assert set(predictions.label_indices) <= {1, 3}


@parametrize_classifiers
@pytest.mark.parametrize("class_counts", [[1], [1, 1], [4, 4]])
def test_identical_rows_give_finite_confidence(classifier, class_counts):
    features = np.ones((sum(class_counts), 12), np.float32)
    training_set = replace(generate_histograms(class_counts), features=features)
    predictions = fit_predict(classifier, training_set, np.float32([[1] * 12, [9] * 12]))
    assert 0.49 <= predictions.confidence[0] <= 1
    assert 0 <= predictions.confidence[1] <= 1
    # A single row gives no threshold.
    assert predictions.unknown.tolist() == [False, len(features) > 1]


@parametrize_classifiers
def test_an_empty_test_set_gives_empty_predictions(classifier):
    training_set = generate_histograms([5, 5])
    splits = [(np.arange(10), np.arange(0)), (np.arange(10), np.arange(3))]
    labels_per_split = predict_splits(classifier, training_set, training_set.features, splits, worker_count=2)
    assert [len(labels) for labels in labels_per_split] == [0, 3]
    assert len(fit_predict(classifier, training_set, training_set.features[:0]).label_indices) == 0


@parametrize_classifiers
def test_validation_rejects_a_missing_or_an_extra_array(classifier):
    fitted_arrays = classifier.fit(generate_histograms([5, 5]), call_eagerly, 0)
    assert classifier.validate_state(fitted_arrays, 12, 2)
    assert not classifier.validate_state(fitted_arrays | {"extra": np.zeros(1)}, 12, 2)
    for missing_name in fitted_arrays:
        incomplete = {name: array for name, array in fitted_arrays.items() if name != missing_name}
        assert not classifier.validate_state(incomplete, 12, 2)


@pytest.mark.parametrize("classifier", [KernelRidge(), ExtraTrees()])
def test_only_nearest_supports_a_custom_distance(classifier):
    layout = FeatureLayout(distance=compute_manhattan_distances)
    training_set = replace(generate_histograms([3, 3]), layout=layout)
    NearestNeighbor().check_layout(layout)
    with pytest.raises(InputError, match="use `classifier='nearest'`"):
        classifier.fit(training_set, call_eagerly, 0)
    with pytest.raises(InputError, match="use `classifier='nearest'`"):
        predict_splits(classifier, training_set, training_set.features, generate_half_splits(6, 1))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("svm", "no classifier 'svm'; set `classifier` to one of kernel, nearest, forest"),
        ({"trees": 3}, "no classifier None"),
        ({"name": "forest", "tress": 3}, "tress"),
        (ExtraTrees(trees=0), "`trees=0`"),
        ({"name": "kernel", "ridge": float("nan")}, "`ridge=nan`"),
    ],
)
def test_an_invalid_classifier_is_named_in_the_error(source, message):
    with pytest.raises(InputError, match=message):
        load_classifier(source)


def test_the_base_class_is_abstract():
    with pytest.raises(TypeError, match="abstract"):
        BaseClassifier()


def test_a_balanced_shuffle_alternates_between_classes_then_groups():
    labels = np.array([0] * 20 + [1, 1])
    group_ids = np.array([0] * 18 + [1, 2, 3, 4])
    order = shuffle_balanced(labels, group_ids, np.random.default_rng(0))
    assert sorted(order) == list(range(22))
    assert sorted(group_ids[order[:5]]) == [0, 1, 2, 3, 4]


def test_importing_loads_no_heavy_library():
    code = "import sys, retinatex.classifiers; print({'sklearn', 'scipy.linalg', 'dask'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
