"""A grid of disjoint regions, for a descriptor to process separately."""

import itertools
from typing import Annotated

import numpy as np
from msgspec import Meta

from retinatex._core.array_functions import batched
from retinatex._core.masks import MaskedMaps
from retinatex._core.operators import MapShape, OperatorSpec, check_min_side
from retinatex._core.types import BoolArray, FloatArray, Pixels

RegionCount = Annotated[int, Meta(ge=1, le=16)]


@batched(lambda: REGIONS_SPEC, returns="maps")
def regions(
    image: FloatArray, rows: RegionCount = 1, columns: RegionCount = 1, *, mask: BoolArray | None = None
) -> tuple[FloatArray | MaskedMaps, ...]:
    """Split an image into a grid of crops that cover it. Any grid finer than 1×1 is not rotation-invariant.

    Parameters
    ----------
    image : array_like or xarray.DataArray
        A (y, x) image, an (image, y, x) batch, or a DataArray with the dimensions `y` and `x`.
    rows, columns : int
        The size of the grid. If a side does not divide evenly, the first crops are one pixel larger.
    mask : array_like of bool, optional
        True for the valid pixels, in the shape (y, x) or that of the batch. The others influence no result.

    Returns
    -------
    tuple of ndarray or DataArray of float32
        The crops, in row-major order.

    Examples
    --------
    >>> [crop.tolist() for crop in regions([[1, 2, 3, 4, 5], [6, 7, 8, 9, 0]], columns=2)]
    [[[1.0, 2.0, 3.0], [6.0, 7.0, 8.0]], [[4.0, 5.0], [9.0, 0.0]]]
    """
    check_min_side(image.shape, _get_min_side(rows, columns))
    crops = _split_batch(image, rows, columns)
    return crops if mask is None else tuple(map(MaskedMaps, crops, _split_batch(mask, rows, columns)))


def _split_batch(batch: Pixels, rows: int, columns: int) -> tuple[Pixels, ...]:
    return tuple(
        np.ascontiguousarray(crop)
        for grid_row in np.array_split(batch, rows, axis=1)
        for crop in np.array_split(grid_row, columns, axis=2)
    )


def _get_min_side(rows: int, columns: int) -> int:
    return max(rows, columns)


def _get_map_shapes(shape: MapShape, rows: int, columns: int) -> list[MapShape]:
    height, width = shape
    return list(itertools.product(_split_length(height, rows), _split_length(width, columns)))


def _split_length(length: int, count: int) -> list[int]:
    """Return the lengths that `np.array_split` gives."""
    quotient, remainder = divmod(length, count)
    return [quotient + 1] * remainder + [quotient] * (count - remainder)


REGIONS_SPEC: OperatorSpec = OperatorSpec(
    regions,
    version=1,
    get_output_width=lambda rows, columns: rows * columns,
    preserves_shape=False,
    get_min_side=_get_min_side,
    get_map_shapes=_get_map_shapes,
)
