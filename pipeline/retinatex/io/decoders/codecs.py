"""JPEG 2000, AVIF, JPEG XL, JPEG XR and Radiance HDR, decoded with imagecodecs at their full bit depth."""

import re
import struct
from collections.abc import Callable

import imagecodecs

from retinatex._core.types import Pixels
from retinatex.exceptions import BadImageError
from retinatex.io.channels import Channels, create_ambiguity_error, select_bands
from retinatex.io.decoders.pages import select_page
from retinatex.io.decoders.pillow import open_pillow_header, open_with_pillow, read_orientation
from retinatex.io.limits import check_decodable
from retinatex.io.reader_views import apply_orientation
from retinatex.io.readers import EagerReader, ImageReader

JPEG2000_CODESTREAM = b"\xff\x4f\xff\x51"
# After the codestream's signature: its right, bottom, left and top edges, and the component count.
_SIZ_FIELDS = struct.Struct(">8xIIII16xH")
# The channel types of a JP2 file's `cdef` box.
_OPACITY, _PREMULTIPLIED_OPACITY = 1, 2

# The widths of a JPEG XL size field, and the aspect ratios that can replace the width.
_JXL_SIZE_BITS = (9, 13, 18, 30)
_JXL_ASPECT_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_JXL_SIZE_HEADER_BYTES = 9

# The directory entries of a JPEG XR file's width and height.
_JXR_SIZE = re.compile(rb"\x80\xbc.{6}(.{4})\x81\xbc.{6}(.{4})", re.DOTALL)
_RADIANCE_SIZE = re.compile(rb"\n-Y (\d+) \+X (\d+)\n")


def open_jpeg2000(data: bytes, page: int | None, channels: Channels) -> ImageReader:
    """Open a JP2 file or a bare codestream. A component is alpha only if a `cdef` box declares it."""
    codestream_offset = data.find(JPEG2000_CODESTREAM)
    if codestream_offset < 0:
        raise BadImageError("the file is truncated")
    right, bottom, left, top, band_count = _SIZ_FIELDS.unpack_from(data, codestream_offset)
    boxes = data[:codestream_offset]
    if (palette_offset := boxes.find(b"pclr")) >= 0:
        band_count = boxes[palette_offset + 6]

    channel_types = []
    if (definition_offset := boxes.find(b"cdef")) >= 0:
        (entry_count,) = struct.unpack_from(">H", boxes, definition_offset + 4)
        channel_types = list(struct.unpack_from(">" + "2xH2x" * entry_count, boxes, definition_offset + 6))
    if _PREMULTIPLIED_OPACITY in channel_types:
        raise BadImageError("JPEG 2000 with premultiplied alpha is not supported; convert it to PNG or TIFF")

    shape = (bottom - top, right - left, band_count)
    has_alpha = _OPACITY in channel_types
    return _open_bands(shape, lambda: imagecodecs.jpeg2k_decode(data), has_alpha, page, channels)


def open_avif(data: bytes, page: int | None, channels: Channels) -> ImageReader:
    """Open an AVIF file. Pillow reads the header, but would reduce 10- and 12-bit pixels to 8 bits."""
    with open_pillow_header(data) as image:
        frame_count = getattr(image, "n_frames", 1)
    if frame_count > 1:
        # imagecodecs 2026.3 crashes the process when it is asked for one frame of a sequence.
        return open_with_pillow(data, page)
    check_decodable(image.height, image.width)
    reader = _open_decoded(imagecodecs.avif_decode(data), page, channels)
    return apply_orientation(reader, read_orientation(data))


def open_jpeg_xl(data: bytes, page: int | None, channels: Channels) -> ImageReader:
    """Open a JPEG XL file, which the decoder orients."""
    height, width = _parse_jpeg_xl_size(data)
    check_decodable(height, width)
    pixels = imagecodecs.jpegxl_decode(data)
    if pixels.ndim > 3 or sorted(pixels.shape[:2]) != sorted((height, width)):
        return _open_decoded(pixels[select_page(page, len(pixels), "frames")], None, channels)
    return _open_decoded(pixels, page, channels)


def open_jpeg_xr(data: bytes, page: int | None, channels: Channels) -> ImageReader:
    """Open a JPEG XR file."""
    size = _JXR_SIZE.search(data)
    if size is None:
        raise ValueError("the JPEG XR header has no image size")
    check_decodable(int.from_bytes(size[2], "little"), int.from_bytes(size[1], "little"))
    return _open_decoded(imagecodecs.jpegxr_decode(data), page, channels)


def open_radiance(data: bytes, page: int | None, channels: Channels) -> ImageReader:
    """Open a Radiance HDR file in the standard scan order."""
    size = _RADIANCE_SIZE.search(data)
    if size is None:
        raise ValueError("the scan order of this Radiance HDR file is not supported")
    shape = (int(size[1]), int(size[2]), 3)
    return _open_bands(shape, lambda: imagecodecs.rgbe_decode(data), False, page, channels)


def _parse_jpeg_xl_size(data: bytes) -> tuple[int, int]:
    """Return the height and width in the bit-packed header that follows the codestream's signature."""
    box = re.search(rb"jxlc|jxlp.{4}", data, re.DOTALL) if data[0] == 0 else None
    offset = (box.end() if box else 0) + 2
    bits = int.from_bytes(data[offset : offset + _JXL_SIZE_HEADER_BYTES], "little")

    def read_bits(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    is_multiple_of_8 = read_bits(1)

    def read_length() -> int:
        return 8 * (read_bits(5) + 1) if is_multiple_of_8 else read_bits(_JXL_SIZE_BITS[read_bits(2)]) + 1

    height = read_length()
    ratio_code = read_bits(3)
    if not ratio_code:
        return height, read_length()
    numerator, denominator = _JXL_ASPECT_RATIOS[ratio_code - 1]
    return height, height * numerator // denominator


def _open_decoded(pixels: Pixels, page: int | None, channels: Channels) -> ImageReader:
    """Open the pixels of a format in which a second or fourth channel is alpha."""
    band_count = pixels.shape[2] if pixels.ndim == 3 else 1
    shape = (pixels.shape[0], pixels.shape[1], band_count)
    return _open_bands(shape, lambda: pixels, band_count in (2, 4), page, channels)


def _open_bands(
    shape: tuple[int, int, int],
    decode: Callable[[], Pixels],
    has_alpha: bool,
    page: int | None,
    channels: Channels,
) -> ImageReader:
    """Open a single (y, x, band) image as grey or colour, or as the bands that the options select."""
    height, width, band_count = shape
    check_decodable(height, width, band_count)
    colour_count = band_count - has_alpha
    if colour_count in (1, 3):
        select_page(page, page_count=1)
        return EagerReader(height, width, colour_count == 3, decode, has_alpha=has_alpha)
    if channels is not None:
        select_page(page, page_count=1)
        indices = select_bands(channels, band_count).indices
        return EagerReader(height, width, False, lambda: decode().take(indices, 2), band_count=len(indices))
    if page is None:
        raise create_ambiguity_error(band_count, band_count)
    band_index = select_page(page, band_count)
    return EagerReader(height, width, False, lambda: decode()[..., band_index])
