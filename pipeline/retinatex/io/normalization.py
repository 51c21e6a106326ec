"""Pixel normalization: an image gets the same values whatever its file format and bit depth."""

import numpy as np

from retinatex._core.types import BoolArray, FloatArray, Pixels
from retinatex.exceptions import BadImageError

DECODER_VERSION = 1
"""The decoder version of an image whose pixels are read as in release 0.1.0. Sample ids include it."""

REVISED_DECODER_VERSION = 2
"""The decoder version of an image that release 0.1.0 misread or refused."""

OBSOLETE_NAN_STATUS = "it holds NaN or infinite values; fill them in, or skip the tiles that hold them"
"""The status that release 0.1.0 stored for an image with NaN or infinity. Such a row is computed again."""

INFINITE_STATUS = "it holds infinite values; replace them with NaN, or mask them"
"""The error of an image with infinity. It is stored and compared as text, so it must not change."""

# Grey with alpha, and RGBA.
_CHANNEL_COUNTS_WITH_ALPHA = (2, 4)
_UINT8_MAX = 255
_UINT16_MAX = 65535
# An 8-bit value times 257 is its full-range 16-bit value, in which both bytes are equal.
_UINT8_TO_UINT16 = 257
# The relative error allowed for a float32 division and a multiplication: two units in the last place.
_ROUNDING_TOLERANCE = np.float32(2**-22)


def normalize_pixels(pixels: Pixels, *, has_bands: bool = False, mask: BoolArray | None = None) -> Pixels:
    """Convert pixels to uint8, uint16 or float32, and mask those that are invalid.

    Parameters
    ----------
    pixels : ndarray or MaskedArray of shape (y, x) or (y, x, channel)
        Grey, grey-alpha, RGB or RGBA values, unless `has_bands` is set.
    has_bands : bool
        Whether the last axis holds spectral bands. No band is then alpha, and values are not rescaled.
    mask : ndarray of shape (y, x), optional
        False for each further pixel that is invalid.

    Returns
    -------
    ndarray or MaskedArray
        Shape (y, x), (y, x, 3) for colour, or (y, x, band). It is a masked array only if some pixel is
        masked, fully transparent or NaN. Such a pixel is 0 and masked in every channel, and has no
        effect on the others. Without `has_bands`, copies of one image at different bit depths are equal
        up to a power of two, so their features are equal bit for bit.

    Raises
    ------
    BadImageError
        If a valid pixel is infinite or is not a real number.

    Examples
    --------
    >>> normalize_pixels(np.array([[0.0, 0.2, 1.0]]))
    array([[  0,  51, 255]], dtype=uint8)
    >>> normalize_pixels(np.array([[np.nan, 0.2, 1.0]])).tolist()
    [[None, 51, 255]]
    """
    values, is_invalid = split_invalid_pixels(pixels, has_bands=has_bands)
    if mask is not None and not mask.all():
        is_invalid = ~mask if is_invalid is None else is_invalid | ~mask
    if is_invalid is not None:
        # 0 passes every test by which the scale, the dtype and the channel count are chosen.
        values = np.where(_broadcast_mask(is_invalid, values), values.dtype.type(0), values)
    values = _convert_bands(values) if has_bands else _convert_colours(values)
    return mask_pixels(values, is_invalid)


def split_invalid_pixels(pixels: Pixels, *, has_bands: bool = False) -> tuple[Pixels, BoolArray | None]:
    """Return the values without alpha, and a (y, x) array that is True where a pixel is invalid.

    A pixel is invalid if it is fully transparent, or if any channel is masked or NaN. The second result
    is None if no pixel is.
    """
    flags = []
    if isinstance(pixels, np.ma.MaskedArray):
        flags.append(np.ma.getmaskarray(pixels))
        pixels = pixels.data
    if not has_bands and pixels.ndim == 3 and pixels.shape[2] in _CHANNEL_COUNTS_WITH_ALPHA:
        flags.append(pixels[..., -1] == 0)
        pixels = pixels[..., :-1]
    # The minimum propagates NaN, and needs no temporary array.
    if pixels.dtype.kind == "f" and np.isnan(pixels.min()):
        flags.append(np.isnan(pixels))

    is_invalid = None
    for flag in flags:
        if flag.any():
            pixel_flag = np.asarray(flag.any(axis=2)) if flag.ndim == 3 else flag
            is_invalid = pixel_flag if is_invalid is None else is_invalid | pixel_flag
    return pixels, is_invalid


def mask_pixels(pixels: Pixels, is_invalid: BoolArray | None) -> Pixels:
    """Mask every channel of the pixels where the (y, x) array `is_invalid` is True, if there are any."""
    if is_invalid is None or not is_invalid.any():
        return pixels
    return np.ma.MaskedArray(pixels, _broadcast_mask(is_invalid, pixels).copy())


def _broadcast_mask(is_invalid: BoolArray, pixels: Pixels) -> BoolArray:
    """Return a view of a (y, x) array that has the shape of `pixels`."""
    return np.broadcast_to(is_invalid[..., np.newaxis], pixels.shape) if pixels.ndim == 3 else is_invalid


def _convert_colours(pixels: Pixels) -> Pixels:
    """Reduce grey or RGB values to the fewest channels and the smallest dtype that hold them."""
    if pixels.ndim == 3 and _is_grey(pixels):
        pixels = pixels[..., 0]
    if pixels.dtype == np.uint8:
        return pixels
    return _downcast_dtype(pixels)


def _convert_bands(pixels: Pixels) -> Pixels:
    """Convert by dtype alone: a rule that depends on the values would scale tiles and images unequally."""
    if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    if pixels.dtype.kind not in "iuf":
        return _downcast_dtype(pixels)
    # An overflow gives infinity, which is rejected below.
    with np.errstate(over="ignore"):
        pixels = pixels.astype(np.float32, copy=False)
    if not np.isfinite(pixels).all():
        raise BadImageError(INFINITE_STATUS)
    return pixels


def _is_grey(pixels: Pixels) -> bool:
    """Return whether (y, x, channel) pixels have one channel, or three equal ones."""
    if pixels.shape[2] == 1:
        return True
    # The first row is enough to reject most colour images.
    return _has_equal_channels(pixels[:1]) and _has_equal_channels(pixels)


def _has_equal_channels(pixels: Pixels) -> bool:
    """Return whether red, green and blue are equal in every pixel."""
    red = pixels[..., 0]
    return bool((red == pixels[..., 1]).all() and (red == pixels[..., 2]).all())


def _downcast_dtype(pixels: Pixels) -> Pixels:
    """Convert to uint8 or uint16 if the values are quantized to that depth, and otherwise to float32."""
    if pixels.dtype.kind == "b":
        return np.where(pixels, np.uint8(_UINT8_MAX), np.uint8(0))
    if pixels.dtype.kind not in "iuf":
        raise BadImageError(f"its pixels have dtype {pixels.dtype}, which is not a real number type")

    is_float = pixels.dtype.kind == "f"
    if is_float:
        # An overflow gives infinity, which is rejected below.
        with np.errstate(over="ignore"):
            pixels = pixels.astype(np.float32, copy=False)
    minimum, maximum = float(pixels.min()), float(pixels.max())
    if not np.isfinite(maximum - minimum):
        raise BadImageError(INFINITE_STATUS)
    if minimum < 0 or maximum > _UINT16_MAX:
        return pixels.astype(np.float32, copy=False)

    if not is_float:
        return _downcast_integers(pixels, maximum)
    if maximum <= 1:
        return _downcast_unit_range(pixels, maximum)
    rounded = np.rint(pixels)
    if (rounded != pixels).any():
        return pixels
    return _downcast_integers(rounded, maximum)


def _downcast_unit_range(pixels: FloatArray, maximum: float) -> Pixels:
    """Recover the integer levels of floats in [0, 1], or scale them to [0, 255] if they have none."""
    # Levels that were divided by 255 or by 65535 become integers again, up to rounding error.
    scaled = pixels * np.float32(_UINT16_MAX)
    rounded = np.rint(scaled)
    if (np.abs(scaled - rounded) > scaled * _ROUNDING_TOLERANCE).any():
        return pixels * np.float32(_UINT8_MAX)
    return _downcast_integers(rounded, maximum)


def _downcast_integers(pixels: Pixels, unscaled_maximum: float) -> Pixels:
    """Convert integers in [0, 65535] to uint16, or to uint8 if they are 8-bit values times 257."""
    pixels = pixels.astype(np.uint16, copy=False)
    # The maximum rules out most 16-bit images without a pass over the pixels. A maximum of at most 1
    # proves nothing, since the pixels may have been scaled from the unit range.
    if unscaled_maximum > 1 and unscaled_maximum % _UINT8_TO_UINT16:
        return pixels
    low_bytes = pixels.astype(np.uint8)
    high_bytes = pixels >> 8
    return low_bytes if (high_bytes == low_bytes).all() else pixels
