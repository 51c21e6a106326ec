"""Conversion of manifests to a sample table."""

import numpy as np

from retinatex._core.arrays import intern_strings
from retinatex._core.text import format_truncated_list
from retinatex._core.types import StringArray
from retinatex.datasets.discovery_config import DiscoveryConfig
from retinatex.datasets.file_source import FileSource
from retinatex.datasets.manifest_columns import (
    create_row_error,
    is_boolean_column,
    read_groups,
    read_labels,
    read_splits,
)
from retinatex.datasets.manifest_groups import group_by_subject
from retinatex.datasets.manifest_headers import STANDARD_COLUMNS, find_mask_columns
from retinatex.datasets.manifest_paths import ImageSearch, get_display_path, read_locations, resolve_images
from retinatex.datasets.manifest_tables import Table
from retinatex.datasets.subsets import add_predefined_splits, find_subset
from retinatex.datasets.table import SampleTable
from retinatex.exceptions import InputError


def parse_manifests(tables: list[Table], search: ImageSearch, config: DiscoveryConfig) -> SampleTable:
    """Create the table, sorted by path, of one manifest or of one manifest per subset.

    A manifest's name is its path relative to the root of `search`.
    """
    parts = [_read_columns(table, search, config) for table in tables]
    if len(tables) == 1:
        columns = parts[0]
        splits, warnings = read_splits(tables[0], config.options)
    else:
        columns = _concatenate_columns(parts)
        subsets = (find_subset(table.name) for table in tables for _ in table.line_numbers)
        splits, warnings = {"": intern_strings(subsets)}, []

    paths = np.fromiter(map(get_display_path, columns["path"]), object)
    order = np.argsort(paths, kind="stable")
    paths = paths[order]
    extra_columns = {column: intern_strings(values)[order] for column, values in columns.items()}
    locations = extra_columns.pop("path")
    mask_locations = extra_columns.pop("mask", np.full(len(paths), "", object))
    mask_paths = np.fromiter(map(get_display_path, mask_locations), object)
    table_columns = {column: extra_columns.pop(column) for column in ("label", "group") if column in columns}
    applies_masks = any(mask_paths) and any("mask" in table.columns for table in tables)
    if applies_masks and not all(mask_paths):
        unmasked_paths = format_truncated_list(paths[mask_paths == ""])
        warnings.append(f"Images whose mask cell is empty are described whole: {unmasked_paths}.")

    samples = SampleTable.from_paths(
        paths,
        source=FileSource.from_locations(
            search.root, _omit_equal(locations, paths), _omit_equal(mask_locations, mask_paths)
        ),
        mask_path=mask_paths,
        applies_masks=applies_masks,
        extra_columns=extra_columns,
        warnings=tuple(warnings),
        **table_columns,
    )
    if "group" not in columns and config.options.group_from is None:
        samples = group_by_subject(samples, require_labels=config.require_labels)
    return add_predefined_splits(samples, {name: subsets[order] for name, subsets in splits.items()})


def _omit_equal(locations: StringArray, paths: StringArray) -> StringArray:
    return np.where(locations == paths, "", locations)


def _concatenate_columns(parts: list[dict[str, list[str]]]) -> dict[str, list[str]]:
    names = dict.fromkeys(name for part in parts for name in part)
    return {
        name: [value for part in parts for value in part.get(name, [""] * len(part["path"]))]
        for name in names
    }


def _read_columns(table: Table, search: ImageSearch, config: DiscoveryConfig) -> dict[str, list[str]]:
    """Return the validated columns under their standard names, and the other columns as they are."""
    if not table.line_numbers:
        raise InputError(f"{table.name} lists no images; add a row for each below the header.")
    needs_labels = config.require_labels and config.options.label_from is None
    labels = read_labels(table, config.options, require_labels=needs_labels)
    if labels is None:
        if needs_labels and not config.allow_no_classes:
            raise _create_label_column_error(table)
        labels, needs_labels = [""] * len(table.line_numbers), False
    splits, _ = read_splits(table, config.options)
    subsets = next(iter(splits.values())).tolist() if len(splits) == 1 else [""] * len(labels)
    columns = {"path": resolve_images(table, search, labels, subsets), "label": labels}
    _check_labels(table, columns["path"], labels, needs_labels)

    if (groups := read_groups(table)) is not None:
        columns["group"] = groups
    for column in find_mask_columns(list(table.columns))[:1]:
        # A column of flags is a one-hot class or an attribute that happens to be called "mask".
        if not is_boolean_column(table.columns[column]):
            columns["mask"] = read_locations(table, column, search.root)
    if "label_image" in table.columns:
        columns["label_image"] = read_locations(table, "label_image", search.root)
    for column, values in table.columns.items():
        # In Python, a split's subsets become the coordinate "subset_NAME".
        if column not in (*STANDARD_COLUMNS, table.path_column) and not column.startswith("subset_"):
            columns[column] = values
    return columns


def _create_label_column_error(table: Table) -> InputError:
    columns = [column for column in table.columns if column != table.path_column]
    choice = f"name one of {format_truncated_list(columns)} with `label_column`" if columns else "add one"
    return InputError(f"{table.name} has no label column; {choice}, or use `label_from`.")


def _check_labels(table: Table, locations: list[str], labels: list[str], require_labels: bool) -> None:
    """Check that each file has one label."""
    label_of: dict[str, str] = {}
    for row, (location, label) in enumerate(zip(locations, labels, strict=True)):
        if require_labels and not label:
            message = f"{get_display_path(location)} has no label; give it one, or delete the row."
            raise create_row_error(table, row, message)
        first_label = label_of.setdefault(location, label)
        if first_label != label:
            message = f"{get_display_path(location)} is both {first_label} and {label}; keep one."
            raise create_row_error(table, row, message)
