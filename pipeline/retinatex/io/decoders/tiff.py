"""TIFF files, decoded one tile or strip at a time."""

import logging
import re
from typing import IO

import numpy as np
from tifffile import PHOTOMETRIC, TiffFile, TiffPage

from retinatex._core.types import Pixels
from retinatex.exceptions import BadImageError
from retinatex.io.channels import (
    Channels,
    create_ambiguity_error,
    create_stack_error,
    is_opaque,
    select_bands,
)
from retinatex.io.decoders.pages import select_page
from retinatex.io.decoders.tiff_blocks import (
    FAX_COMPRESSIONS,
    BlockDecoder,
    concatenate_bands,
    is_planar_jpeg,
)
from retinatex.io.decoders.tiff_colour import ColourModel
from retinatex.io.decoders.tiff_pages import (
    find_mask_page,
    group_channel_pages,
    list_image_pages,
    list_version_1_pages,
)
from retinatex.io.nodata import find_nodata_pixels, parse_nodata_value
from retinatex.io.normalization import mask_pixels
from retinatex.io.reader_views import apply_orientation
from retinatex.io.readers import BlockReader, ImageReader, has_masked_pixels, mark_revised

_GDAL_METADATA_TAG = 42112
_GDAL_NODATA_TAG = 42113
_GDAL_COLOUR_ROLE = re.compile(r'role="colorinterp"[^>]*>(\w+)<')
_RGBA_ALPHA_INDEX = 3

# tifffile logs irregularities without a handler. The errors that matter are raised, and reported once.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def open_tiff(file: IO[bytes], page: int | None, channels: Channels = None) -> ImageReader:
    """Open one plane of a TIFF file.

    With `channels`, `page` counts planes. Without it, `page` counts the bands of each page in turn.
    """
    # The digest covers this file only, so the other files of an OME-TIFF set must not be read.
    tiff = TiffFile(file, name="image.tif", _multifile=False)
    pages = list_image_pages(tiff)
    if channels is None:
        reader, tiff_page = _open_grey_or_colour(tiff, pages, page)
    else:
        planes = group_channel_pages(tiff, pages, unnamed_are_channels=page is None)
        plane = planes[select_page(page, len(planes), "planes")]
        reader, tiff_page = _open_bands(plane, channels), plane[0]
    return apply_orientation(reader, tiff_page.tags.valueof("Orientation"))


def _open_grey_or_colour(
    tiff: TiffFile, pages: list[TiffPage], page: int | None
) -> tuple[ImageReader, TiffPage]:
    """Open one page, or one of its bands. Return the reader and that page."""
    first_page = pages[0]
    model = ColourModel(first_page)
    band_count = first_page.samplesperpixel if model.has_extra_bands else 1
    if page is None and len(pages) == 1 and band_count > 1:
        return _open_undeclared_colour(first_page, model), first_page
    if page is None and len(pages) * band_count > 1:
        raise _create_stack_error(tiff, pages, band_count)
    if page == _RGBA_ALPHA_INDEX == model.alpha_index and len(pages) == 1 and band_count == 1:
        # GDAL declares the fourth of four 8-bit bands to be alpha, also if it is near-infrared.
        return _PageDecoder(first_page, [page], uses_alpha=False).create_reader(), first_page

    page_index, band_index = divmod(select_page(page, len(pages) * band_count), band_count)
    tiff_page = pages[page_index]
    if band_count > 1:
        decoder = _PageDecoder(
            tiff_page, [band_index], uses_alpha=band_index != model.alpha_index, is_raw=True
        )
    elif page_index and ColourModel(tiff_page).has_extra_bands:
        raise BadImageError(
            f"page {page_index} has several bands, unlike page 0; select them with `channels`"
        )
    else:
        decoder = _PageDecoder(tiff_page)

    def is_revised(reader: ImageReader) -> bool:
        old_indices = [old_page.index for old_page in list_version_1_pages(tiff)]
        selected_indices = old_indices if page is None else old_indices[page_index : page_index + 1]
        return selected_indices != [tiff_page.index] or decoder.is_revised(reader)

    reader = decoder.create_reader()
    reader.revision_check = is_revised
    return reader, tiff_page


def _open_undeclared_colour(page: TiffPage, model: ColourModel) -> ImageReader:
    """Open a multi-band page as RGB if that is its only reading, or raise `BadImageError`."""
    band_count = page.samplesperpixel
    gdal_roles = _GDAL_COLOUR_ROLE.findall(str(page.tags.valueof(_GDAL_METADATA_TAG, "")))
    if band_count == 3 and gdal_roles == ["Red", "Green", "Blue"]:
        return _PageDecoder(page, [0, 1, 2]).create_reader()
    if band_count != 4 or model.photometric != PHOTOMETRIC.RGB:
        raise create_ambiguity_error(band_count, band_count)

    # OpenCV and Pillow write a fourth sample without declaring it to be alpha.
    decoder = _PageDecoder(page, [0, 1, 2], has_padding=True)
    reader = decoder.create_reader()
    # An ambiguous image is reported once, and not for each tile.
    reader.read_window(0, 0, 1, 1)
    return reader


def _create_stack_error(tiff: TiffFile, pages: list[TiffPage], band_count: int) -> BadImageError:
    """Return the error of a file of several pages, for which neither option was given."""
    page_count = len(pages) * band_count
    try:
        channel_count = band_count * len(group_channel_pages(tiff, pages, unnamed_are_channels=False)[0])
    except BadImageError:
        # `page` can still select from a stack whose channels cannot be grouped.
        channel_count = band_count
    if channel_count > 1:
        return create_ambiguity_error(channel_count, page_count)
    return create_stack_error(page_count)


def _open_bands(plane: list[TiffPage], channels: Channels) -> ImageReader:
    """Open the selected bands of a plane, whose pages each hold one or more of them."""
    # Each band is the index of a page and of a band within that page.
    bands: list[tuple[int, int]] = []
    alpha_bands = set()
    for page_index, page in enumerate(plane):
        model = ColourModel(page)
        # A palette or CMYK converts to three bands.
        offset = (3 if model.has_colour else 1) - model.colour_count
        bands += [(page_index, index) for index in range(page.samplesperpixel + offset)]
        if model.alpha_index is not None:
            alpha_bands.add((page_index, model.alpha_index + offset))
    selected = [bands[index] for index in select_bands(channels, len(bands)).indices]
    if channels == "all":
        selected = [band for band in selected if band not in alpha_bands]

    decoders = []
    read_order = sorted(set(selected))
    for page_index in sorted({page_index for page_index, _ in selected}):
        page_bands = [band for band in read_order if band[0] == page_index]
        uses_alpha = alpha_bands.isdisjoint(page_bands)
        decoders.append(
            _PageDecoder(plane[page_index], [index for _, index in page_bands], uses_alpha=uses_alpha)
        )
    if len({decoder.layout for decoder in decoders}) > 1:
        raise BadImageError("its channels differ in size or in tiling; save them with equal ones")
    permutation = [read_order.index(band) for band in selected]

    def read_block(block_row: int, block_column: int) -> Pixels:
        block = concatenate_bands([decoder.decode_block(block_row, block_column) for decoder in decoders])
        return block if selected == read_order else block.take(permutation, axis=2)

    height, width, block_shape = decoders[0].layout
    reader = BlockReader(height, width, False, block_shape, read_block, band_count=len(selected))
    reader.value_bytes = max(decoder.value_bytes for decoder in decoders)
    reader.can_mask = any(decoder.can_mask() for decoder in decoders)
    return reader


class _PageDecoder:
    """Decodes the blocks of a page as (y, x, band), and masks their invalid pixels.

    `bands` indexes the converted colours followed by the extra samples, or the stored samples if `is_raw`
    is set. None selects the colours. `has_padding` requires the last sample to be opaque.
    """

    def __init__(
        self,
        page: TiffPage,
        bands: list[int] | None = None,
        *,
        uses_alpha: bool = True,
        is_raw: bool = False,
        has_padding: bool = False,
    ) -> None:
        self._page = page
        self._model = model = ColourModel(page)
        self._blocks = BlockDecoder(page)
        self.layout = (page.imagelength, page.imagewidth, self._blocks.block_shape)
        self.value_bytes = 1 if page.dtype is None else page.dtype.itemsize
        self._bands = bands or list(range(3 if model.has_colour else 1))
        self._alpha_index = model.alpha_index if uses_alpha else None
        self._converts_colours = model.needs_conversion and not is_raw
        self._has_padding = has_padding

        nodata_text = page.tags.valueof(_GDAL_NODATA_TAG) or page.parent.pages.first.tags.valueof(
            _GDAL_NODATA_TAG
        )
        self._nodata_values = [parse_nodata_value(nodata_text, "GDAL_NODATA")] if nodata_text else []
        mask_page = find_mask_page(page.parent, page)
        self._mask_reader = None if mask_page is None else BlockDecoder(mask_page).create_reader([0])

    def create_reader(self) -> ImageReader:
        """Return a reader of one or three bands as grey or RGB, which counts as revised."""
        height, width, block_shape = self.layout
        has_colour = len(self._bands) == 3

        def read_block(block_row: int, block_column: int) -> Pixels:
            block = self.decode_block(block_row, block_column)
            return block if has_colour else block[..., 0]

        reader = BlockReader(height, width, has_colour, block_shape, read_block)
        reader.value_bytes, reader.can_mask = self.value_bytes, self.can_mask()
        return mark_revised(reader)

    def can_mask(self) -> bool:
        """Return whether the page declares transparency, a no-data value or a mask."""
        return bool(self._nodata_values) or self._alpha_index is not None or self._mask_reader is not None

    def decode_block(self, block_row: int, block_column: int) -> Pixels:
        """Decode the selected bands of one block."""
        model = self._model
        all_samples = list(range(self._page.samplesperpixel))
        sample_indices = self._bands + ([] if self._alpha_index is None else [self._alpha_index])
        if self._converts_colours or self._has_padding:
            sample_indices = all_samples
        samples = self._blocks.decode_block(
            block_row, block_column, None if sample_indices == all_samples else sample_indices
        )

        flags = []
        if isinstance(samples, np.ma.MaskedArray):
            flags.append(np.ma.getmaskarray(samples).any(axis=2))
            samples = samples.data
        if self._has_padding and not is_opaque(samples[..., -1][~flags[0]] if flags else samples[..., -1]):
            raise create_ambiguity_error(len(all_samples), len(all_samples))
        if self._alpha_index is not None:
            flags.append(samples[..., sample_indices.index(self._alpha_index)] == 0)
        if self._mask_reader is not None:
            y, x = block_row * self._blocks.block_height, block_column * self._blocks.block_width
            flags.append(np.asarray(self._mask_reader.read_window(y, x, *samples.shape[:2]))[..., 0] == 0)

        if self._converts_colours:
            stored = samples[..., : model.colour_count]
            bands = model.convert_colours(samples)
            if self._bands != list(range(bands.shape[2])):
                bands = np.concatenate([bands, samples[..., model.colour_count :]], axis=2)[..., self._bands]
        else:
            stored = bands = samples[..., : len(self._bands)]
        if self._nodata_values:
            flags.append(find_nodata_pixels(stored, self._nodata_values, is_colour=model.has_colour))
        return mask_pixels(bands, np.logical_or.reduce(flags)) if flags else bands

    def is_revised(self, reader: ImageReader) -> bool:
        """Return whether decoder version 1 gave other pixels than `reader`, decoding only if necessary."""
        page, model = self._page, self._model
        if model.is_revised() or (is_planar_jpeg(page) and model.has_colour) or not all(page.databytecounts):
            return True
        if page.compression in FAX_COMPRESSIONS:
            windows = self._blocks.create_reader([0]).generate_windows()
            old_windows = BlockDecoder(page, uses_libtiff=False).create_reader([0]).generate_windows()
            if not all(map(np.array_equal, windows, old_windows)):
                return True
        if model.is_premultiplied and self._converts_colours and model.alpha_index is not None:
            for alpha in self._blocks.create_reader([model.alpha_index]).generate_windows():
                if (alpha != model.get_opaque_level(alpha.dtype)).any():
                    return True
        has_nodata = not np.isnan(self._nodata_values).all()
        can_mask = has_nodata or self._alpha_index is not None or self._mask_reader is not None
        return can_mask and has_masked_pixels(reader)
