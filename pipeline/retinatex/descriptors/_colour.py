"""The chromaticity histogram, and the conversion to grey that every other descriptor needs."""

from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from retinatex._core.array_functions import batched
from retinatex._core.jit import njit_nogil
from retinatex._core.luma import convert_to_grey
from retinatex._core.masks import count_valid_pixels
from retinatex._core.operators import OperatorSpec
from retinatex._core.types import BoolArray, FloatArray, Pixels
from retinatex.descriptors._histograms import STRIP_LENGTH, normalize_counts
from retinatex.exceptions import BadImageError

__all__ = ["CHROMATICITY_SPEC", "chromaticity", "convert_to_grey"]

BinCount = Annotated[int, Meta(ge=2, le=256)]


@batched(lambda: CHROMATICITY_SPEC, returns="features")
def chromaticity(image: Pixels, bins: BinCount = 32, *, mask: BoolArray | None = None) -> FloatArray:
    """Compute the joint histogram of the chromaticity (r, g) / (r + g + b).

    Black pixels count as neutral, as do all pixels of a grey image.

    Parameters
    ----------
    image : array_like or xarray.DataArray
        A (y, x, 3) or (y, x) image, an (image, y, x, 1 or 3) batch, or a DataArray with the
        dimensions `y`, `x` and optionally `channel`.
    bins : int
        The number of bins along r and along g.
    mask : array_like of bool, optional
        True for the valid pixels, in the shape (y, x) or that of the batch. The others influence no result.

    Returns
    -------
    ndarray or DataArray of float32, shape (..., feature)
        ``bins**2`` features in (r, g) order, which sum to 1.

    Examples
    --------
    >>> chromaticity([[[9, 0, 0], [0, 0, 0]]], bins=2)
    array([0.5, 0. , 0.5, 0. ], dtype=float32)
    """
    if image.shape[3] not in (1, 3):
        raise BadImageError(
            f"chromaticity takes 1 (grey) or 3 (RGB) channels, but `image` has shape {image.shape}."
        )
    counts = np.zeros((len(image), bins * bins))
    for pixels, image_counts in zip(image, counts, strict=True):
        if image.shape[3] == 3:
            _count_chromaticities(pixels.ravel(), bins, image_counts)
    # Invalid pixels are black, and were counted as neutral. All valid pixels of a grey image are neutral.
    neutral_counts = np.zeros(bins * bins)
    _count_chromaticities(np.zeros(3, np.uint8), bins, neutral_counts)
    valid_counts = image.shape[1] * image.shape[2] if mask is None else count_valid_pixels(mask)
    counts[:, neutral_counts.argmax()] += valid_counts - counts.sum(axis=1)
    return normalize_counts(counts).astype(np.float32)


@njit_nogil
def _count_chromaticities(pixels: Pixels, bins: int, counts: NDArray[np.float64]) -> None:
    """Add flat RGB `pixels` to `counts`. Bin indices are computed in a separate loop, which vectorizes."""
    zero, scale, last_bin = np.float32(0), np.float32(bins), np.float32(bins - 1)
    bin_indices = np.empty(STRIP_LENGTH, np.int32)
    for start in range(0, len(pixels), 3 * STRIP_LENGTH):
        strip = pixels[start : start + 3 * STRIP_LENGTH]
        for i in range(len(strip) // 3):
            red = max(zero, np.float32(strip[3 * i]))
            green = max(zero, np.float32(strip[3 * i + 1]))
            blue = max(zero, np.float32(strip[3 * i + 2]))
            total = red + green + blue
            if not 0 < total < np.inf:
                red, green, total = np.float32(1), np.float32(1), np.float32(3)
            red_bin = np.int32(min(last_bin, scale * red / total))
            green_bin = np.int32(min(last_bin, scale * green / total))
            bin_indices[i] = red_bin * bins + green_bin
        for i in range(len(strip) // 3):
            counts[bin_indices[i]] += 1


CHROMATICITY_SPEC: OperatorSpec = OperatorSpec(
    chromaticity,
    version=1,
    get_output_width=lambda bins: bins**2,
    input_kind="channels",
    get_support_radius=lambda **_: 0,
)
