"""Random access to the members of zip and tar archives. No file is ever created under a member's name.

The client parses a zip's central directory once, and each sample carries its `ArchiveMember`, so a
worker seeks directly to the data. An archive that does not allow this is first repacked as an
uncompressed zip.
"""

import lzma
import os
import posixpath
import re
import shutil
import stat
import struct
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterable
from typing import IO, NamedTuple

from retinatex._core.text import redact_url
from retinatex.exceptions import BadImageError, InputError, MissingChunkError
from retinatex.io import limits
from retinatex.io.archive_entries import (
    ArchiveEntry,
    get_member_path,
    get_unix_mode,
    open_zip,
    read_tar_entries,
    read_zip_entries,
)
from retinatex.io.files import compute_stream_digest
from retinatex.io.output import atomic_write
from retinatex.io.paths import download_file, is_http, is_local, open_file
from retinatex.io.readahead import ReadaheadFile

ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)

# What zipfile, tarfile and their decompressors raise for invalid data.
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    NotImplementedError,
)
# The fixed part of a zip member's local header ends with the lengths of its name and its extra field.
_LOCAL_HEADER = struct.Struct("<26xHH")
# The usual total of those two lengths is below this, so one request gets the header and the data.
_EXPECTED_NAME_BYTES = 96
# The compression methods that `read_member` decodes.
_SUPPORTED_COMPRESSIONS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
# A longer chain of symbolic links is treated as a cycle.
_MAX_LINK_DEPTH = 8


class ArchiveMember(NamedTuple):
    """The position and checksum of one member of a zip file. The default is a member that does not exist."""

    header_offset: int = -1
    compressed_size: int = 0
    size: int = 0
    crc: int = 0
    compression: int = zipfile.ZIP_STORED


def read_member(archive: IO[bytes], member: ArchiveMember) -> bytes:
    """Read `member` from an open zip file, without parsing the central directory.

    Raises `FileNotFoundError` if the member does not exist, and `BadImageError` if it is too large or
    fails its checksum.
    """
    if member.header_offset < 0:
        raise FileNotFoundError
    if member.size > limits.MAX_FILE_BYTES:
        raise BadImageError(f"too large to read from an archive ({member.size:,} bytes); unpack it first")
    try:
        data = _read_member_data(archive, member)
    except (struct.error, zlib.error):
        data = None
    if data is None or len(data) != member.size or zlib.crc32(data) != member.crc:
        raise BadImageError("fails its checksum: the archive is damaged, or has changed since it was listed")
    return data


def _read_member_data(archive: IO[bytes], member: ArchiveMember) -> bytes:
    """Read and decompress the data of `member`, without verifying it."""
    data_bytes = min(member.compressed_size, limits.MAX_FILE_BYTES)
    archive.seek(member.header_offset)
    if isinstance(archive, ReadaheadFile):
        archive.prefetch(_LOCAL_HEADER.size + _EXPECTED_NAME_BYTES + data_bytes)
    name_length, extra_length = _LOCAL_HEADER.unpack(archive.read(_LOCAL_HEADER.size))
    archive.seek(name_length + extra_length, os.SEEK_CUR)
    data = archive.read(data_bytes)
    if member.compression != zipfile.ZIP_DEFLATED:
        return data
    # Negative wbits select a raw deflate stream. One extra byte of output reveals an understated size.
    decompressor = zlib.decompressobj(-zlib.MAX_WBITS)
    return decompressor.decompress(data, member.size + 1)


def index_archive(location: str, repack_directory: str) -> tuple[str, dict[str, ArchiveMember]]:
    """Return the location of a zip file that workers can seek in, and its members by path.

    That is `location` itself if possible, and otherwise a copy in `repack_directory`. Raises
    `InputError` if the archive is damaged, encrypted or unsafe.
    """
    try:
        return _index_or_repack(location, repack_directory)
    except InputError as error:
        reason = str(error)
    except (*_CORRUPTION_ERRORS, UnicodeError) as error:
        reason = f"it is damaged or truncated ({error})"
    # Some messages of tarfile span several lines.
    message = " ".join(f"Cannot read the archive {location}: {reason}.".split())
    raise InputError(redact_url(message))


def _index_or_repack(location: str, repack_directory: str) -> tuple[str, dict[str, ArchiveMember]]:
    """Index a zip file in place if `read_member` can read it, and otherwise index a repacked copy."""
    path = location.partition("?")[0] if is_http(location) else location
    is_zip = path.lower().endswith(".zip")
    # Many HTTP servers do not support range requests.
    if is_zip and not is_http(location):
        with open_file(location) as file:
            members = _index_zip(file)
        if members is not None:
            return location, members
    with open_file(location) if is_local(location) else tempfile.TemporaryFile() as file:
        if not is_local(location):
            # Repacking reads the archive twice.
            download_file(location, file)
        try:
            repacked_location = _repack_archive(file, repack_directory, is_zip=is_zip)
            with open_file(repacked_location) as repacked_file:
                return repacked_location, _index_zip(repacked_file) or {}
        except FileNotFoundError:
            message = f"The repacked copy of {location} was deleted from {repack_directory}."
            raise MissingChunkError(redact_url(message)) from None


def _index_zip(file: IO[bytes]) -> dict[str, ArchiveMember] | None:
    """Return the members of a zip file by path, or None if any has an unsupported compression method."""
    infos = open_zip(file).infolist()
    if any(info.compress_type not in _SUPPORTED_COMPRESSIONS for info in infos):
        return None

    members: dict[str, ArchiveMember] = {}
    link_targets: dict[str, str] = {}
    # Of two members with one name the later one counts, as when unpacking. Popping frees each ZipInfo.
    while infos:
        info = infos.pop()
        path = get_member_path(info)
        is_directory = info.is_dir() or info.filename.endswith("\\")
        if is_directory or path in members:
            continue
        member = ArchiveMember(
            info.header_offset, info.compress_size, info.file_size, info.CRC, info.compress_type
        )
        members[path] = member
        if stat.S_ISLNK(get_unix_mode(info)):
            relative_target = read_member(file, member).decode()
            link_targets[path] = posixpath.normpath(posixpath.join(posixpath.dirname(path), relative_target))
    if link_targets:
        members.update(_resolve_links(link_targets, members))
    return members


def _resolve_links(
    link_targets: dict[str, str], members: dict[str, ArchiveMember]
) -> dict[str, ArchiveMember]:
    """Map each symbolic link to its target's member. A dangling or cyclic link maps to a missing member."""
    directories = {posixpath.dirname(path) for path in members}
    resolved = {}
    for path, target in link_targets.items():
        for _ in range(_MAX_LINK_DEPTH):
            target = link_targets.get(target, target)
        if target in directories:
            raise InputError(f"{path} is a link to a directory; unpack the archive and give its directory")
        if target in members and target not in link_targets:
            resolved[path] = members[target]
        else:
            resolved[path] = ArchiveMember()
    return resolved


def _repack_archive(file: IO[bytes], repack_directory: str, *, is_zip: bool) -> str:
    """Return the location of an uncompressed zip copy of `file`, writing it unless a valid one exists."""
    file.seek(0)
    digest = compute_stream_digest(file).decode()
    location = f"{repack_directory}/{digest}.zip"
    if not is_valid_zip(location):
        file.seek(0)
        entries = read_zip_entries(file) if is_zip else read_tar_entries(file)
        _write_zip(location, entries)
    return location


def _write_zip(location: str, entries: Iterable[ArchiveEntry]) -> None:
    """Write `entries` as an uncompressed zip file that `is_valid_zip` accepts."""
    with atomic_write(location) as file, zipfile.ZipFile(file, "w") as archive:
        for info, content in entries:
            # A tar may contain a name twice, for which zipfile would warn.
            archive.NameToInfo.pop(info.filename, None)
            with archive.open(info, "w") as member_file:
                shutil.copyfileobj(content, member_file)
        archive.comment = _encode_member_count(archive)


def is_valid_zip(location: str) -> bool:
    """Return whether a repacked archive exists, lists all its members, and passes every checksum."""
    try:
        with open_file(location) as file, zipfile.ZipFile(file) as archive:
            return archive.comment == _encode_member_count(archive) and archive.testzip() is None
    except (*_CORRUPTION_ERRORS, OSError, ValueError, RuntimeError):
        return False


def _encode_member_count(archive: zipfile.ZipFile) -> bytes:
    """Return the comment of a repacked archive, which reveals members lost from its central directory."""
    return str(len(archive.filelist)).encode()
