"""A table whose rows come from two datasets, each with a source of its own."""

from __future__ import annotations

import posixpath
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from retinatex._core.arrays import intern_strings
from retinatex._core.types import IndexArray
from retinatex.datasets.lazy_arrays import call_lazily
from retinatex.datasets.sources import (
    ImageHandle,
    RowSelection,
    SampleSource,
    WindowArray,
    compute_image_digests,
    find_runs,
    number_digests,
)
from retinatex.datasets.table import COLUMN_NAMES, TEST, TRAIN, SampleTable
from retinatex.exceptions import InputError

# The columns that callers may replace in the combined table, and that the sources read.
_SYNCHRONIZED_COLUMNS = ("window", "digest", "error_message")


@dataclass(frozen=True, eq=False)
class CombinedSource(SampleSource):
    """The rows of several hashed tables."""

    tables: tuple[SampleTable, ...]
    """The rows of each dataset, with their original paths, in the order of the combined table."""
    table_indices: IndexArray
    """Each row's index in `tables`."""

    @property
    def root(self) -> str | None:  # type: ignore[override]
        """The first location that workers must be able to read. Hashing has checked them all."""
        return next((table.source.root for table in self.tables if table.source.root), None)

    def take(self, rows: RowSelection) -> Self:
        table_indices = self.table_indices[rows]
        selected_rows = np.arange(*rows.indices(len(self.table_indices))) if isinstance(rows, slice) else rows
        table_rows = self._get_table_rows()[selected_rows]
        tables = (table.take(table_rows[table_indices == index]) for index, table in enumerate(self.tables))
        return type(self)(tuple(tables), table_indices)

    def _get_table_rows(self) -> IndexArray:
        """Return each row's index within its own table. It is cached, because every task takes rows."""
        if "_table_rows" not in self.__dict__:
            table_rows = np.zeros(len(self.table_indices), np.int64)
            for index, table in enumerate(self.tables):
                table_rows[self.table_indices == index] = np.arange(len(table))
            self.__dict__["_table_rows"] = table_rows
        return self.__dict__["_table_rows"]

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        tables = map(SampleTable.concat, zip(*(part.tables for part in parts), strict=True))
        return cls(tuple(tables), np.concatenate([part.table_indices for part in parts]))

    def _generate_tables(self, samples: SampleTable) -> Iterator[tuple[IndexArray, SampleTable]]:
        """Yield each dataset's rows in `samples`, and its table with their current columns."""
        for index, table in enumerate(self.tables):
            rows = np.flatnonzero(self.table_indices == index)
            columns: dict[str, Any] = {name: getattr(samples, name)[rows] for name in _SYNCHRONIZED_COLUMNS}
            yield rows, replace(table, **columns)

    def generate_handles(self, samples: SampleTable) -> Generator[ImageHandle, None, None]:
        tables = [table for _, table in self._generate_tables(samples)]
        for run in find_runs(self.table_indices):
            table = tables[self.table_indices[run.start]].take(self._get_table_rows()[run.start : run.stop])
            with closing(table.source.generate_handles(table)) as handles:
                for handle in handles:
                    handle.rows = run[handle.rows.start : handle.rows.stop]
                    yield handle

    def get_image_ids(self, samples: SampleTable) -> IndexArray:
        image_digests = samples.digest.copy()
        if samples.is_tiled:
            for rows, table in self._generate_tables(samples):
                if len(rows):
                    image_ids = table.get_image_ids()
                    image_digests[rows] = compute_image_digests(table.digest, image_ids)[image_ids]
        return number_digests(image_digests)

    def get_display_paths(self, samples: SampleTable) -> list[str]:
        return samples.path.tolist()

    def get_read_windows(self, samples: SampleTable) -> WindowArray:
        windows = samples.window.copy()
        for rows, table in self._generate_tables(samples):
            windows[rows] = table.source.get_read_windows(table)
        return windows

    def get_image_headers(self, samples: SampleTable) -> NDArray[np.int32]:
        headers = samples.image_header.copy()
        for rows, table in self._generate_tables(samples):
            headers[rows] = table.source.get_image_headers(table)
        return headers

    def select_whole_images(self, samples: SampleTable, image_rows: IndexArray) -> SampleTable:
        images = super().select_whole_images(samples, image_rows)
        assert isinstance(images.source, CombinedSource)
        tables, digests = [], images.digest.copy()
        for rows, table in self._generate_tables(samples):
            used_images, table_image_rows = np.unique(image_rows[rows], return_inverse=True)
            tables.append(table.source.select_whole_images(table, table_image_rows))
            digests[used_images] = tables[-1].digest
        return replace(images, digest=digests, source=replace(images.source, tables=tuple(tables)))

    def detach_pixels(self, samples: SampleTable) -> tuple[Self, Any]:
        # A table without rows would otherwise send all the pixels of its dataset.
        detached = [
            table.detach_pixels() if len(table) else (table.attach_pixels(None), None)
            for _, table in self._generate_tables(samples)
        ]
        tables, pixels = zip(*detached, strict=True)
        # A task computes a Dask argument, but not the items of a plain list.
        return replace(self, tables=tables), call_lazily(_collect_pixels, *pixels)

    def attach_pixels(self, pixels: Any) -> Self:
        pairs = zip(self.tables, pixels or [None] * len(self.tables), strict=True)
        return replace(self, tables=tuple(table.attach_pixels(images) for table, images in pairs))

    def compute_pixels(self, samples: SampleTable) -> Self:
        tables = (
            table.compute_pixels() if len(table) else table for _, table in self._generate_tables(samples)
        )
        return replace(self, tables=tuple(tables))


def _collect_pixels(*pixels: object) -> list[object]:
    return list(pixels)


def combine_datasets(train: SampleTable, test: SampleTable) -> SampleTable:
    """Join two hashed tables into one whose only predefined split trains on `train` and tests on `test`.

    Each path starts with the name of its dataset, or with "train" or "test" if the names are equal.
    Groups with one name in both tables are one group. The tables' own predefined splits are dropped.
    """
    _check_compatible(train, test)
    tables = (train, test)
    has_distinct_names = train.name and test.name and train.name != test.name
    prefixes = (train.name, test.name) if has_distinct_names else ("train", "test")
    renamed = list(map(_prefix_paths, tables, prefixes))
    table_indices = np.repeat([0, 1], [len(train), len(test)])
    # The sources need neither the metadata of a table nor its unreadable files.
    source_tables = tuple(
        replace(table, predefined_splits={}, extra_columns={}, ignored_files=(), unreadable=None)
        for table in tables
    )
    unreadable = [table.unreadable for table in renamed if table.unreadable]
    return SampleTable(
        **_concat_columns(renamed),
        source=CombinedSource(source_tables, table_indices),
        name=" + ".join(prefixes),
        options=train.options,
        predefined_splits={None: np.array([TRAIN, TEST], np.int8)[table_indices]},
        extra_columns={
            name: np.concatenate([column, test.extra_columns[name]], dtype=object)
            for name, column in train.extra_columns.items()
            if name in test.extra_columns
        },
        notes=tuple(dict.fromkeys(train.notes + test.notes)),
        warnings=tuple(dict.fromkeys(train.warnings + test.warnings)),
        applies_masks=train.applies_masks or test.applies_masks,
        channel_count=train.channel_count,
        ignored_files=renamed[0].ignored_files + renamed[1].ignored_files,
        read_config=train.read_config,
        is_outex_suite=train.is_outex_suite and test.is_outex_suite,
        unreadable=_concat_unreadable(unreadable) if unreadable else None,
    )


def _check_compatible(train: SampleTable, test: SampleTable) -> None:
    if train.options.tile != test.options.tile:
        raise InputError(
            f"The training images have `tile={train.options.tile}`, and those of `test` have "
            f"`tile={test.options.tile}`; open both with the same `tile`."
        )
    if train.channel_count != test.channel_count:
        train_bands, test_bands = (table.channel_count or "no" for table in (train, test))
        raise InputError(
            f"`channels` selects {train_bands} bands of the training images, and {test_bands} bands of "
            "`test`; select the same bands of both."
        )


def _prefix_paths(samples: SampleTable, prefix: str) -> SampleTable:
    def add_prefix(path: str) -> str:
        # Unlike a plain join, this keeps the prefix of an absolute path, which both tables may list.
        return posixpath.join(prefix, path.lstrip("/"))

    return replace(
        samples,
        path=intern_strings(map(add_prefix, samples.path)),
        ignored_files=tuple((add_prefix(path), reason) for path, reason in samples.ignored_files),
        unreadable=_prefix_paths(samples.unreadable, prefix) if samples.unreadable else None,
    )


def _concat_columns(tables: Sequence[SampleTable]) -> dict[str, Any]:
    return {name: np.concatenate([getattr(table, name) for table in tables]) for name in COLUMN_NAMES}


def _concat_unreadable(tables: Sequence[SampleTable]) -> SampleTable:
    """Join tables of unreadable files. Their pixels are never read, so they get the default source."""
    columns = _concat_columns(tables)
    return SampleTable.from_paths(columns.pop("path"), **columns)
