"""Attachment of mask files to the rows of a sample table."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from retinatex._core.text import format_truncated_list
from retinatex.datasets.directories import drop_samples
from retinatex.datasets.listing import add_files, create_empty_listing, scan_directory
from retinatex.datasets.mask_pairing import MaskFiles, find_mask_files, is_mask_directory
from retinatex.datasets.names import is_image_directory
from retinatex.datasets.table import SampleTable
from retinatex.exceptions import InputError
from retinatex.io.paths import get_parent_location

# If fewer images of a class have masks, leaving out the others would change the task.
_MIN_MASKED_SHARE = 0.5


def attach_masks(samples: SampleTable, masks: MaskFiles, paths: Iterable[str], *, apply: bool) -> SampleTable:
    """Set the `mask_path` of each row, whose path in the listing of `masks` is in `paths`."""
    masks_of: dict[str, list[str]] = defaultdict(list)
    for mask, images in masks.images_of.items():
        for image in images:
            masks_of[image].append(mask)
    if not masks_of:
        return samples
    row_masks = [_select_region_masks(masks_of.get(path, [])) for path in paths]
    conflicts = [mask for candidates in row_masks if len(candidates) > 1 for mask in candidates]
    if apply and conflicts:
        raise InputError(
            f"`masks=True` needs one mask per image, but some have several: "
            f"{format_truncated_list(conflicts)}. Merge them, choose in the mask column of a manifest, or "
            "omit `masks`."
        )
    mask_path = np.fromiter((candidates[0] if candidates else "" for candidates in row_masks), object)
    return replace(samples, mask_path=mask_path)


def _select_region_masks(paths: list[str]) -> list[str]:
    """Prefer the files that are called masks to other annotations of the same image."""
    return sorted([path for path in paths if "mask" in path.lower()] or paths)


def describe_mask_files(masks: MaskFiles) -> dict[str, str]:
    """Return the reason why each mask is not a sample."""
    return {
        path: f"it is the mask of {images[0]}" if images else "it is a mask that matches no single image"
        for path, images in masks.images_of.items()
    }


def apply_masks(samples: SampleTable, name: str, *, require_labels: bool) -> SampleTable:
    """Turn on the attached masks for `masks=True`, and deal with the images that have none."""
    is_unmasked = samples.mask_path == ""
    if is_unmasked.all():
        raise InputError(
            f"`masks=True`, but no image of {name} has a mask file. Save the mask of NAME.jpg as "
            "NAME_mask.png or masks/NAME.png, or list it in the mask column of a manifest."
        )
    samples = replace(samples, applies_masks=True)
    if not is_unmasked.any():
        return samples
    unmasked_paths = format_truncated_list(samples.path[is_unmasked])
    if not require_labels:
        warning = f"Images without a mask file are described whole: {unmasked_paths}."
        return replace(samples, warnings=(*samples.warnings, warning))

    labels, label_ids = np.unique(samples.label, return_inverse=True)
    masked_shares = np.bincount(label_ids, ~is_unmasked) / np.bincount(label_ids)
    if masked_shares.min() < _MIN_MASKED_SHARE:
        raise InputError(
            f"`masks=True`, but only {masked_shares.min():.0%} of the images of the class "
            f"{labels[masked_shares.argmin()]!r} have a mask file, so masking would reveal the class. "
            "Omit `masks` to describe whole images, or add the missing masks."
        )
    warning = f"Images without a mask file are left out: {unmasked_paths}."
    return drop_samples(samples, is_unmasked, "it has no mask file", warning)


def find_masks_of_files(locations: list[str], *, search_neighbors: bool) -> MaskFiles:
    """Find the masks among local files, and with `search_neighbors` among the files around them."""
    listing = create_empty_listing("/")
    if search_neighbors:
        directories = set(map(get_parent_location, locations))
        for directory in directories.union(*map(_find_mask_directories, directories)):
            add_files(listing, posixpath.join(directory, ""), scan_directory(directory)[2])
    return find_mask_files(sorted({*locations, *listing.images}), listing.fetch_image)


def _find_mask_directories(directory: str) -> list[str]:
    """Return the existing directories like DIRECTORY/masks, and like masks/CLASS for images/CLASS."""
    searches = [(directory, "")]
    parent, remainder = directory, ""
    while parent != get_parent_location(parent):
        parent, name = get_parent_location(parent), posixpath.basename(parent)
        if is_image_directory(name):
            searches.append((parent, remainder))
            break
        remainder = posixpath.join(name, remainder)
    candidates = (
        posixpath.join(parent, name, remainder).rstrip("/")
        for parent, remainder in searches
        for name in scan_directory(parent)[0]
        if is_mask_directory(name)
    )
    return list(filter(posixpath.isdir, candidates))
