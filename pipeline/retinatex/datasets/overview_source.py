"""A table of the reduced whole images that the tiles of another table were cut from."""

from __future__ import annotations

import hashlib
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from retinatex._core.arrays import factorize
from retinatex._core.types import IndexArray
from retinatex.datasets.options import DatasetOptions
from retinatex.datasets.sources import (
    DIGEST_DTYPE,
    ImageDigests,
    ImageHandle,
    RowSelection,
    SampleSource,
    compute_image_digests,
    number_digests,
)
from retinatex.datasets.table import SampleTable
from retinatex.exceptions import BadImageError
from retinatex.io.overviews import create_overview
from retinatex.io.readers import ArrayReader, ImageReader

MAX_OVERVIEW_SIDE = 512
"""The longer side of an overview is at most this many pixels."""

# Part of each overview's sample id. Increment it whenever an overview would have other values.
_OVERVIEW_VERSION = 1


class OverviewHandle(ImageHandle):
    """The 8-bit overview of the image of another handle."""

    def __init__(self, image: ImageHandle) -> None:
        self.rows = image.rows
        self._image = image

    def read_size(self) -> tuple[int, int]:
        with ExitStack() as exit_stack:
            reader = self.open_reader(exit_stack)
            return reader.height, reader.width

    def open_reader(self, exit_stack: ExitStack) -> ImageReader:
        reader = self._image.open_reader(exit_stack)
        try:
            return ArrayReader(create_overview(reader, MAX_OVERVIEW_SIDE))
        except Exception as error:
            raise self.convert_error(error) from None

    def compute_digests(self) -> ImageDigests:
        return self._image.compute_digests()

    def check_unchanged(self) -> None:
        self._image.check_unchanged()

    def check_unchanged_after_reading(self) -> None:
        self._image.check_unchanged_after_reading()

    def check_decodable(self, height: int, width: int) -> None:
        """Accept any size, because an overview is small."""

    def is_large(self) -> bool:
        return False

    def convert_error(self, error: Exception) -> BadImageError:
        return self._image.convert_error(error)


@dataclass(frozen=True, eq=False)
class OverviewSource(SampleSource):
    """The overview of each row of `images`."""

    images: SampleTable

    @property
    def root(self) -> str | None:  # type: ignore[override]
        return self.images.source.root

    def take(self, rows: RowSelection) -> Self:
        return type(self)(self.images.take(rows))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        return cls(SampleTable.concat([part.images for part in parts]))

    def generate_handles(self, samples: SampleTable) -> Generator[ImageHandle, None, None]:
        with closing(self.images.source.generate_handles(self.images)) as handles:
            yield from map(OverviewHandle, handles)

    def get_image_ids(self, samples: SampleTable) -> IndexArray:
        return number_digests(samples.digest)

    def get_display_paths(self, samples: SampleTable) -> list[str]:
        return self.images.get_display_paths()

    def get_image_headers(self, samples: SampleTable) -> NDArray[np.int32]:
        return self.images.source.get_image_headers(self.images)

    def detach_pixels(self, samples: SampleTable) -> tuple[Self, Any]:
        images, pixels = self.images.detach_pixels()
        return type(self)(images), pixels

    def attach_pixels(self, pixels: Any) -> Self:
        return type(self)(self.images.attach_pixels(pixels))

    def compute_pixels(self, samples: SampleTable) -> Self:
        return type(self)(self.images.compute_pixels())


def create_overview_table(tiles: SampleTable) -> tuple[SampleTable, IndexArray]:
    """Return a hashed table with one row for each image of a hashed, tiled table, and each tile's row in it.

    A row's pixels are its whole image in 8 bits, grey or RGB, reduced to at most `MAX_OVERVIEW_SIDE`
    pixels. Mask files are not applied, because an image is the same whichever region of it is used.
    """
    image_ids = tiles.get_image_ids()
    image_keys = factorize(tiles.path)[1].astype(np.int64) * len(tiles) + image_ids
    _, first_rows, key_indices = np.unique(image_keys, return_index=True, return_inverse=True)
    # The images are numbered in the order of their first tiles.
    image_rows = np.argsort(np.argsort(first_rows))[key_indices]
    images = tiles.source.select_whole_images(tiles, image_rows)

    # The ids of the tiles cover the page, the bands and the decoder version.
    suffix = f" overview {MAX_OVERVIEW_SIDE} {_OVERVIEW_VERSION}".encode()
    sample_ids = (
        hashlib.sha256(digest + suffix).hexdigest()
        for digest in compute_image_digests(tiles.sample_id, image_rows).tolist()
    )
    overviews = replace(
        images,
        source=OverviewSource(replace(images, predefined_splits={}, extra_columns={}, ignored_files=())),
        options=DatasetOptions(),
        digest=compute_image_digests(tiles.digest, image_rows),
        sample_id=np.fromiter(sample_ids, DIGEST_DTYPE, len(images)),
        byte_count=np.bincount(image_rows, tiles.byte_count).astype(np.int64),
        channel_count=None,
    )
    return overviews, image_rows
