"""Selection of bands with the `channels` option."""

from typing import Literal, NamedTuple

import numpy as np

from retinatex._core.types import Pixels
from retinatex.exceptions import BadImageError

Channels = Literal["all"] | tuple[int, ...] | None
"""The value of `channels`: every band, the indices of some bands, or None to read grey or RGB."""


class BandSelection(NamedTuple):
    """The indices of the bands to read, and that of an alpha band that masks them."""

    indices: list[int]
    alpha_index: int | None = None


def select_bands(channels: Channels, band_count: int, alpha_index: int | None = None) -> BandSelection:
    """Resolve `channels` for an image of `band_count` bands, which includes any declared alpha band.

    "all" leaves out alpha. An alpha band that is selected by its index is data, and masks nothing.

    >>> select_bands("all", 4, alpha_index=3)
    BandSelection(indices=[0, 1, 2], alpha_index=3)
    >>> select_bands((3, 0), 4, alpha_index=3)
    BandSelection(indices=[3, 0], alpha_index=None)
    """
    if channels is None or isinstance(channels, str):
        return BandSelection([index for index in range(band_count) if index != alpha_index], alpha_index)
    for index in channels:
        if not 0 <= index < band_count:
            raise BadImageError(
                f"it has no band {index}; `channels` counts from 0, and the last is {band_count - 1}"
            )
    return BandSelection(list(channels), None if alpha_index in channels else alpha_index)


def create_ambiguity_error(band_count: int, page_count: int | None = None) -> BadImageError:
    """Return the error of an image that is neither grey nor colour, and for which nothing was selected.

    `page_count` is the number of values that `page` can take, or None where that option does not apply.
    """
    message = f"it has {band_count} bands; select them with `channels`, such as `channels='all'`"
    if page_count is not None:
        message += f", or one of them with `page`, from 0 to {page_count - 1}"
    return BadImageError(message)


def create_stack_error(page_count: int) -> BadImageError:
    """Return the error of a stack whose pages may be bands, and for which nothing was selected."""
    return BadImageError(
        f"it is a stack of {page_count} pages; choose one with `page`, from 0 to {page_count - 1}, "
        "and any bands with `channels`"
    )


def is_opaque(band: Pixels) -> bool:
    """Return whether a band is constant at full opacity, so that it is padding whether or not it is alpha."""
    opaque_levels = (np.iinfo(band.dtype).max,) if band.dtype.kind in "iu" else (1, 255)
    return any((band == level).all() for level in opaque_levels)
