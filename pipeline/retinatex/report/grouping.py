"""Grouping of results by the columns of their rows, for tables and figures.

These are plain functions, not pandas: importing pandas takes about 0.3 s, a tenth of a short run.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from retinatex.report.formatting import NOISE_AXES, GroupKey, format_axis_value

if TYPE_CHECKING:
    from retinatex.experiments.results import TrialResult

# Columns that select the data, as opposed to the method.
DATA_COLUMNS = ("data", "dataset", "suite", "problem")
# Columns that identify a trial, whether or not they are sweep axes.
IDENTITY_COLUMNS = ("dataset", "problem", "recipe", "classifier", "train_per_class", "snr_db")

# On these noise axes, a lower value is a stronger degradation.
_DESCENDING_AXES = ("snr_db", "jpeg_quality")


def list_axes(results: Iterable[TrialResult]) -> list[str]:
    """Return the sweep axes of all results, in order of first appearance."""
    return list(dict.fromkeys(axis for result in results for axis in result.axes))


def list_averaged_axes(result: TrialResult) -> tuple[str, ...]:
    """Return the axes over which `result` is a mean."""
    return tuple(axis for axis, value in result.axes.items() if value == "mean")


def find_varying_columns(results: Sequence[TrialResult]) -> list[str]:
    """Return the axes that vary, and any identity columns that are needed to distinguish the results."""

    def count_distinct(columns: list[str]) -> int:
        return len({tuple(str(result.row.get(column)) for column in columns) for result in results})

    columns = [axis for axis in list_axes(results) if count_distinct([axis]) > 1]
    for column in IDENTITY_COLUMNS:
        if count_distinct([*columns, column]) > count_distinct(columns):
            columns.append(column)
    return columns


def get_group_key(result: TrialResult, columns: Sequence[str]) -> GroupKey:
    """Return the formatted value of each column, or "" where the result lacks the column."""
    row = result.row
    return tuple(format_axis_value(column, row[column]) if column in row else "" for column in columns)


def group_results(
    results: Sequence[TrialResult], columns: Sequence[str]
) -> dict[GroupKey, list[TrialResult]]:
    """Group the results by their values in `columns`, in order of first appearance."""
    groups: dict[GroupKey, list[TrialResult]] = {}
    for result in results:
        groups.setdefault(get_group_key(result, columns), []).append(result)
    return groups


def count_groups(results: Sequence[TrialResult], columns: Sequence[str]) -> int:
    """Count the distinct combinations of values in `columns`."""
    return len({get_group_key(result, columns) for result in results})


def group_in_grid_order(
    results: Sequence[TrialResult], columns: Sequence[str]
) -> dict[GroupKey, list[TrialResult]]:
    """Group the results, and order the groups so that the last column varies fastest."""
    column_ranks = [
        {value: rank for rank, (value,) in enumerate(group_results(results, [column]))} for column in columns
    ]

    def get_grid_position(group_key: GroupKey) -> list[int]:
        return [ranks[value] for ranks, value in zip(column_ranks, group_key, strict=True)]

    groups = group_results(results, columns)
    return {group_key: groups[group_key] for group_key in sorted(groups, key=get_grid_position)}


def split_into_grids(results: Sequence[TrialResult]) -> list[list[TrialResult]]:
    """Partition the results into parameter grids, each with one set of axes."""
    grids: dict[frozenset[str], list[TrialResult]] = {}
    for result in results:
        grids.setdefault(frozenset(result.axes), []).append(result)
    return list(grids.values())


def select_numeric_results(results: Sequence[TrialResult], axes: Sequence[str]) -> list[TrialResult]:
    """Return the results that have a numeric position on all of `axes`."""
    return [result for result in results if all(_has_numeric_value(result, axis) for axis in axes)]


def get_axis_values(results: Sequence[TrialResult], axis: str) -> list[float | None]:
    """Return the distinct numeric values of `axis`: ascending, or from clean to strongest for noise."""
    values = {result.axes[axis] for result in select_numeric_results(results, [axis])}
    numbers = [value for value in values if isinstance(value, int | float)]
    numbers.sort(reverse=axis in _DESCENDING_AXES)
    return [None, *numbers] if None in values else [*numbers]


def _has_numeric_value(result: TrialResult, axis: str) -> bool:
    """Whether the value on `axis` is a number or "no noise", and not a label or "mean"."""
    if axis not in result.axes:
        return False
    value = result.axes[axis]
    if value is None:
        return axis in NOISE_AXES
    return isinstance(value, int | float) and not isinstance(value, bool)
