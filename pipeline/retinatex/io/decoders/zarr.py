"""Images stored as Zarr arrays, decoded one block of chunks at a time."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.storage import LocalStore

from retinatex._core.types import BoolArray, Pixels
from retinatex.exceptions import BadImageError
from retinatex.io.axes import ImageAxes, find_image_axes
from retinatex.io.channels import (
    Channels,
    create_ambiguity_error,
    create_stack_error,
    is_opaque,
    select_bands,
)
from retinatex.io.decoders.pages import select_page
from retinatex.io.decoders.zarr_metadata import ZarrImage, find_zarr_image, get_dimension_names
from retinatex.io.limits import check_decodable
from retinatex.io.nodata import find_nodata_pixels
from retinatex.io.normalization import mask_pixels
from retinatex.io.readers import BlockReader, ImageReader, has_masked_pixels, mark_revised

# A read has the overhead of decoding a few hundred kilobytes, so small chunks are read together, in
# blocks with sides of at least this many pixels.
_MIN_BLOCK_SIDE = 256
# The only names of a band axis that decoder version 1 recognized, and only on the last axis.
_VERSION_1_BAND_NAMES = ("c", "channel", "channels", "band", "bands", "rgb", "wavelength")


class _Selection(NamedTuple):
    """An index into each axis that is not read, and the bands to read.

    The band `alpha_index` masks the others. If `has_undeclared_alpha` is set, it must be opaque instead.
    """

    indices_by_axis: dict[int, int]
    bands: list[int] | None = None
    alpha_index: int | None = None
    has_undeclared_alpha: bool = False


def open_zarr(location: str, page: int | None, channels: Channels = None) -> ImageReader:
    """Open the image in a Zarr array or group.

    `page` is a flat index into the axes other than y and x. It leaves out the band axis if `channels`
    is given, or if that axis holds colour.
    """
    image = find_zarr_image(location)
    array = image.array
    axes = find_image_axes(image.dimension_names, array.shape)
    if channels is not None and page is None and not image.dimension_names and axes.band is None:
        axes = _convert_stack_to_bands(axes, array.shape)
    selection = _select_planes(image, axes, page, channels)
    decoder = _BlockDecoder(image, axes, selection, has_bands=channels is not None)

    reader = BlockReader(
        array.shape[axes.y],
        array.shape[axes.x],
        has_colour=channels is None and selection.bands is not None,
        block_shape=decoder.block_shape,
        read_block=decoder.decode_block,
        band_count=None if channels is None else len(selection.bands or [0]),
    )
    reader.value_bytes, reader.can_mask = array.dtype.itemsize, True  # A missing chunk is masked.
    if selection.has_undeclared_alpha:
        # An ambiguous image is reported once, and not for each tile.
        reader.read_window(0, 0, 1, 1)
    if image.is_nested or selection[:2] != _select_version_1_planes(array, page) or axes.y > axes.x:
        return mark_revised(reader)
    reader.revision_check = lambda _: decoder.can_mask() and has_masked_pixels(reader)
    return reader


def _convert_stack_to_bands(axes: ImageAxes, shape: tuple[int, ...]) -> ImageAxes:
    """Make the only unnamed stack axis the band axis, since `channels` can refer to nothing else."""
    long_axes = [axis for axis in axes.stack if shape[axis] > 1]
    if len(long_axes) != 1:
        return axes
    return axes._replace(band=long_axes[0], stack=tuple(set(axes.stack) - set(long_axes)))


def _select_planes(image: ZarrImage, axes: ImageAxes, page: int | None, channels: Channels) -> _Selection:
    """Resolve `page` and `channels`, or raise `BadImageError` if they do not select one image."""
    shape = image.array.shape
    band_count = 1 if axes.band is None else shape[axes.band]
    alpha_index = 3 if axes.is_colour and band_count == 4 else None
    if channels is not None:
        bands = select_bands(channels, band_count, alpha_index)
        indices = _unravel_page(page, axes.stack, shape)
        return _Selection(indices, None if axes.band is None else bands.indices, bands.alpha_index)
    plane_count = math.prod(shape[axis] for axis in axes.stack)
    if axes.band is None:
        if page is None and plane_count > 1:
            raise create_stack_error(plane_count)
        return _Selection(_unravel_page(page, axes.stack, shape))

    # `page` counts the bands of a named axis, except in a stack of (y, x, 3) images.
    is_interleaved = axes.band == len(shape) - 1 and (plane_count > 1 or not axes.is_spectral)
    is_rgb = band_count == 3 and not image.has_stains and (page is None or is_interleaved)
    if axes.is_colour or is_rgb:
        return _Selection(_unravel_page(page, axes.stack, shape), [0, 1, 2], alpha_index)
    if band_count == 4 and not axes.is_spectral and (page is None or plane_count > 1):
        return _Selection(_unravel_page(page, axes.stack, shape), [0, 1, 2], 3, has_undeclared_alpha=True)
    if band_count > 1 and page is None:
        raise create_ambiguity_error(band_count, plane_count * band_count)
    return _Selection(_unravel_page(page, tuple(sorted((*axes.stack, axes.band))), shape))


def _unravel_page(page: int | None, stack_axes: tuple[int, ...], shape: tuple[int, ...]) -> dict[int, int]:
    """Convert the flat index `page` to one index for each of `stack_axes`."""
    stack_shape = [shape[axis] for axis in stack_axes]
    flat_index = select_page(page, math.prod(stack_shape))
    if not stack_axes:
        return {}
    return dict(zip(stack_axes, map(int, np.unravel_index(flat_index, stack_shape)), strict=True))


def _select_version_1_planes(array: zarr.Array, page: int | None) -> tuple[object, object] | None:
    """Return the indices and bands that decoder version 1 read, or None if it refused the array."""
    shape = array.shape
    names = get_dimension_names(array)
    if array.ndim < 3:
        has_band_axis = False
    elif names:
        has_band_axis = names[-1].lower() in _VERSION_1_BAND_NAMES or names[-3:-1] == ("y", "x")
    else:
        has_band_axis = find_image_axes(None, shape).band is not None
    has_colour = has_band_axis and shape[-1] in (3, 4)
    stack_axes = tuple(range(array.ndim - (3 if has_band_axis else 2)))
    if has_band_axis and not has_colour:
        stack_axes += (array.ndim - 1,)
    try:
        return _unravel_page(page, stack_axes, shape), [0, 1, 2] if has_colour else None
    except BadImageError:
        return None


class _BlockDecoder:
    """Reads blocks of whole chunks, and masks no-data values and chunks that are not stored."""

    def __init__(self, image: ZarrImage, axes: ImageAxes, selection: _Selection, has_bands: bool) -> None:
        self._image = image
        self._array = image.array
        self._axes = axes
        self._selection = selection
        self._has_bands = has_bands
        self._chunk_shape = (self._array.chunks[axes.y], self._array.chunks[axes.x])
        planes_per_chunk = math.prod(self._array.chunks) // math.prod(self._chunk_shape)
        check_decodable(*self._chunk_shape, planes_per_chunk)
        height, width = (side * math.ceil(_MIN_BLOCK_SIDE / side) for side in self._chunk_shape)
        self.block_shape = (height, width)
        self._fill_value: Any = self._array.metadata.fill_value or 0

    def can_mask(self) -> bool:
        """Return False if it is known without decoding that no pixel is masked."""
        array = self._array
        if self._selection.alpha_index is not None or not np.isnan(self._image.nodata_values).all():
            return True
        # Only a local listing is known to be complete, and none shows the chunks inside a shard.
        if array.shards or not isinstance(array.store, LocalStore):
            return True
        return array.nchunks_initialized < array.nchunks

    def decode_block(self, block_row: int, block_column: int) -> Pixels:
        """Return one block as (y, x) or (y, x, band)."""
        selection = self._selection
        values = self._read_values(self._array, block_row, block_column)
        is_invalid = np.zeros(values.shape[:2], bool)
        if self._has_filled_chunk(values):
            is_invalid |= self._find_missing_chunks(values, block_row, block_column)

        if selection.alpha_index is not None:
            values, alpha = values[..., :-1], values[..., -1]
            if selection.has_undeclared_alpha and not is_opaque(alpha[~is_invalid]):
                raise create_ambiguity_error(4, 4 if not selection.indices_by_axis else None)
            is_invalid |= alpha == 0
        if self._image.nodata_values:
            is_colour = not self._has_bands or self._axes.is_colour
            is_invalid |= find_nodata_pixels(values, self._image.nodata_values, is_colour)

        if self._has_bands:
            return mask_pixels(self._unpack_values(values), is_invalid)
        return mask_pixels(values[..., 0] if selection.bands is None else values, is_invalid)

    def _read_values(self, array: zarr.Array, block_row: int, block_column: int) -> Pixels:
        """Read a block as (y, x, band), with any alpha band last."""
        axes, selection = self._axes, self._selection
        height, width = self.block_shape
        index_by_axis: dict[int, Any] = dict(selection.indices_by_axis)
        index_by_axis[axes.y] = slice(block_row * height, (block_row + 1) * height)
        index_by_axis[axes.x] = slice(block_column * width, (block_column + 1) * width)
        output_axes = [axes.y, axes.x]
        if axes.band is not None and selection.bands is not None:
            bands = selection.bands + ([] if selection.alpha_index is None else [selection.alpha_index])
            is_whole_axis = bands == list(range(array.shape[axes.band]))
            index_by_axis[axes.band] = slice(None) if is_whole_axis else bands
            output_axes.append(axes.band)
        values = np.asarray(array.oindex[tuple(index_by_axis[axis] for axis in range(array.ndim))])
        return np.atleast_3d(values.transpose([sorted(output_axes).index(axis) for axis in output_axes]))

    def _has_filled_chunk(self, values: Pixels) -> bool:
        """Return whether any band of any chunk of a block holds only the fill value."""
        height, width = self._chunk_shape
        for row, column, band in np.argwhere(values[::height, ::width] == self._fill_value):
            chunk = values[row * height : (row + 1) * height, column * width : (column + 1) * width, band]
            if (chunk == self._fill_value).all():
                return True
        return False

    def _find_missing_chunks(self, values: Pixels, block_row: int, block_column: int) -> BoolArray:
        """Return the pixels that are not stored: those that change if the fill value does."""
        refilled = self._read_values(self._refilled_array, block_row, block_column)
        return ((values == self._fill_value) & (refilled != self._fill_value)).any(axis=2)

    @functools.cached_property
    def _refilled_array(self) -> zarr.Array:
        """The same array with another fill value."""
        metadata: Any = dataclasses.replace(
            self._array.metadata, fill_value=self._array.dtype.type(not self._fill_value)
        )
        return zarr.Array(zarr.AsyncArray(metadata, self._array.store_path))

    def _unpack_values(self, values: Pixels) -> Pixels:
        """Apply the CF scale and offset, so that bands are comparable between arrays."""
        attributes: Any = self._array.attrs
        scale, offset = attributes.get("scale_factor", 1), attributes.get("add_offset", 0)
        return values if (scale, offset) == (1, 0) else values * np.float64(scale) + np.float64(offset)
