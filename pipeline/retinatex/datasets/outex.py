"""Outex test suites: an images/ directory, and a numbered directory of lists for each problem."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from retinatex._core.arrays import intern_strings
from retinatex.datasets.listing import FileListing
from retinatex.datasets.table import TEST, TRAIN, UNUSED, SampleTable
from retinatex.exceptions import InputError

_ROLE_OF_LIST = {"train.txt": TRAIN, "test.txt": TEST}

# Far above any real class number, and below the length at which `int` refuses a string.
_MAX_CLASS_DIGITS = 9


class _ListEntry(NamedTuple):
    position: str  # the file and line, for messages
    name: str
    class_number: int


def find_outex_problems(listing: FileListing) -> list[str]:
    """Return the problem directories if the listing is an Outex suite, and otherwise an empty list."""
    problem_directories = {
        directory
        for directory, name in map(posixpath.split, listing.tables)
        if name in _ROLE_OF_LIST and posixpath.basename(directory).isdigit()
    }
    suites = sorted({posixpath.dirname(directory) for directory in problem_directories})
    image_directories = tuple(posixpath.join(suite, "images/") for suite in suites)
    if not suites or not any(path.startswith(image_directories) for path in listing.images):
        return []
    if len(suites) > 1:
        raise InputError(f"There are several Outex suites here ({', '.join(suites)}); give one of them.")
    return sorted(problem_directories)


def parse_outex_suite(listing: FileListing, problem_directories: list[str]) -> SampleTable:
    """Create the table of the images that any problem lists, with a predefined split for each problem."""
    image_directory = posixpath.join(posixpath.dirname(problem_directories[0]), "images/")
    existing_paths = set(listing.images)
    path_of_stem = {path.rpartition(".")[0]: path for path in listing.images}

    def find_image(name: str) -> str:
        path = image_directory + name
        if path in existing_paths:
            return path
        # Some editions have .bmp files, while their lists still name .ras files.
        return path_of_stem.get(path) or path_of_stem.get(path.rpartition(".")[0], path)

    label_of: dict[str, str] = {}
    roles_per_problem: dict[str, dict[str, int]] = {}
    for directory in problem_directories:
        class_names = _read_class_names(listing, f"{directory}/classes.txt")
        role_of = roles_per_problem[posixpath.basename(directory)] = {}
        for list_name, role in _ROLE_OF_LIST.items():
            for position, name, class_number in _read_entries(listing, f"{directory}/{list_name}"):
                if class_number not in class_names:
                    raise InputError(f"{position}: class {class_number} is not in classes.txt; add it there.")
                path, label = find_image(name), class_names[class_number]
                if label_of.setdefault(path, label) != label:
                    raise InputError(f"{position}: {name} is {label_of[path]} elsewhere; give it one class.")
                if role_of.setdefault(path, role) != role:
                    raise InputError(f"{position}: {name} is in train.txt too; keep it in one list.")

    paths = sorted(label_of)
    predefined_splits = {
        problem: np.array([role_of.get(path, UNUSED) for path in paths], np.int8)
        for problem, role_of in roles_per_problem.items()
    }
    labels = intern_strings(label_of[path] for path in paths)
    ignored_files = (
        *((path, "no Outex list names it") for path in listing.images if path not in label_of),
        *((path, "it is a list of the Outex suite") for path in listing.tables),
    )
    return SampleTable.from_paths(
        paths,
        label=labels,
        predefined_splits=predefined_splits,
        ignored_files=ignored_files,
        is_outex_suite=True,
    )


def _read_class_names(listing: FileListing, list_path: str) -> dict[int, str]:
    class_names: dict[int, str] = {}
    used_names: set[str] = set()
    for position, name, class_number in _read_entries(listing, list_path):
        if name in used_names or class_number in class_names:
            raise InputError(
                f"{position}: the name {name} or the number {class_number} is repeated; change one."
            )
        class_names[class_number] = name
        used_names.add(name)
    return class_names


def _read_entries(listing: FileListing, list_path: str) -> Iterator[_ListEntry]:
    """Yield the entry on each line after the first, which gives their count."""
    try:
        text = listing.read_file(list_path).decode("utf-8-sig")
    except FileNotFoundError:
        raise InputError(f"The Outex suite has no {list_path}; unpack or download it again.") from None
    except UnicodeDecodeError:
        raise InputError(f"{list_path} is not UTF-8 text; unpack or download the suite again.") from None

    lines = [(number, line.split()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    entry_count = max(len(lines) - 1, 0)
    if not entry_count or lines[0][1] != [str(entry_count)]:
        raise InputError(
            f"{list_path} has {entry_count} entries, and its first line must give their count, which is at "
            "least 1. It may be truncated; unpack or download the suite again."
        )
    for line_number, words in lines[1:]:
        position = f"{list_path}, line {line_number}"
        has_class_number = len(words) > 1 and words[1].isdecimal() and len(words[1]) <= _MAX_CLASS_DIGITS
        if not has_class_number or "\0" in words[0]:
            raise InputError(f"{position}: expected a name and a class number, as in '000001.ras 0'.")
        yield _ListEntry(position, words[0], int(words[1]))
