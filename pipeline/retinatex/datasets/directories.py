"""Subsets, labels and groups from the directory layout [prefix/][subset/]class/[subset/][group/]image."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import replace

import numpy as np

from retinatex._core.arrays import intern_strings
from retinatex._core.text import format_truncated_list
from retinatex._core.types import BoolArray, IndexArray
from retinatex.datasets.directory_groups import (
    Directory,
    create_level_pattern,
    find_groups,
    is_condition_name,
    is_subject_name,
)
from retinatex.datasets.listing import find_common_directory
from retinatex.datasets.names import get_directory, get_natural_sort_key, split_words
from retinatex.datasets.options import DatasetOptions
from retinatex.datasets.patterns import search_paths
from retinatex.datasets.subset_directories import Components, SubsetDirectory, split_off_subsets
from retinatex.datasets.subsets import add_predefined_splits
from retinatex.datasets.table import SampleTable

# What anomaly detection datasets, such as MVTec AD, call the only directory of a training set.
_NORMAL_NAMES = frozenset({"good", "normal", "ok"})
# This matches a name's words, joined by spaces. It omits "sample 1", which is a class in CUReT.
_PATIENT_OR_MAGNIFICATION = re.compile(r"(patient|subject|participant|case|donor) \d+|\d+ x")
# A number that is too long for a class index, such as the patient number 10253.
_LONG_NUMBER = re.compile(r"[1-9]\d{3,}")


def parse_directory_layout(
    paths: list[str], options: DatasetOptions, *, require_labels: bool
) -> tuple[SampleTable, str]:
    """Create the table of the images at `paths`, and a message if the layout has several readings."""
    directories, directory_ids = _factorize_directories(paths)
    entries, subset_depth = split_off_subsets(_split_below_class_root(directories))
    samples = SampleTable.from_paths(paths)

    if options.label_from is None:
        labels = intern_strings(entry.names[0] if entry.names else "" for entry in entries)[directory_ids]
        ambiguity = _describe_class_ambiguity(directories, entries) if subset_depth else ""
        ambiguity = ambiguity or _describe_inverted_levels(directories, entries)
        entries = [entry._replace(names=entry.names[1:]) for entry in entries]
    else:
        labels, ambiguity = search_paths(samples.path, options.label_from), ""
    samples = replace(samples, label=labels)

    if options.group_from is None:
        group_names = _get_group_names(entries, subset_depth)
        row_keys = list(zip(directory_ids.tolist(), labels.tolist(), strict=True))
        keys = list(dict.fromkeys(row_keys))
        groups, group_ambiguity = find_groups(
            [Directory(directories[index], label, group_names[index]) for index, label in keys]
        )
        group_of = dict(zip(keys, groups, strict=True))
        samples = replace(samples, group=intern_strings(group_of[key] for key in row_keys))
        ambiguity = ambiguity or group_ambiguity

    if require_labels and options.label_from is None:
        samples = drop_unlabeled_samples(samples)
        if len(samples) < len(labels):
            directory_ids = directory_ids[labels != ""]
    return _add_directory_splits(samples, entries, directory_ids), ambiguity


def _add_directory_splits(
    samples: SampleTable, entries: list[SubsetDirectory], directory_ids: IndexArray
) -> SampleTable:
    splits = {}
    for name in sorted({entry.split_name for entry in entries if entry.subset}, key=get_natural_sort_key):
        # A subset without a number, such as test/ beside train1/ and val1/, belongs to every split.
        subsets = (entry.subset if entry.split_name in (name, "") else "" for entry in entries)
        splits[name] = intern_strings(subsets)[directory_ids]
    if len(splits) > 1:
        splits.pop("", None)
    return add_predefined_splits(samples, splits)


def _get_group_names(entries: list[SubsetDirectory], subset_depth: int | None) -> list[Components]:
    """Return each directory's components that may be groups.

    Conditions are on both sides of a predefined split by design, so there they are never groups.
    """
    if subset_depth is None:
        return [entry.names for entry in entries]
    training_names = {name.lower() for entry in entries if entry.subset == "train" for name in entry.names}
    if len(training_names) == 1 and training_names <= _NORMAL_NAMES:
        return [()] * len(entries)
    return [tuple(name for name in entry.names if not is_condition_name(name)) for entry in entries]


def _describe_class_ambiguity(directories: list[str], entries: list[SubsetDirectory]) -> str:
    """Return a message if, in A/train/B, the names B are the same everywhere and so may be the classes."""
    inner_names: dict[tuple[str, str], set[str]] = defaultdict(set)
    outer_names = {entry.names[0] for entry in entries if entry.names}
    for directory, (names, subset, _) in zip(directories, entries, strict=True):
        # In subset/A/B the classes are A, as they are without an enclosing directory.
        if subset and len(names) > 1 and f"/{names[0]}/{names[1]}/" not in f"/{directory}":
            inner_names[names[0], subset].add(names[1])
    name_sets = {frozenset(names) for names in inner_names.values()}
    if len(name_sets) != 1 or len(outer_names) < 2:
        return ""
    shared_names = name_sets.pop()
    if len(shared_names) < 2 or all(map(is_condition_name, shared_names)):
        return ""
    choices = _describe_class_choices(directories, entries)
    return (
        f"The classes could be the directories above or below the subsets. {choices}; or give one of the "
        "outer directories as the data."
    )


def _describe_inverted_levels(directories: list[str], entries: list[SubsetDirectory]) -> str:
    """Return a message if the classes may be the inner directories, as in patient_1/benign."""
    pairs = {entry.names[:2] for entry in entries if entry.names}
    if not pairs or min(map(len, pairs)) < 2:
        return ""
    outer_names, inner_names = map(set, zip(*pairs, strict=True))
    # Some subjects lack a class, but the average inner name must recur under most of them.
    if min(len(outer_names), len(inner_names)) < 2 or 2 * len(pairs) <= len(outer_names) * len(inner_names):
        return ""
    is_binary_by_id = inner_names == {"0", "1"} and all(_LONG_NUMBER.fullmatch(name) for name in outer_names)
    if not is_binary_by_id and (
        not all(_PATIENT_OR_MAGNIFICATION.fullmatch(" ".join(split_words(name))) for name in outer_names)
        or not all(map(_may_be_class_name, inner_names))
    ):
        return ""
    return (
        "The outer directories are named like subjects or magnifications, so the classes could be the "
        f"directories inside them. {_describe_class_choices(directories, entries)}."
    )


def _may_be_class_name(name: str) -> bool:
    return not (any(map(str.isdecimal, name)) or is_condition_name(name) or is_subject_name(name))


def _describe_class_choices(directories: list[str], entries: list[SubsetDirectory]) -> str:
    levels = (["".join(entry.names[index : index + 1]) for entry in entries] for index in (0, 1))
    choices = (
        f"`label_from={create_level_pattern(directories, names)!r}` "
        f"for {format_truncated_list(sorted(set(names) - {''}))}"
        for names in levels
    )
    return f"Choose {'; or '.join(choices)}"


def drop_unlabeled_samples(samples: SampleTable) -> SampleTable:
    """Drop the images outside the class directories, with a warning, unless no image has a label."""
    is_unlabeled = samples.label == ""
    if is_unlabeled.all() or not is_unlabeled.any():
        return samples
    dropped_paths = format_truncated_list(samples.path[is_unlabeled])
    warning = f"Images outside the class directories are left out: {dropped_paths}."
    return drop_samples(samples, is_unlabeled, "it is outside the class directories", warning)


def drop_samples(samples: SampleTable, is_dropped: BoolArray, reason: str, warning: str) -> SampleTable:
    """Move rows to `ignored_files`, with the `reason` for each and one `warning`."""
    return replace(
        samples.take(~is_dropped),
        ignored_files=(*samples.ignored_files, *((path, reason) for path in samples.path[is_dropped])),
        warnings=(*samples.warnings, warning),
    )


def _factorize_directories(paths: list[str]) -> tuple[list[str], IndexArray]:
    """Return the distinct parent directories ("" or ending in "/"), and each path's index among them."""
    index_of: dict[str, int] = {}
    parents = map(get_directory, paths)
    directory_ids = np.fromiter((index_of.setdefault(parent, len(index_of)) for parent in parents), np.intp)
    return list(index_of), directory_ids


def _split_below_class_root(directories: list[str]) -> list[Components]:
    """Return each directory's components below the class root; none if it is outside that root."""
    class_root = _find_class_root(directories)
    return [
        tuple(unicodedata.normalize("NFC", directory[len(class_root) :]).split("/")[:-1])
        if directory.startswith(class_root)
        else ()
        for directory in directories
    ]


def _find_class_root(directories: list[str]) -> str:
    """Return the directory that contains the classes. An image beside it does not make it a class."""
    common_root = find_common_directory([f"{directory}." for directory in directories])
    subdirectories = [directory for directory in directories if directory != common_root]
    deeper_root = find_common_directory([f"{directory}." for directory in subdirectories])
    if len(subdirectories) > 1 and deeper_root not in subdirectories:
        return deeper_root
    return common_root
