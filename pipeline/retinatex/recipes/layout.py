"""The structure of a feature row, as a classifier needs it."""

import reprlib
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from retinatex._core.operators import PairwiseDistance
from retinatex._core.types import IndexArray
from retinatex.exceptions import InputError

ColumnRange = tuple[int, int]
Views = tuple[tuple[ColumnRange, ...], ...]
BlockTransform = Literal["sqrt", "unit_length"]

DEFAULT_BLOCK_NAME = "texture"


@dataclass(frozen=True)
class FeatureBlock:
    """Columns that the kernel classifier transforms, scales and weights together.

    Attributes
    ----------
    name : str
        The name under which the block's weight is reported.
    ranges : tuple of (int, int)
        The (start, stop) ranges of its columns. A block that no view contains is added to every view.
    transform : {"sqrt", "unit_length"}
        The signed square root, for histograms; or subtraction of the training mean and scaling to unit
        length, for embeddings.
    is_optional : bool
        Whether the block is used only where it significantly reduces the held-out error. The other
        classifiers, and models of one class, ignore an optional block.
    """

    name: str
    ranges: tuple[ColumnRange, ...]
    transform: BlockTransform = "sqrt"
    is_optional: bool = False

    @property
    def columns(self) -> IndexArray:
        """The index of each column."""
        return expand_ranges(self.ranges)


@dataclass(frozen=True)
class FeatureLayout:
    """How the columns of a feature row are grouped and compared.

    Attributes
    ----------
    views : tuple of tuple of (int, int)
        For each view, the (start, stop) ranges of the columns that describe the image at one scale.
    distance : PairwiseDistance, optional
        The distance between rows, where the descriptor defines its own.
    blocks : tuple of FeatureBlock
        Disjoint sets of columns. The columns in none of them form the required block "texture".
    """

    views: Views = ()
    distance: PairwiseDistance | None = None
    blocks: tuple[FeatureBlock, ...] = ()

    @property
    def cache_key(self) -> list[object]:
        """The JSON value that identifies this layout in the keys of cached predictions."""
        key: list[object] = [self.views, 0 if self.distance is None else self.distance.cache_key]
        return [*key, [astuple(block) for block in self.blocks]] if self.blocks else key

    def resolve_blocks(self, width: int) -> tuple[FeatureBlock, ...]:
        """Return blocks that cover all `width` columns, with the required blocks first.

        >>> layout = FeatureLayout(blocks=(FeatureBlock("tone", ((4, 6),), is_optional=True),))
        >>> [(block.name, block.ranges) for block in layout.resolve_blocks(7)]
        [('texture', ((0, 4), (6, 7))), ('tone', ((4, 6),))]
        """
        declared_ranges = sorted(column_range for block in self.blocks for column_range in block.ranges)
        neighbours = pairwise([(0, 0), *declared_ranges, (width, width)])
        gaps = [(previous_stop, start) for (_, previous_stop), (start, _) in neighbours]
        is_any_empty = any(not block.ranges for block in self.blocks)
        if is_any_empty or any(start > stop for start, stop in gaps):
            raise InputError(
                f"`blocks` have the column ranges {reprlib.repr(declared_ranges)}; each block needs at "
                f"least one range, and the ranges must be disjoint and lie within {width} features."
            )
        default_ranges = tuple((start, stop) for start, stop in gaps if start < stop)
        blocks = [FeatureBlock(DEFAULT_BLOCK_NAME, default_ranges)] if default_ranges else []
        blocks = sorted([*blocks, *self.blocks], key=lambda block: block.is_optional)
        names = [block.name for block in blocks]
        if blocks[0].is_optional or len(set(names)) < len(names):
            raise InputError(f"`blocks` are named {names}; use distinct names, and one required block.")
        return tuple(blocks)

    def get_required_columns(self, width: int) -> IndexArray:
        """Return the ascending indices of the columns that are in no optional block."""
        required_blocks = [block for block in self.resolve_blocks(width) if not block.is_optional]
        return np.sort(np.concatenate([block.columns for block in required_blocks]))


def expand_ranges(ranges: Iterable[ColumnRange]) -> IndexArray:
    """Return the index of each column in the (start, stop) `ranges`."""
    return np.concatenate([np.arange(start, stop, dtype=np.int32) for start, stop in ranges])


def validate_views(views: Iterable[Iterable[ColumnRange]], width: int) -> Views:
    """Check that all views have one width and lie within `width` columns, and return them as tuples.

    >>> validate_views([[(0, 2)], [(2, 3), (5, 6)]], width=6)
    (((0, 2),), ((2, 3), (5, 6)))
    """
    view_ranges = tuple(tuple((start, stop) for start, stop in view) for view in views)
    for view in view_ranges:
        for start, stop in view:
            if not 0 <= start < stop <= width:
                raise InputError(
                    f"`views` contains the column range ({start}, {stop}); "
                    f"use (start, stop) with 0 <= start < stop <= {width}, the number of features."
                )
    view_widths = [sum(stop - start for start, stop in view) for view in view_ranges]
    if len(set(view_widths)) > 1 or 0 in view_widths:
        raise InputError(
            f"`views` have the widths {reprlib.repr(view_widths)}; "
            "all views must have the same number of features, and at least one."
        )
    return view_ranges
