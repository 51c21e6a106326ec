"""Reading of recipe and workflow files."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from retinatex.exceptions import InputError


@contextmanager
def open_toml(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the file's top-level table, and prefix `path` to each `InputError` raised inside the block."""
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"{path} cannot be read as TOML: {reason}.") from None
    try:
        yield table
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
