"""A histogram of absolute pixel values that needs no value range."""

import numpy as np
from numpy.typing import NDArray

from retinatex._core.array_functions import batched
from retinatex._core.jit import njit_nogil
from retinatex._core.operators import OperatorSpec
from retinatex._core.types import BoolArray, FloatArray
from retinatex.descriptors._histograms import NO_MASK, UInt32Array, normalize_counts

# The bits of a float32 are a piecewise linear logarithm. Three bits of the exponent and three of the
# mantissa select the bin, and the remaining bits are the fraction of the way to the next.
_FRACTION_BITS = 20
_BINS_PER_SIGN = 64
_SIGN_BIT = 31
_ZERO_BIN = 2 * _BINS_PER_SIGN
_BIN_COUNT = _ZERO_BIN + 1


@batched(lambda: TONE_SPEC, returns="features")
def tone(image: FloatArray, *, mask: BoolArray | None = None) -> FloatArray:
    """Compute the histogram of pixel values on a circular logarithmic axis.

    Unlike the pattern histograms, it depends on brightness and contrast. Each octave has 8 evenly spaced
    bins, and a pixel is shared linearly between the two nearest. The axis repeats after a factor of 256.
    So it suits any value range, and 8-bit, 16-bit and 0–1 versions of an image have almost equal features.

    Parameters
    ----------
    image : array_like or xarray.DataArray
        A (y, x) map, an (image, y, x) batch, or a DataArray with the dimensions `y` and `x`.
    mask : array_like of bool, optional
        True for the valid pixels, in the shape (y, x) or that of the batch. The others influence no result.

    Returns
    -------
    ndarray or DataArray of float32, shape (..., feature)
        129 features that sum to 1: 64 bins of positive values, starting at 2, then 64 of negative
        values, and one of zeros.

    Examples
    --------
    >>> features = tone([[2, 2.125], [512, 0]])
    >>> features[[0, 1, -1]]
    array([0.625, 0.125, 0.25 ], dtype=float32)
    """
    weights = np.zeros((len(image), _BIN_COUNT), np.int64)
    _accumulate_tones(
        image.reshape(len(image), -1).view(np.uint32), NO_MASK if mask is None else mask, weights
    )
    return normalize_counts(weights).astype(np.float32)


@njit_nogil
def _accumulate_tones(images: UInt32Array, masks: BoolArray, weights: NDArray[np.int64]) -> None:
    """Add the float32 bit patterns of flat `images` to `weights`, in units of 2**-_FRACTION_BITS."""
    unit = 1 << _FRACTION_BITS
    for index in range(len(images)):
        image, image_weights = images[index], weights[index]
        is_valid = masks[index].reshape(-1) if len(masks) else masks.reshape(-1)
        for i in range(len(image)):
            if len(masks) and not is_valid[i]:
                continue
            bits = np.int64(image[i])
            if not bits & ((1 << _SIGN_BIT) - 1):
                image_weights[_ZERO_BIN] += unit
                continue
            start = (bits >> _SIGN_BIT) * _BINS_PER_SIGN
            position, fraction = bits >> _FRACTION_BITS, bits & (unit - 1)
            image_weights[np.uint64(start + (position & (_BINS_PER_SIGN - 1)))] += unit - fraction
            image_weights[np.uint64(start + ((position + 1) & (_BINS_PER_SIGN - 1)))] += fraction


TONE_SPEC: OperatorSpec = OperatorSpec(
    tone, version=1, get_output_width=lambda: _BIN_COUNT, get_support_radius=lambda: 0
)
