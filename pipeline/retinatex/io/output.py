"""Validation of output locations, and atomic writes to them."""

import os
import tempfile
import time
import uuid
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO

from retinatex._core.text import redact_url
from retinatex._core.types import PathLike
from retinatex.exceptions import InputError
from retinatex.io.paths import get_filesystem, is_http, is_local, open_file, resolve_location

# On Windows, a file cannot be renamed or replaced while any process, such as a virus scanner, has it open.
_RENAME_DELAYS_SECONDS = (0.01, 0.05, 0.2, 0.5, 1, 2, 4)
# ERROR_ACCESS_DENIED and ERROR_SHARING_VIOLATION.
_OPEN_FILE_WINDOWS_ERRORS = (5, 32)

OutputPredicate = Callable[[IO[bytes]], bool]
"""Tells whether an open file is an earlier output of the kind that is about to be written."""


def check_writable(
    parameter: str,
    location: PathLike,
    inputs: Iterable[PathLike] = (),
    is_own_output: OutputPredicate | None = None,
) -> None:
    """Raise `InputError` if the file `location` cannot be written, or if writing it would destroy data.

    An existing file is accepted only if it is empty or `is_own_output` returns true for it, and never
    if it is one of `inputs`. Callers check before a long computation, so that its result is not lost.
    `parameter` is the name of the argument that gave `location`. The permission to write is tested
    only for a local path.
    """
    resolved = resolve_location(location)
    input_paths = {os.path.realpath(resolve_location(path)) for path in inputs}
    if os.path.realpath(resolved) in input_paths:
        reason = "it is also an input. Give a different path."
    elif is_http(resolved):
        reason = "HTTP URLs are read-only. Give a local path or an object store URL."
    else:
        try:
            reason = _find_conflict(resolved, is_own_output)
            if not reason and is_local(resolved):
                existing_parent = _find_existing_parent(Path(resolved))
                tempfile.TemporaryFile(dir=existing_parent).close()
        except OSError as error:
            reason = f"{error.strerror or error}. Give a path in a readable and writable directory."
    if reason:
        raise InputError(redact_url(f"`{parameter}` cannot write {resolved}: {reason}"))


def _find_existing_parent(path: Path) -> Path:
    """Return the nearest existing ancestor, or else the root, since a Windows drive may not exist."""
    return next((parent for parent in path.parents if parent.exists()), Path(path.anchor))


def list_names(parameter: str, directory: str) -> list[str]:
    """Return the names in the resolved output `directory`, or none if it is not a directory yet."""
    if is_http(directory):
        return []
    filesystem, path = get_filesystem(directory)
    filesystem.invalidate_cache(path)
    try:
        entries = filesystem.ls(path, detail=False)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        message = f"`{parameter}` cannot list {directory}: {error.strerror or error}."
        raise InputError(redact_url(f"{message} Give a readable and writable directory.")) from None
    return [entry.rstrip("/").rpartition("/")[2] for entry in entries]


def list_npz_arrays(file: IO[bytes]) -> set[str]:
    """Return the names of the arrays in an open `.npz` file, or none if it has another format."""
    try:
        with zipfile.ZipFile(file) as archive:
            return {name.removesuffix(".npy") for name in archive.namelist()}
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return set()


def _find_conflict(location: str, is_own_output: OutputPredicate | None) -> str:
    """Return why the existing content of `location` must not be replaced, or "" if it may be."""
    filesystem, path = get_filesystem(location)
    filesystem.invalidate_cache(path)
    try:
        info = filesystem.info(path)
    except FileNotFoundError:
        is_broken_link = is_local(location) and Path(location).is_symlink()
        return "it is a broken symbolic link. Remove it, or give a different path." if is_broken_link else ""
    if info["type"] == "directory":
        return "it is a directory. Give the path of a file."
    if info["type"] == "file" and info["size"] == 0:
        return ""
    if info["type"] == "file" and is_own_output:
        with open_file(location) as file:
            if is_own_output(file):
                return ""
    return (
        "the file exists, and is not an unchanged earlier output of the same kind. "
        "Move or delete it, or give a different path."
    )


def atomic_write(location: str) -> AbstractContextManager[IO[bytes]]:
    """Open a binary file that replaces `location` when the `with` block ends without an error.

    `location` must be resolved. Missing parent directories are created.
    """
    if is_local(location):
        return _write_and_rename(location)
    return _upload_and_commit(location)


@contextmanager
def _write_and_rename(location: str) -> Iterator[IO[bytes]]:
    """Write a temporary file in the directory of `location`, then rename it."""
    temporary_path = Path(f"{location}.{uuid.uuid4().hex}.partial")
    temporary_path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with temporary_path.open("wb") as file:
            yield file
        replace_file(temporary_path, location)
    finally:
        with suppress(PermissionError):  # The first error is the one to report.
            temporary_path.unlink(missing_ok=True)


def replace_file(source: Path, target: str) -> None:
    """Rename the closed file `source` to `target`. On Windows, wait while another process has either open."""
    for delay_seconds in (*_RENAME_DELAYS_SECONDS, None):
        try:
            source.replace(target)
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _OPEN_FILE_WINDOWS_ERRORS:
                raise
            if delay_seconds is None:
                message = "Cannot replace the file; close any program that has it open"
                raise PermissionError(error.errno, message, target) from error
            time.sleep(delay_seconds)
        else:
            return


@contextmanager
def _upload_and_commit(location: str) -> Iterator[IO[bytes]]:
    """Upload a file that becomes visible only when it is committed, and abort the upload on an error."""
    filesystem, path = get_filesystem(location)
    upload = filesystem.open(path, "wb", autocommit=False)
    try:
        # The file is closed first, because closing a discarded file would start another upload.
        with upload:
            yield upload
        upload.commit()
    except BaseException:
        with suppress(Exception):  # The first error is the one to report.
            upload.discard()
        raise
