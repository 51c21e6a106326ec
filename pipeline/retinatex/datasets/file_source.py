"""Samples whose pixels are in image files: on their own, or inside a zip archive."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from typing import IO, TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from retinatex._core.text import redact_url
from retinatex._core.types import IndexArray, StringArray
from retinatex.datasets.file_handle import FileHandle, StoredFile
from retinatex.datasets.shared_images import SHARED_IMAGES, SharedFileHandle
from retinatex.datasets.sources import ImageHandle, RowSelection, SampleSource, find_runs, number_digests
from retinatex.exceptions import BadImageError, MissingChunkError
from retinatex.io.archives import ArchiveMember, read_member
from retinatex.io.files import FileContent, fetch_file
from retinatex.io.formats import is_zarr_path
from retinatex.io.paths import get_parent_location, is_absolute, is_local, join_location, open_file

if TYPE_CHECKING:
    from retinatex.datasets.table import SampleTable

_MANIFEST_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods")


class _FileAccess(NamedTuple):
    """How to fetch one file. `key` identifies it among all the files of a run."""

    key: str
    is_remote: bool
    fetch_content: Callable[[], FileContent]


@contextmanager
def _open_handle(
    samples: SampleTable,
    rows: range,
    locate_image: Callable[[int], _FileAccess],
    locate_mask: Callable[[int], _FileAccess],
    stat_fingerprints: Sequence[int] = (0, 0),
) -> Iterator[FileHandle]:
    """Open the handle of `rows`, given functions that locate a row's image and its mask."""
    row, config = rows.start, samples.read_config
    access = locate_image(row)
    image = StoredFile(
        samples.path[row], _select_fetch(samples, row, access), samples.digest[row], stat_fingerprints[0]
    )
    mask, mask_key = None, ""
    if samples.applies_masks and samples.mask_path[row]:
        # `take_whole_image` and new options reset only `digest`.
        mask_digest = samples.mask_digest[row] if samples.digest[row] else b""
        mask_access = locate_mask(row)
        fetch_mask, mask_key = _select_fetch(samples, row, mask_access), mask_access.key
        mask = StoredFile(samples.mask_path[row], fetch_mask, mask_digest, stat_fingerprints[1])
    if not (config.run_id and samples.is_tiled and samples.image_header[row, 0]):
        yield FileHandle(rows, samples.options, image, mask)
        return

    options = samples.options
    key = (config.run_id, access.key, mask_key, bytes(samples.digest[row]), options.page, options.channels)
    with SHARED_IMAGES.acquire_image(key, config.cache_bytes) as shared:
        image.fetch_content = partial(shared.compute_once, "image content", image.fetch_content)
        if mask is not None:
            mask.fetch_content = partial(shared.compute_once, "mask content", mask.fetch_content)
        yield SharedFileHandle(rows, options, image, mask, shared)


def _select_fetch(samples: SampleTable, row: int, access: _FileAccess) -> Callable[[], FileContent]:
    """Make the first pass over a remote file, which records its header, keep a copy for the later ones."""
    copies = samples.read_config.local_copies
    if copies is None or not access.is_remote:
        return access.fetch_content
    is_first_pass = not samples.digest[row] and not samples.image_header[row, 0]
    key = f"{samples.read_config.run_id} {access.key}"
    return partial(copies.fetch_file, key, access.fetch_content, should_copy=is_first_pass)


class _EncodedSource(SampleSource):
    """A source of encoded files. A row's digest covers its whole file."""

    root: str

    def get_image_ids(self, samples: SampleTable) -> IndexArray:
        return number_digests(samples.digest)

    def get_display_paths(self, samples: SampleTable) -> list[str]:
        # A manifest's name is not a prefix of the paths that it lists.
        if samples.name.lower().endswith(_MANIFEST_SUFFIXES):
            return samples.path.tolist()
        return [path if is_absolute(path) else posixpath.join(samples.name, path) for path in samples.path]

    def has_remote_files(self, samples: SampleTable) -> bool:
        return not is_local(self.root)

    def estimate_byte_counts(self, samples: SampleTable) -> NDArray[np.int64]:
        tile_areas = samples.window[:, 2:].prod(axis=1, dtype=np.int64)
        return np.where(tile_areas > 0, tile_areas, samples.byte_count)


@dataclass(frozen=True, eq=False)
class FileSource(_EncodedSource):
    """Files at paths that are absolute, or relative to the directory `root`."""

    root: str
    locations: StringArray
    """A row's full location, or "" to use its `path`, which has no password or query and is safe to show."""
    mask_locations: StringArray
    """The same for the `mask_path` column."""
    stat_fingerprints: NDArray[np.int64]
    """Shape (row, 2): a hash of the size and timestamps of a large image and mask, when they were hashed."""

    @classmethod
    def from_root(cls, root: str, row_count: int) -> Self:
        """Create a source whose files are found by the table's `path` column."""
        return cls.from_locations(root, np.full(row_count, "", object))

    @classmethod
    def from_locations(
        cls, root: str, locations: StringArray, mask_locations: StringArray | None = None
    ) -> Self:
        """Create a source whose files are at `locations` and `mask_locations`, where those are not empty."""
        if mask_locations is None:
            mask_locations = np.full(len(locations), "", object)
        return cls(root, locations, mask_locations, np.zeros((len(locations), 2), np.int64))

    def take(self, rows: RowSelection) -> Self:
        return type(self)(
            self.root, self.locations[rows], self.mask_locations[rows], self.stat_fingerprints[rows]
        )

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        locations = np.concatenate([part.locations for part in parts])
        mask_locations = np.concatenate([part.mask_locations for part in parts])
        stat_fingerprints = np.concatenate([part.stat_fingerprints for part in parts])
        return cls(parts[0].root, locations, mask_locations, stat_fingerprints)

    def has_remote_files(self, samples: SampleTable) -> bool:
        # A manifest may list URLs.
        return not all(map(is_local, chain([self.root], samples.path, samples.mask_path)))

    def replace_fingerprints(self, stat_fingerprints: NDArray[np.int64]) -> Self:
        return replace(self, stat_fingerprints=stat_fingerprints)

    def generate_handles(self, samples: SampleTable) -> Generator[ImageHandle, None, None]:
        def locate_file(path: str, location: str) -> _FileAccess:
            fetch = partial(fetch_file, location, is_zarr=is_zarr_path(path), windowed=samples.is_tiled)
            return _FileAccess(location, not is_local(location), fetch)

        def locate_image(row: int) -> _FileAccess:
            path = self.locations[row] or samples.path[row]
            return locate_file(path, self._get_location(path))

        def locate_mask(row: int) -> _FileAccess:
            path = self.mask_locations[row] or samples.mask_path[row]
            return locate_file(path, self._get_mask_location(path))

        for rows in find_runs(samples.path, self.locations, samples.mask_path, self.mask_locations):
            stat_fingerprints = self.stat_fingerprints[rows.start].tolist()
            with _open_handle(samples, rows, locate_image, locate_mask, stat_fingerprints) as handle:
                yield handle

    def _get_mask_location(self, path: str) -> str:
        return self._get_location(path)

    def _get_location(self, path: str) -> str:
        return join_location(self.root, path).rstrip("/")


class SingleFileSource(FileSource):
    """One file or Zarr array, which is `root` itself."""

    def get_display_paths(self, samples: SampleTable) -> list[str]:
        return [samples.name] * len(samples)

    def _get_location(self, path: str) -> str:
        return self.root

    def _get_mask_location(self, path: str) -> str:
        return join_location(get_parent_location(self.root), path).rstrip("/")


@dataclass(frozen=True, eq=False)
class ArchiveSource(_EncodedSource):
    """Members of the zip file `root`."""

    root: str
    members: NDArray[np.int64]
    """The fields of each row's `ArchiveMember`, so that workers need not parse the zip's directory."""
    is_repacked: bool = False
    """Whether `root` is a copy in the store, which can be recreated if a prune deletes it."""
    mask_members: NDArray[np.int64] | None = None
    """The same as `members` for the `mask_path` column, or None if no row has a mask."""

    def take(self, rows: RowSelection) -> Self:
        mask_members = None if self.mask_members is None else self.mask_members[rows]
        return replace(self, members=self.members[rows], mask_members=mask_members)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        mask_members = [part.mask_members for part in parts if part.mask_members is not None]
        return replace(
            parts[0],
            members=np.concatenate([part.members for part in parts]),
            mask_members=np.concatenate(mask_members) if mask_members else None,
        )

    def generate_handles(self, samples: SampleTable) -> Generator[ImageHandle, None, None]:
        with ExitStack() as exit_stack:

            @cache
            def get_archive() -> IO[bytes]:
                return exit_stack.enter_context(self._open_archive())

            def fetch_member(paths: StringArray, members: NDArray[np.int64] | None, row: int) -> bytes:
                if is_zarr_path(paths[row]):
                    raise BadImageError("a Zarr array cannot be read inside an archive; unpack it first")
                member = ArchiveMember() if members is None else ArchiveMember(*members[row].tolist())
                return read_member(get_archive(), member)

            def locate_member(paths: StringArray, members: NDArray[np.int64] | None, row: int) -> _FileAccess:
                fetch = partial(fetch_member, paths, members, row)
                return _FileAccess(f"{self.root}/{paths[row]}", not is_local(self.root), fetch)

            locate_image = partial(locate_member, samples.path, self.members)
            locate_mask = partial(locate_member, samples.mask_path, self.mask_members)
            for rows in find_runs(samples.path, samples.mask_path):
                with _open_handle(samples, rows, locate_image, locate_mask) as handle:
                    yield handle

    def _open_archive(self) -> IO[bytes]:
        try:
            return open_file(self.root, min_request_bytes=0)
        except FileNotFoundError:
            if not self.is_repacked:
                raise
            raise MissingChunkError(f"The repacked archive {redact_url(self.root)} was deleted.") from None
