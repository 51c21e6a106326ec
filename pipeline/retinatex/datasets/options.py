"""The options that decide how images become samples."""

import re
from typing import Literal

import msgspec
import numpy as np

from retinatex.exceptions import InputError

# Tile windows are stored as int32.
_MAX_INTEGER = 2**31 - 1


class DatasetOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How images become samples.

    Attributes
    ----------
    label_from, group_from
        Regular expressions that are searched in each path. The first capture group, or else the
        whole match, is the sample's label or group.
    page
        The page of a multi-page file, counted from 0.
    tile
        The side of the square tiles that each image is cut into, in pixels.
    stride
        The step between tiles, in pixels. The default is `tile`.
    path_column, label_column
        The manifest columns that hold the paths and the labels, where the header is ambiguous.
    masks
        Whether to describe only the pixels inside the mask file of each image.
    channels
        The bands of a multi-band image to describe, counted from 0, or "all".
    """

    label_from: str | None = None
    group_from: str | None = None
    page: int | None = None
    tile: int | None = None
    stride: int | None = None
    path_column: str | None = None
    label_column: str | None = None
    masks: bool = False
    channels: Literal["all"] | tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        _validate_pattern("label_from", self.label_from)
        _validate_pattern("group_from", self.group_from)
        _validate_integer("page", self.page, minimum=0)
        _validate_integer("tile", self.tile, minimum=1)
        _validate_integer("stride", self.stride, minimum=1)
        if self.stride is not None and self.tile is None:
            raise InputError(f"`stride={self.stride}` is the step between tiles, so it requires `tile`.")


def _validate_pattern(parameter: str, pattern: str | None) -> None:
    if pattern is None:
        return
    try:
        re.compile(pattern)
    except re.error as error:
        raise InputError(f"`{parameter}={pattern!r}` is not a regular expression: {error}.") from None


def _validate_integer(parameter: str, value: object, minimum: int) -> None:
    if value is None:
        return
    if not isinstance(value, int | np.integer) or not minimum <= value <= _MAX_INTEGER:
        raise InputError(f"`{parameter}={value!r}` must be an integer from {minimum} to {_MAX_INTEGER:,}.")
