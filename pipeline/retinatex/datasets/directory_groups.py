"""The choice of the directory level whose names are the groups, such as patients and not magnifications."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from retinatex._core.text import format_truncated_list
from retinatex.datasets.names import split_words

# A level with more names than this is not a condition, even if they recur in every class.
_MAX_CONDITION_COUNT = 12
# The share of classes or directories that counts as all of them, because real datasets have gaps.
_MIN_COVERAGE = 0.75

# These match a name's words, joined by spaces.
_SUBJECT_NAME = re.compile(
    r"\b(patient|subject|participant|person|case|donor|animal|mouse|rat|specimen|sample|roll)s?\b"
    r"|^(p|pt|pat|sub|subj) \d+$"
)
_CONDITION_NAME = re.compile(
    r"\b(mag|magnification|zoom|scale|resolution|light|lighting|illum|illumination|exposure|angle|rotation"
    r"|pose|view|stain|channel|roi|fov|field|tile|patch)\b|^((\d+ ){1,2}x|x \d+|\d+ (deg|dpi|um|nm))$"
)


class Directory(NamedTuple):
    """A directory that has images of one class."""

    path: str
    label: str
    names: tuple[str, ...]
    """The components of `path` that may be groups."""


class _Level(NamedTuple):
    depth: int
    names: list[str]
    is_recurring: bool
    """Whether a few names recur in every class."""
    is_subject: bool
    is_condition: bool


def is_condition_name(name: str) -> bool:
    """Return whether `name` is that of an imaging condition, such as "40X"."""
    return _CONDITION_NAME.search(" ".join(split_words(name))) is not None


def is_subject_name(name: str) -> bool:
    """Return whether `name` is that of a subject, such as "patient_3"."""
    return _SUBJECT_NAME.search(" ".join(split_words(name))) is not None


def find_groups(directories: list[Directory]) -> tuple[list[str], str]:
    """Return each directory's group, and a message if the levels allow several groupings.

    In that case the groups are those of the first level that branches.
    """
    branch_depths = _find_branch_depths(directories)
    if all(len(depths) < 2 for depths in branch_depths.values()):
        return _group_by_first_branch(directories, branch_depths), ""

    aligned = _remove_extra_wrappers(directories, branch_depths)
    depths = sorted({depth for depths in _find_branch_depths(aligned).values() for depth in depths})
    levels = [_describe_level(aligned, depth) for depth in depths if _is_common_depth(aligned, depth)]
    plausible_levels = _select_plausible_levels(aligned, levels) if len(levels) > 1 else []
    if len(plausible_levels) == 1:
        return _get_names(aligned, plausible_levels[0].depth), ""
    message = _describe_ambiguity(aligned, plausible_levels) if plausible_levels else ""
    return _group_by_first_branch(directories, branch_depths), message


def create_level_pattern(paths: list[str], names: list[str]) -> str:
    """Return a regular expression that captures `names` from files in the directories at `paths`."""
    votes: Counter[str] = Counter()
    for path, name in zip(paths, names, strict=True):
        components = path.split("/")[:-1]
        for index in (index for index, component in enumerate(components) if component == name):
            votes["^" + "[^/]+/" * index + "([^/]+)/"] += 1
            votes["([^/]+)" + "/[^/]+" * (len(components) - index) + "$"] += 1
    return max(votes, key=votes.__getitem__, default="^([^/]+)/")


def _get_names(directories: list[Directory], depth: int) -> list[str]:
    return [names[depth] if depth < len(names) else "" for _, _, names in directories]


def _find_branch_depths(directories: list[Directory]) -> dict[str, list[int]]:
    """Return the depths at which each class has several names. Classes without any are omitted."""
    names_at: dict[tuple[str, int], set[str]] = defaultdict(set)
    for _, label, names in directories:
        for depth, name in enumerate(names):
            names_at[label, depth].add(name)
    branch_depths = defaultdict(list)
    for (label, depth), distinct_names in sorted(names_at.items()):
        if len(distinct_names) > 1:
            branch_depths[label].append(depth)
    return dict(branch_depths)


def _group_by_first_branch(directories: list[Directory], branch_depths: dict[str, list[int]]) -> list[str]:
    """Return the name at the first depth where the class has several.

    If the classes that branch all do so at one depth, and every class has subdirectories at that
    depth, then a class with a single subdirectory uses that depth too.
    """
    group_depths = {label: depths[0] for label, depths in branch_depths.items()}
    if len(set(group_depths.values())) == 1:
        shared_depth = min(group_depths.values())
        deep_labels = {label for _, label, names in directories if len(names) > shared_depth}
        if deep_labels.issuperset(label for _, label, _ in directories if label):
            return _get_names(directories, shared_depth)
    return [
        names[group_depths[label]] if group_depths.get(label, len(names)) < len(names) else ""
        for _, label, names in directories
    ]


def _remove_extra_wrappers(
    directories: list[Directory], branch_depths: dict[str, list[int]]
) -> list[Directory]:
    """Remove the leading directories that only some classes have, so that a depth means the same in all."""
    first_depth = min(depths[0] for depths in branch_depths.values())
    offsets = {label: depths[0] - first_depth for label, depths in branch_depths.items() if len(depths) > 1}
    return [Directory(path, label, names[offsets.get(label, 0) :]) for path, label, names in directories]


def _is_common_depth(directories: list[Directory], depth: int) -> bool:
    """Return whether most subdirectories of the classes reach `depth`."""
    all_branches = {(label, names[0]) for _, label, names in directories if names}
    deep_branches = {(label, names[0]) for _, label, names in directories if len(names) > depth}
    return len(deep_branches) >= _MIN_COVERAGE * len(all_branches)


def _describe_level(directories: list[Directory], depth: int) -> _Level:
    pairs = {(label, names[depth]) for _, label, names in directories if len(names) > depth}
    names = sorted({name for _, name in pairs})
    class_count = len({label for label, _ in pairs})
    return _Level(
        depth,
        names,
        is_recurring=len(names) <= _MAX_CONDITION_COUNT
        and len(pairs) >= _MIN_COVERAGE * class_count * len(names),
        is_subject=sum(map(is_subject_name, names)) >= _MIN_COVERAGE * len(names),
        is_condition=sum(map(is_condition_name, names)) >= _MIN_COVERAGE * len(names),
    )


def _count_name_pairs(directories: list[Directory], outer: _Level, inner: _Level) -> int:
    return len(
        {(names[outer.depth], names[inner.depth]) for *_, names in directories if len(names) > inner.depth}
    )


def _select_plausible_levels(directories: list[Directory], levels: list[_Level]) -> list[_Level]:
    """Discard the levels that are conditions, or that only subdivide a subject."""
    candidates = [level for level in levels if level.is_subject]
    if not candidates:
        candidates = [level for level in levels if not level.is_condition] or levels
        candidates = [level for level in candidates if not level.is_recurring] or candidates
    outer, *inner_levels = candidates

    def is_subdivision(inner: _Level) -> bool:
        pair_count = _count_name_pairs(directories, outer, inner)
        if pair_count > len(inner.names):  # Some name of `inner` is under several names of `outer`.
            is_crossed = pair_count >= _MIN_COVERAGE * len(outer.names) * len(inner.names)
            is_small = len(inner.names) <= _MAX_CONDITION_COUNT
            return not outer.is_recurring and (inner.is_recurring or (is_crossed and is_small))
        # Groups of the outer level keep those of a nested level whole, but a few may be sites or subtypes.
        has_many_names = len(outer.names) > _MAX_CONDITION_COUNT
        return outer.is_subject or has_many_names or pair_count == len(outer.names)

    return [outer, *(inner for inner in inner_levels if not is_subdivision(inner))]


def _describe_ambiguity(directories: list[Directory], levels: list[_Level]) -> str:
    paths = [directory.path for directory in directories]
    choices = (
        f"`group_from={create_level_pattern(paths, _get_names(directories, level.depth))!r}` "
        f"for {format_truncated_list(level.names)}"
        for level in levels
    )
    return (
        "Several directory levels could be the groups, such as patients or specimens, whose images must "
        f"stay on one side of a split. Choose {'; or '.join(choices)}."
    )
