"""PGM and PPM files, read without rescaling. Binary ones are array views."""

import math
import re

import numpy as np

from retinatex._core.types import Pixels
from retinatex.exceptions import BadImageError
from retinatex.io.decoders.pages import select_page
from retinatex.io.readers import EagerReader, ImageReader

# Whitespace or comments, then a number. Possessive quantifiers prevent backtracking on invalid input.
_HEADER_FIELD = rb"(?:\s|#[^\r\n]*+)++(\d{1,10})"

BINARY_NETPBM_HEADER = re.compile(rb"P([56])" + 3 * _HEADER_FIELD + rb"\s")
"""Captures the format number (5 for PGM, 6 for PPM), the width, the height and the maximum value."""

TEXT_NETPBM_HEADER = re.compile(rb"P([23])" + 3 * _HEADER_FIELD)
"""Captures the format number (2 for PGM, 3 for PPM), the width, the height and the maximum value."""

_PPM_FORMAT_NUMBER = 6
_TEXT_PPM_FORMAT_NUMBER = 3
_COMMENT = re.compile(rb"#[^\r\n]*")


def open_netpbm(data: bytes, header: re.Match[bytes], page: int | None) -> ImageReader:
    """Open a binary PGM or PPM file, given the match of `BINARY_NETPBM_HEADER` at its start."""
    format_number, width, height, max_value = map(int, header.groups())
    has_colour = format_number == _PPM_FORMAT_NUMBER
    shape = (height, width, 3) if has_colour else (height, width)
    dtype = np.dtype(">u2" if max_value > 255 else "u1")
    page_offsets = _find_page_offsets(data, header, page_bytes=math.prod(shape) * dtype.itemsize)
    offset = page_offsets[select_page(page, len(page_offsets))]
    return EagerReader(height, width, has_colour, decode=lambda: np.ndarray(shape, dtype, data, offset))


def open_text_netpbm(data: bytes, header: re.Match[bytes], page: int | None) -> ImageReader:
    """Open a text PGM or PPM file, given the match of `TEXT_NETPBM_HEADER` at its start."""
    select_page(page, page_count=1)
    format_number, width, height, max_value = map(int, header.groups())
    has_colour = format_number == _TEXT_PPM_FORMAT_NUMBER
    shape = (height, width, 3) if has_colour else (height, width)

    def parse_pixels() -> Pixels:
        count = math.prod(shape)
        fields = _COMMENT.sub(b"", data[header.end() :]).split(maxsplit=count)[:count]
        if len(fields) < count:
            raise BadImageError("the file is truncated")
        values = np.fromiter(map(int, fields), np.uint16, count)
        if values.max() > max_value:
            raise BadImageError(f"it holds the value {values.max()}, above its declared maximum {max_value}")
        return values.astype(np.uint16 if max_value > 255 else np.uint8).reshape(shape)

    return EagerReader(height, width, has_colour, parse_pixels)


def is_rescaled_by_version_1(header: re.Match[bytes]) -> bool:
    """Return whether decoder version 1 changed the values of the file that `TEXT_NETPBM_HEADER` matched."""
    is_colour = int(header[1]) == _TEXT_PPM_FORMAT_NUMBER
    return int(header[4]) not in ((255,) if is_colour else (255, 65535))


def _find_page_offsets(data: bytes, header: re.Match[bytes], page_bytes: int) -> list[int]:
    """Return the offset of the pixels of each consecutive image whose header equals the first."""
    first_offset = header.end()
    # A header ends in one whitespace byte. CRLF is accepted if the file size shows that LF is no pixel.
    ends_in_crlf = data[first_offset - 1 : first_offset + 1] == b"\r\n"
    if ends_in_crlf and len(data) == first_offset + page_bytes + 1:
        first_offset += 1

    offsets = [first_offset]
    while True:
        next_header = BINARY_NETPBM_HEADER.match(data, offsets[-1] + page_bytes)
        if next_header is None or next_header.groups() != header.groups():
            return offsets
        offsets.append(next_header.end())
