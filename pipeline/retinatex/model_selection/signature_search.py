"""Grouping of matching signatures, in O(n log n) time and about 600 bytes per image.

Each round sorts the images by a random sample of their hash bits, which no flip or quarter turn changes,
and finds each image's nearest hash among its neighbours in that order. The pair is then verified on the
full signatures.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from retinatex._core.arrays import generate_slices
from retinatex._core.jit import njit_nogil
from retinatex._core.types import FloatArray, IndexArray
from retinatex.descriptors._signature import HASH_BITS, SIGNATURE_DTYPE, decode_signatures
from retinatex.model_selection.signature_matching import Planes, count_bits, is_match, is_related
from retinatex.store import LazyFeatureMatrix

SEARCH_VERSION = 5
"""Part of the cache key. Increase it whenever the groups change, also through `signature_matching`."""

BYTES_PER_SIGNATURE = 600
"""The peak memory of the search, for each image."""

_READ_ROWS = 8192  # 8 MB of features
# Among 200,000 images, these find 98% of the pairs whose hashes differ in a fifth of their bits.
_ROUND_COUNT, _WINDOW = 64, 32
_KEY_BITS = 32
# Four standard deviations below the mean distance of unrelated hashes.
_MAX_HASH_DISTANCE = 68
# A new member of a group is compared with this many members, which bounds the cost of a large group.
_MAX_CHECKED_MEMBERS = 8
_HASH_WORDS = HASH_BITS // 64


class _Groups(NamedTuple):
    """Disjoint sets of rows. Each is a circular linked list, identified by its root row."""

    root: IndexArray
    next_member: IndexArray
    size: IndexArray  # valid at each root


def group_signatures(signatures: LazyFeatureMatrix | FloatArray) -> IndexArray:
    """Return an id for each row, which is equal for near-duplicates."""
    row_count = len(signatures)
    hashes, planes, regularities = (
        np.empty(row_count, SIGNATURE_DTYPE[name]) for name in ("hash", "planes", "regularity")
    )
    for rows in generate_slices(row_count, _READ_ROWS):
        records = decode_signatures(np.asarray(signatures[rows]))
        hashes[rows], planes[rows] = records["hash"], records["planes"]
        regularities[rows] = records["regularity"]

    all_rows = np.arange(row_count, dtype=np.int32)
    textured_rows = all_rows[planes[:, 1, 0].any(axis=1)]
    groups = _Groups(all_rows.copy(), all_rows.copy(), np.ones(row_count, np.int32))
    # An image only tries candidates that are nearer than its last rejected one, which bounds its cost.
    distance_limits = np.full(row_count, _MAX_HASH_DISTANCE + 1, np.int32)
    random_state = np.random.RandomState(0)  # Unlike a Generator's, its stream is fixed across releases.
    for _ in range(_ROUND_COUNT):
        keys = _compute_sort_keys(hashes, textured_rows, random_state.permutation(HASH_BITS)[:_KEY_BITS])
        order = np.sort(keys).astype(np.uint32).view(np.int32)
        neighbours, distances = _find_nearest_neighbours(
            hashes.take(order, axis=0), groups.root[order], distance_limits[order]
        )
        found = np.flatnonzero(neighbours >= 0)
        found = found[np.argsort(distances[found], kind="stable")]
        rows_to_merge = order[found]
        is_merged = _merge_matches(rows_to_merge, order[neighbours[found]], planes, regularities, groups)
        distance_limits[rows_to_merge[~is_merged]] = distances[found[~is_merged]]
    return groups.root


@njit_nogil
def _compute_sort_keys(hashes: NDArray[np.uint64], rows: IndexArray, bits: IndexArray) -> NDArray[np.uint64]:
    """Put the selected hash bits in the high half of each key, and the row in the low half."""
    keys = np.empty(len(rows), np.uint64)
    for index, row in enumerate(rows):
        key = np.uint64(0)
        for bit in bits:
            key = (key << np.uint64(1)) | ((hashes[row, bit >> 6] >> np.uint64(bit & 63)) & np.uint64(1))
        keys[index] = (key << np.uint64(32)) | np.uint64(row)
    return keys


@njit_nogil
def _find_nearest_neighbours(
    hashes: NDArray[np.uint64], roots: IndexArray, distances: IndexArray
) -> tuple[IndexArray, IndexArray]:
    """Find the nearest hash of another group within the window, or -1 if none is below `distances`."""
    neighbours = np.full(len(hashes), -1, np.int32)
    for first in range(len(hashes)):
        for second in range(first + 1, min(first + 1 + _WINDOW, len(hashes))):
            distance = 0
            for word in range(_HASH_WORDS):
                distance += count_bits(hashes[first, word] ^ hashes[second, word])
            if distance > _MAX_HASH_DISTANCE or roots[first] == roots[second]:
                continue
            if distance < distances[first]:
                neighbours[first], distances[first] = second, distance
            if distance < distances[second]:
                neighbours[second], distances[second] = first, distance
    return neighbours, distances


@njit_nogil
def _merge_matches(
    rows: IndexArray, neighbours: IndexArray, planes: Planes, regularities: IndexArray, groups: _Groups
) -> NDArray[np.bool_]:
    """Merge the groups of each matching pair, unless they would chain. Return which pairs share a group."""
    is_merged = np.ones(len(rows), np.bool_)
    for index in range(len(rows)):
        row, neighbour = rows[index], neighbours[index]
        large, small = groups.root[row], groups.root[neighbour]
        if large == small:
            continue
        if groups.size[large] < groups.size[small]:
            large, small = small, large
        regularity = max(regularities[row], regularities[neighbour])
        is_merged[index] = is_match(planes[row], planes[neighbour], regularity) and (
            groups.size[large] == 1 or _are_groups_related(large, small, planes, groups)
        )
        if is_merged[index]:
            member = small
            for _ in range(groups.size[small]):
                groups.root[member], member = large, groups.next_member[member]
            links = groups.next_member
            links[large], links[small] = links[small], links[large]
            groups.size[large] += groups.size[small]
    return is_merged


@njit_nogil
def _are_groups_related(large: int, small: int, planes: Planes, groups: _Groups) -> bool:
    """Compare each member of the small group with the large group's root and its latest members."""
    member = small
    for _ in range(groups.size[small]):
        other = large
        for _ in range(min(groups.size[large], _MAX_CHECKED_MEMBERS)):
            if not is_related(planes[member], planes[other]):
                return False
            other = groups.next_member[other]
        member = groups.next_member[member]
    return True
