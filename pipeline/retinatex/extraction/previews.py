"""Jobs that read thumbnails, overviews and filter maps for display.

They run on the executor because the client may have no access to the images.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from retinatex._core.types import Pixels
from retinatex.datasets import SampleTable, read_image_size, read_images, read_overview
from retinatex.exceptions import BadImageError
from retinatex.execution import Executor
from retinatex.extraction.tasks import create_sample_task
from retinatex.recipes import Recipe, compute_filter_maps

_THUMBNAIL_SIDE = 160  # pixels
_IMAGE_THUMBNAIL_SIDE = 96  # pixels; a report may list over a hundred whole images
_FILTER_CROP_SIDE = 256  # pixels; bounds the cost of filtering and the size of the figure
_MAX_FILTER_MAPS = 14  # with the input image, three rows of five panels
_CONTRAST_PERCENTILES = (0.5, 99.5)  # so that a few extreme pixels do not set the display range


@dataclass(frozen=True)
class FilterPreview:
    """The centre of an image and its filter maps under one recipe, as 8-bit images by panel title."""

    recipe_name: str
    images: dict[str, NDArray[np.uint8]]
    is_cropped: bool


def fetch_thumbnails(
    samples: SampleTable, rows: Sequence[int], executor: Executor
) -> dict[int, bytes | None]:
    """Return a PNG thumbnail for each of `rows`, or None where the image is unreadable."""
    jobs = [create_sample_task(_create_thumbnail, _take_row(samples, row), _THUMBNAIL_SIDE) for row in rows]
    return dict(zip(rows, executor.run_jobs(jobs, "Thumbnails", len(jobs)), strict=True))


def fetch_image_thumbnails(
    images: Sequence[tuple[SampleTable, int]], executor: Executor
) -> list[bytes | None]:
    """Return a small PNG of the whole image that contains each (table, row), or None if it is unreadable."""
    jobs = [
        create_sample_task(_create_overview_thumbnail, _take_row(samples, row).take_whole_image())
        if samples.is_tiled
        else create_sample_task(_create_thumbnail, _take_row(samples, row), _IMAGE_THUMBNAIL_SIDE)
        for samples, row in images
    ]
    return list(executor.run_jobs(jobs, "Thumbnails", len(jobs))) if jobs else []


def fetch_filter_preview(
    samples: SampleTable, row: int, recipes: Sequence[Recipe], executor: Executor
) -> FilterPreview | None:
    """Filter one sample with the first of `recipes` that has filter maps; return None if none has."""
    job = create_sample_task(
        _create_filter_preview, _take_row(samples, row), list(recipes), recipe_groups=[list(recipes)]
    )
    (preview,) = executor.run_jobs([job], "Filter maps", 1)
    return preview


def fetch_overview(
    samples: SampleTable, row: int, max_side: int, executor: Executor
) -> tuple[NDArray[np.uint8], tuple[int, int]]:
    """Return a reduced copy of the whole image that contains a sample, and its full (height, width)."""
    sample = _take_row(samples, row).take_whole_image()
    jobs = [create_sample_task(read_overview, sample, max_side), create_sample_task(read_image_size, sample)]
    overview, image_size = executor.run_jobs(jobs, "Tile map", len(jobs))
    return _convert_to_uint8(overview), image_size


def _take_row(samples: SampleTable, row: int) -> SampleTable:
    return samples.take(slice(row, row + 1))


def _create_thumbnail(sample: SampleTable, max_side: int) -> bytes | None:
    (pixels,) = read_images(sample)
    if isinstance(pixels, BadImageError):
        return None
    return _encode_thumbnail(_convert_to_uint8(pixels), max_side)


def _create_overview_thumbnail(sample: SampleTable) -> bytes | None:
    try:
        # An overview is reduced by an integer factor, so twice the side keeps the full resolution.
        overview = read_overview(sample, 2 * _IMAGE_THUMBNAIL_SIDE)
    except BadImageError:
        return None
    return _encode_thumbnail(_convert_to_uint8(overview), _IMAGE_THUMBNAIL_SIDE)


def _encode_thumbnail(pixels: NDArray[np.uint8], max_side: int) -> bytes:
    image = Image.fromarray(pixels)
    image.thumbnail((max_side, max_side))
    buffer = io.BytesIO()
    image.save(buffer, "png")
    return buffer.getvalue()


def _create_filter_preview(sample: SampleTable, recipes: Sequence[Recipe]) -> FilterPreview | None:
    (pixels,) = read_images(sample)
    if isinstance(pixels, BadImageError):
        return None
    top = max(0, (pixels.shape[0] - _FILTER_CROP_SIDE) // 2)
    left = max(0, (pixels.shape[1] - _FILTER_CROP_SIDE) // 2)
    crop = pixels[top : top + _FILTER_CROP_SIDE, left : left + _FILTER_CROP_SIDE]
    for recipe in recipes:
        try:
            filter_maps = compute_filter_maps(recipe, crop)
        except BadImageError:  # the crop is too small for this recipe
            continue
        if not filter_maps:
            continue
        images = {"image": _convert_to_uint8(crop)}
        for name in list(filter_maps)[:_MAX_FILTER_MAPS]:
            images[name] = _convert_to_uint8(filter_maps[name])
        return FilterPreview(recipe.name, images, is_cropped=crop.shape != pixels.shape)
    return None


def _convert_to_uint8(pixels: Pixels) -> NDArray[np.uint8]:
    """Return a grey or RGB image to display, in which invalid pixels are black.

    Three channels are shown as RGB, and any other number as their mean. 8-bit values are unchanged, and
    the contrast of other dtypes is stretched over the valid pixels.
    """
    values, is_invalid = np.ma.getdata(pixels), np.ma.getmaskarray(pixels)
    if values.ndim == 3 and values.shape[2] != 3:
        mean = values.mean(axis=2, dtype=np.float32)
        values, is_invalid = (
            mean.round().astype(np.uint8) if values.dtype == np.uint8 else mean,
            is_invalid[..., 0],
        )
    if is_invalid.all():
        return np.zeros(values.shape, np.uint8)
    if values.dtype != np.uint8:
        values = _stretch_contrast(values, values[~is_invalid])
    return np.where(is_invalid, np.uint8(0), values)


def _stretch_contrast(pixels: Pixels, valid_values: Pixels) -> NDArray[np.uint8]:
    low, high = np.percentile(valid_values, _CONTRAST_PERCENTILES)
    if low == high:
        low, high = valid_values.min(), valid_values.max()
    value_range = float(high) - float(low) or 1
    scaled = (pixels.astype(np.float32) - np.float32(low)) / np.float32(value_range)
    return (255 * scaled.clip(0, 1)).astype(np.uint8)
