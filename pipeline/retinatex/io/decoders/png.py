"""PNG decoding with imagecodecs, which preserves 16-bit colour."""

import functools
import logging
import struct
from collections.abc import Callable

from retinatex._core.types import Pixels
from retinatex.exceptions import BadImageError
from retinatex.io.decoders.pages import select_page
from retinatex.io.decoders.pillow import open_with_pillow, read_orientation
from retinatex.io.reader_views import apply_orientation
from retinatex.io.readers import EagerReader, ImageReader

PNG_SIGNATURE = b"\x89PNG"

# The width, height, bit depth and colour type in the IHDR chunk.
_IHDR_FIELDS = struct.Struct(">IIBB")
_IHDR_FIELDS_OFFSET = 16
# The bits of the colour type.
_COLOUR_FLAG = 2
_ALPHA_FLAG = 4


def is_plain_png(data: bytes) -> bool:
    """Return whether the header of a PNG file rules out transparency and animation."""
    colour_type = _IHDR_FIELDS.unpack_from(data, _IHDR_FIELDS_OFFSET)[3]
    header = _get_header_chunks(data)
    return not (colour_type & _ALPHA_FLAG or b"tRNS" in header or b"acTL" in header)


def parse_png_size(data: bytes) -> tuple[int, int, int]:
    """Return the height, the width, and the bytes of a decoded pixel without alpha."""
    width, height, bit_depth, colour_type = _IHDR_FIELDS.unpack_from(data, _IHDR_FIELDS_OFFSET)
    return height, width, (3 if colour_type & _COLOUR_FLAG else 1) * (2 if bit_depth == 16 else 1)


def open_png(data: bytes, page: int | None) -> ImageReader:
    """Open a PNG file, or one frame of an animated one."""
    width, height, bit_depth, colour_type = _IHDR_FIELDS.unpack_from(data, _IHDR_FIELDS_OFFSET)
    header = _get_header_chunks(data)
    if b"acTL" in header:
        if bit_depth == 16 and colour_type:
            raise BadImageError("animated PNG with 16-bit colour or alpha is not supported; save it as TIFF")
        return open_with_pillow(data, page)

    select_page(page, page_count=1)
    has_colour = bool(colour_type & _COLOUR_FLAG)
    has_alpha = bool(colour_type & _ALPHA_FLAG) or b"tRNS" in header
    reader = EagerReader(height, width, has_colour, lambda: _load_png_decoder()(data), has_alpha=has_alpha)
    reader.value_bytes = 2 if bit_depth == 16 else 1
    if b"eXIf" not in data:
        return reader
    return apply_orientation(reader, read_orientation(data))


def _get_header_chunks(data: bytes) -> bytes:
    """Return the bytes before the pixel data."""
    return data[: data.find(b"IDAT")]


@functools.cache
def _load_png_decoder() -> Callable[[bytes], Pixels]:
    """Import imagecodecs on first use."""
    import imagecodecs

    # Without a handler, every invalid colour profile would print a line on standard error.
    logging.getLogger("imagecodecs").addHandler(logging.NullHandler())
    return imagecodecs.png_decode
