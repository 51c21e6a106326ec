"""Operations on locations. A location is a local path or an fsspec URL."""

import os
import posixpath
import re
import shutil
from pathlib import Path
from typing import IO, Any, cast
from urllib.parse import quote

import fsspec
from fsspec import AbstractFileSystem
from fsspec.spec import AbstractBufferedFile

from retinatex._core.text import redact_url
from retinatex._core.types import PathLike
from retinatex.exceptions import InputError
from retinatex.io.readahead import ReadaheadFile

# The start of a POSIX root, a UNC path, a Windows drive or a URL.
_ABSOLUTE_PREFIX = re.compile(r"/|\\\\|[A-Za-z]:[/\\]|\w+://")
_DRIVE = re.compile(r"[A-Za-z]:")
_DRIVE_ROOT = re.compile(r"[A-Za-z]:[/\\]")
# file:///C:/data is the path C:/data.
_FILE_SCHEME = re.compile(r"^file://(/(?=[A-Za-z]:[/\\]))?")
# fsspec's syntax for a path inside an archive, such as zip://a.png::s3://bucket/a.zip.
_ARCHIVE_CHAIN = re.compile(r"\w+://[^?]*?::(\w+://.*)")
# One request covers the header and the tags of a typical TIFF page.
_MIN_REQUEST_BYTES = 4096
_COPY_BLOCK_BYTES = 8 * 2**20
# Packages whose network errors do not all derive from OSError.
_NETWORK_MODULES = ("aiohttp", "botocore", "aiobotocore", "fsspec", "s3fs")


def is_local(location: str) -> bool:
    """Return whether `location` is a path rather than a URL. A drive letter is not a protocol."""
    return "://" not in location or _DRIVE_ROOT.match(location) is not None


def is_absolute(location: str) -> bool:
    """Return whether `location` is a URL, or an absolute path on POSIX or on Windows."""
    return _ABSOLUTE_PREFIX.match(location) is not None


def remove_file_scheme(location: str) -> str:
    """Convert a file:// URL to a path, and return any other location unchanged."""
    return _FILE_SCHEME.sub("", location)


def is_http(location: str) -> bool:
    """Return whether `location` is an HTTP or HTTPS URL."""
    return location.startswith(("http://", "https://"))


def is_s3(location: str) -> bool:
    """Return whether `location` is an S3 URL."""
    return location.startswith(("s3://", "s3a://"))


def resolve_location(location: PathLike) -> str:
    """Return an absolute path or a URL, so that the location is the same on every worker.

    Raises `InputError` if no installed filesystem handles the URL's protocol.
    """
    text = remove_file_scheme(os.fspath(location))
    if is_local(text):
        # Path.expanduser raises for a file name such as "~a.png".
        expanded = os.path.expanduser(text)  # noqa: PTH111
        return Path(expanded).absolute().as_posix()
    _check_protocol(text)
    return text.rstrip("/")


def _check_protocol(url: str) -> None:
    """Raise `InputError` unless fsspec can load the filesystem for `url`."""
    if chain := _ARCHIVE_CHAIN.match(url):
        message = f"Cannot open {url} (a path inside another URL is not supported); give {chain[1]} itself."
        raise InputError(redact_url(message))
    protocol_chain = url.partition("://")[0]
    protocol = protocol_chain.rpartition("::")[2]
    try:
        fsspec.get_filesystem_class(protocol)
    except (ImportError, ValueError) as error:
        reason = "install retinatex with its s3 extra" if url.startswith("s3") else str(error)
        raise InputError(redact_url(f"Cannot open {url} ({reason}).")) from None


def get_filesystem(location: str, **options: Any) -> tuple[AbstractFileSystem, str]:
    """Return the filesystem of `location`, created with `options`, and the path within it.

    All remote access starts here, so that `io.http` and `io.s3` configure it. Unlike `fsspec.url_to_fs`,
    this does not parse "::" in a local file name or an IPv6 address as a protocol chain.
    """
    if is_local(location):
        return fsspec.filesystem("file"), location
    # aiohttp and s3fs are slow to import.
    if is_http(location):
        from retinatex.io.http import RetryingHTTPFileSystem

        return RetryingHTTPFileSystem(**options), location
    if is_s3(location):
        from retinatex.io.s3 import RetryingS3FileSystem

        options = RetryingS3FileSystem._get_kwargs_from_urls(location) | options
        return RetryingS3FileSystem(**options), RetryingS3FileSystem._strip_protocol(location)
    return fsspec.url_to_fs(location, **options)


def get_parent_location(location: str) -> str:
    """Return the directory of a resolved location, without the query of an HTTP URL.

    >>> get_parent_location("https://host/data/a.csv?key=a/b"), get_parent_location("C:/a.csv")
    ('https://host/data', 'C:/')
    """
    parent = posixpath.dirname(location.partition("?")[0] if is_http(location) else location)
    # "C:" would be the current directory of that drive.
    return f"{parent}/" if _DRIVE.fullmatch(parent) else parent


def join_location(directory: str, path: str) -> str:
    """Join `path` to `directory`, unless it is an absolute path or a URL.

    >>> join_location("https://host/data", "linen/a b.png")
    'https://host/data/linen/a%20b.png'
    >>> join_location("/data", "s3://bucket/a.png")
    's3://bucket/a.png'
    """
    if is_absolute(path):
        return path
    if is_http(directory):
        path = quote(path)
    # Only a root ends with a slash. On Windows, "//a.png" would name a server.
    return f"{directory.removesuffix('/')}/{path}"


def open_file(location: str, min_request_bytes: int = _MIN_REQUEST_BYTES) -> IO[bytes]:
    """Open `location` for binary reading, ignoring any metadata that fsspec has cached for it.

    A remote file downloads little more than is read from it, but at least `min_request_bytes` at a time.
    """
    filesystem, path = get_filesystem(location)
    filesystem.invalidate_cache(path)
    if is_local(location):
        return filesystem.open(path)
    file = filesystem.open(path, cache_type="none")
    if not isinstance(file, AbstractBufferedFile) or not file.size:
        return file
    return cast(IO[bytes], ReadaheadFile(file, file.size, min_request_bytes))


def download_file(location: str, file: IO[bytes]) -> None:
    """Copy the content of `location` to the empty, seekable `file`."""
    filesystem, path = get_filesystem(location)
    if is_http(location):
        filesystem.download(path, file)
        return
    with open_file(location) as source:
        shutil.copyfileobj(source, file, _COPY_BLOCK_BYTES)


def get_suffix(path: str) -> str:
    """Return the lower-case text after the last dot of `path`, or "" if it has no dot.

    >>> get_suffix("linen/a.TIF")
    'tif'
    """
    _, dot, suffix = path.rpartition(".")
    return suffix.lower() if dot else ""


def is_io_error(error: Exception) -> bool:
    """Return whether `error` comes from the operating system or from a network library."""
    return isinstance(error, OSError) or type(error).__module__.startswith(_NETWORK_MODULES)
