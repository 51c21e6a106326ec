"""Image readers. A reader knows an image's size, and decodes pixels when a window is requested."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from threading import Lock
from typing import NamedTuple

import numpy as np

from retinatex._core.types import BoolArray, Pixels
from retinatex.io.block_cache import BlockCache
from retinatex.io.channels import Channels, create_ambiguity_error, select_bands
from retinatex.io.limits import check_decodable
from retinatex.io.normalization import normalize_pixels, split_invalid_pixels

# The size of float32. A decoder that does not give the size of its values is assumed to have these.
_FLOAT_BYTES = 4
# A pass over a whole image reads it in square windows of this side, so that memory stays bounded.
_SCAN_WINDOW_SIDE = 2048


class ImageHeader(NamedTuple):
    """What the memory for an image depends on. The default stands for an unknown or a bad image."""

    height: int = 0
    width: int = 0
    pixel_bytes: int = 0  # of all decoded channels
    block_pixel_count: int = 0  # of the part that must be decoded at once
    can_mask: bool = False


class ImageReader(ABC):
    """An open image of `height` × `width` pixels.

    Attributes
    ----------
    has_colour : bool
        Whether the header declares RGB. The three decoded channels may still be equal.
    has_alpha : bool
        Whether the header declares an alpha channel or a transparent colour.
    has_bands : bool
        Whether the pixels are the bands that `channels` selected, instead of grey or RGB.
    channel_count : int
        The number of selected bands, or else 3 for colour and 1 for grey.
    value_bytes : int
        The size of one decoded value, or an upper bound.
    can_mask : bool
        Whether the header declares a way to mark pixels as invalid.
    revision_check : callable
        Given this reader, returns whether release 0.1.0 misread or refused the image. It may decode the
        image. A decoder replaces it where transparency is not the only difference.
    """

    def __init__(
        self,
        height: int,
        width: int,
        has_colour: bool,
        *,
        has_alpha: bool = False,
        band_count: int | None = None,
    ) -> None:
        self.height = height
        self.width = width
        self.has_colour = has_colour
        self.has_alpha = has_alpha
        self.has_bands = band_count is not None
        self.channel_count = band_count or (3 if has_colour else 1)
        self.value_bytes = _FLOAT_BYTES
        self.can_mask = has_alpha
        self.revision_check: Callable[[ImageReader], bool] = has_transparent_pixels

    def get_header(self) -> ImageHeader:
        pixel_bytes = self.value_bytes * (self.channel_count + self.has_alpha)
        can_mask = self.can_mask or self.value_bytes >= _FLOAT_BYTES  # NaN needs no declaration.
        return ImageHeader(self.height, self.width, pixel_bytes, self.height * self.width, can_mask)

    def share_blocks(self, cache: BlockCache) -> bool:
        """Keep decoded blocks in `cache`, which only readers of the same image and bands may use.

        Return False if the image is decoded whole. Such a reader has no open file, and is thread-safe.
        """
        return False

    @abstractmethod
    def read_window(self, y: int, x: int, height: int, width: int) -> Pixels:
        """Return the window whose top left pixel is (`y`, `x`). It must lie inside the image.

        The pixels are not normalized. They are (y, x) or (y, x, channel), and may be a read-only view or
        a masked array. Unless `has_bands` is set, a second or fourth channel is alpha.
        """

    def read_pixels(self, y: int, x: int, height: int, width: int, mask: BoolArray | None = None) -> Pixels:
        """Return a window as `normalize_pixels` does. `mask` is False for each further invalid pixel."""
        return normalize_pixels(self.read_window(y, x, height, width), has_bands=self.has_bands, mask=mask)

    def generate_windows(self) -> Iterator[Pixels]:
        """Yield windows that cover the image and are not normalized."""
        side = _SCAN_WINDOW_SIDE
        for y in range(0, self.height, side):
            for x in range(0, self.width, side):
                yield self.read_window(y, x, min(side, self.height - y), min(side, self.width - x))


def has_transparent_pixels(reader: ImageReader) -> bool:
    """Return whether any pixel is fully transparent. Only an image with alpha is decoded."""
    if not reader.has_alpha:
        return False
    return any(split_invalid_pixels(window)[1] is not None for window in reader.generate_windows())


def has_masked_pixels(reader: ImageReader) -> bool:
    """Return whether the decoder masks any pixel. The image is decoded up to the first such pixel."""
    return any(np.ma.is_masked(window) for window in reader.generate_windows())


def mark_revised(reader: ImageReader) -> ImageReader:
    """Record that release 0.1.0 misread or refused the image, and return `reader`."""
    reader.revision_check = lambda _: True
    return reader


class EagerReader(ImageReader):
    """A reader for a format that can only be decoded whole.

    `decode` is called at most once, on the first read. Its result or its exception is cached.
    """

    def __init__(
        self,
        height: int,
        width: int,
        has_colour: bool,
        decode: Callable[[], Pixels],
        *,
        has_alpha: bool = False,
        band_count: int | None = None,
    ) -> None:
        check_decodable(height, width, band_count or 1)
        super().__init__(height, width, has_colour, has_alpha=has_alpha, band_count=band_count)
        self._decode = decode
        self._result: Pixels | Exception | None = None
        self._lock = Lock()

    def read_window(self, y: int, x: int, height: int, width: int) -> Pixels:
        with self._lock:
            if self._result is None:
                try:
                    self._result = self._decode()
                except Exception as error:
                    self._result = error
        if isinstance(self._result, Exception):
            # Without a reset, the traceback would grow with every tile that is read.
            raise self._result.with_traceback(None)
        return self._result[y : y + height, x : x + width]


class ArrayReader(ImageReader):
    """A reader for a (y, x) or (y, x, channel) array in memory, which may be a masked array.

    `has_bands` means that the caller's metadata declares the last axis to be spectral. A second or fourth
    channel is alpha only if neither `has_bands` nor `channels` is given. Raises `BadImageError` if
    `channels` names a missing band, or is None and the array is neither grey nor colour.
    """

    def __init__(self, pixels: Pixels, channels: Channels = None, has_bands: bool = False) -> None:
        height, width = pixels.shape[:2]
        stored_count = pixels.shape[2] if pixels.ndim == 3 else 1
        self._pixels = pixels
        self._band_indices: list[int] | None = None
        if channels is not None:
            self._pixels = pixels if pixels.ndim == 3 else pixels[..., np.newaxis]
            self._band_indices = select_bands(channels, stored_count).indices
            super().__init__(height, width, has_colour=False, band_count=len(self._band_indices))
            return
        has_alpha = stored_count in (2, 4) and not has_bands
        if stored_count not in (1, 3) and not has_alpha:
            raise create_ambiguity_error(stored_count)
        super().__init__(height, width, has_colour=stored_count >= 3, has_alpha=has_alpha)

    def read_window(self, y: int, x: int, height: int, width: int) -> Pixels:
        window = self._pixels[y : y + height, x : x + width]
        return window if self._band_indices is None else window.take(self._band_indices, axis=2)


class BlockReader(ImageReader):
    """A reader for an image that is stored as a grid of blocks, with an LRU cache of decoded blocks.

    `read_block(block_row, block_column)` decodes one block of at most `block_shape` (height, width).
    """

    def __init__(
        self,
        height: int,
        width: int,
        has_colour: bool,
        block_shape: tuple[int, int],
        read_block: Callable[[int, int], Pixels],
        *,
        has_alpha: bool = False,
        band_count: int | None = None,
    ) -> None:
        super().__init__(height, width, has_colour, has_alpha=has_alpha, band_count=band_count)
        self._block_height, self._block_width = block_shape
        check_decodable(self._block_height, self._block_width, band_count or 1)
        self._read_block = read_block
        self._cache = BlockCache()

    def get_header(self) -> ImageHeader:
        return super().get_header()._replace(block_pixel_count=self._block_height * self._block_width)

    def share_blocks(self, cache: BlockCache) -> bool:
        self._cache = cache
        return True

    def read_window(self, y: int, x: int, height: int, width: int) -> Pixels:
        check_decodable(height, width, self.channel_count)
        window = None
        for block_row, source_rows, target_y in _find_overlaps(y, height, self._block_height):
            for block_column, source_columns, target_x in _find_overlaps(x, width, self._block_width):
                block = self._cache.get_block((block_row, block_column), self._read_block)
                overlap = block[source_rows, source_columns]
                if window is None:
                    # The dtype and the channel count are known only after a block is decoded.
                    window = np.zeros((height, width, *overlap.shape[2:]), overlap.dtype)
                if isinstance(overlap, np.ma.MaskedArray) and not isinstance(window, np.ma.MaskedArray):
                    window = np.ma.MaskedArray(window, mask=False)
                target_rows = slice(target_y, target_y + overlap.shape[0])
                target_columns = slice(target_x, target_x + overlap.shape[1])
                window[target_rows, target_columns] = overlap
        assert window is not None
        return window


def _find_overlaps(start: int, length: int, block_length: int) -> list[tuple[int, slice, int]]:
    """List (block index, slice of the block, offset in the window) for a window's blocks on one axis."""
    stop = start + length
    overlaps = []
    for block_start in range(start - start % block_length, stop, block_length):
        block_slice = slice(max(start - block_start, 0), stop - block_start)
        window_offset = max(block_start - start, 0)
        overlaps.append((block_start // block_length, block_slice, window_offset))
    return overlaps
