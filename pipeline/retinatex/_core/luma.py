"""Conversion of RGB pixels to grey."""

import numpy as np

from retinatex._core.jit import njit_nogil
from retinatex._core.types import FloatArray, Pixels

# The luma weights of Rec. 601. Green has the remainder.
_RED_WEIGHT = np.float32(0.299)
_BLUE_WEIGHT = np.float32(0.114)

_KERNEL_DTYPES = (np.dtype(np.uint8), np.dtype(np.uint16), np.dtype(np.float32))


def convert_to_grey(pixels: Pixels) -> FloatArray:
    """Convert (..., 3) pixels to (...) Rec. 601 luma, which the published results are based on."""
    grey = np.empty(pixels.shape[:-1], np.float32)
    _compute_luma(convert_to_kernel_dtype(pixels).ravel(), grey.reshape(-1))
    return grey


def convert_to_kernel_dtype(pixels: Pixels) -> Pixels:
    """Convert to float32, unless `pixels` has a dtype that the colour kernels read directly."""
    return pixels if pixels.dtype in _KERNEL_DTYPES else pixels.astype(np.float32)


@njit_nogil
def _compute_luma(pixels: Pixels, grey: FloatArray) -> None:
    for i in range(len(grey)):
        red = np.float32(pixels[3 * i])
        green = np.float32(pixels[3 * i + 1])
        blue = np.float32(pixels[3 * i + 2])
        # The sum is relative to green, so that three equal channels give exactly their value.
        grey[i] = green + _RED_WEIGHT * (red - green) + _BLUE_WEIGHT * (blue - green)
