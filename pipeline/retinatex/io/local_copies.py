"""Local copies of remote files, which let the tasks of one machine share one download."""

import errno
import hashlib
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from retinatex.io.files import FileContent, FileReference, fetch_file
from retinatex.io.output import atomic_write
from retinatex.io.paths import download_file

# Copies use at most this share of the space that was free at the start of the run.
_MAX_DISK_SHARE = 1 / 2
_DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT)
# Files in these filesystems count towards a memory limit.
_MEMORY_FILESYSTEMS = ("tmpfs", "ramfs")


class LocalCopies(NamedTuple):
    """A temporary directory of copies. No copy is made that would leave less than `min_free_bytes`."""

    directory: str
    min_free_bytes: int

    @classmethod
    def from_directory(cls, directory: str, max_memory_bytes: int) -> "LocalCopies":
        """Use the existing `directory`, for at most `max_memory_bytes` if its filesystem is in memory."""
        free_bytes = shutil.disk_usage(directory).free
        max_bytes = int(free_bytes * _MAX_DISK_SHARE)
        if _is_in_memory(Path(directory).resolve()):
            max_bytes = min(max_bytes, max_memory_bytes)
        return cls(directory, free_bytes - max_bytes)

    def fetch_file(self, key: str, fetch_remote: Callable[[], FileContent], should_copy: bool) -> FileContent:
        """Return the copy named `key` if there is one, and otherwise fetch the remote file.

        With `should_copy`, that file is copied if there is space. Zarr arrays are never copied.
        """
        location = self._get_location(key)
        with suppress(FileNotFoundError):
            return _fetch_copy(location)
        content = fetch_remote()
        if isinstance(content, bytes):
            if should_copy and self._has_space(len(content)):
                with suppress(OSError), atomic_write(location) as file:
                    file.write(content)
            return content
        if should_copy and not content.is_zarr and self._has_space(content.size):
            return self._download_reference(content, location)
        return content

    def _download_reference(self, reference: FileReference, location: str) -> FileContent:
        try:
            with atomic_write(location) as file:
                download_file(reference.location, file)
        except OSError as error:
            # Other tasks fill the disk at the same time.
            if error.errno not in _DISK_FULL_ERRORS:
                raise
            return reference
        return _fetch_copy(location)

    def _get_location(self, key: str) -> str:
        return f"{self.directory}/{hashlib.sha256(key.encode(errors='surrogatepass')).hexdigest()}"

    def _has_space(self, byte_count: int) -> bool:
        try:
            return shutil.disk_usage(self.directory).free - byte_count >= self.min_free_bytes
        except FileNotFoundError:  # The run has ended.
            return False


def _fetch_copy(location: str) -> FileContent:
    content = fetch_file(location, is_zarr=False, windowed=True)
    return content if isinstance(content, bytes) else content._replace(is_local_copy=True)


def _is_in_memory(directory: Path) -> bool:
    import psutil

    mounts = [
        mount for mount in psutil.disk_partitions(all=True) if directory.is_relative_to(mount.mountpoint)
    ]
    # Of several mounts at one point, the last is visible.
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return mount is not None and mount.fstype in _MEMORY_FILESYSTEMS
