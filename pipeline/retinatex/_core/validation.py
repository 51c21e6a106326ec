"""Conversion of options and TOML tables to typed structures."""

import re
import reprlib
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
import numpy as np

from retinatex.exceptions import InputError

T = TypeVar("T")

_VALIDATION_MESSAGE = re.compile(r"(?P<reason>.*?)(?: - at (?:`key` in )?`\$\.?(?P<path>.*)`)?", re.DOTALL)


def convert_table(table: Any, struct_type: type[T], subject: str = "") -> T:
    """Convert `table` to `struct_type`, or raise an error that names the invalid key and its value.

    `subject` starts the message, and says where the table came from.

    >>> class Options(msgspec.Struct):
    ...     folds: int
    >>> convert_table({"folds": "5"}, Options)
    Traceback (most recent call last):
    retinatex.exceptions.InputError: `folds='5'` is invalid: expected int, got str.
    """
    try:
        return msgspec.convert(table, struct_type)
    except msgspec.ValidationError as error:
        message = _format_validation_error(error, table, struct_type)
        raise InputError(f"{subject}: {message}" if subject else message) from None


def convert_to_builtins(value: Any, parameter: str) -> Any:
    """Convert NumPy scalars and arrays, ranges and pandas columns in `value` to numbers and lists."""

    def convert_array(item: Any) -> Any:
        array = np.asarray(item)
        if array.dtype == object:
            raise InputError(f"`{parameter}={item!r}` is invalid: expected a number, a string or a list.")
        return array.tolist()

    return msgspec.to_builtins(value, enc_hook=convert_array)


def _format_validation_error(error: msgspec.ValidationError, table: Any, struct_type: type) -> str:
    match = _VALIDATION_MESSAGE.fullmatch(str(error))
    assert match is not None
    reason, path = match["reason"].rstrip("."), match["path"]
    if reason.startswith("Expected"):
        reason = reason.replace("Expected", "expected", 1).replace("`", "")
    if not path:
        if "unknown field" in reason and hasattr(struct_type, "__struct_fields__"):
            reason += f"; expected one of {', '.join(struct_type.__struct_fields__)}"
        return f"{reason}."
    if isinstance(table, Mapping) and (key := re.split(r"[.\[]", path)[0]) in table:
        position = "" if key == path else f" at {path}"
        return f"`{key}={reprlib.repr(table[key])}` is invalid{position}: {reason}."
    return f"{reason}, at {path}."
