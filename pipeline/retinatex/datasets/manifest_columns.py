"""The labels, groups and predefined splits in the columns of a manifest."""

import re
import unicodedata

import numpy as np

from retinatex._core.arrays import intern_strings
from retinatex._core.text import format_truncated_list
from retinatex._core.types import StringArray
from retinatex.datasets.manifest_headers import find_label_columns
from retinatex.datasets.manifest_tables import Table
from retinatex.datasets.names import get_natural_sort_key, split_words
from retinatex.datasets.options import DatasetOptions
from retinatex.datasets.subsets import SUBSET_NAMES, parse_subset_name
from retinatex.exceptions import InputError

_FLAG_WORDS = {"true": True, "yes": True, "x": True, "false": False, "no": False, "": False}

# These match a column name's words, joined by spaces.
_SPLIT_COLUMN = re.compile(
    r"\b(subset|split|fold|kfold|partition)s?\b|^(data ?)?set$|^(usage|phase|train test)$"
)
_FOLD_COLUMN = re.compile(r"\bk?folds?\b")
_FLAG_COLUMN = re.compile(rf"is ({'|'.join(SUBSET_NAMES)})(?: image| img| set)?")
# A fold column has these for the images that are in no fold.
_NO_FOLD_VALUES = frozenset({"", "-1", "-1.0"})


def create_row_error(table: Table, row: int, message: str) -> InputError:
    """Return an error that names the line of `row`."""
    return InputError(f"{table.name}, line {table.line_numbers[row]}: {message}")


def is_boolean_column(values: list[str]) -> bool:
    """Return whether all `values` are flags, such as 0 and 1."""
    return None not in map(_parse_flag, set(values))


def _parse_flag(value: str) -> bool | None:
    """Return the truth value of a word such as "yes", or of 0 or 1 in any notation; otherwise None."""
    try:
        return {0.0: False, 1.0: True}.get(float(value.replace(",", ".")))
    except ValueError:
        return _FLAG_WORDS.get(value.lower())


def _parse_flags(values: list[str]) -> list[bool | None]:
    flag_of = {value: _parse_flag(value) for value in set(values)}
    return [flag_of[value] for value in values]


def read_labels(table: Table, options: DatasetOptions, *, require_labels: bool) -> list[str] | None:
    """Return the labels from the label column or from one-hot columns, or None if there are neither."""
    other_columns = [column for column in table.columns if column != table.path_column]
    candidates = find_label_columns(other_columns, options.label_column)
    if options.label_column is not None and not candidates:
        raise InputError(
            f"`label_column={options.label_column!r}` is not one of the other columns of {table.name}: "
            f"{format_truncated_list(other_columns)}."
        )
    try:
        if candidates:
            return normalize_names(table.columns[_choose_label_column(table, candidates)])
        return _decode_one_hot(table, other_columns)
    except InputError:
        if require_labels:
            raise
        return None


def normalize_names(names: list[str]) -> list[str]:
    """Remove differences that a spreadsheet does not show, which would split a class or a group."""
    normalized = {
        name: " ".join(unicodedata.normalize("NFC", name).replace("\0", " ").split()) for name in set(names)
    }
    return [normalized[name] for name in names]


def _choose_label_column(table: Table, candidates: list[str]) -> str:
    """Choose among columns that define the same classes, preferring names to numbers."""
    if len(candidates) == 1:
        return candidates[0]
    columns = [table.columns[column] for column in candidates]
    combination_count = len(set(zip(*columns, strict=True)))
    if any(len(set(values)) != combination_count for values in columns):
        choices = " or ".join(f"`label_column={column!r}`" for column in candidates)
        raise InputError(f"Several columns of {table.name} could be the labels; choose {choices}.")
    return min(candidates, key=lambda column: all(map(str.isdecimal, table.columns[column])))


def _decode_one_hot(table: Table, columns: list[str]) -> list[str] | None:
    flags = {
        column: _parse_flags(table.columns[column])
        for column in columns
        if not is_split_column(column) and column != "group"
    }
    classes = [column for column in flags if None not in flags[column]]
    if len(classes) < 2:
        _check_flag_columns(table, flags)
        return None
    is_set = np.array([flags[column] for column in classes], bool)
    invalid_rows = np.flatnonzero(is_set.sum(axis=0) != 1)
    if len(invalid_rows):
        row = int(invalid_rows[0])
        raise create_row_error(
            table,
            row,
            f"{is_set[:, row].sum()} of the one-hot columns {format_truncated_list(classes)} are set, but an "
            "image has exactly one class; correct the row, or choose one column with `label_column`.",
        )
    return normalize_names([classes[index] for index in is_set.argmax(axis=0)])


def _check_flag_columns(table: Table, flags: dict[str, list[bool | None]]) -> None:
    """Name the first invalid cell if several columns consist mostly of flags."""
    columns = [column for column, values in flags.items() if 2 * values.count(None) < len(values)]
    if len(columns) > 1:
        row, column = min((flags[name].index(None), name) for name in columns if None in flags[name])
        message = f"the one-hot column {column} has {table.columns[column][row]!r}; it must be 0 or 1."
        raise create_row_error(table, row, message)


def read_groups(table: Table) -> list[str] | None:
    """Return the values of the group column, or None if there is none."""
    if "group" not in table.columns:
        return None
    groups = normalize_names(table.columns["group"])
    if has_merged_cells(groups):
        raise InputError(
            f"{table.name} names each group in one row and leaves the next blank, as merged cells do; "
            "give the group in every row."
        )
    return groups


def has_merged_cells(groups: list[str]) -> bool:
    """Return whether each group is named once and most are followed by a blank, as merged cells are saved.

    Read literally, such a column would let a group's other images fall on both sides of a split.
    """
    named_rows = [row for row, group in enumerate(groups) if group]
    if len(named_rows) < 2 or len({groups[row] for row in named_rows}) < len(named_rows):
        return False
    followed_by_blank_count = sum(row + 1 < len(groups) and not groups[row + 1] for row in named_rows)
    return 2 * followed_by_blank_count > len(named_rows)


def is_split_column(column: str) -> bool:
    """Return whether a column is named like one of subsets or folds."""
    words = " ".join(split_words(column))
    return bool(_SPLIT_COLUMN.search(words) or _FLAG_COLUMN.fullmatch(words))


def _find_split_columns(table: Table, options: DatasetOptions) -> list[str]:
    """Return the columns that are named like splits, or else those whose values are all subsets."""
    if named_columns := list(filter(is_split_column, table.columns)):
        return named_columns
    label_columns = find_label_columns(list(table.columns), options.label_column)

    def has_only_subsets(values: list[str]) -> bool:
        subsets = {SUBSET_NAMES.get(value.lower()) for value in set(values) - {""}}
        return None not in subsets and "train" in subsets and len(subsets) > 1

    return [
        column
        for column, values in table.columns.items()
        if column not in (*label_columns, "group") and has_only_subsets(values)
    ]


def read_splits(table: Table, options: DatasetOptions) -> tuple[dict[str, StringArray], list[str]]:
    """Return each row's subset by the name of the split, and warnings on the columns that are not used."""
    splits: dict[str, StringArray] = {}
    folds: dict[str, list[str]] = {}
    flags: dict[str, list[str]] = {}
    warnings = []
    for column in _find_split_columns(table, options):
        values, words = table.columns[column], " ".join(split_words(column))
        if (flag := _FLAG_COLUMN.fullmatch(words)) and is_boolean_column(values):
            flags[SUBSET_NAMES[flag[1]]] = values
        elif (subsets := _parse_subsets(table, column)) is not None:
            splits[column.removeprefix("subset_")] = subsets
        elif _FOLD_COLUMN.search(words) and len(set(values) - _NO_FOLD_VALUES) > 1:
            folds[column] = values
        elif "split" in words and any(values):
            warnings.append(
                f"The column {column} of {table.name} is not used: its values are not train, val and test. "
                "If they number folds, name it fold."
            )
    if flags and not splits:
        splits["subset"] = _decode_subset_flags(flags)

    paths = table.columns[table.path_column]
    if len(splits) == len(folds) == 1 and len(set(paths)) < len(paths):
        # Each image has a row for each fold, which gives its subset in that fold.
        [subsets], [(column, values)] = splits.values(), folds.items()
        return {
            name: np.where(rows, subsets, "") for name, rows in _find_folds(column, values).items()
        }, warnings
    for column, values in folds.items():
        fold_rows = _find_folds(column, values)
        others = np.where(np.any(list(fold_rows.values()), axis=0), "train", "")
        splits |= {name: np.where(rows, "test", others) for name, rows in fold_rows.items()}
    return splits, warnings


def _find_folds(column: str, values: list[str]) -> dict[str, np.ndarray]:
    """Return which rows each fold has, by the name of its split."""
    value_array = intern_strings(values)
    names = sorted(set(values) - _NO_FOLD_VALUES, key=get_natural_sort_key)
    return {f"{column}_{name}": value_array == name for name in names}


def _parse_subsets(table: Table, column: str) -> StringArray | None:
    """Return the standard subset names in a column, or None if it has none."""
    values = table.columns[column]
    parsed = {value: parse_subset_name(value) for value in set(values)}
    if column == "subset":
        for row, value in enumerate(values):
            if value and parsed[value] is None:
                raise create_row_error(table, row, f"the subset {value!r} must be train, val or test.")
    if not any(parsed.values()):
        return None
    subset_of = {value: name.subset if name else "" for value, name in parsed.items()}
    return intern_strings(subset_of[value] for value in values)


def _decode_subset_flags(flags: dict[str, list[str]]) -> StringArray:
    """Combine columns such as is_valid. A row without a flag is on the side that has no column."""
    default = "train" if "train" not in flags else "test" if len(flags) == 1 else ""
    subsets = np.full(len(next(iter(flags.values()))), default, object)
    for subset, values in flags.items():
        subsets[np.array(_parse_flags(values), bool)] = subset
    return subsets
