"""The batch of images that the recipe engine works on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from retinatex._core.masks import clear_invalid_pixels, reduce_channel_flags
from retinatex._core.types import BoolArray, Pixels

TOO_FEW_VALID_PIXELS_STATUS = "it has too few valid pixels"
"""The status of a sample that its mask leaves too little of. Feature stores hold this exact string."""


def has_invalid_pixels(image: Pixels) -> bool:
    """Return whether `image` is a NumPy masked array with a masked pixel, without importing `numpy.ma`."""
    return type(image) is not np.ndarray and bool(np.ma.getmask(image).any())


@dataclass(frozen=True, eq=False)
class ImageBatch:
    """Images of one shape. A batch spreads the cost of each Python call, and of the GIL, over many images.

    Attributes
    ----------
    pixels : ndarray of shape (image, y, x, channel)
        C-contiguous uint8, uint16 or float32 values.
    mask : ndarray of shape (image, y, x), optional
        True for each valid pixel. None means that every pixel is valid. Invalid pixels are 0.
    value_range : (float, float), optional
        The values of black and white, where the dtype determines them.
    """

    pixels: Pixels
    mask: BoolArray | None = None
    value_range: tuple[float, float] | None = None

    @classmethod
    def from_images(cls, images: Sequence[Pixels]) -> Self:
        """Stack normalized (y, x) or (y, x, channel) images of one shape and dtype, and their NumPy masks."""
        arrays = [np.asarray(image) for image in images]
        # A large image is alone in its batch, and is not copied.
        pixels = np.ascontiguousarray(arrays[0][None] if len(arrays) == 1 else arrays)
        pixels = pixels.reshape(*pixels.shape[:3], -1)
        # 16-bit files often hold 10- or 12-bit data, so only uint8 determines the range.
        value_range = (0.0, 255.0) if pixels.dtype == np.uint8 else None
        if not any(map(has_invalid_pixels, images)):
            return cls(pixels, value_range=value_range)
        is_invalid = np.array([np.ma.getmaskarray(image) for image in images]).reshape(pixels.shape)
        mask = ~reduce_channel_flags(is_invalid)
        return cls(clear_invalid_pixels(pixels, mask), mask, value_range)

    @property
    def channel_count(self) -> int:
        return self.pixels.shape[3]

    def __len__(self) -> int:
        return len(self.pixels)
