"""The entry points that convert any supported input to sample tables."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from retinatex._core.text import format_truncated_list, redact_url
from retinatex.datasets.directories import drop_samples, drop_unlabeled_samples
from retinatex.datasets.discovery import discover_samples
from retinatex.datasets.file_source import FileSource, SingleFileSource
from retinatex.datasets.in_memory import convert_to_samples
from retinatex.datasets.mask_attachment import apply_masks, attach_masks, find_masks_of_files
from retinatex.datasets.mask_pairing import MaskFiles
from retinatex.datasets.options import DatasetOptions
from retinatex.datasets.table import SampleTable
from retinatex.exceptions import InputError
from retinatex.io.archives import ARCHIVE_SUFFIX
from retinatex.io.formats import IMAGE_SUFFIXES, is_zarr_path
from retinatex.io.paths import get_filesystem, get_parent_location, get_suffix, is_local, resolve_location

_DEFAULT_OPTIONS = DatasetOptions()


def load_samples(
    images: object,
    options: DatasetOptions = _DEFAULT_OPTIONS,
    *,
    labels: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    require_labels: bool,
    repack_directory: str,
    drop_unlabeled: bool = False,
) -> SampleTable:
    """Convert `images` to an unhashed sample table, without reading or computing any pixels.

    Parameters
    ----------
    images
        The path or URL of a directory, Outex suite, manifest, archive or image; an iterable of image
        files or of arrays; or a NumPy, Dask or xarray array of shape (sample, y, x[, channel]).
    options
        How images become samples.
    labels, groups
        One value per image. They do not apply to a path.
    require_labels
        Whether a path must give every sample a label. Files outside the class directories are dropped.
    repack_directory
        Where to write a copy of an archive that workers cannot seek in.
    drop_unlabeled
        Read as with `require_labels`, but accept a path without classes: its images get the name of
        their directory as their label.
    """
    if isinstance(images, str | os.PathLike):
        for parameter, value in ("labels", labels), ("groups", groups):
            if value is not None:
                raise InputError(
                    f"`labels` and `groups` do not apply to a path, but `{parameter}` was given with "
                    f"{redact_url(os.fspath(images))!r}; use a manifest, `label_from` or `group_from`."
                )
        return discover_samples(
            os.fspath(images),
            options,
            require_labels=require_labels or drop_unlabeled,
            repack_directory=repack_directory,
            allow_no_classes=drop_unlabeled and not require_labels,
        )
    samples = convert_to_samples(images, options, labels, groups)
    if (require_labels or drop_unlabeled) and samples.source.root is not None:
        return drop_unlabeled_samples(samples)
    return samples


def is_archive(images: object) -> bool:
    """Return whether `images` is the location of an archive, which `load_samples` may have to repack."""
    if not isinstance(images, str | os.PathLike):
        return False
    filesystem, path = get_filesystem(resolve_location(images))
    return ARCHIVE_SUFFIX.search(redact_url(os.fspath(images))) is not None and filesystem.isfile(path)


def load_prediction_samples(
    images: object, options: DatasetOptions, repack_directory: str
) -> list[SampleTable]:
    """Convert `images` to unhashed sample tables that have every image, in the order given.

    `images` is one location, an iterable of files, directories, archives and URLs, or any in-memory
    input of `load_samples`. A manifest inside a directory does not restrict its images.
    """
    if isinstance(images, Iterator):
        images = list(images)
    locations = _get_locations(images)
    if not locations:
        return [convert_to_samples(images, options)]

    # Local files that are named individually are paired with their masks together, after they are merged.
    file_options = msgspec.structs.replace(options, masks=False)
    tables = []
    for location in locations:
        samples = discover_samples(
            location,
            file_options if _is_local_image_file(location) else options,
            require_labels=False,
            repack_directory=repack_directory,
            list_all_images=True,
        )
        tables.append(replace(samples, name=redact_url(location), options=options))
    files = [str(table.source.root) for table in tables if _get_local_file_directory(table)]
    masks = find_masks_of_files(files, search_neighbors=options.masks)

    merged_tables: list[SampleTable] = []
    for directory, run in groupby(tables, _get_local_file_directory):
        if directory:
            merged_tables.append(_merge_single_files(directory, list(run), masks))
        else:
            merged_tables.extend(run)
    if not any(map(len, merged_tables)):
        raise InputError(f"{format_truncated_list(locations)}: these files are masks; give their images.")
    return [table for table in merged_tables if len(table)]


def _is_local_image_file(location: str) -> bool:
    location = resolve_location(location)
    return is_local(location) and get_suffix(location) in IMAGE_SUFFIXES and Path(location).is_file()


def _get_locations(images: object) -> list[str]:
    """Return the paths or URLs that `images` consists of, or an empty list if it holds anything else."""
    if hasattr(images, "tolist") and getattr(images, "ndim", None) == 1:  # a NumPy or pandas column
        images = images.tolist()
    items = images if isinstance(images, list | tuple) else [images]
    locations = [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]
    return locations if len(locations) == len(items) else []


def _get_local_file_directory(samples: SampleTable) -> str | None:
    """Return the directory of a table that is a single local image file, or None for any other table."""
    source = samples.source
    if isinstance(source, SingleFileSource) and is_local(source.root) and not is_zarr_path(samples.path[0]):
        return get_parent_location(source.root)
    return None


def _merge_single_files(directory: str, tables: list[SampleTable], masks: MaskFiles) -> SampleTable:
    """Merge tables of one file each, so that files that were named individually share tasks."""
    options = tables[0].options
    locations = np.array([table.source.root for table in tables], object)
    samples = SampleTable.from_paths(
        [table.name for table in tables],
        source=FileSource.from_locations(directory, locations),
        name="",
        options=options,
    )
    samples = attach_masks(samples, masks, locations, apply=options.masks)
    is_mask = np.array([location in masks.images_of for location in locations])
    if is_mask.any():
        warning = f"Mask files are not samples: {format_truncated_list(samples.path[is_mask])}."
        samples = drop_samples(samples, is_mask, "it is a mask", warning)
    if options.masks and len(samples):
        return apply_masks(samples, directory, require_labels=False)
    return samples
