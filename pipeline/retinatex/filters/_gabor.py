"""A bank of real Gabor filters, pooled into one map."""

import functools
import math
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from retinatex._core.array_functions import batched
from retinatex._core.operators import OperatorSpec
from retinatex._core.types import BoolArray, FloatArray
from retinatex.filters._gaussian import convolve_valid_pixels
from retinatex.filters._separable import Float64Array, KernelBank, create_offset_grid, decompose_kernels
from retinatex.filters._standardization import standardize_images

Wavelengths = Annotated[tuple[Annotated[float, Meta(ge=2, le=64)], ...], Meta(min_length=1, max_length=16)]
Orientations = Annotated[int, Meta(ge=1, le=32)]
Spread = Annotated[float, Meta(ge=0.05, le=1)]
Aspect = Annotated[float, Meta(ge=0.25, le=4)]

DEFAULT_WAVELENGTHS = (4.0, 5.66, 8.0, 11.3)  # half an octave apart


class _GaborParameters(NamedTuple):
    wavelengths: tuple[float, ...]
    orientations: int
    spread: float
    aspect: float


@batched(lambda: GABOR_MAX_SPEC, returns="map")
def gabor_max(
    image: FloatArray,
    wavelengths: Wavelengths = DEFAULT_WAVELENGTHS,
    orientations: Orientations = 8,
    spread: Spread = 0.3,
    aspect: Aspect = 1.0,
    *,
    mask: BoolArray | None = None,
) -> FloatArray:
    """Take the pixelwise maximum of the Gabor responses of a standardized image.

    Each kernel is exp(−(u² + γ²v²) / 2σ²) cos(2πu/λ), divided by the sum of its envelope. The
    coordinate u runs along the orientation, and v across it.

    Parameters
    ----------
    image : array_like or xarray.DataArray
        A (y, x) image, an (image, y, x) batch, or a DataArray with the dimensions `y` and `x`.
    wavelengths : tuple of float
        The wavelength λ of each scale, in pixels.
    orientations : int
        The number of orientations, which divide 180° evenly.
    spread : float
        The ratio σ / λ of the envelope's standard deviation to the wavelength.
    aspect : float
        The aspect ratio γ of the envelope.
    mask : array_like of bool, optional
        True for the valid pixels, in the shape (y, x) or that of the batch. The others influence no result.

    Returns
    -------
    ndarray or DataArray of float32
        One map, in the shape of the grey image.

    References
    ----------
    Khalil and Li.

    Examples
    --------
    >>> gabor_max(np.eye(16), wavelengths=(4, 8), orientations=4).shape
    (16, 16)
    """
    parameters = _GaborParameters(tuple(wavelengths), orientations, spread, aspect)
    return convolve_valid_pixels(standardize_images(image, mask), _create_gabor_bank(parameters), mask)


@batched(lambda: GABOR_MEAN_SPEC, returns="map")
def gabor_mean(
    image: FloatArray,
    wavelengths: Wavelengths = DEFAULT_WAVELENGTHS,
    orientations: Orientations = 8,
    spread: Spread = 0.3,
    aspect: Aspect = 1.0,
    *,
    mask: BoolArray | None = None,
) -> FloatArray:
    """Take the pixelwise mean of the Gabor responses that `gabor_max` defines.

    Parameters
    ----------
    image : array_like or xarray.DataArray
        A (y, x) image, an (image, y, x) batch, or a DataArray with the dimensions `y` and `x`.
    wavelengths : tuple of float
        The wavelength λ of each scale, in pixels.
    orientations : int
        The number of orientations, which divide 180° evenly.
    spread : float
        The ratio σ / λ of the envelope's standard deviation to the wavelength.
    aspect : float
        The aspect ratio γ of the envelope.
    mask : array_like of bool, optional
        True for the valid pixels, in the shape (y, x) or that of the batch. The others influence no result.

    Returns
    -------
    ndarray or DataArray of float32
        One map, in the shape of the grey image.

    Examples
    --------
    >>> bool(gabor_mean(np.eye(16))[8, 8] < gabor_max(np.eye(16))[8, 8])
    True
    """
    parameters = _GaborParameters(tuple(wavelengths), orientations, spread, aspect)
    return convolve_valid_pixels(standardize_images(image, mask), _create_mean_kernel(parameters), mask)


@functools.lru_cache(maxsize=64)
def _create_gabor_bank(parameters: _GaborParameters) -> KernelBank:
    return decompose_kernels(*_create_gabor_kernels(parameters))


@functools.lru_cache(maxsize=64)
def _create_mean_kernel(parameters: _GaborParameters) -> KernelBank:
    """Average the kernels. Convolution is linear, so one pass then gives the mean response."""
    kernels = _create_gabor_kernels(parameters)
    side = max(len(kernel) for kernel in kernels)
    padded_kernels = [np.pad(kernel, (side - len(kernel)) // 2) for kernel in kernels]
    return decompose_kernels(np.mean(padded_kernels, axis=0))


def _create_gabor_kernels(parameters: _GaborParameters) -> list[Float64Array]:
    wavelengths, orientations, spread, aspect = parameters
    kernels = []
    for wavelength in wavelengths:
        sigma = spread * wavelength
        y, x = create_offset_grid(_get_kernel_radius(sigma, aspect))
        for angle in np.pi * np.arange(orientations) / orientations:
            u = x * np.cos(angle) + y * np.sin(angle)
            v = y * np.cos(angle) - x * np.sin(angle)
            envelope = np.exp(-(u**2 + (aspect * v) ** 2) / (2 * sigma**2))
            kernels.append(envelope * np.cos(2 * np.pi * u / wavelength) / envelope.sum())
    return kernels


def _get_kernel_radius(sigma: float, aspect: float) -> int:
    """Return three standard deviations along the longer axis of the envelope."""
    return math.ceil(3 * sigma / min(aspect, 1))


def _get_support_radius(wavelengths: tuple[float, ...], spread: float, aspect: float, **_: object) -> int:
    return _get_kernel_radius(spread * max(wavelengths), aspect)


GABOR_MAX_SPEC: OperatorSpec = OperatorSpec(
    gabor_max, version=1, get_output_width=lambda **_: 1, get_support_radius=_get_support_radius
)
GABOR_MEAN_SPEC: OperatorSpec = OperatorSpec(
    gabor_mean, version=1, get_output_width=lambda **_: 1, get_support_radius=_get_support_radius
)
