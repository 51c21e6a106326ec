"""The photometric interpretation of TIFF samples."""

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage

from retinatex._core.types import Pixels
from retinatex.exceptions import BadImageError
from retinatex.io.decoders.codecs import JPEG2000_CODESTREAM
from retinatex.io.decoders.tiff_blocks import is_planar_jpeg

# The supported photometric interpretations, and the samples per pixel of each, excluding alpha.
_COLOUR_SAMPLE_COUNTS: dict[int, int] = {
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_GREY_PHOTOMETRICS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_ALPHA_EXTRA_SAMPLES = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_JPEG_COMPRESSIONS = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_JPEG2000_COMPRESSIONS = (
    COMPRESSION.APERIO_JP2000_YCBC,
    COMPRESSION.APERIO_JP2000_RGB,
    COMPRESSION.JPEG_2000_LOSSY,
    COMPRESSION.JPEG2000,
)
_SUB_BYTE_BIT_DEPTHS = (1, 2, 4)

# The weights of red, green and blue in luma, unless the page has a YCbCrCoefficients tag.
_REC_601_WEIGHTS = (0.299, 0.587, 0.114)
# Offsets in a JPEG 2000 codestream: the horizontal subsampling of the second component, and, from the
# coding style marker, the flag of the colour transform.
_CHROMA_SUBSAMPLING_OFFSET = 46
_CODING_STYLE_MARKER = b"\xff\x52"
_COLOUR_TRANSFORM_OFFSET = 8
_CODESTREAM_HEADER_BYTES = 1024


class ColourModel:
    """The meaning of the samples of a page.

    Attributes
    ----------
    colour_count : int
        The number of stored samples that make up the colour.
    alpha_index : int or None
        The index of the sample that the page declares to be alpha.
    has_colour : bool
        Whether the colour samples convert to RGB, instead of grey.
    has_extra_bands : bool
        Whether any sample is neither colour nor alpha.
    is_premultiplied, is_ycbcr : bool
        Whether the decoded colours are multiplied by alpha, and whether they are YCbCr.
    has_display_table : bool
        Whether the page has a colour table or an inversion that is for display only, and is ignored.
    """

    def __init__(self, page: TiffPage) -> None:
        if page.is_dng or page.photometric not in _COLOUR_SAMPLE_COUNTS:
            raise BadImageError(
                "it is a camera raw file, or its colour space is not supported; save it as RGB"
            )
        self._page = page
        self.has_display_table = _has_display_table(page)
        self.photometric = PHOTOMETRIC.MINISBLACK if self.has_display_table else page.photometric
        self.colour_count = min(_COLOUR_SAMPLE_COUNTS[self.photometric], page.samplesperpixel)
        if self.colour_count < _COLOUR_SAMPLE_COUNTS[self.photometric]:
            # Separated inks other than CMYK are bands.
            self.photometric, self.colour_count = PHOTOMETRIC.MINISBLACK, 1
        self.has_colour = self.photometric not in _GREY_PHOTOMETRICS

        # ExtraSamples describes the last samples.
        first_extra = page.samplesperpixel - len(page.extrasamples)
        alphas = [
            item for item in enumerate(page.extrasamples, first_extra) if item[1] in _ALPHA_EXTRA_SAMPLES
        ]
        self.alpha_index = alphas[0][0] if alphas else None
        self.is_premultiplied = bool(alphas) and alphas[0][1] == EXTRASAMPLE.ASSOCALPHA
        self.has_extra_bands = page.samplesperpixel != self.colour_count + bool(alphas)
        self.is_ycbcr = _is_decoded_as_ycbcr(page)
        # tifffile reports a tuple for packed formats such as RGB565, and unpacks them to 8 bits.
        self._bit_depth = page.bitspersample if isinstance(page.bitspersample, int) else 8

    @property
    def needs_conversion(self) -> bool:
        """Whether the colour samples differ from the grey or RGB values."""
        is_direct = self.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
        is_packed = self._bit_depth in _SUB_BYTE_BIT_DEPTHS
        return not is_direct or is_packed or self.is_ycbcr or self.is_premultiplied

    def get_opaque_level(self, dtype: np.dtype) -> int:
        """Return the alpha value of an opaque pixel."""
        return 1 if dtype.kind == "f" else 2 ** (self._bit_depth - (dtype.kind == "i")) - 1

    def convert_colours(self, samples: Pixels) -> Pixels:
        """Convert all (y, x, sample) values to grey or RGB in which larger values are brighter."""
        if samples.dtype == bool:
            samples = samples.astype(np.uint8)
        colours = samples[..., : self.colour_count]
        white_level = _get_white_level(samples.dtype, self._bit_depth)
        if self.photometric == PHOTOMETRIC.PALETTE:
            return _apply_palette(colours[..., 0], self._page)
        if self.is_ycbcr:
            colours = _convert_ycbcr_to_rgb(colours, white_level, self._page)
        if self.is_premultiplied:
            alpha = samples[..., self.alpha_index, np.newaxis]
            colours = _divide_by_alpha(colours, alpha, self.get_opaque_level(samples.dtype))

        if self.photometric == PHOTOMETRIC.MINISWHITE:
            colours = white_level - colours
        elif self.photometric == PHOTOMETRIC.SEPARATED:
            colours = _convert_cmyk_to_rgb(colours, white_level)
        if self._bit_depth in _SUB_BYTE_BIT_DEPTHS:
            colours = colours * np.uint8(255 // white_level)
        return colours

    def is_revised(self) -> bool:
        """Return whether decoder version 1 gave other colours for every image of this kind."""
        if not self.has_display_table:
            return self.is_ycbcr or self.photometric != self._page.photometric
        table = self._page.colormap
        if table is None:
            return True
        levels = np.arange(table.shape[1])
        # A linear grey table scaled the values by a power of two, which leaves the features unchanged.
        return not any((table == levels * factor).all() for factor in (1, 256, 257))


def _has_display_table(page: TiffPage) -> bool:
    """Return whether a microscopy format stores intensities, and uses the photometric tag for display."""
    tiff = page.parent
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        return tiff.is_imagej
    is_microscopy = tiff.is_imagej or tiff.is_ome or tiff.is_lsm or tiff.is_stk
    return page.photometric == PHOTOMETRIC.PALETTE and is_microscopy


def _is_decoded_as_ycbcr(page: TiffPage) -> bool:
    """Return whether the codec leaves the conversion from YCbCr to its caller."""
    is_declared = page.photometric == PHOTOMETRIC.YCBCR
    if page.compression in _JPEG2000_COMPRESSIONS:
        is_aperio_ycbcr = page.compression == COMPRESSION.APERIO_JP2000_YCBC and page.shaped[-1] == 3
        return (is_declared or is_aperio_ycbcr) and not _is_converted_by_openjpeg(page)
    if not is_declared or (page.compression in _JPEG_COMPRESSIONS and not is_planar_jpeg(page)):
        return False
    if page.subsampling not in (None, (1, 1)):
        raise BadImageError("subsampled YCbCr is supported only with interleaved JPEG; save it as RGB")
    return True


def _is_converted_by_openjpeg(page: TiffPage) -> bool:
    """Return whether the codestream has a colour transform or subsampled chroma, which decode to RGB."""
    segments = zip(page.dataoffsets, page.databytecounts, strict=True)
    file = page.parent.filehandle
    file.seek(next((offset for offset, byte_count in segments if byte_count), 0))
    header = file.read(_CODESTREAM_HEADER_BYTES)
    if not header.startswith(JPEG2000_CODESTREAM):
        # A JP2 container declares its colour space to the decoder.
        return True
    coding_style_offset = header.index(_CODING_STYLE_MARKER, _CHROMA_SUBSAMPLING_OFFSET)
    return (
        header[_CHROMA_SUBSAMPLING_OFFSET] > 1 or header[coding_style_offset + _COLOUR_TRANSFORM_OFFSET] > 0
    )


def _convert_ycbcr_to_rgb(ycbcr: Pixels, white_level: int, page: TiffPage) -> Pixels:
    """Convert to RGB of the same dtype, as section 21 of the TIFF 6.0 specification defines it."""
    if ycbcr.dtype.kind != "u":
        raise BadImageError(f"YCbCr of dtype {ycbcr.dtype} is not supported; save it as RGB")
    centre = (white_level + 1) // 2
    full_range = (0, white_level, centre, white_level, centre, white_level)
    black, white = _get_rationals(page, "ReferenceBlackWhite", full_range).reshape(3, 2).T
    red_weight, green_weight, blue_weight = _get_rationals(page, "YCbCrCoefficients", _REC_601_WEIGHTS)
    gains = np.array([white_level, centre - 1, centre - 1]) / (white - black)
    luma, blue_chroma, red_chroma = np.moveaxis((ycbcr - black) * gains, 2, 0)
    red = luma + red_chroma * (2 - 2 * red_weight)
    blue = luma + blue_chroma * (2 - 2 * blue_weight)
    green = (luma - red_weight * red - blue_weight * blue) / green_weight
    return np.rint(np.dstack([red, green, blue])).clip(0, white_level).astype(ycbcr.dtype)


def _get_rationals(page: TiffPage, tag_name: str, default: tuple[float, ...]) -> Pixels:
    """Return the values of a tag, which tifffile gives as numerators and denominators in turn."""
    values = np.array(page.tags.valueof(tag_name, default), np.float64)
    return values if len(values) == len(default) else values[::2] / values[1::2]


def _divide_by_alpha(colours: Pixels, alpha: Pixels, opaque_level: int) -> Pixels:
    """Recover straight colours from premultiplied ones."""
    if (alpha == opaque_level).all():
        return colours
    straight = colours * (opaque_level / np.where(alpha == 0, opaque_level, alpha).astype(np.float64))
    if colours.dtype.kind != "f":
        straight = np.minimum(np.rint(straight), opaque_level)
    return straight.astype(colours.dtype)


def _get_white_level(dtype: np.dtype, bit_depth: int) -> int:
    """Return the level from which a sample is subtracted to invert it."""
    if dtype.kind == "u":
        return 2**bit_depth - 1
    if dtype.kind == "i":
        # -1 - value is the bitwise complement, which reverses the signed range without overflow.
        return -1
    return 1


def _apply_palette(indices: Pixels, page: TiffPage) -> Pixels:
    """Map (y, x) palette indices to RGB."""
    if page.colormap is None:
        raise ValueError("the palette is missing")
    return page.colormap.T[indices.astype(np.intp)]


def _convert_cmyk_to_rgb(cmyk: Pixels, white_level: int) -> Pixels:
    """Convert CMYK to RGB of the same dtype, without a colour profile."""
    inverted = (white_level - cmyk).astype(np.float64)
    rgb = inverted[..., :3] * inverted[..., 3:] / white_level
    if cmyk.dtype.kind != "f":
        rgb = np.rint(rgb)
    return rgb.astype(cmyk.dtype)
