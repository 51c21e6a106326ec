"""The image array of a Zarr store, and what OME-Zarr, xarray and CF metadata say about it."""

import itertools
import math
from typing import Any, NamedTuple

import zarr
from zarr.storage import FsspecStore

from retinatex.exceptions import BadImageError
from retinatex.io.nodata import get_nodata_values
from retinatex.io.paths import get_filesystem, is_http, is_s3

# OME-Zarr before version 0.3 has no `axes`, and always these five.
_DEFAULT_OME_AXES = ("t", "c", "z", "y", "x")
_NAME_BY_OME_AXIS_TYPE = {"channel": "c", "time": "t"}
_RGB_DISPLAY_COLOURS = ["FF0000", "00FF00", "0000FF"]
_XARRAY_DIMENSIONS = "_ARRAY_DIMENSIONS"
_METADATA_FILES = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")


class ZarrImage(NamedTuple):
    """An image array and its metadata.

    `has_stains` means that the channels are displayed in other colours than red, green and blue.
    `is_nested` means that the array is one series of a bioformats2raw store.
    """

    array: zarr.Array
    dimension_names: tuple[str, ...] | None
    nodata_values: list[float]
    has_stains: bool = False
    is_nested: bool = False


def find_zarr_image(location: str) -> ZarrImage:
    """Return the array itself, the full resolution of an OME-Zarr pyramid, or a group's only image."""
    node = zarr.open(_create_store(location), mode="r")
    if isinstance(node, zarr.Array):
        if node.ndim < 2:
            raise BadImageError(f"it is a Zarr array of shape {node.shape}, and an image needs two axes")
        return ZarrImage(node, get_dimension_names(node), _get_nodata_values(node, is_variable=False))

    attributes = _get_ome_attributes(node)
    if attributes.get("multiscales"):
        return _find_ome_image(node)
    if "bioformats2raw.layout" in attributes and "plate" not in attributes:
        series = node["0"]
        if "1" in node or not isinstance(series, zarr.Group):
            raise BadImageError("it is an OME-Zarr store of several images; give the directory of one")
        return _find_ome_image(series)._replace(is_nested=True)

    arrays = {name: array for name, array in node.arrays() if array.ndim >= 2}
    if len(arrays) != 1:
        raise BadImageError(f"it is a Zarr group of {len(arrays)} images; give the directory of one array")
    (array,) = arrays.values()
    return ZarrImage(array, get_dimension_names(array), _get_nodata_values(array, is_variable=True))


def _create_store(location: str) -> FsspecStore | str:
    """Return what `zarr.open` takes. From a URL, it would create a filesystem with fsspec's defaults."""
    if not is_http(location) and not is_s3(location):
        return location
    filesystem, path = get_filesystem(location, asynchronous=True)
    return FsspecStore(filesystem, read_only=True, path=path)


def get_dimension_names(array: zarr.Array) -> tuple[str, ...] | None:
    """Return the names in the metadata of Zarr format 3, or in xarray's attribute in format 2."""
    names: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get(_XARRAY_DIMENSIONS)
    return tuple(map(str, names)) if names else None


def list_zarr_keys(array: zarr.Array) -> list[str]:
    """List every key, relative to the store, that can affect the pixels. Some may not exist."""
    parts = array.path.split("/") if array.path else []
    prefixes = ["".join(f"{part}/" for part in parts[:depth]) for depth in range(len(parts) + 1)]
    keys = [prefix + name for prefix in prefixes for name in _METADATA_FILES]
    lengths = zip(array.shape, array.shards or array.chunks, strict=True)
    grid = itertools.product(*(range(math.ceil(length / step)) for length, step in lengths))
    return keys + [prefixes[-1] + array.metadata.encode_chunk_key(index) for index in grid]


def _get_ome_attributes(group: zarr.Group) -> Any:
    """Return unvalidated JSON. OME-Zarr 0.5 nests its attributes under "ome"."""
    return group.attrs.get("ome", group.attrs)


def _find_ome_image(group: zarr.Group) -> ZarrImage:
    attributes = _get_ome_attributes(group)
    multiscale = attributes["multiscales"][0]
    path = multiscale["datasets"][0]["path"]
    array = group[path]
    if not isinstance(array, zarr.Array):
        raise ValueError(f"the pyramid level {path!r} is not an array")

    axes = multiscale.get("axes") or get_dimension_names(array) or _DEFAULT_OME_AXES
    names = tuple(
        axis if isinstance(axis, str) else _NAME_BY_OME_AXIS_TYPE.get(axis.get("type"), axis["name"])
        for axis in axes
    )
    display_channels = attributes.get("omero", {}).get("channels", [])
    colours = [str(channel["color"]).upper() for channel in display_channels if "color" in channel]
    return ZarrImage(
        array,
        names if len(names) == array.ndim else None,
        get_nodata_values(array.attrs),
        has_stains=bool(colours) and colours != _RGB_DISPLAY_COLOURS,
    )


def _get_nodata_values(array: zarr.Array, *, is_variable: bool) -> list[float]:
    """Return the values that the attributes declare, and the fill value if it cannot be a real level."""
    values = get_nodata_values(array.attrs)
    fill_value: Any = array.metadata.fill_value
    if fill_value is None or array.dtype.kind not in "iuf":
        return values
    # In format 2, xarray stores `_FillValue` as the fill value. Otherwise 0 is only Zarr's default, and
    # any 8-bit value is a background colour.
    is_xarray_fill = is_variable and array.metadata.zarr_format == 2 and _XARRAY_DIMENSIONS in array.attrs
    if is_xarray_fill or (fill_value != 0 and array.dtype.itemsize > 1):
        values.append(float(fill_value))
    return values
