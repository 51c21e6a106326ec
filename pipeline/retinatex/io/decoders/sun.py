"""Sun rasters. Those of Outex, which are uncompressed 8-bit grey, are read as array views."""

import re
import struct

import numpy as np

from retinatex._core.types import Pixels
from retinatex.io.decoders.pages import select_page
from retinatex.io.decoders.pillow import open_with_pillow
from retinatex.io.limits import check_decodable
from retinatex.io.readers import EagerReader, ImageReader, mark_revised

UNCOMPRESSED_SUN_HEADER = re.compile(
    rb"\x59\xa6\x6a\x95"  # magic number
    rb"(.{8})"  # width and height
    rb"\0{3}\x08"  # 8 bits per pixel
    rb".{4}"  # length of the pixel data
    rb"\0{3}[\0\1]"  # raster type: old or standard, both uncompressed
    rb"\0{8}",  # colour map type and length: none
    re.DOTALL,
)

SUN_SIGNATURE = b"\x59\xa6\x6a\x95"

# Magic number, width, height, bits per pixel, data length, raster type, colour map type and length.
_HEADER_FIELDS = struct.Struct(">8I")
_STANDARD_RASTER_TYPE, _RUN_LENGTH_RASTER_TYPE, _RGB_RASTER_TYPE = 1, 2, 3
_PADDED_PIXEL_DEPTH = 32
# An escape byte, followed by 0 for itself, or by a count and a value.
_RUN = re.compile(rb"\x80(?:\0|(.)(.))", re.DOTALL)


def open_sun_raster(data: bytes, header: re.Match[bytes], page: int | None) -> ImageReader:
    """Open a Sun raster, given the match of `UNCOMPRESSED_SUN_HEADER` at its start."""
    select_page(page, page_count=1)
    width, height = struct.unpack(">II", header[1])
    # Rows are padded to a multiple of 16 bits.
    padded_width = width + width % 2

    def view_pixels() -> Pixels:
        return np.ndarray((height, padded_width), np.uint8, data, header.end())[:, :width]

    return EagerReader(height, width, has_colour=False, decode=view_pixels)


def open_other_sun_raster(data: bytes, page: int | None) -> ImageReader:
    """Open any other Sun raster with Pillow, except where it misplaces the padding of rows or pixels."""
    magic, width, height, depth, _, raster_type, map_type, map_length = _HEADER_FIELDS.unpack_from(data)
    check_decodable(height, width)
    row_bytes = (width * depth + 7) // 8
    is_run_length = raster_type == _RUN_LENGTH_RASTER_TYPE
    if depth != _PADDED_PIXEL_DEPTH and not (is_run_length and row_bytes % 2):
        return open_with_pillow(data, page)

    pixel_offset = _HEADER_FIELDS.size + map_length
    # A byte takes at most two to encode, which bounds the expansion of trailing data.
    rows = data[pixel_offset : pixel_offset + 2 * (row_bytes + 1) * height + 1]
    if is_run_length:
        rows = _RUN.sub(_expand_run, rows)

    if depth == _PADDED_PIXEL_DEPTH:
        pixels = np.ndarray((height, width, 4), np.uint8, rows)
        # The format puts the padding byte first. Pillow expects it last, where some writers put it.
        if np.ptp(pixels[..., 3]) == 0 and np.ptp(pixels[..., 0]) > 0:
            return open_with_pillow(data, page)
        select_page(page, page_count=1)
        rgb = pixels[..., 1:] if raster_type == _RGB_RASTER_TYPE else pixels[..., :0:-1]
        return mark_revised(EagerReader(height, width, has_colour=True, decode=lambda: rgb))

    if len(rows) < (row_bytes + 1) * height and len(rows) <= row_bytes * height + 1:
        # Some writers omit the padding of rows.
        return open_with_pillow(data, page)
    fields = (magic, width, height, depth, len(rows), _STANDARD_RASTER_TYPE, map_type, map_length)
    expanded = _HEADER_FIELDS.pack(*fields) + data[_HEADER_FIELDS.size : pixel_offset] + rows
    return mark_revised(open_with_pillow(expanded, page))


def _expand_run(run: re.Match[bytes]) -> bytes:
    return b"\x80" if run[1] is None else run[2] * (run[1][0] + 1)
