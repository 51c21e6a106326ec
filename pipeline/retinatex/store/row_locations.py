"""The locations of cached rows in other feature sets, and copying the rows from there."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from retinatex._core.types import BoolArray, FloatArray, IndexArray
from retinatex.io.normalization import OBSOLETE_NAN_STATUS
from retinatex.recipes import FeatureBatch
from retinatex.store.feature_set import FeatureSet

NO_SOURCE = -1

_NOT_CACHED_STATUS = "it is not cached"  # only in staging sets
# Release 0.1.0 refused images with NaN, which now marks invalid pixels.
_MISSING_ROW_STATUSES = (OBSOLETE_NAN_STATUS, _NOT_CACHED_STATUS)
# Staging costs two reads and a write of each row. Below this many reads of a source chunk, it gains little.
_MAX_READ_AMPLIFICATION = 32


class RowSource(NamedTuple):
    feature_set: FeatureSet
    is_verified: bool  # False if release 0.1.0 may have computed a row from a damaged file


@dataclass(frozen=True)
class RowLocations:
    """For each target row, an index into `sources` (or `NO_SOURCE`) and the row in that source."""

    sources: tuple[RowSource, ...]
    source_indices: IndexArray
    source_rows: IndexArray

    @classmethod
    def from_source(cls, source: RowSource) -> "RowLocations":
        """Return the locations of all rows of `source`, in order."""
        row_count = source.feature_set.row_count
        return cls((source,), np.zeros(row_count, np.int32), np.arange(row_count, dtype=np.int32))

    @property
    def is_located(self) -> BoolArray:
        return self.source_indices != NO_SOURCE

    @property
    def is_verified(self) -> bool:
        """Whether every located row is in a verified source."""
        indices = np.unique(self.source_indices[self.is_located])
        return all(self.sources[index].is_verified for index in indices)

    def __getitem__(self, rows: slice | IndexArray) -> "RowLocations":
        return RowLocations(self.sources, self.source_indices[rows], self.source_rows[rows])

    def is_scattered(self, target_chunk_rows: int) -> bool:
        """Return whether a copy of one target chunk at a time would read each source chunk many times."""
        target_rows, chunk_ids = self._get_chunk_ids()
        distinct_ids, chunk_indices = np.unique(chunk_ids, return_inverse=True)
        target_chunks = target_rows // target_chunk_rows
        read_count = len(np.unique(target_chunks * len(distinct_ids) + chunk_indices))
        return read_count > _MAX_READ_AMPLIFICATION * max(len(distinct_ids), len(np.unique(target_chunks)))

    def read_rows(self, feature_count: int, out: FloatArray | None = None) -> tuple[FeatureBatch, BoolArray]:
        """Read each source chunk once. Return the rows, and a mask of those that are not available."""
        row_count = len(self.source_rows)
        batch = FeatureBatch(np.empty((row_count, feature_count), np.float32) if out is None else out, {})
        is_missing = np.ones(row_count, bool)
        target_rows, chunk_ids = self._get_chunk_ids()
        order = np.argsort(chunk_ids, kind="stable")
        groups = np.split(target_rows[order], np.flatnonzero(np.diff(chunk_ids[order])) + 1)
        for rows in groups if len(target_rows) else []:
            feature_set = self.sources[self.source_indices[rows[0]]].feature_set
            chunk_indices, chunk_rows = np.divmod(self.source_rows[rows], feature_set.chunk_rows)
            chunk = feature_set.read_chunk(int(chunk_indices[0]))
            if chunk is None:
                continue
            batch.features[rows] = chunk.features[chunk_rows]
            is_missing[rows] = False
            for index in np.flatnonzero(np.isin(chunk_rows, list(chunk.errors))):
                batch.errors[int(rows[index])] = chunk.errors[chunk_rows[index]]
        is_missing[remove_obsolete_errors(batch)] = True
        return batch, is_missing

    def _get_chunk_ids(self) -> tuple[IndexArray, IndexArray]:
        """Return the located rows, and for each a number that identifies its source and chunk."""
        rows = np.flatnonzero(self.is_located)
        source_indices = self.source_indices[rows].astype(np.int64)
        chunk_rows = np.array([source.feature_set.chunk_rows for source in self.sources], np.int64)
        chunk_indices = self.source_rows[rows] // chunk_rows[source_indices]
        return rows, chunk_indices * len(self.sources) + source_indices


def remove_obsolete_errors(batch: FeatureBatch) -> list[int]:
    """Remove the errors of the rows that must be computed again, and return those rows."""
    rows = [row for row, reason in batch.errors.items() if reason in _MISSING_ROW_STATUSES]
    for row in rows:
        del batch.errors[row]
    return rows


@contextmanager
def create_temporary_matrix(row_count: int, feature_count: int) -> Iterator[FloatArray]:
    """Yield a matrix that is backed by a temporary file, so it may be larger than memory."""
    with tempfile.TemporaryFile(prefix="retinatex-") as file:
        yield np.memmap(file, np.float32, "w+", shape=(row_count, feature_count))


def write_selected_rows(feature_set: FeatureSet, batch: FeatureBatch, rows: IndexArray) -> None:
    """Write the `rows` of `batch` as all the chunks of `feature_set`."""
    for chunk_index in feature_set.chunk_indices:
        chunk_rows = rows[feature_set.get_chunk_slice(chunk_index)].tolist()
        errors = {index: batch.errors[row] for index, row in enumerate(chunk_rows) if row in batch.errors}
        feature_set.write_chunk(chunk_index, FeatureBatch(np.asarray(batch.features[chunk_rows]), errors))


def write_staging_set(staging_set: FeatureSet, locations: RowLocations) -> None:
    """Write scattered rows in target order, reading each source chunk once."""
    with create_temporary_matrix(staging_set.row_count, staging_set.feature_count) as matrix:
        batch, is_missing = locations.read_rows(staging_set.feature_count, matrix)
        matrix[is_missing] = np.nan
        batch.errors.update(dict.fromkeys(np.flatnonzero(is_missing).tolist(), _NOT_CACHED_STATUS))
        write_selected_rows(staging_set, batch, np.arange(staging_set.row_count))
