"""Validation of in-memory images: the one rule for arrays, iterables and xarray objects."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from retinatex.datasets.foreign_images import LabelledArray, convert_image, convert_image_stack
from retinatex.datasets.lazy_arrays import is_dask_array
from retinatex.exceptions import BadImageError, InputError
from retinatex.io.channels import Channels
from retinatex.io.readers import ArrayReader, ImageReader

if TYPE_CHECKING:
    from retinatex.datasets.sources import ImageArray

# RGBA. A last axis of at most this size holds channels, so a grey image must be wider.
_MAX_CHANNELS = 4

_IMAGE_ADVICE = (
    "Pass numbers of shape (sample, y, x) or (sample, y, x, 3), or a list of images. For a single image, "
    "use [image]; for bands, put them on the last axis and pass `channels`."
)


@dataclass(frozen=True)
class BandLayout:
    """What is known about the last axis of in-memory images.

    Attributes
    ----------
    is_spectral
        Whether metadata says that it holds bands, of which none is alpha.
    file_indices
        The index that each band has in the files, if `open_images` selected them with `channels`.
    """

    is_spectral: bool = False
    file_indices: tuple[int, ...] | None = None

    def create_reader(self, pixels: Any, channels: Channels) -> ImageReader:
        """Return a reader of one image. `channels` counts the bands of the files, if there were any."""
        if self.file_indices is not None and isinstance(channels, tuple):
            if not set(channels) <= set(self.file_indices):
                raise BadImageError(f"it has only the bands {self.file_indices} of its file")
            channels = tuple(map(self.file_indices.index, channels))
        return ArrayReader(pixels, channels, self.is_spectral)


def collect_items(images: object) -> LabelledArray:
    """Return an array with its samples first, and the items of any other iterable as a 1-D object array."""
    if is_dask_array(images):
        return LabelledArray(images)
    if len(getattr(images, "shape", ())) > 1:
        return convert_image_stack(images)
    if not np.iterable(images):
        raise InputError(
            f"`images` must be an array or an iterable, not {type(images).__name__}. {_IMAGE_ADVICE}"
        )
    return LabelledArray(np.fromiter(images, object))


def validate_images(items: ImageArray, bands: BandLayout, channels: Channels) -> ImageArray:
    """Check that each item along the first axis is an image, and convert array-like items to arrays."""
    if items.dtype != object or items.ndim > 1:
        description = f"`images` has shape {items.shape} and dtype {items.dtype}"
        # With `channels`, (y, x, band) is more likely than a stack of narrow grey images.
        is_one_image = channels is not None and items.ndim == 3 and _is_much_shorter(2, items.shape)
        if is_one_image or not _is_image(items.shape[1:], items.dtype):
            raise InputError(f"{description}, so it is not a sequence of images. {_IMAGE_ADVICE}")
        _check_bands(items.shape[1:], bands, channels, description)
        return items
    if not isinstance(items, np.ndarray):
        # The items of a Dask array of objects are unknown until a worker computes them.
        return items

    converted = [convert_image(item, keeps_alpha=channels is None) for item in items]
    for index, (image, is_spectral) in enumerate(converted):
        description = f"Item {index} of `images` has shape {image.shape} and dtype {image.dtype}"
        if not _is_image(image.shape, image.dtype):
            raise InputError(f"{description}, so it is not an image. {_IMAGE_ADVICE}")
        # Bands that pass this check are read alike with and without their dimension's name.
        _check_bands(image.shape, BandLayout(True) if is_spectral else bands, channels, description)
    return np.fromiter((image for image, _ in converted), object)


def _is_image(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    is_grey = len(shape) == 2 and shape[1] > _MAX_CHANNELS
    return (is_grey or len(shape) == 3) and all(side > 0 for side in shape) and dtype.kind in "biuf"


def _is_much_shorter(axis: int, shape: tuple[int, ...]) -> bool:
    return all(2 * shape[axis] <= side for other_axis, side in enumerate(shape) if other_axis != axis)


def _check_bands(shape: tuple[int, ...], bands: BandLayout, channels: Channels, description: str) -> None:
    """Raise `InputError` unless `channels` gives an image of this shape exactly one reading."""
    if len(shape) == 3 and shape[2] > _MAX_CHANNELS and not bands.is_spectral and _is_much_shorter(0, shape):
        raise InputError(
            f"{description}, so an image may have {shape[0]} bands on its first axis or {shape[2]} on its "
            "last. Move the bands to the last axis, or name the dimensions with xarray."
        )
    try:
        bands.create_reader(np.zeros((1, 1, *shape[2:])), channels)
    except BadImageError as error:
        raise InputError(f"{description}: {error}.") from None
