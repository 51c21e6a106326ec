"""Conversion of arrays, iterables of images or files, and xarray objects to a sample table."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from retinatex._core.arrays import intern_strings
from retinatex._core.text import format_truncated_list, redact_url
from retinatex._core.types import PathLike, StringArray
from retinatex.datasets.array_source import ArraySource
from retinatex.datasets.file_source import FileSource
from retinatex.datasets.image_arrays import BandLayout, collect_items, validate_images
from retinatex.datasets.lazy_arrays import is_dask_array, is_instance
from retinatex.datasets.options import DatasetOptions
from retinatex.datasets.patterns import apply_path_patterns
from retinatex.datasets.sources import WindowArray
from retinatex.datasets.subsets import SUBSET_NAMES, add_predefined_split
from retinatex.datasets.table import SampleTable
from retinatex.datasets.tiling import generate_tiles
from retinatex.exceptions import BadImageError, InputError
from retinatex.io.channels import Channels
from retinatex.io.formats import IMAGE_SUFFIXES, is_zarr_path
from retinatex.io.paths import get_suffix, resolve_location

if TYPE_CHECKING:
    from retinatex.datasets.sources import ImageArray


@dataclass
class ImageCollection:
    """Images or image files, with the columns that an xarray object has along its sample axis."""

    items: ImageArray
    name: str = "images"
    paths: ArrayLike | None = None
    labels: ArrayLike | None = None
    groups: ArrayLike | None = None
    windows: WindowArray | None = None
    """If the items are tiles, where each was cut from."""
    subsets: dict[str | None, ArrayLike] = field(default_factory=dict)
    """Each sample's subset name, by the name of the predefined split."""
    extra_columns: dict[str, NDArray[Any]] = field(default_factory=dict)
    bands: BandLayout = field(default_factory=BandLayout)
    channels: Channels = None
    """The value of `channels` that describes every band of a Dataset from `open_images`."""
    mask_paths: ArrayLike | None = None
    applies_masks: bool = False
    is_outex_suite: bool = False


def convert_to_samples(
    images: object,
    options: DatasetOptions,
    labels: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> SampleTable:
    """Convert anything but a single path to a sample table. No Dask array is computed.

    A Dataset from `open_images` gives its files again, for as long as its pixels are unchanged.
    """
    collection = _create_collection(images, options)
    image_count = len(collection.items)
    if not image_count:
        raise InputError("`images` is empty: there are no images.")
    columns: dict[str, Any] = {
        "label": _convert_string_column(
            collection.labels if labels is None else labels, "labels", image_count
        ),
        "group": _convert_string_column(
            collection.groups if groups is None else groups, "groups", image_count
        ),
        "extra_columns": collection.extra_columns,
    }

    samples = _trace_files(collection.items)
    if samples is not None:
        samples = replace(samples, predefined_splits={}, notes=(), warnings=(), **columns)
        samples = _apply_file_options(samples, options, collection.bands)
    elif _is_file_list(collection.items):
        samples = _create_file_table(collection.items, options, columns)
    else:
        samples = _create_array_table(collection, options, columns)

    if options.page not in (None, samples.options.page):
        raise InputError(
            f"`page={options.page}` applies only when files are opened; from an array, select the page by "
            "indexing."
        )
    if options.masks and not samples.applies_masks and not _has_masked_arrays(collection.items):
        raise InputError(
            "`masks=True` applies the mask files of a directory, archive or manifest, and `images` has none; "
            "pass its path, or NumPy masked arrays."
        )
    samples = _add_predefined_splits(samples, collection.subsets)
    samples = apply_path_patterns(samples, options)
    return _apply_tile_options(samples, options)


def _create_collection(images: Any, options: DatasetOptions) -> ImageCollection:
    if is_instance(images, "xarray", "Dataset") or is_instance(images, "xarray", "DataArray"):
        from retinatex.datasets.xarray_input import unpack_xarray

        return unpack_xarray(images)
    if isinstance(images, Mapping) and "image" in images:
        return _create_collection(images["image"], options)
    if is_instance(images, "pandas", "DataFrame"):
        images = _select_image_column(images, options.path_column)
    elif isinstance(images, np.ndarray) and images.shape[1:] == (1,) and images.dtype.kind in "OU":
        # scikit-learn's ColumnTransformer passes one column as a matrix.
        images = images[:, 0]
    items, is_spectral = collect_items(images)
    return ImageCollection(items, bands=BandLayout(is_spectral))


def _select_image_column(frame: Any, path_column: str | None) -> object:
    """Return the column of a DataFrame that holds the files or images."""
    if path_column in frame.columns:
        return frame[path_column]
    if path_column is None and frame.shape[1] == 1:
        return frame.iloc[:, 0]
    raise InputError(
        f"`images` is a DataFrame with the columns {format_truncated_list(list(map(str, frame.columns)))}; "
        "pass only the column that holds the image files."
    )


def _has_masked_arrays(items: ImageArray) -> bool:
    is_list = isinstance(items, np.ndarray) and items.dtype == object
    # The `_meta` of a Dask array has the type of its chunks.
    arrays = (getattr(item, "_meta", item) for item in (items if is_list else [items]))
    return any(isinstance(array, np.ma.MaskedArray) for array in arrays)


def _apply_file_options(samples: SampleTable, options: DatasetOptions, bands: BandLayout) -> SampleTable:
    """Apply `channels` and `masks` to the files of a Dataset that was opened with other values."""
    current = samples.options
    channels = options.channels
    if channels is None or (channels == "all" and current.channels is not None):
        channels = current.channels
    elif bands.file_indices is not None and not set(channels) <= set(bands.file_indices):
        raise InputError(
            f"`channels={channels}` needs other bands than {bands.file_indices}, which `images` has."
        )
    applies_masks = samples.applies_masks or (options.masks and bool((samples.mask_path != "").any()))
    if (channels, applies_masks) == (current.channels, samples.applies_masks):
        return samples
    return replace(
        _reset_hashes(samples),
        options=msgspec.structs.replace(current, channels=channels, masks=current.masks or options.masks),
        applies_masks=applies_masks,
        channel_count=samples.channel_count if channels == current.channels else None,
    )


def _reset_hashes(samples: SampleTable) -> SampleTable:
    return replace(samples, digest=np.zeros_like(samples.digest), sample_id=np.zeros_like(samples.sample_id))


def _trace_files(items: ImageArray) -> SampleTable | None:
    if not is_dask_array(items):
        return None
    from retinatex.datasets.provenance import trace_samples

    return trace_samples(items)


def _is_file_list(items: ImageArray) -> bool:
    return isinstance(items, np.ndarray) and all(isinstance(item, str | os.PathLike) for item in items)


def _create_file_table(
    files: Iterable[PathLike], options: DatasetOptions, columns: dict[str, Any]
) -> SampleTable:
    paths, locations = [], []
    for file in files:
        path, location = redact_url(os.fspath(file)), resolve_location(file)
        if get_suffix(path) not in IMAGE_SUFFIXES and not is_zarr_path(location):
            raise InputError(
                f"{path} is not an image file; a list in `images` takes one image file per sample. "
                "Read a directory, manifest or archive with open_images."
            )
        paths.append(path)
        locations.append(location)
    source = FileSource.from_locations(resolve_location("."), intern_strings(locations))
    file_options = DatasetOptions(page=options.page, channels=options.channels)
    return SampleTable.from_paths(paths, source=source, options=file_options, **columns)


def _create_array_table(
    collection: ImageCollection, options: DatasetOptions, columns: dict[str, Any]
) -> SampleTable:
    channels = options.channels
    if collection.channels is not None and channels in (None, "all"):
        channels = collection.channels
    images = validate_images(collection.items, collection.bands, channels)
    image_count = len(images)
    if collection.paths is None:
        digit_count = len(str(image_count - 1))
        paths: Iterable[str] = (f"{index:0{digit_count}}" for index in range(image_count))
    else:
        paths = _convert_string_column(collection.paths, "path", image_count)
    source = ArraySource(images, np.arange(image_count), bands=collection.bands)
    tile = None
    if collection.windows is not None:
        # Each image is a tile already, so it is read whole.
        source = replace(source, windows=np.zeros_like(collection.windows))
        columns = columns | {"window": collection.windows}
        tile = int(collection.windows[:, 2].max(initial=1))
    return SampleTable.from_paths(
        paths,
        source=source,
        name=collection.name,
        options=DatasetOptions(tile=tile, channels=channels),
        # The masks of a Dataset are in its pixels already, so an array source never reads these files.
        mask_path=_convert_string_column(collection.mask_paths, "mask_path", image_count),
        applies_masks=collection.applies_masks,
        is_outex_suite=collection.is_outex_suite,
        **columns,
    )


def _convert_string_column(values: ArrayLike | None, parameter: str, image_count: int) -> StringArray:
    if values is None:
        return np.full(image_count, "", object)
    column = np.asarray(values, object)
    if column.shape != (image_count,):
        raise InputError(
            f"`{parameter}` has shape {column.shape}, but there are {image_count} images; "
            "give one value per image."
        )
    return intern_strings(map(_convert_to_string, column))


def _convert_to_string(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value)


def _add_predefined_splits(samples: SampleTable, subsets: dict[str | None, ArrayLike]) -> SampleTable:
    for split_name, values in subsets.items():
        names = _convert_string_column(values, "subset", len(samples))
        unknown_names = {name for name in set(names) if name and name.lower() not in SUBSET_NAMES}
        if unknown_names:
            raise InputError(f"The subset {min(unknown_names)!r} must be train, val or test.")
        standard_names = intern_strings(SUBSET_NAMES.get(name.lower(), "") for name in names)
        with_split = add_predefined_split(samples, standard_names, split_name)
        if split_name is None:
            samples = with_split
        else:
            # An Outex problem leaves out images by design, so it adds no warning.
            samples = replace(samples, predefined_splits=with_split.predefined_splits)
    return samples


def _apply_tile_options(samples: SampleTable, options: DatasetOptions) -> SampleTable:
    """Apply `tile` and `stride`. Arrays are tiled here, and files on the workers that open them."""
    current = samples.options
    if options.tile is None or (options.tile == current.tile and options.stride in (None, current.stride)):
        return samples
    if current.tile is not None:
        raise InputError(
            f"`tile={options.tile}` cannot be applied with this stride to images that are tiles of "
            f"{current.tile} pixels already; open them again with the new `tile` and `stride`."
        )
    tile_options = msgspec.structs.replace(current, tile=options.tile, stride=options.stride)
    samples = replace(_reset_hashes(samples), options=tile_options)
    if not samples.source.has_known_sizes:
        return samples
    samples = generate_tiles(samples)
    failed_rows = np.flatnonzero(samples.error_message != "")
    if len(failed_rows):
        path, reason = samples.path[failed_rows[0]], samples.error_message[failed_rows[0]]
        raise BadImageError(f"`tile={options.tile}` cannot be applied to image {path!r}: {reason}.")
    return samples
