"""The table of samples that every kind of dataset is converted to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from retinatex._core.arrays import generate_slices
from retinatex._core.types import IndexArray, StringArray
from retinatex.datasets.file_source import FileSource
from retinatex.datasets.options import DatasetOptions
from retinatex.datasets.read_config import ReadConfig
from retinatex.datasets.sources import DIGEST_DTYPE, RowSelection, SampleSource, WindowArray
from retinatex.io.readers import ImageHeader

if TYPE_CHECKING:
    from retinatex.datasets.sources import ImageArray

UNUSED, TRAIN, TEST = 0, 1, 2
"""A sample's role in a predefined split."""

COLUMN_NAMES = (
    "path",
    "label",
    "group",
    "mask_path",
    "window",
    "digest",
    "mask_digest",
    "sample_id",
    "byte_count",
    "image_header",
    "error_message",
)


@dataclass(frozen=True, eq=False, repr=False)
class SampleTable:
    """One row per image or tile. String columns hold references, so a repeated string is stored once.

    Attributes
    ----------
    path
        The image's name within the dataset. It has no password or query, so it is safe to show.
    label, group
        The class, and the group that a split must not divide; "" if there is none.
    mask_path, applies_masks
        The image's mask file, located like `path`, or "" if it has none; and whether the masks are used.
    window
        Shape (row, 4): the tile's y, x, height and width in pixels, or zeros for a whole image.
    digest, mask_digest, sample_id, byte_count, error_message
        Filled in by `hash_samples`: the hashes of the content and of any mask file that is used, the hash
        of all that decides the row's pixels, the size that chunking uses, and why the file cannot be
        read ("" if it can).
    image_header
        The fields of the `ImageHeader` of the row's file, from hashing or tiling; zeros before that.
    source
        Where the pixels are stored.
    predefined_splits
        Each row's role, `TRAIN`, `TEST` or `UNUSED`, by the name of the Outex problem. The key is
        None for a dataset that has a single, unnamed split.
    extra_columns
        The other columns of a manifest, or the other coordinates of an xarray object.
    notes, warnings
        Messages on how the dataset was interpreted, and on what was left out or ignored.
    channel_count
        The number of bands that `options.channels` selects, or None without that option.
    ignored_files
        The path of each file that is not a sample, with the reason.
    is_outex_suite
        Whether the dataset follows a protocol that tests on rotated and relit views on purpose.
    unreadable
        The files that were set aside after hashing, each with its `error_message`.
    read_config
        The resources with which tasks read the images.
    """

    path: StringArray
    label: StringArray
    group: StringArray
    mask_path: StringArray
    window: WindowArray
    digest: NDArray[np.bytes_]
    mask_digest: NDArray[np.bytes_]
    sample_id: NDArray[np.bytes_]
    byte_count: NDArray[np.int64]
    image_header: NDArray[np.int32]
    error_message: StringArray
    source: SampleSource
    name: str = "images"
    options: DatasetOptions = field(default_factory=DatasetOptions)
    predefined_splits: dict[str | None, NDArray[np.int8]] = field(default_factory=dict)
    extra_columns: dict[str, NDArray[Any]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    applies_masks: bool = False
    channel_count: int | None = None
    ignored_files: tuple[tuple[str, str], ...] = ()
    is_outex_suite: bool = False
    unreadable: SampleTable | None = None
    read_config: ReadConfig = field(default_factory=ReadConfig)

    @classmethod
    def from_paths(cls, paths: Iterable[str], **fields: Any) -> Self:
        """Create a table whose columns are empty, except for `paths` and the given fields.

        The default source has the files relative to the working directory.
        """
        path = np.fromiter(paths, object)
        row_count = len(path)
        if "source" not in fields:
            fields["source"] = FileSource.from_root(".", row_count)
        empty_strings = np.full(row_count, "", object)
        empty_columns: dict[str, Any] = {
            "label": empty_strings,
            "group": empty_strings.copy(),
            "mask_path": empty_strings.copy(),
            "window": np.zeros((row_count, 4), np.int32),
            "digest": np.zeros(row_count, DIGEST_DTYPE),
            # Hashing widens this column only if there are masks.
            "mask_digest": np.zeros(row_count, "S1"),
            "sample_id": np.zeros(row_count, DIGEST_DTYPE),
            "byte_count": np.zeros(row_count, np.int64),
            "image_header": np.zeros((row_count, len(ImageHeader._fields)), np.int32),
            "error_message": empty_strings.copy(),
        }
        return cls(path=path, **(empty_columns | fields))

    def __len__(self) -> int:
        return len(self.path)

    def __repr__(self) -> str:
        return f"<{len(self):,} samples of {self.name}>"

    @property
    def is_tiled(self) -> bool:
        """Whether the samples are tiles, or will be after `generate_tiles`."""
        return self.options.tile is not None

    @property
    def needs_tiling(self) -> bool:
        """Whether some readable row is a whole image that has yet to be expanded into tiles."""
        return self.is_tiled and bool(((self.window[:, 2] == 0) & (self.error_message == "")).any())

    def take(self, rows: RowSelection) -> Self:
        """Select rows by a slice, indices or a mask. `unreadable` is dropped."""
        return replace(
            self,
            source=self.source.take(rows),
            predefined_splits={name: roles[rows] for name, roles in self.predefined_splits.items()},
            extra_columns={name: column[rows] for name, column in self.extra_columns.items()},
            unreadable=None,
            **{name: getattr(self, name)[rows] for name in COLUMN_NAMES},
        )

    @staticmethod
    def concat(parts: Sequence[SampleTable], source: SampleSource | None = None) -> SampleTable:
        """Join parts that were taken from one table. `source` replaces their joined sources."""
        first = parts[0]
        if any(part.source.root != first.source.root for part in parts):
            raise ValueError("`parts` must be taken from one dataset.")
        if source is None:
            source = first.source.concat([part.source for part in parts])
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in COLUMN_NAMES
        }
        predefined_splits = {
            name: np.concatenate([part.predefined_splits[name] for part in parts])
            for name in first.predefined_splits
        }
        extra_columns = {
            name: np.concatenate([part.extra_columns[name] for part in parts]) for name in first.extra_columns
        }
        return replace(
            first,
            source=source,
            predefined_splits=predefined_splits,
            extra_columns=extra_columns,
            unreadable=None,
            **columns,
        )

    def partition(self, row_count: int) -> list[Self]:
        """Split into consecutive tables of at most `row_count` rows."""
        return [self.take(rows) for rows in generate_slices(len(self), row_count)]

    def take_whole_image(self) -> Self:
        """Return the first row's whole image, unhashed, so that `detach_pixels` does not crop it."""
        return replace(
            self.take(slice(1)),
            window=np.zeros((1, 4), np.int32),
            digest=np.zeros(1, DIGEST_DTYPE),
            sample_id=np.zeros(1, DIGEST_DTYPE),
        )

    def get_image_ids(self) -> IndexArray:
        """Number the images that the hashed rows are, or are tiles of. Identical images share a number."""
        return self.source.get_image_ids(self)

    def get_display_paths(self) -> list[str]:
        """Return each row's path, starting with the source as the user named it."""
        return self.source.get_display_paths(self)

    def detach_pixels(self) -> tuple[Self, ImageArray | None]:
        """Split off the pixels that these rows need, which are None for files.

        `take` shares all the pixels of the original table, so a table must be detached before it is
        sent to a worker. Given as a task argument of its own, a Dask array is computed on the workers.
        `ignored_files`, which may be as long as the whole table, is dropped.
        """
        source, pixels = self.source.detach_pixels(self)
        return replace(self, source=source, ignored_files=()), pixels

    def attach_pixels(self, pixels: ImageArray | None) -> Self:
        """Undo `detach_pixels`. The pixels may have been computed since."""
        return replace(self, source=self.source.attach_pixels(pixels))

    def compute_pixels(self) -> Self:
        """Compute the pixels that these rows need, in one pass, if they are a Dask array."""
        source = self.source.compute_pixels(self)
        return self if source is self.source else replace(self, source=source)
