"""Selection of the samples that have features, and the report of those that do not."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from retinatex._core.batch import TOO_FEW_VALID_PIXELS_STATUS
from retinatex._core.text import format_truncated_list
from retinatex._core.types import BoolArray
from retinatex.datasets import BLANK_TILE_STATUS, SampleTable
from retinatex.exceptions import InputError

BLANK_DESCRIPTIONS = {
    BLANK_TILE_STATUS: "tiles of one colour",
    TOO_FEW_VALID_PIXELS_STATUS: "samples with too few valid pixels",
}
"""The statuses of samples that show no texture. They are left out and counted, and are not errors."""


class SkippedImage(NamedTuple):
    """An image that cannot be used. `dataset` is empty if `path` includes it."""

    dataset: str
    path: str
    reason: str


class SampleSelection(NamedTuple):
    usable: BoolArray
    skipped: list[SkippedImage]
    warnings: list[str]
    notes: list[str]


class InvalidImagesError(InputError):
    """Some images cannot be used. The message lists them all."""

    @classmethod
    def from_skipped(cls, skipped: Sequence[SkippedImage], has_usable: bool = True) -> "InvalidImagesError":
        heading = f"{len(skipped):,} {'image' if len(skipped) == 1 else 'images'} cannot be used:"
        lines = [f"  {line}" for line in format_skipped_images(skipped)]
        remedy = (
            "Repair or remove them, or pass `skip_bad=True` to continue without them. "
            "The work on the other images is kept."
        )
        return cls("\n".join([heading, *lines, remedy if has_usable else "No usable image is left."]))


def check_skipped_images(skipped: Sequence[SkippedImage], skip_bad: bool) -> list[str]:
    """Raise an error that lists the skipped images or, with `skip_bad`, return a warning for each."""
    if skipped and not skip_bad:
        raise InvalidImagesError.from_skipped(skipped)
    return [f"Skipped {line}" for line in format_skipped_images(skipped)]


def format_skipped_images(skipped: Sequence[SkippedImage]) -> list[str]:
    """Format one line for each image. Images whose remedy is one option, such as `channels`, share a line."""
    paths_by_line: dict[SkippedImage, list[str]] = defaultdict(list)
    for image in skipped:
        names_an_option = "`" in image.reason
        paths_by_line[image._replace(path="") if names_an_option else image].append(image.path)
    return [
        ": ".join(filter(None, [dataset, format_truncated_list(paths), reason]))
        for (dataset, _, reason), paths in paths_by_line.items()
    ]


def select_usable_samples(samples: SampleTable, errors: Mapping[int, str]) -> SampleSelection:
    """Exclude the rows in `errors`. Blank samples are only counted; other rows are listed as skipped."""
    usable = np.ones(len(samples), bool)
    usable[list(errors)] = False
    image_errors = {row: reason for row, reason in errors.items() if reason not in BLANK_DESCRIPTIONS}
    blank_counts = Counter(reason for reason in errors.values() if reason in BLANK_DESCRIPTIONS)
    if blank_counts[BLANK_TILE_STATUS] == len(samples):
        raise InputError(
            f"Every tile of {samples.name} has a single colour with `tile={samples.options.tile}`; "
            "use a larger tile size."
        )
    if blank_counts.total() == len(samples):
        raise InputError(
            f"Every sample of {samples.name} is blank or has too few valid pixels; check its masks, "
            "transparency and no-data values."
        )
    notes = []
    for status, count in blank_counts.items():
        paths = [samples.path[row] for row in sorted(errors) if errors[row] == status]
        names = "" if samples.is_tiled else f": {format_truncated_list(paths)}"
        notes.append(f"{samples.name}: {count:,} {BLANK_DESCRIPTIONS[status]} are left out{names}.")

    all_labels = {*samples.label, *(samples.unreadable.label if samples.unreadable else ())}
    dropped_labels = sorted(all_labels - {"", *samples.label[usable]})
    warnings = [f"{samples.name}: {label} has no usable image, and is left out." for label in dropped_labels]
    return SampleSelection(usable, list_skipped_images(samples, image_errors), warnings, notes)


def list_skipped_images(samples: SampleTable, errors: Mapping[int, str]) -> list[SkippedImage]:
    """List the unreadable files, and the files that have a row in `errors`. Tiles are listed by file."""
    skipped = []
    if samples.unreadable:
        for path, reason in zip(samples.unreadable.path, samples.unreadable.error_message, strict=True):
            skipped.append(SkippedImage(samples.name, path, reason))

    rows_by_error: dict[tuple[str, str], list[int]] = defaultdict(list)
    for row, reason in sorted(errors.items()):
        rows_by_error[samples.path[row], reason].append(row)
    for (path, reason), rows in rows_by_error.items():
        if samples.is_tiled:
            y, x = samples.window[rows[0], :2]
            others = f", and {len(rows) - 1:,} more" if len(rows) > 1 else ""
            reason += f" (tile at y={y}, x={x}{others})"
        skipped.append(SkippedImage(samples.name, path, reason))
    return skipped
