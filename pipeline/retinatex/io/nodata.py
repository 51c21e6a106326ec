"""Declared no-data values: GDAL's tag, and the attributes of Zarr arrays and of the CF conventions."""

import base64
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from retinatex._core.types import BoolArray, Pixels
from retinatex.exceptions import BadImageError

_NODATA_ATTRIBUTES = ("_FillValue", "missing_value", "nodata", "nodatavals", "_nodata")
# Writers print the extreme float32 values with as few as six digits.
_PRINTED_EXTREME_TOLERANCE = 1e-5


def get_nodata_values(attributes: Mapping[Any, Any]) -> list[float]:
    """Return the no-data values that the attributes of an array declare.

    >>> get_nodata_values({"_FillValue": -9999, "missing_value": [0, "1"], "units": "K"})
    [-9999.0, 0.0, 1.0]
    """
    values = []
    for name in _NODATA_ATTRIBUTES:
        for value in np.ravel(np.array(attributes.get(name), object)):
            if value is not None:
                values.append(parse_nodata_value(value, name))
    return values


def parse_nodata_value(value: Any, name: str) -> float:
    """Convert the value of the attribute or tag `name` to a number."""
    try:
        # GDAL has written decimal commas.
        return float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        pass
    try:
        # xarray encodes a floating-point `_FillValue` in base 64 in Zarr format 3.
        return struct.unpack("<d", base64.b64decode(value, validate=True))[0]
    except (TypeError, ValueError, struct.error):
        raise BadImageError(f"its no-data value, {name}={value!r}, is not a number") from None


def find_nodata(pixels: Pixels, nodata_values: Sequence[float]) -> BoolArray:
    """Return where `pixels` equals any of `nodata_values`, in the precision of its dtype."""
    is_nodata = np.zeros(pixels.shape, bool)
    for value in nodata_values:
        if pixels.dtype.kind != "f":
            is_nodata |= pixels == value
            continue
        limit = float(np.finfo(pixels.dtype).max)
        if abs(abs(value) - limit) <= limit * _PRINTED_EXTREME_TOLERANCE:
            is_nodata |= pixels == (limit if value > 0 else -limit)
        with np.errstate(over="ignore"):
            is_nodata |= pixels == pixels.dtype.type(value)
    return is_nodata


def find_nodata_pixels(pixels: Pixels, nodata_values: Sequence[float], is_colour: bool) -> BoolArray:
    """Return the (y, x) positions at which any band of (y, x[, band]) `pixels` has no data.

    In 8-bit colour every level is a real one, so pure red is valid if the no-data value is 0. There, all
    channels must have the value, as in GDAL's dataset mask.
    """
    is_nodata = find_nodata(pixels, nodata_values)
    if pixels.ndim == 2:
        return is_nodata
    combine = np.logical_and if is_colour and pixels.dtype == np.uint8 else np.logical_or
    return combine.reduce(is_nodata, axis=2)
