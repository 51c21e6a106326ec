"""Formatting of user-supplied text for messages, tables and reports."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from retinatex._core.types import StringArray

_MAX_LISTED_NAMES = 5

# A password may contain slashes, as the keys of object stores do. Digits after a colon are a port.
_URL_CREDENTIALS = re.compile(r"(?<=\w://)(?:[^/\s]*|[^/\s:\[]*:(?!\d*/|:)[^\s@]*)@")
_URL_QUERY = re.compile(r"(\w://[^\s?]*)\?[^\s'\"`]*")


def redact_url(text: str) -> str:
    """Remove the user name, password and query from each URL in `text`.

    >>> redact_url("at https://me:secret@host/a.zip?token=1 now")
    'at https://host/a.zip now'
    """
    return _URL_QUERY.sub(r"\1", _URL_CREDENTIALS.sub("", text))


def escape_control_characters(text: object) -> str:
    r"""Escape the characters that a terminal would interpret, or that would reorder a line.

    >>> print(escape_control_characters("red\x1b[31m é"))
    red\x1b[31m é
    """
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in str(text)
    )


def format_truncated_list(names: Sequence[str] | StringArray) -> str:
    """Join the first few names, and count the rest.

    >>> format_truncated_list("abcdefg")
    'a, b, c, d, e and 2 more'
    """
    first_names = ", ".join(names[:_MAX_LISTED_NAMES])
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return f"{first_names} and {omitted_count:,} more" if omitted_count > 0 else first_names
