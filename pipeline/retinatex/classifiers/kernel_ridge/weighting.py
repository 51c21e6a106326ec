"""Weighted sums of the squared distances of several feature blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from retinatex._core.types import IndexArray
from retinatex.classifiers.base import FittedArrays, RealArray
from retinatex.classifiers.kernel_ridge.points import KernelInputs


@dataclass(frozen=True)
class BlockWeights:
    """The chosen (block,) `weights`, and the `scales` of the squared distances that follow from them.

    A scale is the weight divided by the block's mean squared distance, relative to that of the first block.
    So the first scale is always 1.
    """

    weights: RealArray
    scales: RealArray


@dataclass(frozen=True)
class WeightedInputs:
    """The points of every block, as one fit sees them."""

    blocks: Sequence[KernelInputs]
    block_weights: BlockWeights

    @classmethod
    def create(cls, blocks: Sequence[KernelInputs], row_indices: IndexArray, weights: BlockWeights) -> Self:
        """Complete the transform of each block from the training rows at `row_indices`."""
        return cls([block.fit_transform(row_indices) for block in blocks], weights)

    @property
    def used_blocks(self) -> list[tuple[KernelInputs, np.float32]]:
        """Each block with a positive weight, and its scale."""
        scales = self.block_weights.scales.astype(np.float32)
        return [(block, scale) for block, scale in zip(self.blocks, scales, strict=True) if scale > 0]

    def get_point_indices(self, row_indices: IndexArray, view_count: int) -> IndexArray:
        """Return the indices of the points of these rows in the first `view_count` views, view-major."""
        return self.blocks[0].get_point_indices(row_indices, view_count)

    def get_distances(self, first_indices: IndexArray, second_indices: IndexArray) -> RealArray:
        """Return the weighted squared distances between two lists of points."""
        distances = self.blocks[0].get_distances(first_indices, second_indices)
        for block, scale in self.used_blocks[1:]:
            distances += scale * block.get_distances(first_indices, second_indices)
        return distances

    def export_centres(self, point_indices: IndexArray, view_count: int) -> FittedArrays:
        """Return the fitted arrays that hold the points at `point_indices`, and convert rows to points."""
        blocks, scales = zip(*self.used_blocks, strict=True)
        return {
            "columns": np.hstack([block.view_columns[:view_count] for block in blocks]),
            "pseudo_counts": blocks[0].pseudo_counts,
            "origin": np.concatenate([block.origin for block in blocks]),
            "centres": np.hstack(
                [np.sqrt(scale) * block.points[point_indices] for block, scale in self.used_blocks]
            ),
            "norms": np.sum(
                [scale * block.squared_norms[point_indices] for block, scale in self.used_blocks], 0
            ),
            "block_sizes": np.array([len(block.origin) for block in blocks], np.int32),
            "block_scales": np.array(scales, np.float32),
            "block_is_unit_length": np.array([block.transform == "unit_length" for block in blocks]),
            "block_weights": self.block_weights.weights,
        }
