"""Reuse of cached rows: locating them before the extraction tasks, and compacting the store afterwards."""

from contextlib import suppress
from typing import NamedTuple

from retinatex.exceptions import MissingChunkError
from retinatex.extraction.chunks import ChunkOutput
from retinatex.extraction.requests import DatasetRequests, FeatureRequests
from retinatex.recipes import Noise, Recipe
from retinatex.store import FeatureSet, RowIndex, RowLocations, SampleCoordinates
from retinatex.store.chunk_io import suppress_denied_write
from retinatex.store.compaction import NewSet, delete_superseded_sets
from retinatex.store.maintenance import delete_staging_set
from retinatex.store.metadata import VERIFIED_ATTRIBUTE, read_attributes
from retinatex.store.row_locations import RowSource, write_staging_set


class SetPlan(NamedTuple):
    """How to complete a feature set. `output.row_locations` covers all its rows."""

    output: ChunkOutput
    needs_decoding: bool

    def get_chunk_output(self, chunk_index: int) -> ChunkOutput:
        if self.output.row_locations is None:
            return self.output
        locations = self.output.row_locations[self.output.feature_set.get_chunk_slice(chunk_index)]
        return self.output._replace(row_locations=locations if locations.is_located.any() else None)


class ReusePlanner:
    """Prepares each requested feature set for its tasks, and finalizes all after the tasks have run."""

    def __init__(self, requests: FeatureRequests) -> None:
        self._requests = requests
        self._store = requests.store
        self._row_indexes: dict[str, RowIndex] = {}  # by samples key
        self._new_sets: dict[str, NewSet] = {}  # by feature set key
        self._unverified_sets: list[tuple[Recipe, Noise | None, SampleCoordinates]] = []
        self._staging_sets: list[FeatureSet] = []

    def prepare_set(
        self, dataset: DatasetRequests, feature_set: FeatureSet, recipe: Recipe, noise: Noise | None
    ) -> SetPlan:
        """Write the metadata of `feature_set`, and locate the cached rows if it is incomplete."""
        coordinates = dataset.coordinates
        is_complete = feature_set.has_all_chunks()
        is_verified = read_attributes(feature_set.location).get(VERIFIED_ATTRIBUTE) is True
        is_verified = is_verified or not (is_complete or feature_set.list_chunks())
        if not is_verified:
            self._unverified_sets.append((recipe, noise, coordinates))

        locations = None
        if is_complete:
            with suppress_denied_write():  # The dataset may have been renamed.
                self._store.write_metadata(recipe, noise, coordinates, is_verified)
        else:
            self._store.write_metadata(recipe, noise, coordinates, is_verified)
            if coordinates.key not in self._row_indexes:
                self._row_indexes[coordinates.key] = RowIndex(coordinates.columns["id"])
            row_index = self._row_indexes[coordinates.key]
            stored_sets = row_index.list_stored_sets(
                feature_set, self._store.get_source_directories(feature_set)
            )
            if stored_sets:
                self._new_sets[feature_set.key] = NewSet(recipe, noise, coordinates, row_index, stored_sets)
                locations = self._stage_scattered_rows(feature_set, row_index.locate_rows(stored_sets))
        is_auxiliary = feature_set in self._requests.auxiliary
        output = ChunkOutput(recipe, feature_set, locations, is_auxiliary, is_verified)
        return SetPlan(output, needs_decoding=not (is_complete and is_verified))

    def finalize_sets(self) -> None:
        """Record the verification of the completed sets, and delete the sets that they supersede."""
        for staging_set in self._staging_sets:
            with suppress_denied_write():
                delete_staging_set(staging_set)
        if self._store.is_read_only:
            return
        for recipe, noise, coordinates in self._unverified_sets:
            with suppress_denied_write():
                self._store.write_metadata(recipe, noise, coordinates)
        requested_sets = set(self._requests.feature_sets)
        for key, new_set in self._new_sets.items():
            # A restarted run does not compact again, so concurrent runs cannot restart each other forever.
            if key not in self._store.compacted_keys:
                self._store.compacted_keys.add(key)
                with suppress_denied_write(), suppress(MissingChunkError):
                    delete_superseded_sets(self._store, new_set, requested_sets)

    def _stage_scattered_rows(self, feature_set: FeatureSet, locations: RowLocations) -> RowLocations:
        """If the rows are shuffled, copy them into target order, so that the whole copy takes linear time."""
        if not locations.is_scattered(feature_set.chunk_rows):
            return locations
        staging_set = self._store.get_staging_set(feature_set)
        self._staging_sets.append(staging_set)
        write_staging_set(staging_set, locations)
        return RowLocations.from_source(RowSource(staging_set, locations.is_verified))
