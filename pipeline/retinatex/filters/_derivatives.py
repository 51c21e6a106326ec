"""Gaussian derivatives, in their rotation-invariant forms."""

import functools
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from retinatex._core.array_functions import batched
from retinatex._core.operators import OperatorSpec, Sigma
from retinatex._core.types import BoolArray, FloatArray
from retinatex.exceptions import InputError
from retinatex.filters._gaussian import blur_images, convolve_valid_pixels, get_gaussian_radius
from retinatex.filters._separable import KernelBank, create_offset_grid, decompose_kernels
from retinatex.filters._standardization import standardize_images

Orders = Annotated[tuple[Literal[0, 1, 2], ...], Meta(min_length=1, max_length=3)]

_MIN_SIGMA = 1e-18  # The Laplacian kernel grows as 1/σ², and overflows float32 a little below this.


@batched(lambda: GAUSSIAN_DERIVATIVES_SPEC, returns="maps")
def gaussian_derivatives(
    image: FloatArray, sigma: Sigma = 1.0, orders: Orders = (0, 1, 2), *, mask: BoolArray | None = None
) -> tuple[FloatArray, ...]:
    """Compute rotation-invariant Gaussian derivatives of a standardized image.

    Parameters
    ----------
    image : array_like or xarray.DataArray
        A (y, x) image, an (image, y, x) batch, or a DataArray with the dimensions `y` and `x`.
    sigma : float
        The standard deviation of the Gaussian, in pixels.
    orders : tuple of {0, 1, 2}
        Order 0 is the blurred image, 1 the magnitude of its gradient, and 2 its Laplacian.
    mask : array_like of bool, optional
        True for the valid pixels, in the shape (y, x) or that of the batch. The others influence no result.

    Returns
    -------
    tuple of ndarray or DataArray of float32
        One map for each of `orders`, in the shape of the grey image.

    Examples
    --------
    >>> gradient, laplacian = gaussian_derivatives(np.eye(16), orders=(1, 2))
    >>> bool(laplacian[8, 8] < 0)
    True
    """
    _validate_parameters(sigma, orders)
    standardized = standardize_images(image, mask)
    return tuple(_compute_derivative(standardized, sigma, order, mask) for order in orders)


def _compute_derivative(batch: FloatArray, sigma: float, order: int, mask: BoolArray | None) -> FloatArray:
    if order == 0:
        return blur_images(batch, sigma, "reflect", mask)
    y_kernel, x_kernel, laplacian_kernel = _create_derivative_kernels(sigma)
    if order == 1:
        squared_magnitude = convolve_valid_pixels(batch, y_kernel, mask) ** 2
        squared_magnitude += convolve_valid_pixels(batch, x_kernel, mask) ** 2
        return np.sqrt(squared_magnitude, out=squared_magnitude)
    return convolve_valid_pixels(batch, laplacian_kernel, mask)


@functools.lru_cache(maxsize=64)
def _create_derivative_kernels(sigma: float) -> tuple[KernelBank, ...]:
    """Return the kernels of the derivative along y, the derivative along x, and the Laplacian."""
    y_offsets, x_offsets = create_offset_grid(get_gaussian_radius(sigma))
    y, x = y_offsets / sigma, x_offsets / sigma
    envelope = np.exp(-(y**2 + x**2) / 2)
    factors = -y / sigma, -x / sigma, (y**2 + x**2 - 2) / sigma**2
    return tuple(decompose_kernels(factor * envelope / envelope.sum()) for factor in factors)


def _validate_parameters(sigma: float, orders: tuple[int, ...]) -> None:
    if len(orders) == 0 or not set(orders) <= {0, 1, 2}:
        raise InputError(f"`orders={orders}` is invalid: expected one or more of 0, 1 and 2.")
    if not sigma >= _MIN_SIGMA:
        raise InputError(f"`sigma={sigma:g}` must be at least {_MIN_SIGMA:g}.")


GAUSSIAN_DERIVATIVES_SPEC: OperatorSpec = OperatorSpec(
    gaussian_derivatives,
    version=1,
    get_output_width=lambda orders, **_: len(orders),
    get_support_radius=lambda sigma, **_: get_gaussian_radius(sigma),
    validate_parameters=_validate_parameters,
)
