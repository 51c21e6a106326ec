"""The check that the client, the scheduler and the workers run the same code on the same Python."""

import hashlib
import sys
from pathlib import Path
from typing import NamedTuple

import retinatex

_DIGEST_LENGTH = 12  # hexadecimal digits: enough to tell builds apart, and short enough for a message


def _hash_package_source() -> str:
    """Hash the package's Python files. Line endings are normalized, because Git may convert them."""
    package_directory = Path(__file__).parents[1]
    paths = {path.relative_to(package_directory).as_posix(): path for path in package_directory.rglob("*.py")}
    digest = hashlib.sha256()
    for name in sorted(paths):
        # Hidden entries are left by editors and notebooks, and cannot be imported.
        if not any(part.startswith(".") for part in name.split("/")):
            digest.update(b"\0".join([name.encode(), paths[name].read_bytes().replace(b"\r\n", b"\n"), b""]))
    return digest.hexdigest()[:_DIGEST_LENGTH]


# Computed on import, so that a process that outlives an upgrade reports the code that it loaded.
SOURCE_DIGEST = _hash_package_source()


class CodeVersion(NamedTuple):
    """A field is None if a process does not have it."""

    python_hexversion: int | None
    release: str | None
    source_digest: str | None


# Another process reports each field through `pkgutil.resolve_name`, which is pickled by name. A function
# of our own would travel as bytecode, which crashes another version of Python.
VERSION_ATTRIBUTES = ("sys:hexversion", "retinatex:__version__", f"{__name__}:SOURCE_DIGEST")


def get_code_version() -> CodeVersion:
    return CodeVersion(sys.hexversion, retinatex.__version__, SOURCE_DIGEST)


def check_version(actual: CodeVersion, expected: CodeVersion) -> str:
    """Return an error message without its subject, or "" if the two are compatible."""
    actual_python, expected_python = _format_python_version(actual), _format_python_version(expected)
    if actual_python != expected_python:
        return (
            f"runs Python {actual_python}, but this is Python {expected_python}; "
            "use the same minor version on the client, the scheduler and the workers."
        )
    if actual.release != expected.release:
        installed = f"retinatex {actual.release}" if actual.release else "no retinatex"
        return (
            f"has {installed}, but this is {expected.release}; "
            f"install retinatex {expected.release} there and restart it."
        )
    if actual.source_digest != expected.source_digest:
        return (
            f"has retinatex {actual.release} with different code (source digest "
            f"{actual.source_digest or 'unknown'}, but this is {expected.source_digest}); "
            "install it from the same checkout there and restart it."
        )
    return ""


def _format_python_version(version: CodeVersion) -> str:
    major, minor, _, _ = (version.python_hexversion or 0).to_bytes(4, "big")
    return f"{major}.{minor}"
