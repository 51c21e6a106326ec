"""Labels and groups from regular expressions that are searched in paths."""

import re
import unicodedata
from dataclasses import replace

from retinatex._core.arrays import intern_strings
from retinatex._core.text import format_truncated_list
from retinatex._core.types import StringArray
from retinatex.datasets.options import DatasetOptions
from retinatex.datasets.table import SampleTable
from retinatex.exceptions import InputError


def apply_path_patterns(samples: SampleTable, options: DatasetOptions) -> SampleTable:
    """Replace the labels and groups by those that `label_from` and `group_from` match, if they are set."""
    if options.label_from is not None:
        samples = replace(samples, label=_match_all_paths(samples.path, options.label_from, "label_from"))
    if options.group_from is not None:
        samples = replace(samples, group=_match_all_paths(samples.path, options.group_from, "group_from"))
    return samples


def search_paths(paths: StringArray, pattern: str) -> StringArray:
    """Return the first capture group, or else the whole match, in each path; "" if there is no match."""
    expression = re.compile(unicodedata.normalize("NFC", pattern))
    group_index = 1 if expression.groups else 0

    def search_path(path: str) -> str:
        match = expression.search(unicodedata.normalize("NFC", path))
        if match is None:
            return ""
        return match[group_index] or ""

    return intern_strings(map(search_path, paths))


def _match_all_paths(paths: StringArray, pattern: str, parameter: str) -> StringArray:
    matches = search_paths(paths, pattern)
    unmatched_paths = paths[matches == ""]
    if len(unmatched_paths):
        raise InputError(
            f"`{parameter}={pattern!r}` does not match {len(unmatched_paths):,} of {len(paths):,} files: "
            f"{format_truncated_list(unmatched_paths)}. It is searched in each path as shown here, and its "
            "first capture group is kept: '([^/_]+)_[^/]*$' takes a file's name up to the first underscore."
        )
    return matches
