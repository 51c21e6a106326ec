"""Split groups: the sets of samples that must stay on one side of every split."""

from enum import Enum
from typing import NamedTuple

import numpy as np

from retinatex._core.arrays import factorize, intern_strings
from retinatex._core.types import IndexArray
from retinatex.datasets import SampleTable
from retinatex.io.formats import IMAGE_SUFFIXES
from retinatex.io.paths import get_suffix


class SplitUnit(Enum):
    """What one split group is. The values are public, as the `split_unit` column."""

    IMAGE = "image"
    DISTINCT_IMAGE = "distinct image"
    REGION = "region"
    IMAGE_OR_REGION = "image or region"
    GROUP = "group"


class SplitGroups(NamedTuple):
    group_ids: IndexArray  # for each sample; -1 if it belongs to no split
    unit: SplitUnit


def number_images(samples: SampleTable) -> IndexArray:
    """Number the images that the rows are, or are tiles of. Copies and other formats share a number."""
    image_ids = samples.get_image_ids()
    if samples.source.root is None:
        return image_ids
    return merge_same_stem_files(image_ids, samples.path.tolist())


def find_split_groups(
    samples: SampleTable,
    labels: IndexArray,
    max_regions: int,
    image_ids: IndexArray,
    duplicate_ids: IndexArray | None = None,
) -> SplitGroups:
    """Group the rows of one image, of one set of near-duplicates, and of one declared group.

    A tiled class with a single image is divided into at most `max_regions` strips instead. A tile that
    overlaps two strips gets the id -1. Without `duplicate_ids`, no near-duplicates are merged.
    """
    declared_ids = np.where(samples.group == "", -1, factorize(samples.group)[1])
    group_ids, unit = image_ids.copy(), SplitUnit.IMAGE
    overlaps_regions, is_region = np.zeros((2, len(samples)), bool)

    if samples.is_tiled:
        distinct_labels = np.unique(labels)
        for label in distinct_labels:
            rows = np.flatnonzero(labels == label)
            if (image_ids[rows] != image_ids[rows[0]]).any():
                continue
            regions = assign_regions(samples.window[rows], max_regions)
            group_ids[rows] = group_ids.max() + 1 + regions.clip(0)
            declared_ids[rows], is_region[rows] = -1, True
            overlaps_regions[rows] = regions < 0
            has_other_images = image_ids.max() >= len(distinct_labels)
            unit = SplitUnit.IMAGE_OR_REGION if has_other_images else SplitUnit.REGION
    elif image_ids.max() + 1 < len(image_ids):
        unit = SplitUnit.DISTINCT_IMAGE

    if duplicate_ids is not None:
        group_ids = merge_groupings(group_ids, np.where(is_region, -1, duplicate_ids))
        unit = SplitUnit.DISTINCT_IMAGE if unit is SplitUnit.IMAGE else unit
    if (declared_ids >= 0).any():
        group_ids, unit = merge_groupings(group_ids, declared_ids), SplitUnit.GROUP
    return SplitGroups(np.where(overlaps_regions, -1, group_ids).astype(np.int32), unit)


def list_duplicate_groups(samples: SampleTable, duplicate_ids: IndexArray | None) -> list[IndexArray]:
    """List the rows of each set of several files that are copies, or near-duplicates by `duplicate_ids`."""
    image_ids = number_images(samples)
    if duplicate_ids is not None:
        image_ids = merge_groupings(image_ids, duplicate_ids)
    return list_rows_with_equal_ids(samples, image_ids)


def list_rows_with_equal_ids(samples: SampleTable, duplicate_ids: IndexArray) -> list[IndexArray]:
    """List the rows of each set of several files with one id. A tiled file has the row of its first tile."""
    rows = np.arange(len(samples))
    if samples.is_tiled:
        file_ids = factorize(samples.path)[1].astype(np.int64) * len(samples) + duplicate_ids
        rows = np.sort(np.unique(file_ids, return_index=True)[1])
    rows = rows[np.bincount(duplicate_ids[rows])[duplicate_ids[rows]] > 1]
    if not len(rows):
        return []
    rows = rows[np.argsort(duplicate_ids[rows], kind="stable")]
    groups = np.split(rows, np.flatnonzero(np.diff(duplicate_ids[rows])) + 1)
    return sorted(groups, key=lambda group: group[0])


def merge_same_stem_files(image_ids: IndexArray, paths: list[str]) -> IndexArray:
    """Treat files such as `a.tif` and `a.jpg` in one directory as one image in two formats."""
    suffixes = {get_suffix(path) for path in paths} & IMAGE_SUFFIXES
    if len(suffixes) < 2:
        return image_ids
    stems = intern_strings(
        path.rpartition(".")[0] if get_suffix(path) in suffixes else path for path in paths
    )
    if len(set(stems)) == len(set(paths)):
        return image_ids
    return merge_groupings(image_ids, factorize(stems)[1])


def assign_regions(windows: IndexArray, max_regions: int) -> IndexArray:
    """Assign the tiles of one image to strips along its longer side; -1 if a tile overlaps two strips."""
    axis = int(windows[:, 1].max() > windows[:, 0].max())
    starts, tile_size = windows[:, axis], windows[0, 2 + axis]
    positions = np.unique(starts)
    disjoint_positions = positions[:: np.searchsorted(positions, positions[0] + tile_size)]
    strips = np.array_split(disjoint_positions, min(max_regions, len(disjoint_positions)))
    strip_starts = [strip[0] for strip in strips]
    first_strip = np.searchsorted(strip_starts, starts, "right") - 1
    last_strip = np.searchsorted(strip_starts, starts + tile_size - 1, "right") - 1
    return np.where(first_strip == last_strip, first_strip, -1)


def is_refinement(fine_ids: IndexArray, coarse_ids: IndexArray) -> bool:
    """Return whether all rows that share an id in `fine_ids` also share one in `coarse_ids`."""
    _, first_rows, inverse = np.unique(fine_ids, return_index=True, return_inverse=True)
    return bool((coarse_ids[first_rows][inverse] == coarse_ids).all())


def merge_groupings(first_ids: IndexArray, second_ids: IndexArray) -> IndexArray:
    """Merge samples that share an id in either grouping. An id of -1 in `second_ids` merges nothing."""
    from scipy.sparse import coo_array, csgraph

    has_second_id = second_ids >= 0
    offset = first_ids.max() + 1
    node_count = offset + second_ids.max() + 1
    edges = first_ids[has_second_id], offset + second_ids[has_second_id]
    graph = coo_array((np.ones(has_second_id.sum()), edges), (node_count, node_count))
    return csgraph.connected_components(graph, directed=False)[1][first_ids]
