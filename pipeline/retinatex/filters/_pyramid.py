"""A Gaussian pyramid in steps of half an octave."""

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from retinatex._core.array_functions import batched
from retinatex._core.jit import njit_nogil
from retinatex._core.masks import MaskedMaps, count_valid_pixels, create_circle_footprint, erode_mask
from retinatex._core.memoization import memoize_per_batch
from retinatex._core.operators import MapShape, OperatorSpec
from retinatex._core.types import BoolArray, FloatArray
from retinatex.filters._gaussian import blur_images, blur_mask
from retinatex.filters._region_crops import copy_best_crops

Level = Annotated[int, Meta(ge=0, le=24)]

_MIN_SIDE = 12  # pixels; a smaller map leaves the descriptors too few interior pixels
_SIGMA_PER_LEVEL = 0.5  # the anti-aliasing blur, in pixels of the source level

# A downsampled pixel is valid if most of its weight is. This preserves the area of a region, and the
# excess over a half keeps rounding from deciding along a straight edge.
_MIN_VALID_WEIGHT = np.float32(0.51)

# A region stops shrinking before it has fewer interior pixels than a square of 10×10. The radius is the
# largest of the built-in recipes.
_INTERIOR_RADIUS = 3
_INTERIOR_FOOTPRINT = create_circle_footprint(8, _INTERIOR_RADIUS)
_MIN_INTERIOR_PIXEL_COUNT = 16


class _MaskedLevel(NamedTuple):
    values: FloatArray
    mask: BoolArray
    is_stopped: BoolArray  # (image): whether the map is a crop of an earlier level


@batched(lambda: PYRAMID_SPEC, returns="map")
def pyramid(image: FloatArray, level: Level = 1, *, mask: BoolArray | None = None) -> FloatArray | MaskedMaps:
    """Downsample an image by √2, `level` times.

    Parameters
    ----------
    image : array_like or xarray.DataArray
        A (y, x) image, an (image, y, x) batch, or a DataArray with the dimensions `y` and `x`.
    level : int
        The number of half octaves. Downsampling stops before a side would fall below 12 pixels.
        It also stops for an image whose valid region would become too small or too thin. Its map is then
        the crop of the last usable level that holds the most valid pixels.
    mask : array_like of bool, optional
        True for the valid pixels, in the shape (y, x) or that of the batch. The others influence no result.

    Returns
    -------
    ndarray or DataArray of float32
        The downsampled image.

    Examples
    --------
    >>> [pyramid(np.eye(64), level).shape for level in (1, 2, 9)]
    [(45, 45), (32, 32), (16, 16)]
    """
    if mask is None:
        return _get_level(image, level)
    masked_level = _get_masked_level(image, mask, level)
    return MaskedMaps(masked_level.values, masked_level.mask)


def _get_level(batch: FloatArray, level: int) -> FloatArray:
    # Level 0 is not memoized: a cache that holds its own batch would keep that batch alive.
    return _compute_level(batch, level) if level else batch


@memoize_per_batch
def _compute_level(batch: FloatArray, level: int) -> FloatArray:
    step = _get_step(level)
    source = _get_level(batch, level - step)
    height, width = _downscale_shape(source.shape[1:], step)
    if min(height, width) < _MIN_SIDE:
        return _get_level(batch, level - 1)
    return _resize_batch(blur_images(source, _SIGMA_PER_LEVEL * step, "reflect"), (height, width))


def _get_masked_level(batch: FloatArray, mask: BoolArray, level: int) -> _MaskedLevel:
    if level:
        return _compute_masked_level(batch, mask, level)
    return _MaskedLevel(batch, mask, np.zeros(len(batch), bool))


@memoize_per_batch
def _compute_masked_level(batch: FloatArray, batch_mask: BoolArray, level: int) -> _MaskedLevel:
    """Downsample by normalized convolution. The maps have the shape of an unmasked level."""
    step = _get_step(level)
    source = _get_masked_level(batch, batch_mask, level - step)
    previous = _get_masked_level(batch, batch_mask, level - 1)
    shape = _downscale_shape(source.values.shape[1:], step)
    if min(shape) < _MIN_SIDE:
        return previous
    sigma = _SIGMA_PER_LEVEL * step
    values = _resize_batch(blur_images(source.values, sigma, "reflect"), shape)
    weights = _resize_batch(blur_mask(source.mask, sigma, "reflect"), shape)
    mask = np.empty(values.shape, bool)
    _normalize_level(values.reshape(-1), weights.reshape(-1), mask.reshape(-1))

    is_stopped = previous.is_stopped | (count_valid_pixels(_find_interior(mask)) < _MIN_INTERIOR_PIXEL_COUNT)
    if is_stopped.any():
        mask = mask.copy()  # Results are memoized for the unmodified mask.
        rows, interior = np.flatnonzero(is_stopped), _find_interior(previous.mask)
        copy_best_crops(rows, previous.values, previous.mask, interior, _INTERIOR_RADIUS, values, mask)
    return _MaskedLevel(values, mask, is_stopped)


def _find_interior(mask: BoolArray) -> BoolArray:
    return erode_mask(mask, _INTERIOR_FOOTPRINT, _INTERIOR_RADIUS)


@njit_nogil
def _normalize_level(values: FloatArray, weights: FloatArray, mask: BoolArray) -> None:
    for i in range(len(values)):
        is_valid = weights[i] >= _MIN_VALID_WEIGHT
        mask[i] = is_valid
        values[i] = values[i] * np.float32(is_valid) / np.fmax(weights[i], _MIN_VALID_WEIGHT)


def _resize_batch(batch: FloatArray, shape: MapShape) -> FloatArray:
    import cv2

    results = np.empty((len(batch), *shape), np.float32)
    for image, result in zip(batch, results, strict=True):
        cv2.resize(image, shape[::-1], dst=result, interpolation=cv2.INTER_LINEAR)
    return results


def _get_step(level: int) -> int:
    """Return the distance to the source level. Whole octaves add little blur through interpolation."""
    return min(level, 2)


def _downscale_shape(shape: tuple[int, ...], step: int) -> MapShape:
    factor = 2 ** (step / 2)
    return round(shape[0] / factor), round(shape[1] / factor)


def _get_map_shapes(shape: MapShape, level: int) -> list[MapShape]:
    level_shapes = [shape]
    for index in range(1, level + 1):
        step = _get_step(index)
        downscaled = _downscale_shape(level_shapes[index - step], step)
        level_shapes.append(downscaled if min(downscaled) >= _MIN_SIDE else level_shapes[-1])
    return [level_shapes[-1]]


PYRAMID_SPEC: OperatorSpec = OperatorSpec(
    pyramid,
    version=1,
    get_output_width=lambda **_: 1,
    preserves_shape=False,
    is_resampling=True,
    get_map_shapes=_get_map_shapes,
)
