"""The chunks of a feature set, and a lazy matrix that reads its rows from them."""

import json
import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import DTypeLike, NDArray

from retinatex._core.text import redact_url
from retinatex._core.types import BoolArray, FloatArray, IndexArray
from retinatex.exceptions import MissingChunkError
from retinatex.recipes import FeatureBatch
from retinatex.store.chunk_io import encode_chunk, list_directory, read_array, read_file, write_file
from retinatex.store.metadata import METADATA_FILE


@dataclass(frozen=True)
class FeatureSet:
    """The feature rows of one recipe, under one noise condition, for one list of samples."""

    location: str
    row_count: int
    feature_count: int
    chunk_rows: int
    # Known only in the process that requested the set, because tasks would otherwise carry every id.
    sample_ids: NDArray[np.bytes_] | None = field(default=None, compare=False, repr=False)

    def __reduce__(self) -> tuple[type, tuple[str, int, int, int]]:
        return FeatureSet, (self.location, self.row_count, self.feature_count, self.chunk_rows)

    @property
    def condition_directory(self) -> str:
        return self.location.rpartition("/")[0]

    @property
    def chunk_indices(self) -> range:
        return range(math.ceil(self.row_count / self.chunk_rows))

    @property
    def key(self) -> str:
        """The condition key and the samples' key, which identify this feature set in any store."""
        return "/".join(self.location.split("/")[-2:])

    def get_chunk_slice(self, chunk_index: int) -> slice:
        """Return the rows of a chunk, without the padding of the last one."""
        start = chunk_index * self.chunk_rows
        return slice(start, min(start + self.chunk_rows, self.row_count))

    def list_chunks(self) -> set[int]:
        """Return the indices of the chunks that a listing shows. Only `read_chunk` verifies a chunk."""
        return {int(name) for name in list_directory(f"{self.location}/features/c") if name.isdecimal()}

    def has_all_chunks(self) -> bool:
        """Return whether a listing shows the group's metadata and every chunk."""
        if METADATA_FILE not in list_directory(self.location):
            return False
        return self.list_chunks().issuperset(self.chunk_indices)

    def read_chunk(self, chunk_index: int) -> FeatureBatch | None:
        """Return the rows of a chunk and their error messages, or None if it is missing or corrupt."""
        values = read_array(self._get_features_location(chunk_index), "<f4")
        if values is None or values.size != self.chunk_rows * self.feature_count:
            return None
        rows = self.get_chunk_slice(chunk_index)
        features = values.reshape(-1, self.feature_count)[: rows.stop - rows.start]
        failed_rows = np.flatnonzero(np.isnan(features[:, 0])).tolist()
        if not failed_rows:
            return FeatureBatch(features, {})
        statuses = read_array(self._get_status_location(chunk_index), object)
        if statuses is None:
            return None
        return FeatureBatch(features, {row: statuses[row] for row in failed_rows})

    def write_chunk(self, chunk_index: int, batch: FeatureBatch) -> None:
        """Write a chunk atomically."""
        features, errors = batch
        # Statuses come first, so that a NaN row is never stored without its error message.
        if errors:
            statuses = np.full(self.chunk_rows, "", object)
            statuses[list(errors)] = list(errors.values())
            write_file(self._get_status_location(chunk_index), encode_chunk(statuses))
        padding_rows = self.chunk_rows - len(features)
        if padding_rows > 0:
            features = np.pad(features, [(0, padding_rows), (0, 0)], constant_values=np.nan)
        write_file(self._get_features_location(chunk_index), encode_chunk(features))

    def open_features(self) -> "LazyFeatureMatrix":
        """Return all the rows as a lazy matrix."""
        return LazyFeatureMatrix((self,), np.arange(self.row_count, dtype=np.int32))

    def _get_features_location(self, chunk_index: int) -> str:
        return f"{self.location}/features/c/{chunk_index}/0"

    def _get_status_location(self, chunk_index: int) -> str:
        return f"{self.location}/status/c/{chunk_index}"


def open_feature_set(location: str) -> FeatureSet | None:
    """Return the feature set at `location`, or None if its metadata is missing or corrupt."""
    content = read_file(f"{location}/features/{METADATA_FILE}")
    try:
        metadata = json.loads(content or b"")
        row_count, feature_count = metadata["shape"]
        chunk_rows, _ = metadata["chunk_grid"]["configuration"]["chunk_shape"]
        return FeatureSet(location, int(row_count), int(feature_count), max(1, int(chunk_rows)))
    except (ValueError, KeyError, TypeError):
        return None


@dataclass(frozen=True)
class LazyFeatureMatrix:
    """Selected rows of concatenated feature sets. Indexing reads nothing; `np.asarray` reads the rows.

    A selection of at most one chunk's size, such as a block of the Dask array that `extract` returns, keeps
    its sample ids, and finds its rows by them if its feature set is superseded.
    """

    feature_sets: tuple[FeatureSet, ...]
    row_indices: IndexArray
    sample_ids: NDArray[np.bytes_] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_indices), self.feature_sets[0].feature_count

    def __len__(self) -> int:
        return len(self.row_indices)

    def __getitem__(self, rows: slice | IndexArray | BoolArray | list[int]) -> "LazyFeatureMatrix":
        row_indices = self.row_indices[rows]
        sample_ids = None if self.sample_ids is None else self.sample_ids[rows]
        first_set, *other_sets = self.feature_sets
        if first_set.sample_ids is not None and not other_sets and len(row_indices) <= first_set.chunk_rows:
            sample_ids = first_set.sample_ids[row_indices]
        return replace(self, row_indices=row_indices, sample_ids=sample_ids)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> FloatArray:
        try:
            return self._read_rows()
        except MissingChunkError:
            if self.sample_ids is None:
                raise
            from retinatex.store.row_index import read_rows_by_id  # That module imports this one.

            # A second attempt covers a compaction between the lookup and the read.
            for _ in range(2):
                if (matrix := read_rows_by_id(self.feature_sets[0], self.sample_ids)) is not None:
                    return matrix
            raise

    def _read_rows(self) -> FloatArray:
        """Read each chunk that holds a selected row once."""
        matrix = np.empty(self.shape, np.float32)
        order = np.argsort(self.row_indices, kind="stable")
        sorted_rows = self.row_indices[order]
        offset = 0
        for feature_set in self.feature_sets:
            end = offset + feature_set.row_count
            chunk_starts = range(offset, end, feature_set.chunk_rows)
            boundaries = np.searchsorted(sorted_rows, [*chunk_starts, end])
            for chunk_index in np.flatnonzero(np.diff(boundaries)).tolist():
                features = _read_required_chunk(feature_set, chunk_index)
                selection = slice(boundaries[chunk_index], boundaries[chunk_index + 1])
                matrix[order[selection]] = features[sorted_rows[selection] - chunk_starts[chunk_index]]
            offset = end
        return matrix


def _read_required_chunk(feature_set: FeatureSet, chunk_index: int) -> FloatArray:
    """Return the features of a chunk, or raise `MissingChunkError`."""
    batch = feature_set.read_chunk(chunk_index)
    if batch is None:
        raise MissingChunkError(
            f"Chunk {chunk_index} of {redact_url(feature_set.location)} is missing or damaged; "
            "extract it again."
        )
    return batch.features
