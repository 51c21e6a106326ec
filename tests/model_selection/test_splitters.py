from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from retinatex.datasets import DatasetOptions, SampleTable
from retinatex.model_selection.splits import SplitConfig, create_splits

TILE_SIZE = 32


def convert_to_strings(values):
    return np.array([str(value) for value in values], object)


def create_samples(labels, digests, groups=None):
    """Hashed samples with no files. Samples with equal `digests` are copies of one image."""
    paths = [str(index) for index in range(len(labels))]
    samples = SampleTable.from_paths(paths, label=convert_to_strings(labels))
    samples = replace(samples, digest=np.array(digests).astype("S64"))
    if groups is None:
        return samples
    return replace(samples, group=convert_to_strings(groups))


def split_samples(samples, **options):
    """The (train, test) row indices of each split."""
    usable = np.ones(len(samples), bool)
    return create_splits(samples, usable, SplitConfig(**options), None).splits


def test_random_splits_train_on_exactly_n_of_each_class_and_test_the_rest():
    labels = np.repeat([0, 1, 2], [10, 7, 30])
    splits = split_samples(create_samples(labels, range(47)), train_per_class=5)
    assert len({train.tobytes() for train, _ in splits}) == 100
    for train, test in splits:
        assert np.bincount(labels[train]).tolist() == [5, 5, 5]
        assert sorted([*train, *test]) == list(range(47))


def test_a_random_split_does_not_depend_on_the_number_of_splits():
    samples = create_samples(np.repeat([0, 1, 2], [10, 7, 30]), range(47))
    train_of_100, _ = split_samples(samples, train_per_class=5)[7]
    train_of_8, _ = split_samples(samples, train_per_class=5, splits=8)[7]
    assert_array_equal(train_of_8, train_of_100)


def test_folds_test_each_sample_once_and_are_stratified():
    labels = np.repeat([0, 1], [10, 25])
    folds = split_samples(create_samples(labels, range(35)), folds=5)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(35))
    assert {tuple(np.bincount(labels[test])) for _, test in folds} == {(2, 5)}


@given(st.integers(0, 999), st.sampled_from([{"splits": 3}, {"folds": 3}]))
def test_no_file_and_no_group_is_on_both_sides(seed, options):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=90)
    groups = rng.integers(25, size=90)
    digests = np.arange(90)
    digests[:6] = rng.integers(90, size=6)
    for train, test in split_samples(create_samples(labels, digests, groups), **options):
        assert set(digests[train]).isdisjoint(digests[test])
        assert set(groups[train]).isdisjoint(groups[test])
        assert len(test) > 0


@given(st.integers(128, 400), st.integers(32, 100), st.sampled_from([8, 20, 32, 50]))
def test_tiles_of_a_single_image_share_no_pixel_across_a_split(height, width, stride):
    windows = []
    for y in range(0, height - TILE_SIZE + 1, stride):
        for x in range(0, width - TILE_SIZE + 1, stride):
            windows.append((y, x, TILE_SIZE, TILE_SIZE))
    # Two classes, with one image each.
    labels = np.repeat([0, 1], len(windows))
    samples = replace(
        create_samples(labels, digests=labels),
        window=np.tile(windows, (2, 1)),
        options=DatasetOptions(tile=TILE_SIZE),
    )
    for train, test in split_samples(samples, splits=3):
        train_corners = samples.window[train[labels[train] == 0], :2]
        test_corners = samples.window[test[labels[test] == 0], :2]
        chebyshev_distances = np.abs(train_corners[:, np.newaxis] - test_corners).max(axis=2)
        assert (chebyshev_distances >= TILE_SIZE).all()
