"""Named sets of branches, which the kernel classifier weights separately."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from retinatex.exceptions import InputError
from retinatex.recipes.layout import DEFAULT_BLOCK_NAME, BlockTransform, ColumnRange, FeatureBlock

# Tuning fits several weights for each block, so this bounds its time.
MAX_BLOCK_COUNT = 16


class BranchBlock(Struct, frozen=True, forbid_unknown_fields=True):
    """An entry of a recipe's `blocks`: a `FeatureBlock` that lists branches by index."""

    name: Annotated[str, Meta(min_length=1)]
    branches: Annotated[tuple[int, ...], Meta(min_length=1)]
    transform: BlockTransform = "sqrt"
    optional: bool = False

    def create_feature_block(self, column_ranges: Sequence[ColumnRange]) -> FeatureBlock:
        ranges = tuple(column_ranges[index] for index in self.branches)
        return FeatureBlock(self.name, ranges, self.transform, self.optional)


def validate_blocks(blocks: Sequence[BranchBlock], views: Sequence[Sequence[int]], branch_count: int) -> None:
    """Check that each branch is in one block at most, and that a block is in all views alike or in none."""
    assigned_indices: set[int] = set()
    viewed_indices = {index for view in views for index in view}
    for block in blocks:
        for index in block.branches:
            if not 0 <= index < branch_count or index in assigned_indices:
                raise InputError(
                    f"The block {block.name!r} has `branches={list(block.branches)}`; list branches "
                    f"by index, from 0 to {branch_count - 1}, and each in one block only."
                )
            assigned_indices.add(index)
        if len({index in viewed_indices for index in block.branches}) > 1:
            raise InputError(
                f"The block {block.name!r} has `branches={list(block.branches)}`, of which only some are in "
                "`views`; list all of them in `views`, or none."
            )


def remap_blocks(
    blocks: Sequence[BranchBlock], new_indices: Mapping[int, Sequence[int]]
) -> tuple[BranchBlock, ...]:
    """Replace each branch index by its `new_indices`, and drop the blocks that become empty."""
    remapped = (replace(block, branches=remap_indices(block.branches, new_indices)) for block in blocks)
    return tuple(block for block in remapped if block.branches)


def expand_blocks(
    blocks: Sequence[BranchBlock], new_indices: Mapping[int, Sequence[int]], spectral_indices: tuple[int, ...]
) -> tuple[BranchBlock, ...]:
    """Remap `blocks` for bands. `spectral` takes over a block of colour branches, or joins the default."""
    colour_names = [block.name for block in blocks if not remap_indices(block.branches, new_indices)]
    spectral_block_name = [*colour_names, DEFAULT_BLOCK_NAME][0]
    spectral_key = -1  # an index that no branch has
    blocks = [
        replace(block, branches=(spectral_key, *block.branches))
        if block.name == spectral_block_name
        else block
        for block in blocks
    ]
    return remap_blocks(blocks, {**new_indices, spectral_key: spectral_indices})


def add_band_blocks(
    blocks: tuple[BranchBlock, ...],
    branch_channels: Sequence[int | None],
    spectral_indices: tuple[int, ...],
    views: Sequence[Sequence[int]],
) -> tuple[BranchBlock, ...]:
    """Divide the default block by band, so that an informative band can outweigh the others.

    `blocks` are returned as they are if there are none, if a branch is in no view and no block, or if the
    result would have too many blocks or equal names.
    """
    free_indices = set(range(len(branch_channels))).difference(*(block.branches for block in blocks))
    indices_by_name: dict[str, list[int]] = defaultdict(list)
    for index in sorted(free_indices):
        if branch_channels[index] is not None:
            indices_by_name[f"band{branch_channels[index]}"].append(index)
    if not blocks or len(indices_by_name) < 2 or (views and free_indices.difference(*views)):
        return blocks
    if free_indices.intersection(spectral_indices):
        # In a block of their own, the few spectral features would be scaled up to the variance of a band.
        first_name = next(iter(indices_by_name))
        first_indices = [*spectral_indices, *indices_by_name.pop(first_name)]
        indices_by_name = {f"spectral+{first_name}": first_indices, **indices_by_name}
    result = (*(BranchBlock(name, tuple(indices)) for name, indices in indices_by_name.items()), *blocks)
    return result if len({block.name for block in result}) == len(result) <= MAX_BLOCK_COUNT else blocks


def remap_indices(indices: Sequence[int], new_indices: Mapping[int, Sequence[int]]) -> tuple[int, ...]:
    return tuple(new_index for index in indices for new_index in new_indices.get(index, ()))
