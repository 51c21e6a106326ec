"""Predefined splits from files that list each subset's images, such as DTD's labels/train1.txt."""

import posixpath
from dataclasses import replace

from retinatex._core.arrays import intern_strings
from retinatex._core.text import format_truncated_list
from retinatex._core.types import StringArray
from retinatex.datasets.listing import FileListing
from retinatex.datasets.manifest_paths import normalize_location
from retinatex.datasets.manifest_tables import decode_text, read_table
from retinatex.datasets.names import get_directory, get_natural_sort_key, get_stem
from retinatex.datasets.options import DatasetOptions
from retinatex.datasets.path_index import PathIndex
from retinatex.datasets.subsets import (
    SubsetName,
    add_predefined_splits,
    find_complete_affixes,
    parse_subset_name,
)
from retinatex.datasets.table import SampleTable
from retinatex.exceptions import InputError
from retinatex.io.formats import IMAGE_SUFFIXES
from retinatex.io.paths import get_suffix

Entries = dict[str, str]
"""The images that a list names, each with the text that follows it on its line."""


def apply_split_lists(samples: SampleTable, listing: FileListing) -> SampleTable:
    """Add the splits that lists define. If the images have no labels, lines "PATH LABEL" give them."""
    names = _find_list_names(listing.tables)
    if len({name.subset for name in names.values()}) < 2:
        return samples
    index = PathIndex(samples.path.tolist())
    lists: dict[str, Entries] = {}
    warnings: tuple[str, ...] = ()
    unmatched_entries: dict[str, None] = {}
    for path in names:
        entries, unmatched = _read_list(listing, path, index)
        if len(entries) > len(unmatched):
            lists[path] = entries
            unmatched_entries.update(dict.fromkeys(unmatched))
        elif entries or any(get_suffix(line.split()[0]) in IMAGE_SUFFIXES for line in unmatched if line):
            warnings += (f"{path} is not used as a split: {unmatched[0]!r} does not name exactly one image.",)
    if unmatched_entries:
        unmatched_names = format_truncated_list(list(unmatched_entries))
        warnings += (f"The split lists name files that are missing or ambiguous: {unmatched_names}.",)

    samples = replace(samples, warnings=(*samples.warnings, *warnings))
    splits = {
        split_name: _merge_lists(samples, {path: names[path].subset for path in paths}, lists)
        for split_name, paths in _assign_lists_to_splits({path: names[path] for path in lists}).items()
    }
    samples = add_predefined_splits(samples, splits)
    if not samples.predefined_splits:
        return samples
    if not any(samples.label):
        label_of = {path: label for entries in lists.values() for path, label in entries.items()}
        samples = replace(samples, label=intern_strings(label_of.get(path, "") for path in samples.path))
    return replace(
        samples,
        notes=(f"The subsets are those that {format_truncated_list(list(lists))} list.", *samples.notes),
        ignored_files=(*samples.ignored_files, *((path, "it lists a subset") for path in lists)),
    )


def _find_list_names(tables: list[str]) -> dict[str, SubsetName]:
    names = {path: name for path in tables if (name := parse_subset_name(get_stem(path)))}
    # Pascal VOC's trainval.txt repeats train.txt and val.txt.
    return {
        path: name
        for path, name in names.items()
        if "trainval" not in path or path.replace("trainval", "train") not in names
    }


def _assign_lists_to_splits(names: dict[str, SubsetName]) -> dict[str, list[str]]:
    """Return the lists of each split. Splits differ in their lists' affix or directory."""
    if len(set(map(get_directory, names))) > 1:
        qualified = {
            path: SubsetName(subset, "_".join(filter(None, [*path.split("/")[-2:-1], affix])))
            for path, (subset, affix) in names.items()
        }
        if len(find_complete_affixes(qualified.values())) > 1:
            names = qualified
    affixes = find_complete_affixes(names.values())
    if len(affixes) < 2:
        return {"": list(names)} if names else {}
    # A list without an affix, such as test.txt beside train1.txt and val1.txt, belongs to every split.
    shared_affix = None if "" in affixes else ""
    return {
        affix or "default": [path for path, name in names.items() if name.affix in (affix, shared_affix)]
        for affix in sorted(affixes, key=get_natural_sort_key)
    }


def _merge_lists(samples: SampleTable, subsets: dict[str, str], lists: dict[str, Entries]) -> StringArray:
    """Return each row's subset, given the subset of each list of one split."""
    test_subset = "test" if "test" in subsets.values() else "val"
    list_of: dict[str, str] = {}
    for list_path, subset in subsets.items():
        for path in lists[list_path]:
            first_list = list_of.setdefault(path, list_path)
            if (subsets[first_list] == test_subset) != (subset == test_subset):
                raise InputError(f"{path} is in both {first_list} and {list_path}; keep it in one list.")
    return intern_strings(subsets[list_of[path]] if path in list_of else "" for path in samples.path)


def _read_list(listing: FileListing, path: str, index: PathIndex) -> tuple[Entries, list[str]]:
    """Return the entries of a list, and the lines that do not name exactly one image."""
    entries: Entries = {}
    unmatched = []
    for line in _read_lines(listing, path):
        readings = [(line, "")]
        if len(words := line.replace(",", " ").rsplit(maxsplit=1)) == 2:
            readings.append((words[0], words[1]))
        for entry, label in readings:
            entry = normalize_location(entry, "")
            images = index.find_paths(entry)
            if len(images) != 1:
                images = index.find_paths(posixpath.normpath(get_directory(path) + entry))
            if len(images) == 1:
                entries[images[0]] = label
                break
        else:
            unmatched.append(line)
    return entries, unmatched


def _read_lines(listing: FileListing, path: str) -> list[str]:
    """Return the path column of a table that has one, and otherwise the lines of the text."""
    content = listing.read_file(path)
    try:
        table = read_table(content, path, DatasetOptions())
    except InputError:
        is_text = get_suffix(path) in ("txt", "csv", "tsv")
        return list(filter(None, map(str.strip, decode_text(content).splitlines()))) if is_text else []
    return table.columns[table.path_column]
