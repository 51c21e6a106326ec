"""Small synthetic training sets, and a test double for features in the store."""

import numpy as np
import pytest

from retinatex.classifiers import ExtraTrees, KernelRidge, NearestNeighbor, TrainingSet, call_eagerly
from retinatex.recipes import FeatureLayout

parametrize_classifiers = pytest.mark.parametrize(
    "classifier",
    [
        NearestNeighbor(),
        KernelRidge(),
        KernelRidge(exact_rows=0, landmarks=20),
        ExtraTrees(trees=25),
        ExtraTrees(trees=25, max_rows=30),
    ],
    ids=["nearest", "exact", "nystroem", "forest", "capped-forest"],
)


def create_training_set(features, labels, group_ids=None):
    """Create a training set with the default layout. By default each row is its own group."""
    if group_ids is None:
        group_ids = np.arange(len(labels))
    return TrainingSet(features, labels, group_ids, int(labels.max()) + 1, FeatureLayout())


def generate_histograms(class_counts, width=12, noise=0.35, seed=0):
    """Generate noisy copies of one histogram for each class. The class centres do not depend on `seed`."""
    labels = np.repeat(np.arange(len(class_counts)), class_counts)
    centres = np.random.default_rng(99).random((len(class_counts), width))
    offsets = noise * np.random.default_rng(seed).normal(size=(len(labels), width))
    bins = (centres[labels] + offsets) ** 2
    features = (bins / bins.sum(axis=1, keepdims=True)).astype(np.float32)
    return TrainingSet(features, labels, np.arange(len(labels)), len(class_counts), FeatureLayout())


def generate_half_splits(row_count, split_count):
    """Generate random splits that train on half of the rows. The test indices are not sorted."""
    splits = []
    for seed in range(split_count):
        order = np.random.default_rng(seed).permutation(row_count)
        splits.append((np.sort(order[: row_count // 2]), order[row_count // 2 :]))
    return splits


def fit_predict(classifier, training_set, features, seed=0):
    return classifier.predict(classifier.fit(training_set, call_eagerly, seed), features)


def predict_splits(classifier, training_set, test_features, splits, seed=0, worker_count=1):
    return classifier.cross_val_predict(training_set, test_features, splits, call_eagerly, seed, worker_count)


def compute_manhattan_distances(first, second):
    """A custom distance for a feature layout."""
    return np.abs(first[:, None] - second).sum(axis=2)


class RecordingMatrix:
    """A lazily indexed feature matrix that records the number of rows in each read."""

    def __init__(self, features, read_sizes=None):
        self._features = features
        self.shape = features.shape
        self.read_sizes = [] if read_sizes is None else read_sizes

    def __len__(self):
        return len(self._features)

    def __getitem__(self, index):
        return RecordingMatrix(self._features[index], self.read_sizes)

    def __array__(self, dtype=None, copy=None):
        self.read_sizes.append(len(self))
        return self._features
