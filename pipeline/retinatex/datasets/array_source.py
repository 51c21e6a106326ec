"""Samples whose pixels are in a NumPy or Dask array."""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from retinatex._core.arrays import factorize
from retinatex._core.types import IndexArray, Pixels
from retinatex.datasets.array_handle import ArrayHandle
from retinatex.datasets.image_arrays import BandLayout
from retinatex.datasets.lazy_arrays import call_lazily, is_dask_array, join_lazy_images
from retinatex.datasets.sources import (
    ImageHandle,
    RowSelection,
    SampleSource,
    WindowArray,
    find_runs,
    number_digests,
    split_rows,
)
from retinatex.io.readers import ImageHeader

if TYPE_CHECKING:
    from retinatex.datasets.sources import ImageArray
    from retinatex.datasets.table import SampleTable

# A task receives a whole image, so a larger one is subsampled first. An overview averages it further.
_MAX_WHOLE_IMAGE_SIDE = 4096


@dataclass(frozen=True, eq=False)
class ArraySource(SampleSource):
    """Whole images in an array. A row's digest covers only the pixels in its window."""

    has_known_sizes: ClassVar[bool] = True
    root = None

    images: ImageArray | None
    """The pixels, or None while they are detached."""
    image_indices: IndexArray
    """Each row's index along the first axis of `images`."""
    windows: WindowArray | None = None
    """Each row's window in `images`, if those were cut from the images that the table's windows refer to."""
    bands: BandLayout = field(default_factory=BandLayout)

    def take(self, rows: RowSelection) -> Self:
        windows = None if self.windows is None else self.windows[rows]
        return replace(self, image_indices=self.image_indices[rows], windows=windows)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        if any(part.images is not parts[0].images for part in parts):
            raise ValueError("`parts` must be taken from one array.")
        image_indices = np.concatenate([part.image_indices for part in parts])
        windows = [part.windows for part in parts if part.windows is not None]
        return replace(
            parts[0], image_indices=image_indices, windows=np.concatenate(windows) if windows else None
        )

    def combine_worker_parts(self, parts: Sequence[Self]) -> Self:
        # Arrays are tiled on the client, so workers return the rows that they were given.
        return self

    def generate_handles(self, samples: SampleTable) -> Generator[ImageHandle, None, None]:
        assert self.images is not None, "The pixels are detached."
        read_windows = self.get_read_windows(samples)
        for rows in find_runs(self.image_indices):
            run, image_index = slice(rows.start, rows.stop), int(self.image_indices[rows.start])
            digests = samples.digest[run].tolist()
            yield ArrayHandle(samples, rows, self.images, image_index, self.bands, read_windows[run], digests)

    def get_image_ids(self, samples: SampleTable) -> IndexArray:
        digest_ids = number_digests(samples.digest)
        if not samples.is_tiled:
            return digest_ids
        # A digest covers one tile, so an image is identified by the digests of all its tiles.
        path_ids = factorize(samples.path)[1]
        image_keys = np.array([digest_ids[rows].tobytes().hex() for rows in split_rows(path_ids)], object)
        return factorize(image_keys)[1][path_ids]

    def get_display_paths(self, samples: SampleTable) -> list[str]:
        return samples.path.tolist()

    def get_read_windows(self, samples: SampleTable) -> WindowArray:
        return samples.window if self.windows is None else self.windows

    def get_id_windows(self, samples: SampleTable) -> WindowArray:
        # The digest covers the tile itself, so the tile's position is not part of its identity.
        return samples.window * np.array([0, 0, 1, 1], np.int32)

    def get_image_headers(self, samples: SampleTable) -> NDArray[np.int32]:
        headers = np.zeros_like(samples.image_header)
        if self.images is None:
            return headers
        if self.images.dtype != object:
            headers[:] = _create_header(self.images, self.images.shape[1:])
        elif not is_dask_array(self.images):
            for rows in find_runs(self.image_indices):
                image = self.images[self.image_indices[rows.start]]
                headers[rows.start : rows.stop] = _create_header(image, getattr(image, "shape", ()))
        return headers

    def select_whole_images(self, samples: SampleTable, image_rows: IndexArray) -> SampleTable:
        images = super().select_whole_images(samples, image_rows)
        assert self.images is not None, "The pixels are detached."
        whole_images: list[Any] = []
        for rows in split_rows(image_rows):
            image_indices = self.image_indices[rows]
            if self.windows is None:
                whole_images.append(_subsample_image(self.images[int(image_indices[0])]))
            else:
                tiles = self.images[image_indices]
                whole_images.append(call_lazily(_join_tiles, tiles, samples.window[rows]))
        source = type(self)(np.fromiter(whole_images, object), np.arange(len(images)), bands=self.bands)
        # The digests are those of the tiles, so they do not apply to a whole image.
        return replace(images, source=source, digest=np.zeros_like(images.digest))

    def detach_pixels(self, samples: SampleTable) -> tuple[Self, ImageArray | None]:
        cropped = self._crop_to_rows(samples)
        return replace(cropped, images=None), join_lazy_images(cropped.images)

    def attach_pixels(self, pixels: ImageArray | None) -> Self:
        return replace(self, images=pixels)

    def compute_pixels(self, samples: SampleTable) -> Self:
        if self.images is None or (isinstance(self.images, np.ndarray) and self.images.dtype != object):
            return self
        cropped, pixels = self.detach_pixels(samples)
        return cropped.attach_pixels(pixels.compute()) if is_dask_array(pixels) else self

    def _crop_to_rows(self, samples: SampleTable) -> Self:
        """Keep only the images, and the y and x positions, that some row reads.

        For consecutive tiles the result is at most a few times their area, however large the images are.
        """
        if self.images is None or not len(samples):
            return self
        used_images, image_indices = np.unique(self.image_indices, return_inverse=True)
        windows = self.get_read_windows(samples)
        if not windows[:, 2].all():
            return replace(
                self, images=_select_positions(self.images, [used_images]), image_indices=image_indices
            )

        used_y = _find_covered_positions(windows[:, 0], windows[:, 2].max())
        used_x = _find_covered_positions(windows[:, 1], windows[:, 3].max())
        if self.images.dtype == object:
            crops = (_select_positions(self.images[index], [used_y, used_x]) for index in used_images)
            images: ImageArray = np.fromiter(crops, object)
        else:
            images = _select_positions(self.images, [used_images, used_y, used_x])
        cropped_windows = windows.copy()
        cropped_windows[:, 0] = np.searchsorted(used_y, windows[:, 0])
        cropped_windows[:, 1] = np.searchsorted(used_x, windows[:, 1])
        return type(self)(images, image_indices, cropped_windows, self.bands)


def _create_header(pixels: Any, shape: tuple[int, ...]) -> ImageHeader:
    """Describe an image of `shape` in `pixels`. It needs no decoding, so its block is one pixel."""
    if len(shape) < 2 or np.isnan(shape).any():
        return ImageHeader()
    channel_count = math.prod(shape[2:])
    can_mask = pixels.dtype.kind == "f" or channel_count in (2, 4) or isinstance(pixels, np.ma.MaskedArray)
    return ImageHeader(shape[0], shape[1], channel_count * pixels.dtype.itemsize, 1, can_mask)


def _subsample_image(image: Any) -> Any:
    step = math.ceil(max(image.shape[:2]) / _MAX_WHOLE_IMAGE_SIDE)
    return image[::step, ::step]


def _join_tiles(tiles: Any, windows: WindowArray) -> Pixels:
    """Assemble the image that `tiles` were cut from, subsampled if it is large. Gaps are masked."""
    corners = windows[:, :2] - windows[:, :2].min(axis=0)
    size = (corners + [tile.shape[:2] for tile in tiles]).max(axis=0)
    step = math.ceil(size.max() / _MAX_WHOLE_IMAGE_SIDE)
    image = np.ma.masked_all((*-(-size // step), *tiles[0].shape[2:]), tiles[0].dtype)
    for tile, (y, x) in zip(tiles, corners.tolist(), strict=True):
        part = tile[-y % step :: step, -x % step :: step]
        top, left = math.ceil(y / step), math.ceil(x / step)
        image[top : top + part.shape[0], left : left + part.shape[1]] = part
    return image


def _find_covered_positions(starts: IndexArray, length: int) -> IndexArray:
    """Return the sorted positions that lie in any interval of `length` from one of `starts`."""
    is_covered = np.zeros(starts.max() + length, bool)
    for start in np.unique(starts).tolist():
        is_covered[start : start + length] = True
    return np.flatnonzero(is_covered)


def _select_positions(array: ImageArray, positions_per_axis: list[IndexArray]) -> ImageArray:
    """Index the leading axes with sorted positions, ignoring those beyond the end of an axis."""
    positions_per_axis = [
        positions[positions < size] for positions, size in zip(positions_per_axis, array.shape, strict=False)
    ]
    # Slicing to the bounding box is free, and usually leaves nothing for the indexing that copies.
    selection = array[
        tuple(slice(int(positions[0]), int(positions[-1]) + 1) for positions in positions_per_axis)
    ]
    for axis, positions in enumerate(positions_per_axis):
        if len(positions) < selection.shape[axis]:
            selection = selection[(slice(None),) * axis + (positions - positions[0],)]
    return selection
