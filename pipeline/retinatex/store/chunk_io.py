"""File access for the store. Writes are atomic, and a chunk that fails its checksum reads as missing.

Another process may prune or delete the store at any time. Reads and listings then return nothing, and
an operation that the deletion interrupts raises `MissingChunkError`.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numcodecs import VLenUTF8, Zstd
from numpy.typing import DTypeLike, NDArray

from retinatex._core.text import redact_url
from retinatex.exceptions import MissingChunkError
from retinatex.io.output import atomic_write
from retinatex.io.paths import get_filesystem, is_local

ZSTD_LEVEL = 1

_ZSTD = Zstd(level=ZSTD_LEVEL, checksum=True)
# A corrupt length field causes MemoryError or OverflowError.
_DECODING_ERRORS = (RuntimeError, ValueError, MemoryError, OverflowError)


def read_file(location: str) -> bytes | None:
    """Return the content of a file, or None if it does not exist."""
    filesystem, path = get_filesystem(location)
    with _translate_deletion_errors(location):
        try:
            return filesystem.cat_file(path)
        except (FileNotFoundError, NotADirectoryError):
            return None


def write_file(location: str, content: bytes) -> None:
    """Write a file atomically, creating its parent directories."""
    with _translate_deletion_errors(location):
        if is_local(location):
            with atomic_write(location) as file:
                file.write(content)
        else:
            # A single request to an object store is atomic already.
            filesystem, path = get_filesystem(location)
            filesystem.pipe_file(path, content)


def list_directory(location: str) -> list[str]:
    """Return the sorted names in a directory, bypassing the listing cache. A missing directory is empty."""
    filesystem, path = get_filesystem(location)
    filesystem.invalidate_cache()
    with _translate_deletion_errors(location):
        try:
            entries = filesystem.ls(path, detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
    # An object store lists the marker that its console creates for a directory as an entry of it.
    entries = [entry for entry in entries if entry != f"{path.rstrip('/')}/"]
    return sorted(entry.rstrip("/").rpartition("/")[2] for entry in entries)


def is_write_denied(error: OSError) -> bool:
    """Return whether `error` is what a write to read-only storage raises."""
    return isinstance(error, PermissionError) or error.errno == errno.EROFS


@contextmanager
def suppress_denied_write() -> Iterator[None]:
    """Skip the rest of the block if the storage is read-only. For writes that a run does not depend on."""
    try:
        yield
    except OSError as error:
        if not is_write_denied(error):
            raise


def encode_chunk(values: NDArray) -> bytes:
    """Encode little-endian numbers, or an object array of strings, as a Zarr chunk."""
    if values.dtype == object:
        return _ZSTD.encode(VLenUTF8().encode(values))
    return _ZSTD.encode(np.ascontiguousarray(values))


def read_array(location: str, dtype: DTypeLike) -> NDArray | None:
    """Return the flattened values of a chunk, or None if it is missing or corrupt."""
    content = read_file(location)
    if not content:
        return None
    try:
        decompressed = _ZSTD.decode(content)
        if dtype is object:
            return VLenUTF8().decode(decompressed)
        return np.frombuffer(decompressed, dtype)
    except _DECODING_ERRORS:
        return None


@contextmanager
def _translate_deletion_errors(location: str) -> Iterator[None]:
    """Raise `MissingChunkError` for an OSError that a concurrent deletion of `location` causes."""
    try:
        yield
    except OSError as error:
        if not _is_deletion_error(error):
            raise
        message = (
            f"Cannot access {location}: its directory or bucket does not exist, "
            f"or was deleted during the run ({error})."
        )
        missing_chunk_error = MissingChunkError(redact_url(message))
        missing_chunk_error.errno = error.errno  # A task retries ESTALE before the whole run does.
        raise missing_chunk_error from error


def _is_deletion_error(error: OSError) -> bool:
    """Return whether a concurrent deletion can explain `error`."""
    if isinstance(error, FileExistsError) and error.filename:
        # `mkdir(exist_ok=True)` raises this if the directory is removed between its two system calls.
        # It also does if a file has the directory's name, which no retry can fix.
        return Path(error.filename).is_dir() or not os.path.lexists(error.filename)
    # NFS reports a file that another machine deleted as a stale handle.
    return isinstance(error, FileNotFoundError) or error.errno == errno.ESTALE
