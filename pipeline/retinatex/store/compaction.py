"""Deletion of the feature sets that a new one supersedes. Every row stays in the store.

The rows that the new set lacks are first copied to a remainder set: a feature set whose `file` coordinate
is empty. No lock is needed, because a set is deleted only after each of its rows is stored elsewhere.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from retinatex.recipes import Noise, Recipe
from retinatex.store.coordinates import SampleCoordinates
from retinatex.store.feature_set import FeatureSet
from retinatex.store.maintenance import delete_feature_set
from retinatex.store.row_index import RowIndex, StoredSet
from retinatex.store.row_locations import create_temporary_matrix, write_selected_rows
from retinatex.store.store import Store

# The fraction of the larger set's rows that two versions of one dataset share.
_MIN_OVERLAP_SAME_NAME = 0.5
_MIN_OVERLAP_OTHER_NAME = 0.9
# Remainder sets of similar sizes are merged, so their number and the copies of a row grow logarithmically.
_MERGE_SIZE_RATIO = 2
_REMAINDER_CHUNK_VALUES = 2**20


class NewSet(NamedTuple):
    """A feature set that a run completed, and the related sets that existed before it."""

    recipe: Recipe
    noise: Noise | None
    coordinates: SampleCoordinates
    row_index: RowIndex
    stored_sets: list[StoredSet]


def delete_superseded_sets(store: Store, new_set: NewSet, requested_sets: Collection[FeatureSet]) -> None:
    """Delete the earlier versions of `new_set`, except the most similar one and the `requested_sets`."""
    # An incomplete set may belong to a running job.
    candidates = [
        each
        for each in new_set.stored_sets
        if each.is_complete and each.source.feature_set not in requested_sets
    ]
    superseded = _select_superseded_sets(candidates, new_set)
    unmatched_count = len(_list_unmatched_ids(superseded, new_set.row_index))
    if unmatched_count:
        for each in sorted(candidates, key=lambda each: len(each.sample_ids)):
            is_mergeable = each.is_remainder and each.dataset_name == new_set.coordinates.dataset_name
            if is_mergeable and len(each.sample_ids) <= _MERGE_SIZE_RATIO * unmatched_count:
                superseded.append(each)
                unmatched_count += len(each.sample_ids)
        remainder_set = _write_remainder_set(store, new_set, superseded)
        superseded = [each for each in superseded if each.source.feature_set != remainder_set]
    for each in superseded:
        delete_feature_set(store, each.source.feature_set)


def _select_superseded_sets(candidates: list[StoredSet], new_set: NewSet) -> list[StoredSet]:
    versions = []
    for each in candidates:
        shared_count = len(new_set.row_index.match_ids(each.sample_ids)[0])
        overlap = shared_count / max(len(each.sample_ids), len(new_set.coordinates))
        has_same_name = each.dataset_name == new_set.coordinates.dataset_name
        min_overlap = _MIN_OVERLAP_SAME_NAME if has_same_name else _MIN_OVERLAP_OTHER_NAME
        if overlap > min_overlap and not each.is_remainder:
            versions.append((overlap, each))
    # The most similar version stays, so that two runs on two versions never delete each other's sets.
    return [each for _, each in sorted(versions, key=lambda version: version[0])[:-1]]


def _list_unmatched_ids(stored_sets: list[StoredSet], row_index: RowIndex) -> NDArray[np.bytes_]:
    """Return the distinct sample ids of `stored_sets` that `row_index` lacks, in their stored order."""
    parts = [np.delete(each.sample_ids, row_index.match_ids(each.sample_ids)[0]) for each in stored_sets]
    sample_ids = np.concatenate([np.empty(0, "S64"), *parts])
    return sample_ids[np.sort(np.unique(sample_ids, return_index=True)[1])]


def _write_remainder_set(store: Store, new_set: NewSet, superseded: list[StoredSet]) -> FeatureSet | None:
    """Copy the rows that `new_set` lacks, and return their set, or None if none of them is readable."""
    recipe, noise = new_set.recipe, new_set.noise
    sample_ids = _list_unmatched_ids(superseded, new_set.row_index)
    locations = RowIndex(sample_ids).locate_rows(superseded)
    with create_temporary_matrix(len(sample_ids), recipe.width) as matrix:
        # A missing row is corrupt or obsolete, or a concurrent compaction has moved it to another set.
        batch, is_missing = locations.read_rows(recipe.width, matrix)
        rows = np.flatnonzero(~is_missing)
        if not len(rows):
            return None
        columns = {"id": sample_ids[rows], "file": np.full(len(rows), "", object)}
        chunk_rows = min(len(rows), max(1, _REMAINDER_CHUNK_VALUES // recipe.width))
        coordinates = SampleCoordinates(new_set.coordinates.dataset_name, columns, chunk_rows)
        remainder_set = store.get_feature_set(recipe, noise, coordinates)
        write_selected_rows(remainder_set, batch, rows)
    store.write_metadata(recipe, noise, coordinates, locations.is_verified, is_remainder=True)
    return remainder_set
