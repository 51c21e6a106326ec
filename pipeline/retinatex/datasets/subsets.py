"""Predefined train/test splits from subset names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from retinatex._core.text import format_truncated_list
from retinatex._core.types import StringArray
from retinatex.datasets.names import get_natural_sort_key, split_words
from retinatex.datasets.table import TEST, TRAIN, UNUSED, SampleTable

SUBSET_NAMES = {
    **dict.fromkeys(("train", "training", "trainval", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "holdout", "tst"), "test"),
}
"""The standard name of each accepted spelling, in lower case."""

# Words that add nothing to a subset's name, as in "test_set", "Test Data" or "trainlist".
_GENERIC_WORDS = "data|dataset|set|split|list|files|images|image|imgs|img|labels"
_SUBSET_WORD = re.compile(rf"({'|'.join(SUBSET_NAMES)})(?:{_GENERIC_WORDS})?")
_GENERIC_WORD = re.compile(_GENERIC_WORDS)


class SubsetName(NamedTuple):
    """The meaning of a directory's or a list's name. "seg_train_1" is ("train", "seg_1")."""

    subset: str
    affix: str


def parse_subset_name(name: str) -> SubsetName | None:
    """Return the subset that `name` mentions and its other words, or None unless it mentions exactly one.

    >>> parse_subset_name("Testing Data"), parse_subset_name("train_test")
    (SubsetName(subset='test', affix=''), None)
    """
    subsets, other_words = set(), []
    for word in split_words(name):
        if match := _SUBSET_WORD.fullmatch(word):
            subsets.add(SUBSET_NAMES[match[1]])
        elif not _GENERIC_WORD.fullmatch(word):
            other_words.append(word)
    if subsets == {"train", "val"}:
        subsets = {"train"}
    return SubsetName(subsets.pop(), "_".join(other_words)) if len(subsets) == 1 else None


def find_subset(path: str) -> str:
    """Return the subset that the last possible component of `path` names, or ""."""
    names = filter(None, map(parse_subset_name, reversed(path.split("/"))))
    return next((name.subset for name in names), "")


def find_complete_affixes(names: Iterable[SubsetName]) -> list[str]:
    """Return the affixes that have both sides of a split, as "1" has in "train1" and "test1"."""
    subsets_of: dict[str, set[str]] = defaultdict(set)
    for subset, affix in names:
        subsets_of[affix].add(subset)
    affixes = (affix for affix, subsets in subsets_of.items() if "train" in subsets and len(subsets) > 1)
    return sorted(affixes, key=get_natural_sort_key)


def add_predefined_splits(samples: SampleTable, splits: Mapping[str, StringArray]) -> SampleTable:
    """Add each of `splits` as `add_predefined_split` does. A single one has no name."""
    if len(splits) == 1:
        [subsets] = splits.values()
        return add_predefined_split(samples, subsets)
    warnings = samples.warnings
    for name, subsets in splits.items():
        samples = add_predefined_split(samples, subsets, name)
        if name not in samples.predefined_splits:
            warnings += (f"The split {name} is not used: it lacks training or test images.",)
    # One of several splits may leave out images by design, so only those in none are reported.
    if samples.predefined_splits:
        is_unused = np.all([roles == UNUSED for roles in samples.predefined_splits.values()], axis=0)
        warnings += _describe_unused(samples.path[is_unused])
    return replace(samples, notes=tuple(dict.fromkeys(samples.notes)), warnings=warnings)


def add_predefined_split(samples: SampleTable, subsets: StringArray, name: str | None = None) -> SampleTable:
    """Add the split that `subsets` ("train", "val", "test" or "") defines, if it has both sides."""
    is_train, is_validation, is_test = subsets == "train", subsets == "val", subsets == "test"
    notes, warnings = samples.notes, samples.warnings
    if is_validation.any() and is_test.any():
        is_train |= is_validation
        notes += (
            "The validation images join the training set, because there is a test set; they are "
            f"{is_validation.sum():,} of its {is_train.sum():,} images.",
        )
    elif is_validation.any() and is_train.any():
        is_test = is_validation
        notes += ("The validation images are the test set, because there is no other.",)

    if not is_test.any():
        return samples
    if not is_train.any():
        return replace(samples, warnings=(*warnings, "The test set is not used: no image is marked train."))

    warnings += _describe_unused(samples.path[~(is_train | is_test)])
    roles = np.select([is_train, is_test], [TRAIN, TEST], UNUSED).astype(np.int8)
    return replace(
        samples, predefined_splits=samples.predefined_splits | {name: roles}, notes=notes, warnings=warnings
    )


def _describe_unused(paths: StringArray) -> tuple[str, ...]:
    if not len(paths):
        return ()
    return (f"Images in neither the training nor the test set: {format_truncated_list(paths)}.",)
