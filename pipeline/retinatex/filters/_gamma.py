"""Gamma correction."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from retinatex._core.array_functions import batched
from retinatex._core.operators import OperatorSpec
from retinatex._core.types import BoolArray, FloatArray

Exponent = Annotated[float, Meta(gt=0, le=10)]


@batched(lambda: GAMMA_SPEC, returns="map")
def gamma(image: FloatArray, exponent: Exponent = 0.2, *, mask: BoolArray | None = None) -> FloatArray:
    """Scale an image to a peak magnitude of 1, and raise it to a power. Negative values keep their sign.

    Parameters
    ----------
    image : array_like or xarray.DataArray
        A (y, x) image, an (image, y, x) batch, or a DataArray with the dimensions `y` and `x`.
    exponent : float
        The power. A value below 1 expands the dark levels.
    mask : array_like of bool, optional
        True for the valid pixels, in the shape (y, x) or that of the batch. The others influence no result.

    Returns
    -------
    ndarray or DataArray of float32
        One map, in the shape of the grey image.

    Examples
    --------
    >>> gamma([[0, 4], [1, 16]], exponent=0.5).tolist()
    [[0.0, 0.5], [0.25, 1.0]]
    """
    magnitudes = np.abs(image)  # Invalid pixels are 0, so they are never the peak and remain 0.
    peaks = magnitudes.max(axis=(1, 2), keepdims=True)
    magnitudes /= np.where(peaks > 0, peaks, 1)
    magnitudes **= exponent
    return np.copysign(magnitudes, image, out=magnitudes)


GAMMA_SPEC: OperatorSpec = OperatorSpec(
    gamma, version=1, get_output_width=lambda **_: 1, get_support_radius=lambda **_: 0
)
