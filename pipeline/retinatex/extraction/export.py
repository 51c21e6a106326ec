"""Export of features to one CSV or NPZ file. Rows are streamed from the store one chunk at a time."""

import csv
import io
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import IO

import numpy as np

from retinatex._core.text import redact_url
from retinatex._core.types import BoolArray, FloatArray, IndexArray, PathLike, StringArray
from retinatex.datasets import SampleTable
from retinatex.exceptions import InputError
from retinatex.io.csv import write_csv
from retinatex.io.npz import write_array, write_array_blocks
from retinatex.io.output import atomic_write, check_writable, list_npz_arrays
from retinatex.io.paths import resolve_location
from retinatex.recipes import Recipe
from retinatex.store import FeatureSet

_SampleColumns = dict[str, StringArray | IndexArray]

_SAMPLE_COLUMN_NAMES = ["path", "label", "group", "y", "x"]
_MAX_HEADER_BYTES = 2**16  # the rest of a longer header is not inspected


def check_export_path(location: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Raise `InputError` unless `location` has a supported suffix, and holds nothing or an earlier export."""
    is_csv = check_export_format(os.fspath(location)) == ".csv"
    check_writable("export", location, inputs, _is_csv_export if is_csv else _is_npz_export)


def check_export_format(location: str) -> str:
    """Return the suffix of `location` in lower case, or raise `InputError` if it is not supported."""
    suffix = PurePosixPath(location).suffix.lower()
    if suffix not in (".csv", ".npz"):
        raise InputError(f"`export={redact_url(location)!r}` must end in .csv or .npz.")
    return suffix


def export_features(
    location: str, samples: SampleTable, usable: BoolArray, feature_sets: Mapping[Recipe, FeatureSet]
) -> None:
    """Write one row for each sample where `usable` is true, with the features of all recipes."""
    check_export_path(location)  # A file may have been created there during the extraction.
    suffix = check_export_format(location)
    columns: list[StringArray | IndexArray] = [
        samples.path,
        samples.label,
        samples.group,
        *samples.window[:, :2].T,
    ]
    sample_columns: _SampleColumns = {
        name: column[usable] for name, column in zip(_SAMPLE_COLUMN_NAMES, columns, strict=True)
    }
    feature_names = [f"{recipe.name}:{name}" for recipe in feature_sets for name in recipe.feature_names]
    blocks = _read_feature_blocks(list(feature_sets.values()), usable)
    with atomic_write(resolve_location(location)) as file:
        if suffix == ".csv":
            _export_csv(file, sample_columns, feature_names, blocks)
        else:
            _export_npz(file, sample_columns, feature_names, blocks)


def _is_csv_export(file: IO[bytes]) -> bool:
    """Whether the header has the sample columns and then only features, which are named RECIPE:FEATURE."""
    content = file.read(_MAX_HEADER_BYTES)
    first_line, newline, _ = content.partition(b"\n")
    try:
        header = next(csv.reader([first_line.decode(errors="replace")]))
    except csv.Error:
        return False
    if not newline:
        header = header[:-1]  # The last name is truncated.
    sample_names, feature_names = header[: len(_SAMPLE_COLUMN_NAMES)], header[len(_SAMPLE_COLUMN_NAMES) :]
    has_only_features = bool(feature_names) and all(":" in name for name in feature_names)
    return sample_names == _SAMPLE_COLUMN_NAMES and has_only_features


def _is_npz_export(file: IO[bytes]) -> bool:
    return list_npz_arrays(file) == {*_SAMPLE_COLUMN_NAMES, "feature", "features"}


def _read_feature_blocks(feature_sets: Sequence[FeatureSet], usable: BoolArray) -> Iterator[FloatArray]:
    """Yield the usable rows of each chunk, with the columns of all feature sets concatenated."""
    matrices = [feature_set.open_features() for feature_set in feature_sets]
    for chunk_index in feature_sets[0].chunk_indices:
        rows = feature_sets[0].get_chunk_slice(chunk_index)
        block = np.hstack([np.asarray(matrix[rows]) for matrix in matrices])
        yield block[usable[rows]]


def _export_csv(
    file: IO[bytes], sample_columns: _SampleColumns, feature_names: list[str], blocks: Iterable[FloatArray]
) -> None:
    text_file = io.TextIOWrapper(file, "utf-8", "surrogateescape", newline="")
    write_csv(text_file, [*sample_columns, *feature_names], _generate_csv_rows(sample_columns, blocks))
    text_file.detach()  # flushes, and leaves `file` open for the caller


def _generate_csv_rows(
    sample_columns: _SampleColumns, blocks: Iterable[FloatArray]
) -> Iterator[list[object]]:
    sample_rows = zip(*(column.tolist() for column in sample_columns.values()), strict=True)
    for block in blocks:
        for features in block:
            # Nine significant digits round-trip every float32.
            values = [float(f"{value:.9g}") if value else 0 for value in features.tolist()]
            yield [*next(sample_rows), *values]


def _export_npz(
    file: IO[bytes], sample_columns: _SampleColumns, feature_names: list[str], blocks: Iterable[FloatArray]
) -> None:
    shape = (len(sample_columns["path"]), len(feature_names))
    with zipfile.ZipFile(file, "w") as archive:
        for name, column in sample_columns.items():
            write_array(archive, name, column.astype(str) if column.dtype == object else column)
        write_array(archive, "feature", np.array(feature_names))
        write_array_blocks(archive, "features", shape, np.dtype("<f4"), blocks)
