"""Access to one image of an array: reading, hashing, and detection of changes."""

from __future__ import annotations

import hashlib
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from retinatex._core.types import Pixels
from retinatex.datasets.image_arrays import BandLayout
from retinatex.datasets.lazy_arrays import is_dask_array
from retinatex.datasets.sources import ImageDigests, ImageHandle, WindowArray
from retinatex.exceptions import BadImageError, InputError
from retinatex.io.normalization import mask_pixels, split_invalid_pixels
from retinatex.io.readers import ImageReader

if TYPE_CHECKING:
    from retinatex.datasets.sources import ImageArray
    from retinatex.datasets.table import SampleTable


@dataclass(eq=False)
class ArrayHandle(ImageHandle):
    """One image of an array."""

    samples: SampleTable
    rows: range
    images: ImageArray
    image_index: int
    bands: BandLayout
    read_windows: WindowArray
    expected_digests: list[bytes]
    _pixels: Pixels | None = None

    def _get_shape(self) -> tuple[int, ...] | None:
        """Return the image's shape, or None if it is unknown until a Dask array of objects is computed."""
        if self.images.dtype != object:
            return self.images.shape[1:]
        return None if is_dask_array(self.images) else self.images[self.image_index].shape

    def read_size(self) -> tuple[int, int]:
        shape = self._get_shape()
        if shape is None:
            raise InputError(
                "The images in a Dask array of objects have unknown sizes, so `tile` cannot be applied; "
                "pass `tile` to open_images instead."
            )
        return shape[0], shape[1]

    def read_channel_count(self) -> int:
        shape = self._get_shape() or self._get_pixels().shape
        return self._create_reader(np.zeros((1, 1, *shape[2:]))).channel_count

    def _get_pixels(self) -> Pixels:
        if self._pixels is None:
            image: Any = self.images[self.image_index]
            # `np.asarray` would drop the mask of a computed Dask array.
            self._pixels = np.asanyarray(image.compute() if hasattr(image, "compute") else image)
        return self._pixels

    def _create_reader(self, pixels: Pixels) -> ImageReader:
        return self.bands.create_reader(pixels, self.samples.options.channels)

    def open_reader(self, exit_stack: ExitStack) -> ImageReader:
        return self._create_reader(self._get_pixels())

    def compute_digests(self) -> ImageDigests:
        image = self._get_pixels()
        digests, byte_counts = [], []
        for y, x, height, width in self.read_windows.tolist():
            pixels = image[y : y + height, x : x + width] if height else image
            digests.append(self._compute_digest(pixels))
            byte_counts.append(pixels.size)
        return ImageDigests(digests, byte_counts)

    def _compute_digest(self, pixels: Pixels) -> bytes:
        """Hash the values or, if some pixels are invalid, the mask and the values of the valid pixels."""
        reader = self._create_reader(pixels)
        window = reader.read_window(0, 0, reader.height, reader.width)
        values, is_invalid = split_invalid_pixels(window, has_bands=reader.has_bands)
        if is_invalid is None:
            values = np.ma.getdata(pixels)
        else:
            values = np.ma.filled(mask_pixels(values, is_invalid), 0)
        digest = hashlib.sha256(f"{values.dtype.str} {values.shape}".encode())
        digest.update(np.ascontiguousarray(values).data)
        if is_invalid is not None:
            digest.update(np.packbits(is_invalid).data)
        return digest.hexdigest().encode()

    def check_unchanged(self) -> None:
        if not self.expected_digests[0]:
            return
        # The copy is what is read, so a write to the array or its memory map after this check has no effect.
        self._pixels = self._get_pixels().copy()
        if self.compute_digests().digest != self.expected_digests:
            raise InputError(
                f"The pixels of {self.samples.name} changed during the run. If they are a Dask array whose "
                "values differ each time it is computed, seed it, or call .persist() on it first."
            )

    def check_decodable(self, height: int, width: int) -> None:
        """Accept any size, because the pixels are in memory already."""

    def is_large(self) -> bool:
        return False

    def convert_error(self, error: Exception) -> BadImageError:
        if isinstance(error, BadImageError):
            return error
        raise error
