"""Groups from a manifest's column of patients, specimens or other subjects."""

import re
from dataclasses import replace

from retinatex._core.arrays import intern_strings
from retinatex._core.text import format_truncated_list
from retinatex._core.types import StringArray
from retinatex.datasets.manifest_columns import has_merged_cells, is_boolean_column, normalize_names
from retinatex.datasets.names import split_words
from retinatex.datasets.table import SampleTable
from retinatex.exceptions import InputError

# This matches a column name's words, joined without spaces. "case" alone is often a diagnosis.
_ID_SUFFIX = "(?:id|uid|no|nr|num|number|name|code)"
_SUBJECT_COLUMN = re.compile(
    rf"(?:patient|subject|specimen|lesion|donor|participant)(?:{_ID_SUFFIX})?"
    rf"|(?:group|case|slide|animal|mouse|person){_ID_SUFFIX}"
)
# Exports write these for an unknown subject.
_MISSING_VALUES = frozenset({"na", "n/a", "nan", "none", "null", "unknown", "-"})


def is_subject_column(column: str) -> bool:
    """Return whether a column is named like one of subjects, such as patient_id."""
    return _SUBJECT_COLUMN.fullmatch("".join(split_words(column))) is not None


def group_by_subject(samples: SampleTable, *, require_labels: bool) -> SampleTable:
    """Take the groups from the column of subjects. Of nested ones, the outermost is chosen.

    Columns that give no valid grouping are an error with `require_labels`, and otherwise a warning.
    """
    columns = {
        column: _read_subjects(values)
        for column, values in samples.extra_columns.items()
        if is_subject_column(column) and _identifies_subjects(column, values, samples.label)
    }
    if not columns:
        return samples
    column = min(columns, key=lambda name: _count_units(columns[name]))
    groups = columns[column]
    if not all(_is_nested(subjects, groups) for subjects in columns.values()):
        message = (
            f"The columns {format_truncated_list(list(columns))} could each be the groups, whose images must "
            "stay on one side of a split; name one of them group, or use `group_from`."
        )
    elif has_merged_cells(groups):
        message = (
            f"The column {column} names each subject in one row and leaves the next blank, as merged cells "
            "do; fill in every row."
        )
    elif _count_units(groups) == len(groups):
        return samples
    else:
        note = f"The groups are the values of the column {column}."
        return replace(samples, group=intern_strings(groups), notes=(*samples.notes, note))
    if require_labels:
        raise InputError(message)
    return replace(samples, warnings=(*samples.warnings, message))


def _read_subjects(values: StringArray) -> list[str]:
    return ["" if name.lower() in _MISSING_VALUES else name for name in normalize_names(values.tolist())]


def _identifies_subjects(column: str, values: StringArray, labels: StringArray) -> bool:
    """Return False for a flag, such as "lesion", and for a column that only repeats the labels."""
    if not column.lower().endswith("id") and is_boolean_column(values.tolist()):
        return False
    return len(set(zip(labels, values, strict=True))) > len(set(labels))


def _count_units(groups: list[str]) -> int:
    return len(set(groups) - {""}) + groups.count("")


def _is_nested(inner: list[str], outer: list[str]) -> bool:
    """Return whether no name of `inner` is under two names of `outer`."""
    pairs = {pair for pair in zip(inner, outer, strict=True) if pair[0]}
    return len(pairs) == len(dict(pairs))
