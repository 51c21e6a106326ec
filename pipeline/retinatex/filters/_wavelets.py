"""Discrete and continuous wavelet transforms as preprocessing."""

import functools
import math
from typing import Annotated, Literal, get_args

import numpy as np
from msgspec import Meta

from retinatex._core.array_functions import batched
from retinatex._core.masks import MaskedMaps
from retinatex._core.operators import MapShape, OperatorSpec, check_min_side
from retinatex._core.types import BoolArray, FloatArray
from retinatex.exceptions import InputError
from retinatex.filters._gaussian import convolve_valid_pixels, fill_invalid_pixels
from retinatex.filters._separable import Float64Array, KernelBank, decompose_kernels
from retinatex.filters._standardization import (
    OUTEX_MEAN,
    OUTEX_STD,
    scale_to_outex_levels,
    standardize_images,
)

RealWavelet = Literal["mexican_hat", "meyer", "gaussian"]
Levels = Annotated[int, Meta(ge=1, le=8)]
Wavelength = Annotated[float, Meta(ge=2, le=128)]
Order = Annotated[int, Meta(ge=1, le=8)]

_REAL_WAVELETS = get_args(RealWavelet)
_MEXICAN_HAT_ORDER = 2


@batched(lambda: DWT_SPEC, returns="map")
def dwt(
    image: FloatArray, wavelet: str = "haar", levels: Levels = 3, *, mask: BoolArray | None = None
) -> FloatArray | MaskedMaps:
    """Arrange the magnitudes of all sub-bands of a discrete wavelet transform in one mosaic.

    The image is treated as periodic. It is first scaled to the grey levels of the Outex images:
    mean 128 and standard deviation 20.

    Parameters
    ----------
    image : array_like or xarray.DataArray
        A (y, x) image, an (image, y, x) batch, or a DataArray with the dimensions `y` and `x`.
    wavelet : str
        The name of a discrete wavelet in PyWavelets.
    levels : int
        The number of decomposition levels. Each side of the image needs ``2**levels`` pixels.
    mask : array_like of bool, optional
        True for the valid pixels, in the shape (y, x) or that of the batch. The others influence no result.

    Returns
    -------
    ndarray or DataArray of float32
        The mosaic, with the approximation at the top left. It is larger than the image along a side
        that is not a multiple of ``2**levels``. With a mask, a coefficient is valid if more than half of
        its block of pixels is.

    Examples
    --------
    >>> dwt([[108, 148], [108, 148]], levels=1).round().tolist()
    [[256.0, 40.0], [0.0, 0.0]]
    """
    import pywt

    _validate_discrete_wavelet(wavelet)
    check_min_side(image.shape, _get_dwt_min_side(levels))
    if mask is None:
        return _create_mosaic(scale_to_outex_levels(image), wavelet, levels)
    radius = (pywt.Wavelet(wavelet).dec_len // 2) * 2**levels
    filled = fill_invalid_pixels(standardize_images(image, mask), mask, radius)
    mosaic = _create_mosaic(filled * np.float32(OUTEX_STD) + np.float32(OUTEX_MEAN), wavelet, levels)
    mosaic_mask = _create_mosaic_mask(mask, levels)
    return MaskedMaps(mosaic * mosaic_mask, mosaic_mask)


def _create_mosaic(batch: FloatArray, wavelet: str, levels: int) -> FloatArray:
    import pywt

    approximation = batch
    details = []
    for _ in range(levels):  # pywt.wavedec2 would warn about long wavelets on small images.
        approximation, detail_bands = pywt.dwt2(approximation, wavelet, "periodization")
        details.append(detail_bands)
    mosaic, _ = pywt.coeffs_to_array([approximation, *reversed(details)], axes=(1, 2))
    return np.abs(mosaic, out=mosaic)


def _create_mosaic_mask(mask: BoolArray, levels: int) -> BoolArray:
    """Arrange the mask of each sub-band as `_create_mosaic` arranges its coefficients."""
    import pywt

    coverage: Float64Array = mask.astype(np.float64)
    details = []
    for _ in range(levels):
        padded = np.pad(coverage, [(0, 0), (0, coverage.shape[1] % 2), (0, coverage.shape[2] % 2)], "edge")
        row_sums = padded[:, ::2] + padded[:, 1::2]
        coverage = (row_sums[:, :, ::2] + row_sums[:, :, 1::2]) / 4
        details.append((coverage, coverage, coverage))
    mosaic, _ = pywt.coeffs_to_array([coverage, *reversed(details)], axes=(1, 2))
    return np.ascontiguousarray(mosaic > 0.5)


@batched(lambda: CWT_SPEC, returns="map")
def cwt(
    image: FloatArray,
    wavelet: RealWavelet = "mexican_hat",
    wavelength: Wavelength = 8.0,
    order: Order = 4,
    *,
    mask: BoolArray | None = None,
) -> FloatArray:
    """Compute one scale of the isotropic continuous wavelet transform of a standardized image.

    Parameters
    ----------
    image : array_like or xarray.DataArray
        A (y, x) image, an (image, y, x) batch, or a DataArray with the dimensions `y` and `x`.
    wavelet : {"mexican_hat", "meyer", "gaussian"}
        The one-dimensional wavelet whose spectrum the kernel has along every radius.
    wavelength : float
        The wavelength at the peak of the spectrum, where the gain is 1, in pixels.
    order : int
        The order of the "gaussian" wavelet, which at 2 is the Mexican hat. The others ignore it.
    mask : array_like of bool, optional
        True for the valid pixels, in the shape (y, x) or that of the batch. The others influence no result.

    Returns
    -------
    ndarray or DataArray of float32
        One map, in the shape of the grey image.

    References
    ----------
    Daubechies (1992), section 4.2, for the Meyer wavelet.

    Examples
    --------
    >>> np.array_equal(cwt(np.eye(16), "gaussian", order=2), cwt(np.eye(16), "mexican_hat"))
    True
    """
    _validate_real_wavelet(wavelet)
    kernel = _create_wavelet_kernel(
        wavelet, wavelength, order if wavelet == "gaussian" else _MEXICAN_HAT_ORDER
    )
    return convolve_valid_pixels(standardize_images(image, mask), kernel, mask)


@functools.lru_cache(maxsize=64)
def _create_wavelet_kernel(wavelet: str, wavelength: float, order: int) -> KernelBank:
    axis_frequencies = np.fft.fftfreq(2 * _get_cwt_radius(wavelength) + 1) * wavelength
    frequency = np.hypot(axis_frequencies[:, None], axis_frequencies)  # 1 at the peak
    if wavelet == "meyer":
        spectrum = np.sin(_compute_meyer_ramp(2 * frequency - 1)) * np.cos(_compute_meyer_ramp(frequency - 1))
    else:
        spectrum = (frequency * np.exp((1 - frequency**2) / 2)) ** order
    return decompose_kernels(np.fft.fftshift(np.fft.ifft2(spectrum).real))


def _compute_meyer_ramp(position: Float64Array) -> Float64Array:
    """Rise smoothly from 0 to π/2 as `position` goes from 0 to 1 (Daubechies 1992, section 4.2)."""
    t = position.clip(0, 1)
    return np.pi / 2 * t**4 * (35 - 84 * t + 70 * t**2 - 20 * t**3)


def _get_cwt_radius(wavelength: float, **_: object) -> int:
    return math.ceil(3 * wavelength)


def _get_dwt_min_side(levels: int, **_: object) -> int:
    return 2**levels


def _get_mosaic_shapes(shape: MapShape, levels: int, **_: object) -> list[MapShape]:
    height, width = shape
    return [(_get_mosaic_length(height, levels), _get_mosaic_length(width, levels))]


def _get_mosaic_length(length: int, levels: int) -> int:
    """Add the length of the detail band of each level and that of the last approximation."""
    band_lengths = [math.ceil(length / 2**level) for level in range(1, levels + 1)]
    return sum(band_lengths) + band_lengths[-1]


def _validate_discrete_wavelet(wavelet: str, **_: object) -> None:
    import pywt

    if wavelet not in pywt.wavelist(kind="discrete"):
        raise InputError(
            f"`wavelet={wavelet!r}` is not a discrete wavelet of PyWavelets; "
            "try haar, db2, bior2.2, sym4 or coif1."
        )


def _validate_real_wavelet(wavelet: str, **_: object) -> None:
    if wavelet not in _REAL_WAVELETS:
        raise InputError(f"`wavelet={wavelet!r}` is invalid: expected one of {', '.join(_REAL_WAVELETS)}.")


DWT_SPEC: OperatorSpec = OperatorSpec(
    dwt,
    version=1,
    get_output_width=lambda **_: 1,
    preserves_shape=False,
    validate_parameters=_validate_discrete_wavelet,
    get_min_side=_get_dwt_min_side,
    get_map_shapes=_get_mosaic_shapes,
)
CWT_SPEC: OperatorSpec = OperatorSpec(
    cwt,
    version=1,
    get_output_width=lambda **_: 1,
    get_support_radius=_get_cwt_radius,
    validate_parameters=_validate_real_wavelet,
)
