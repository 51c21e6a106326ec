"""Grouping of images into batches, and their conversion to the inputs that operators take."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from retinatex._core.batch import TOO_FEW_VALID_PIXELS_STATUS, ImageBatch, has_invalid_pixels
from retinatex._core.impulses import fill_impulses, find_noisy_channels
from retinatex._core.types import BoolArray, FloatArray, Pixels
from retinatex.descriptors._colour import convert_to_grey
from retinatex.exceptions import BadImageError
from retinatex.recipes.noise import Noise

# Smaller batches contend for the GIL, and the maps of larger ones do not fit in the CPU cache.
BATCH_PIXEL_COUNT = 2**19

# The area of the smallest pyramid level. An image of less than twice this area needs half of its pixels.
MIN_VALID_PIXEL_COUNT = 144

RGB_CHANNEL_COUNT = 3


class OperatorInputs(NamedTuple):
    """Images of one height and width, in the two forms that operators take.

    Grey and colour images, and all dtypes, share one `grey` array. So a dataset that interleaves
    them is filtered in batches as large as those of a uniform dataset.
    """

    grey: FloatArray  # (image, y, x)
    channel_batches: list[tuple[list[int], ImageBatch]]  # Each with the indices of its images in `grey`.
    mask: BoolArray | None = None  # (image, y, x)


def group_images(
    images: Iterable[Pixels | BadImageError],
) -> Iterator[tuple[list[int], list[Pixels] | BadImageError]]:
    """Yield images of one height and width, or a single error, with their row indices.

    Masked and unmasked images are in separate groups, so the latter never pay for a mask.
    """
    groups: dict[bool, tuple[list[int], list[Pixels]]] = {}
    shape = None
    for row, image in enumerate(images):
        if isinstance(image, BadImageError):
            yield [row], image
            continue
        is_masked = has_invalid_pixels(image)
        if is_masked and not _has_enough_valid_pixels(image):
            yield [row], BadImageError(TOO_FEW_VALID_PIXELS_STATUS)
            continue
        if image.shape[:2] != shape:
            yield from groups.values()
            groups, shape = {}, image.shape[:2]
        rows, group = groups.setdefault(is_masked, ([], []))
        rows.append(row)
        group.append(image)
        if len(group) * image.shape[0] * image.shape[1] >= BATCH_PIXEL_COUNT:
            yield groups.pop(is_masked)
    yield from groups.values()


def _has_enough_valid_pixels(image: Pixels) -> bool:
    pixel_count = image.shape[0] * image.shape[1]
    valid_count = pixel_count - np.count_nonzero(np.ma.getmask(image)) * pixel_count // image.size
    return bool(valid_count >= min(MIN_VALID_PIXEL_COUNT, pixel_count / 2))


def create_operator_inputs(
    images: Sequence[Pixels],
    noise: Noise | None = None,
    sample_ids: Sequence[bytes] = (),
    keep_channels: bool = False,
) -> OperatorInputs:
    """Convert normalized images of one height and width to grey, and apply `noise`.

    Noise follows the conversion, so that its level refers to the grey image. With `keep_channels`,
    colour images are also degraded separately, for the operators that take channels.
    """
    grey = np.empty((len(images), *images[0].shape[:2]), np.float32)
    mask = None
    channel_batches = []
    for indices in _group_by_pixel_format(images):
        batch = ImageBatch.from_images([images[index] for index in indices])
        grey_batch = _convert_batch_to_grey(batch)
        if batch.mask is not None:
            mask = np.ones(grey.shape, bool) if mask is None else mask
            mask[indices] = batch.mask
        if noise is not None:
            batch_ids = [sample_ids[index] for index in indices]
            grey_batch = noise.degrade_batch(grey_batch, batch_ids)
            if keep_channels:
                batch = grey_batch if batch.channel_count == 1 else noise.degrade_batch(batch, batch_ids)
        # A slice is cast directly into `grey`; an index list needs a temporary float32 copy.
        grey[slice(None) if len(indices) == len(images) else indices] = grey_batch.pixels[..., 0]
        if keep_channels:
            channel_batches.append((indices, batch))
    return OperatorInputs(grey, channel_batches, mask)


def create_band_inputs(
    images: Sequence[Pixels], noise: Noise | None = None, sample_ids: Sequence[bytes] = ()
) -> OperatorInputs:
    """Stack images that have the same number of bands, and apply `noise` to each band separately."""
    inputs = create_operator_inputs(images, keep_channels=True)
    if noise is None:
        return inputs
    channel_batches = []
    for indices, batch in inputs.channel_batches:
        degraded = noise.degrade_bands(batch, [sample_ids[index] for index in indices])
        inputs.grey[indices] = _convert_batch_to_grey(degraded).pixels[..., 0]
        channel_batches.append((indices, degraded))
    return inputs._replace(channel_batches=channel_batches)


def remove_impulse_noise(inputs: OperatorInputs) -> OperatorInputs:
    """Return `inputs` with the impulses of each channel filled. Images without any are unchanged."""
    grey = inputs.grey
    channel_batches = []
    for indices, batch in inputs.channel_batches:
        if noisy_channels := find_noisy_channels(batch.pixels, batch.mask):
            batch = dataclasses.replace(batch, pixels=fill_impulses(batch.pixels, batch.mask, noisy_channels))
            noisy_indices = sorted({item.image_index for item in noisy_channels})
            grey_batch = _convert_batch_to_grey(ImageBatch(batch.pixels[noisy_indices]))
            grey = grey.copy() if grey is inputs.grey else grey
            grey[np.take(indices, noisy_indices)] = grey_batch.pixels[..., 0]
        channel_batches.append((indices, batch))
    return OperatorInputs(grey, channel_batches, inputs.mask)


def select_band(inputs: OperatorInputs, channel: int) -> OperatorInputs:
    """Return `inputs` with one band as the grey image."""
    grey = np.empty_like(inputs.grey)
    for indices, batch in inputs.channel_batches:
        grey[indices] = batch.pixels[..., channel]
    return inputs._replace(grey=grey)


def stack_channels(inputs: OperatorInputs, channel_count: int) -> FloatArray:
    """Return all images as one float32 (image, y, x, channel) array. A grey image has equal channels."""
    channels = np.empty((*inputs.grey.shape, channel_count), np.float32)
    for indices, batch in inputs.channel_batches:
        channels[indices] = batch.pixels
    return channels


def _group_by_pixel_format(images: Sequence[Pixels]) -> list[list[int]]:
    """Return the indices of the images of each shape and dtype."""
    indices_by_format: dict[tuple[tuple[int, ...], np.dtype], list[int]] = defaultdict(list)
    for index, image in enumerate(images):
        indices_by_format[image.shape, image.dtype].append(index)
    return list(indices_by_format.values())


def _convert_batch_to_grey(batch: ImageBatch) -> ImageBatch:
    """Return the luma of 3 channels, or the mean of any other number. It has no fixed value range."""
    if batch.channel_count == 1:
        return batch
    is_rgb = batch.channel_count == RGB_CHANNEL_COUNT
    grey = convert_to_grey(batch.pixels) if is_rgb else batch.pixels.mean(axis=3, dtype=np.float32)
    return dataclasses.replace(batch, pixels=grey[..., None], value_range=None)
