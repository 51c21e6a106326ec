"""Readers that present another reader's image in its display orientation, or as bands."""

import numpy as np

from retinatex._core.types import Pixels
from retinatex.io.block_cache import BlockCache
from retinatex.io.channels import Channels, select_bands
from retinatex.io.normalization import mask_pixels
from retinatex.io.readers import ImageHeader, ImageReader

# Values of the EXIF and TIFF orientation tag. 1 is the identity.
_NON_IDENTITY_ORIENTATIONS = range(2, 9)
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_Y_FLIPPED_ORIENTATIONS = (3, 4, 7, 8)
_X_FLIPPED_ORIENTATIONS = (2, 3, 6, 7)


class _ReaderView(ImageReader):
    """A reader whose pixels another reader decodes."""

    _source: ImageReader

    def get_header(self) -> ImageHeader:
        return self._source.get_header()._replace(height=self.height, width=self.width)

    def share_blocks(self, cache: BlockCache) -> bool:
        return self._source.share_blocks(cache)


class _OrientedReader(_ReaderView):
    """A view of another reader that is transposed and then flipped, as an orientation tag specifies."""

    def __init__(self, source: ImageReader, orientation: object) -> None:
        self._source = source
        self._is_transposed = orientation in _TRANSPOSED_ORIENTATIONS
        self._is_y_flipped = orientation in _Y_FLIPPED_ORIENTATIONS
        self._is_x_flipped = orientation in _X_FLIPPED_ORIENTATIONS
        height, width = source.height, source.width
        if self._is_transposed:
            height, width = width, height
        band_count = source.channel_count if source.has_bands else None
        super().__init__(height, width, source.has_colour, has_alpha=source.has_alpha, band_count=band_count)
        self.revision_check = lambda _: source.revision_check(source)

    def read_window(self, y: int, x: int, height: int, width: int) -> Pixels:
        if self._is_y_flipped:
            y = self.height - y - height
        if self._is_x_flipped:
            x = self.width - x - width

        if self._is_transposed:
            pixels = self._source.read_window(x, y, width, height).swapaxes(0, 1)
        else:
            pixels = self._source.read_window(y, x, height, width)

        if self._is_y_flipped:
            pixels = pixels[::-1]
        if self._is_x_flipped:
            pixels = pixels[:, ::-1]
        return pixels


def apply_orientation(reader: ImageReader, orientation: object) -> ImageReader:
    """Return a reader of the image as a viewer displays it, given its EXIF or TIFF orientation tag.

    An `orientation` that is missing or invalid is ignored.
    """
    if orientation not in _NON_IDENTITY_ORIENTATIONS:
        return reader
    return _OrientedReader(reader, orientation)


class _ChannelReader(_ReaderView):
    """A view of a grey or colour image whose channels are bands."""

    def __init__(self, source: ImageReader, channels: Channels) -> None:
        alpha_index = source.channel_count if source.has_alpha else None
        self._source = source
        self._selection = select_bands(channels, source.channel_count + source.has_alpha, alpha_index)
        band_count = len(self._selection.indices)
        super().__init__(source.height, source.width, has_colour=False, band_count=band_count)

    def read_window(self, y: int, x: int, height: int, width: int) -> Pixels:
        pixels = self._source.read_window(y, x, height, width)
        if pixels.ndim == 2:
            pixels = pixels[..., np.newaxis]
        # A grey palette decodes to one channel, although its header declares three.
        indices = [min(index, pixels.shape[2] - 1) for index in self._selection.indices]
        bands = pixels.take(indices, axis=2)
        if self._selection.alpha_index is None or pixels.shape[2] not in (2, 4):
            return bands
        return mask_pixels(bands, np.asarray(pixels[..., -1] == 0))


def apply_channels(reader: ImageReader, channels: Channels) -> ImageReader:
    """Return a reader of the bands that `channels` selects, unless the decoder has selected them."""
    if channels is None or reader.has_bands:
        return reader
    return _ChannelReader(reader, channels)
