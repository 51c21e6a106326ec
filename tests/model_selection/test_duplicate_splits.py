"""Splits of samples whose near-duplicates are known."""

import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinatex.datasets import TEST, TRAIN, DatasetOptions
from retinatex.exceptions import InputError
from retinatex.model_selection.groups import list_duplicate_groups
from retinatex.model_selection.splits import SplitConfig, create_splits
from tests.model_selection.test_splitters import create_samples

LABELS = list("aaaabbbb")
ROLES = [TRAIN, TRAIN, TEST, TEST] * 2


def split_samples(samples, duplicate_ids=None, roles=None, allow_untested_classes=False, **options):
    if roles is not None:
        samples = replace(samples, predefined_splits={None: np.array(roles, np.int8)})
    ids = None if duplicate_ids is None else np.array(duplicate_ids)
    usable = np.ones(len(samples), bool)
    return create_splits(samples, usable, SplitConfig(**options), None, allow_untested_classes, ids)


@given(st.integers(0, 999), st.sampled_from([{"splits": 3}, {"folds": 3}, {"roles": [TRAIN, TEST] * 60}]))
def test_no_copy_near_duplicate_or_group_is_on_both_sides(seed, options):
    rng = np.random.default_rng(seed)
    digests, duplicate_ids, groups = rng.integers(400, size=(3, 120))
    samples = create_samples(rng.integers(3, size=120), digests, groups)
    for train, test in split_samples(samples, duplicate_ids, **options).splits:
        for ids in digests, duplicate_ids, groups:
            assert set(ids[train]).isdisjoint(ids[test])


@pytest.mark.parametrize("groups", [None, list("ppqqrrss")])
def test_ids_that_merge_nothing_leave_the_cache_key_unchanged(groups):
    samples = create_samples(LABELS, [7, 7, 5, 4, 3, 2, 1, 0], groups)
    expected = split_samples(samples, splits=2)
    split_set = split_samples(samples, [0, 0, 2, 3, 4, 5, 6, 7], splits=2)
    assert (split_set.key, split_set.note) == (expected.key, expected.note)


@pytest.mark.parametrize(
    ("is_outex_suite", "near_duplicates", "expected_count"),
    [(False, None, 1), (False, "ignore", 0), (True, None, 0), (True, "group", 1)],
)
def test_the_default_groups_except_in_outex_suites(is_outex_suite, near_duplicates, expected_count):
    samples = replace(create_samples(LABELS, range(8)), is_outex_suite=is_outex_suite)
    split_set = split_samples(samples, [0, 1, 0, 3, 4, 5, 6, 7], ROLES, near_duplicates=near_duplicates)
    assert split_set.left_out_count == expected_count


def test_a_predefined_split_counts_each_left_out_sample_under_its_cause():
    samples = create_samples(LABELS, [0, 1, 0, 3, 4, 5, 6, 7], list("pqrqstuv"))
    split_set = split_samples(samples, [0, 1, 2, 3, 4, 5, 4, 7], ROLES, splits=3)
    [(train, test)] = split_set.splits
    assert (train.tolist(), test.tolist(), split_set.left_out_count) == ([0, 1, 4, 5], [7], 3)
    expected = ["1 test images are copies", "1 test images share a group", "1 test images are near-dup"]
    expected += ["No test sample remains of these classes: a;", "`splits` has no effect"]
    assert all(map(str.startswith, split_set.warnings, expected)) and len(split_set.warnings) == len(expected)


def test_a_predefined_split_with_nothing_to_test_names_the_remedy():
    with pytest.raises(InputError, match=r"share a group.*`folds`.*`group_from`"):
        split_samples(create_samples(LABELS, range(8), list("pqpqrsrs")), roles=ROLES)
    with pytest.raises(InputError, match=r"near-duplicates.*`folds`.*`near_duplicates='ignore'`"):
        split_samples(create_samples(LABELS, range(8)), [0, 1, 0, 1, 2, 3, 2, 3], ROLES)


def test_a_test_class_without_training_images_suggests_folds():
    with pytest.raises(InputError, match=r"class 'b', but no training images of it\. Use `folds`"):
        split_samples(create_samples(LABELS, range(8)), roles=[TRAIN] * 2 + [TEST] * 6)


def test_a_class_that_collapses_into_one_group_names_the_cause():
    with pytest.raises(InputError, match=r"Near-duplicates join .* class 'b'.*`near_duplicates='ignore'`"):
        split_samples(create_samples(LABELS, range(8)), [0, 1, 2, 3, 4, 4, 4, 4])


def test_duplicates_with_different_labels_are_one_group_with_a_warning():
    split_set = split_samples(create_samples(LABELS, [0, 0, 2, 3, 4, 5, 6, 7]), [0, 1, 2, 3, 4, 3, 6, 7])
    assert [rows.tolist() for rows in split_set.duplicate_groups] == [[0, 1], [3, 5]]
    assert split_set.groups.group_ids[3] == split_set.groups.group_ids[5]
    [warning] = split_set.warnings
    assert "labels differ within 1 of" in warning and "3 (a) and 5 (b)" in warning


def test_the_tiles_of_near_duplicates_are_one_group_and_each_file_is_listed_once():
    image_indices = np.repeat(range(6), 2)
    samples = replace(
        create_samples(image_indices // 3, image_indices),
        path=image_indices.astype(str).astype(object),
        window=np.tile([[0, 0, 8, 8], [0, 8, 8, 8]], (6, 1)),
        options=DatasetOptions(tile=8),
    )
    duplicate_ids = np.repeat([0, 0, 1, 2, 3, 4], 2)
    split_set = split_samples(samples, duplicate_ids, folds=2)
    assert len(set(split_set.groups.group_ids[:4])) == 1
    assert [rows.tolist() for rows in split_set.duplicate_groups] == [[0, 2]]
    assert [rows.tolist() for rows in list_duplicate_groups(samples, duplicate_ids)] == [[0, 2]]


def test_a_single_class_has_groups_but_no_splits_and_cannot_be_evaluated():
    samples = create_samples("aaa", range(3))
    split_set = split_samples(samples, [0, 0, 1], allow_untested_classes=True, folds=5)
    assert (split_set.groups.group_ids.tolist(), split_set.splits) == ([0, 0, 1], [])
    with pytest.raises(InputError, match="at least two are needed"):
        split_samples(samples)


def test_the_workflows_of_the_papers_ignore_near_duplicates():
    for file in (Path(__file__).parents[2] / "workflows").glob("*.toml"):
        expected = None if file.stem == "defaults" else "ignore"
        assert tomllib.loads(file.read_text("utf-8")).get("near_duplicates") == expected
