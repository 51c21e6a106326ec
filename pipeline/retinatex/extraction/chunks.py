"""The extraction task, which runs on a worker and completes one chunk of several feature sets."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from retinatex._core.types import BoolArray
from retinatex.datasets import SampleTable
from retinatex.exceptions import BadImageError
from retinatex.extraction.features import DecodedImageCache
from retinatex.recipes import FeatureBatch, Noise, Recipe
from retinatex.store import FeatureSet, RowLocations
from retinatex.store.row_locations import remove_obsolete_errors

RowIndices = tuple[int, ...]


class ChunkOutput(NamedTuple):
    """A feature set to write, and the rows of this chunk that other feature sets already have."""

    recipe: Recipe
    feature_set: FeatureSet
    row_locations: RowLocations | None
    is_auxiliary: bool = False  # left out of the counts and the errors
    is_verified: bool = True  # False if release 0.1.0 may have written the chunk


class ExtractionTask(NamedTuple):
    """One chunk. Each pass computes a group of outputs together, under one noise condition."""

    chunk_index: int
    passes: list[tuple[Noise | None, list[ChunkOutput]]]


class ChunkReport(NamedTuple):
    computed_count: int
    reused_count: int
    errors: dict[int, str]  # by row of the whole feature set


class _DecodingVerifier:
    """Finds the samples that the decoders refuse. Release 0.1.0 cached rows for some damaged JPEG files.

    Neither a file's suffix nor its header shows the damage, so each sample is decoded, once for all passes.
    """

    def __init__(self, cache: DecodedImageCache) -> None:
        self._cache = cache
        self._is_refused: dict[int, bool] = {}

    def find_refused_rows(self, batch: FeatureBatch, is_missing: BoolArray) -> list[int]:
        """Return the rows that have features in `batch`, although their samples cannot be decoded."""
        rows = [row for row in np.flatnonzero(~is_missing).tolist() if row not in batch.errors]
        if new_rows := [row for row in rows if row not in self._is_refused]:
            for row, image in zip(new_rows, self._cache.read_rows(new_rows), strict=True):
                self._is_refused[row] = isinstance(image, BadImageError)
        return [row for row in rows if self._is_refused[row]]


def extract_chunk(samples: SampleTable, task: ExtractionTask) -> ChunkReport:
    """Verify the chunk of each output, and write those that are missing, corrupt or obsolete."""
    cache = DecodedImageCache(samples, samples.read_config.cache_bytes if len(task.passes) > 1 else 0)
    verifier = _DecodingVerifier(cache)
    computed_count = row_count = 0
    errors: dict[int, str] = {}
    for noise, outputs in task.passes:
        for output, batch, missing_count in _complete_outputs(
            outputs, task.chunk_index, cache, verifier, noise
        ):
            if not output.is_auxiliary:
                first_row = output.feature_set.get_chunk_slice(task.chunk_index).start
                errors |= {first_row + row: reason for row, reason in batch.errors.items()}
                computed_count += missing_count
                row_count += len(samples)
    return ChunkReport(computed_count, row_count - computed_count, errors)


def _complete_outputs(
    outputs: list[ChunkOutput],
    chunk_index: int,
    cache: DecodedImageCache,
    verifier: _DecodingVerifier,
    noise: Noise | None,
) -> Iterator[tuple[ChunkOutput, FeatureBatch, int]]:
    """Yield the complete chunk of each output, with the number of rows that were not cached."""
    row_count = len(cache.samples)
    # Outputs that lack the same rows are computed together. Usually these are all the outputs.
    incomplete: dict[RowIndices, list[tuple[ChunkOutput, FeatureBatch, int]]] = defaultdict(list)
    for output in outputs:
        stored_batch = output.feature_set.read_chunk(chunk_index)
        batch, is_missing, is_verified = _load_cached_rows(output, stored_batch, row_count)
        missing_count = int(is_missing.sum())
        if not is_verified:
            is_missing[verifier.find_refused_rows(batch, is_missing)] = True
        if stored_batch is not None and not is_missing.any():
            yield output, batch, 0
        else:
            incomplete[tuple(np.flatnonzero(is_missing).tolist())].append((output, batch, missing_count))

    for missing_rows, group in incomplete.items():
        new_batches = cache.compute_features(missing_rows, [output.recipe for output, _, _ in group], noise)
        for (output, cached_batch, missing_count), new_batch in zip(group, new_batches, strict=True):
            batch = _insert_rows(cached_batch, new_batch, missing_rows, row_count)
            output.feature_set.write_chunk(chunk_index, batch)
            yield output, batch, missing_count


def _load_cached_rows(
    output: ChunkOutput, stored_batch: FeatureBatch | None, row_count: int
) -> tuple[FeatureBatch, BoolArray, bool]:
    """Return the cached rows of a chunk, a mask of the missing ones, and whether the others are verified."""
    if stored_batch is not None:
        is_missing = np.zeros(row_count, bool)
        is_missing[remove_obsolete_errors(stored_batch)] = True
        return stored_batch, is_missing, output.is_verified
    feature_count = output.feature_set.feature_count
    if output.row_locations is None:
        return FeatureBatch(np.empty((0, feature_count), np.float32), {}), np.ones(row_count, bool), True
    return *output.row_locations.read_rows(feature_count), output.row_locations.is_verified


def _insert_rows(batch: FeatureBatch, new: FeatureBatch, rows: RowIndices, row_count: int) -> FeatureBatch:
    if len(rows) == row_count:
        return new
    if not batch.features.flags.writeable:
        batch = FeatureBatch(batch.features.copy(), batch.errors)
    batch.features[list(rows)] = new.features
    batch.errors.update({rows[index]: reason for index, reason in new.errors.items()})
    return batch
