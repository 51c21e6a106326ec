"""The distance between two rows of SIFT descriptors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from retinatex._core.arrays import generate_slices
from retinatex._core.jit import njit_nogil
from retinatex._core.types import FloatArray, IndexArray

DESCRIPTOR_LENGTH = 128
NO_MATCH_DISTANCE = 1e6  # larger than the distance between any two descriptors

# VLFeat's default: a match is this many times nearer, in squared distance, than the next candidate.
_MATCH_RATIO = 1.5
_BLOCK_KEYPOINTS = 768  # the keypoints that are matched together, so that their products stay in the cache


class _KeypointBlock(NamedTuple):
    rows: slice
    vectors: FloatArray  # (keypoint, map × 128), without the padding
    squared_norms: FloatArray  # (keypoint)
    row_ends: IndexArray  # (row): the index after the last keypoint of each row


@dataclass(frozen=True)
class SiftDistance:
    """The mean L2 distance from the keypoints of one row to their unambiguous matches in another.

    A row has one `sift` vector for each map, and the descriptors of a keypoint in all maps count as one
    vector. Rows without a match are `NO_MATCH_DISTANCE` apart. The squared distances are integers that
    float32 represents exactly for up to 30 maps, so neither BLAS nor the blocking changes the result.
    """

    keypoints: int

    @property
    def cache_key(self) -> int:
        return self.keypoints

    def __call__(self, first: FloatArray, second: FloatArray) -> FloatArray:
        """Return the (len(first), len(second)) distances from the rows of `first` to those of `second`."""
        distances = np.empty((len(first), len(second)), np.float32)
        candidate_blocks = list(self._generate_blocks(second))
        for queries in self._generate_blocks(first):
            for candidates in candidate_blocks:
                distances[queries.rows, candidates.rows] = _average_match_distances(
                    candidates.vectors @ queries.vectors.T,
                    candidates.squared_norms,
                    candidates.row_ends,
                    queries.squared_norms,
                    queries.row_ends,
                )
        return distances

    def _generate_blocks(self, features: FloatArray) -> Iterator[_KeypointBlock]:
        rows_per_block = max(1, _BLOCK_KEYPOINTS // self.keypoints)
        for rows in generate_slices(len(features), rows_per_block):
            block = np.asarray(features[rows], np.float32)
            by_map = block.reshape(len(block), -1, self.keypoints, DESCRIPTOR_LENGTH)
            by_keypoint = by_map.transpose(0, 2, 1, 3)
            is_present = by_keypoint.any(axis=(2, 3))
            vectors = by_keypoint[is_present].reshape(-1, by_map.shape[1] * DESCRIPTOR_LENGTH)
            yield _KeypointBlock(rows, vectors, np.vecdot(vectors, vectors), is_present.sum(axis=1).cumsum())


@njit_nogil
def _average_match_distances(
    products: FloatArray,
    candidate_norms: FloatArray,
    candidate_ends: IndexArray,
    query_norms: FloatArray,
    query_ends: IndexArray,
) -> FloatArray:
    """Return (query row, candidate row) distances from (candidate, query) dot products and squared norms."""
    distances = np.empty((len(query_ends), len(candidate_ends)), np.float32)
    nearest, second_nearest = np.empty_like(query_norms), np.empty_like(query_norms)
    for column in range(len(candidate_ends)):
        nearest[:] = np.inf
        second_nearest[:] = np.inf
        for candidate in range(candidate_ends[column - 1] if column else 0, candidate_ends[column]):
            candidate_norm, candidate_products = candidate_norms[candidate], products[candidate]
            for i in range(len(nearest)):
                squared_distance = query_norms[i] + candidate_norm - np.float32(2) * candidate_products[i]
                second_nearest[i] = min(second_nearest[i], max(nearest[i], squared_distance))
                nearest[i] = min(nearest[i], squared_distance)
        for row in range(len(query_ends)):
            total, match_count = 0.0, 0
            for i in range(query_ends[row - 1] if row else 0, query_ends[row]):
                if _MATCH_RATIO * nearest[i] < second_nearest[i]:
                    total += np.sqrt(nearest[i])
                    match_count += 1
            distances[row, column] = total / match_count if match_count else NO_MATCH_DISTANCE
    return distances
