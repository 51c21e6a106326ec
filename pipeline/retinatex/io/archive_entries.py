"""Sequential reading of untrusted zip and tar archives, with checks on member paths and unpacked size."""

import io
import os
import posixpath
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import IO, NamedTuple

from retinatex.exceptions import InputError
from retinatex.io import limits

# General-purpose flag bits of a zip member.
_ENCRYPTED_FLAG = 0x1
_UTF8_FLAG = 0x800
# A zip member's Unix mode is in the upper half of its external attributes.
_UNIX_MODE_SHIFT = 16

# A tar member counts as at least this size towards the unpacked size, which bounds the empty members.
_MIN_TAR_MEMBER_BYTES = 8192
# Member data is copied in small blocks, so only an oversized header causes a larger read.
_MAX_TAR_READ_BYTES = 16 * 2**20


class ArchiveEntry(NamedTuple):
    """A member to write to a zip file. `content` is readable until the next entry is requested."""

    info: zipfile.ZipInfo
    content: IO[bytes]


def open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    """Parse the central directory of a zip file. Raises `InputError` if it is encrypted or too large."""
    archive = zipfile.ZipFile(file)
    infos = archive.infolist()
    if any(info.flag_bits & _ENCRYPTED_FLAG for info in infos):
        raise InputError("it is encrypted with a password; unpack it and give its directory")
    unpacked_bytes = sum(info.file_size for info in infos)
    archive_bytes = file.seek(0, os.SEEK_END)
    _check_compression_ratio(unpacked_bytes, archive_bytes)
    return archive


def get_member_path(info: zipfile.ZipInfo) -> str:
    """Return a member's normalized relative path. Raises `InputError` if it is outside the archive."""
    name = info.filename
    if not info.flag_bits & _UTF8_FLAG and not name.isascii():
        # macOS and Info-ZIP write UTF-8 without setting the flag, and zipfile decodes that as CP437.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    path = posixpath.normpath(name.replace("\\", "/")).lstrip("/")
    if path.partition("/")[0] == "..":
        raise InputError(
            f"the member {name} points outside it; create the archive from inside the dataset's directory"
        )
    return path


def get_unix_mode(info: zipfile.ZipInfo) -> int:
    """Return a member's file type and permissions, as in `os.stat_result.st_mode`."""
    return info.external_attr >> _UNIX_MODE_SHIFT


def read_zip_entries(file: IO[bytes]) -> Iterator[ArchiveEntry]:
    """Yield the files and symbolic links of a zip file."""
    archive = open_zip(file)
    for info in archive.infolist():
        if info.is_dir():
            continue
        with archive.open(info) as content:
            yield _create_entry(get_member_path(info), info.file_size, get_unix_mode(info), content)


def read_tar_entries(file: IO[bytes]) -> Iterator[ArchiveEntry]:
    """Yield the files and links of a tar file, which may be compressed. Hard links become symbolic."""
    archive_bytes = file.seek(0, os.SEEK_END)
    file.seek(0)
    unpacked_bytes = 0
    with tarfile.open(fileobj=file, encoding="utf-8") as archive:
        stream = _CheckedTarStream(archive.fileobj)  # type: ignore[arg-type]
        archive.fileobj = stream  # type: ignore[assignment]
        while member := archive.next():
            # tarfile keeps every header, so memory would grow with the member count.
            archive.members.clear()  # type: ignore[attr-defined]
            # The ratio of the part read so far rejects many small members early. The declared size,
            # compared with the whole archive, rejects a large member before it is decompressed.
            _check_compression_ratio(unpacked_bytes, file.tell())
            unpacked_bytes += max(member.size, _MIN_TAR_MEMBER_BYTES)
            _check_compression_ratio(unpacked_bytes, archive_bytes)

            if member.issym() or member.islnk():
                yield _create_link_entry(member)
            elif content := archive.extractfile(member):
                with closing(content):
                    yield _create_entry(member.name, member.size, stat.S_IFREG, content)

        # tarfile treats an invalid header as the end of the archive, so the remainder must be checked.
        # Reading it also verifies the checksum of a compressed stream.
        remainder = stream.read(_MAX_TAR_READ_BYTES)
        if not remainder or remainder.strip(b"\0"):
            raise tarfile.ReadError("no end-of-archive marker")


def _create_link_entry(member: tarfile.TarInfo) -> ArchiveEntry:
    """Convert a tar link to a zip symbolic link, whose content is its relative target."""
    target = member.linkname
    if member.islnk():
        # The target of a hard link is relative to the root of the archive.
        depth = posixpath.normpath(member.name).count("/")
        target = "../" * depth + target
    return _create_entry(member.name, 0, stat.S_IFLNK, io.BytesIO(target.encode()))


def _create_entry(name: str, size: int, unix_mode: int, content: IO[bytes]) -> ArchiveEntry:
    """Create an uncompressed entry. zipfile uses `size` to decide whether it needs ZIP64."""
    info = zipfile.ZipInfo(name)
    info.file_size = size
    info.external_attr = unix_mode << _UNIX_MODE_SHIFT
    return ArchiveEntry(info, content)


def _check_compression_ratio(unpacked_bytes: int, archive_bytes: int) -> None:
    """Raise `InputError` for a likely decompression bomb."""
    if unpacked_bytes > limits.FREE_EXPANSION_BYTES + limits.MAX_EXPANSION * archive_bytes:
        raise InputError(
            f"it unpacks to more than {limits.MAX_EXPANSION} times its size; "
            "if you trust it, unpack it and give its directory"
        )


class _CheckedTarStream:
    """A decompressed tar stream that raises `tarfile.ReadError` for corrupt data and oversized headers."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.seek = stream.seek
        self.tell = stream.tell
        self.close = stream.close

    def seekable(self) -> bool:
        return True

    def read(self, size: int) -> bytes:
        if size > _MAX_TAR_READ_BYTES:
            raise tarfile.ReadError(f"a header of {size:,} bytes is too long")
        try:
            return self._stream.read(size)
        except OSError as error:
            # gzip and bz2 report corrupt data as an OSError without an errno. I/O errors have one.
            if error.errno is None:
                raise tarfile.ReadError(error) from None
            raise
