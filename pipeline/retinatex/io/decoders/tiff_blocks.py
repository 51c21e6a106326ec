"""Decoding of the tiles and strips of one TIFF page."""

import math
import struct
from collections.abc import Sequence

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffPage

from retinatex._core.types import Pixels
from retinatex.exceptions import BadImageError
from retinatex.io.limits import check_decodable
from retinatex.io.readers import BlockReader, ImageReader

FAX_COMPRESSIONS = (COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)

# Uncompressed rows can be read from any offset, so even a single strip is read in blocks of this height.
_UNCOMPRESSED_BLOCK_HEIGHT = 64

# The tags of a single-strip bilevel file. Fill order and the two fax options are copied from the page.
_WIDTH_TAG, _HEIGHT_TAG, _COMPRESSION_TAG, _PHOTOMETRIC_TAG = 256, 257, 259, 262
_STRIP_OFFSETS_TAG, _STRIP_BYTE_COUNTS_TAG = 273, 279
_COPIED_FAX_TAGS = (266, 292, 293)
_LONG_TYPE = 4
_HEADER_BYTES = 8


def is_planar_jpeg(page: TiffPage) -> bool:
    """Return whether each sample of `page` is a separate greyscale JPEG stream."""
    return page.compression == COMPRESSION.JPEG and page.shaped[0] > 1


class BlockDecoder:
    """Decodes the tiles or strips of a page, each as (y, x, sample)."""

    def __init__(self, page: TiffPage, *, uses_libtiff: bool = True) -> None:
        _check_not_truncated(page)
        self._page = page
        self._uses_libtiff = uses_libtiff and page.compression in FAX_COMPRESSIONS
        self._file = page.parent.filehandle
        self._is_uncompressed = page.is_final and not page.is_tiled and all(page.databytecounts)
        if page.is_tiled:
            self.block_height = page.tilelength
            self.block_width = page.tilewidth
        else:
            strip_height = _UNCOMPRESSED_BLOCK_HEIGHT if self._is_uncompressed else page.rowsperstrip
            self.block_height = min(strip_height, page.imagelength)
            self.block_width = page.imagewidth
        check_decodable(self.block_height, self.block_width, page.samplesperpixel)

        self.block_shape = (self.block_height, self.block_width)

    def decode_block(self, block_row: int, block_column: int, samples: Sequence[int] | None = None) -> Pixels:
        """Decode all or some samples of one block. An empty segment of a sparse file is masked."""
        plane_count = self._page.shaped[0]
        if plane_count == 1:
            block = self._decode_plane(0, block_row, block_column)
            # A view would keep all the other samples in the block cache.
            return block if samples is None else block.take(samples, axis=2)
        planes = [
            self._decode_plane(index, block_row, block_column) for index in samples or range(plane_count)
        ]
        return concatenate_bands(planes)

    def create_reader(self, samples: Sequence[int]) -> ImageReader:
        """Return a reader of some samples as they are stored."""
        return BlockReader(
            self._page.imagelength,
            self._page.imagewidth,
            has_colour=False,
            block_shape=self.block_shape,
            read_block=lambda row, column: self.decode_block(row, column, samples),
            band_count=len(samples),
        )

    def _decode_plane(self, plane_index: int, block_row: int, block_column: int) -> Pixels:
        """Decode one block of one plane, without the padding beyond the edges of the image."""
        if self._is_uncompressed:
            return self._read_uncompressed_rows(plane_index, block_row)
        height = min(self.block_height, self._page.imagelength - block_row * self.block_height)
        width = self._page.imagewidth - block_column * self.block_width
        return self._decode_segment(plane_index, block_row, block_column, height)[:height, :width]

    def _read_uncompressed_rows(self, plane_index: int, block_row: int) -> Pixels:
        """Read one block of full-width rows from contiguous uncompressed data."""
        page = self._page
        _, _, height, width, sample_count = page.shaped
        if page.dtype is None:
            raise ValueError("the sample format is not supported")
        dtype = page.dtype.newbyteorder(page.parent.byteorder)
        first_row = block_row * self.block_height
        row_count = min(self.block_height, height - first_row)
        row_bytes = width * sample_count * dtype.itemsize
        self._file.seek(page.dataoffsets[0] + (plane_index * height + first_row) * row_bytes)
        data = self._file.read(row_count * row_bytes)
        return np.frombuffer(data, dtype).reshape(row_count, width, sample_count)

    def _decode_segment(self, plane_index: int, block_row: int, block_column: int, height: int) -> Pixels:
        """Decode one tile or strip of one plane, of which `height` rows are inside the image."""
        page = self._page
        grid_height = math.ceil(page.imagelength / self.block_height)
        grid_width = math.ceil(page.imagewidth / self.block_width)
        segment_index = (plane_index * grid_height + block_row) * grid_width + block_column
        self._file.seek(page.dataoffsets[segment_index])
        data = self._file.read(page.databytecounts[segment_index])
        if not data:
            shape = (height, self.block_width, page.shaped[-1])
            return np.ma.MaskedArray(np.zeros(shape, page.dtype), mask=True)
        if self._uses_libtiff:
            return _decode_fax(data, page, height, self.block_width)[..., np.newaxis]
        if is_planar_jpeg(page):
            # tifffile would request the page's colour space from a stream that has one component.
            return imagecodecs.jpeg_decode(data, tables=page.jpegtables)[..., np.newaxis]
        segment, _, _ = page.decode(
            data, segment_index, jpegtables=page.jpegtables, jpegheader=page.jpegheader
        )
        assert segment is not None
        # tifffile's segments have a leading depth axis of length 1.
        return segment[0]


def concatenate_bands(bands: Sequence[Pixels]) -> Pixels:
    """Join (y, x, band) arrays, and keep any masks."""
    if len(bands) == 1:
        return bands[0]
    if any(isinstance(band, np.ma.MaskedArray) for band in bands):
        return np.ma.concatenate(bands, axis=2)
    return np.concatenate(bands, axis=2)


def _decode_fax(data: bytes, page: TiffPage, height: int, width: int) -> Pixels:
    """Decode a CCITT segment with libtiff, by wrapping it in a file of its own.

    The decoder that tifffile uses stops at a run of length 0, and leaves the remaining rows blank.
    """
    values_by_tag = {
        _WIDTH_TAG: width,
        _HEIGHT_TAG: height,
        _COMPRESSION_TAG: page.compression,
        _PHOTOMETRIC_TAG: PHOTOMETRIC.MINISBLACK,
        _STRIP_OFFSETS_TAG: _HEADER_BYTES,
        _STRIP_BYTE_COUNTS_TAG: len(data),
    }
    values_by_tag |= {tag: page.tags[tag].value for tag in _COPIED_FAX_TAGS if tag in page.tags}
    data += bytes(len(data) % 2)
    entries = [
        struct.pack("<HHII", tag, _LONG_TYPE, 1, value) for tag, value in sorted(values_by_tag.items())
    ]
    header = b"II*\0" + struct.pack("<I", _HEADER_BYTES + len(data))
    directory = struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)
    return imagecodecs.tiff_decode(header + data + directory).reshape(height, width)


def _check_not_truncated(page: TiffPage) -> None:
    """Raise `BadImageError` if the pixels of `page` extend beyond the end of the file."""
    segments = zip(page.dataoffsets, page.databytecounts, strict=True)
    if max(offset + byte_count for offset, byte_count in segments) > page.parent.filehandle.size:
        raise BadImageError("the file is truncated")
