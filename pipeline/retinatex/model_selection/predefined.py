"""A dataset's predefined split, without the test samples that share a split group with a training sample."""

from collections import Counter

import numpy as np

from retinatex._core.text import format_truncated_list
from retinatex._core.types import BoolArray, IndexArray
from retinatex.classifiers import Split
from retinatex.datasets import TEST, TRAIN, SampleTable
from retinatex.exceptions import InputError
from retinatex.model_selection.groups import SplitGroups, SplitUnit

_COPY_CAUSE = "are copies of training images"
_GROUP_CAUSE = "share a group with training images"
_NEAR_DUPLICATE_CAUSE = "are near-duplicates of training images, or share a group with one"


def create_predefined_split(
    samples: SampleTable, roles: IndexArray, groups: SplitGroups, base_group_ids: IndexArray | None
) -> tuple[Split, int, list[str]]:
    """Split by `roles`. Return the split, the number of test samples that are left out, and warnings.

    `base_group_ids` are the groups before near-duplicates were merged, or None if there are none.
    """
    train = np.flatnonzero(roles == TRAIN).astype(np.int32)
    listed_test = np.flatnonzero(roles == TEST).astype(np.int32)
    if not len(listed_test) or not len(train):
        raise InputError(
            f"The predefined split of {samples.name} needs both training images and test images. "
            "Use `train_per_class` or `folds` to draw splits instead."
        )
    is_leaked, causes = _find_leaked_samples(samples, groups, base_group_ids, train, listed_test)
    test = listed_test[~is_leaked]
    if not len(test):
        remedy = "Use `train_per_class` or `folds` to draw splits of whole groups instead"
        if _GROUP_CAUSE in causes:
            remedy += ", or choose other groups with `group_from`"
        if _NEAR_DUPLICATE_CAUSE in causes:
            remedy += ", or pass `near_duplicates='ignore'` if such views are to be tested"
        raise InputError(
            f"The predefined split of {samples.name} leaves nothing to test: all its test images "
            f"{' or '.join(causes)}. {remedy}."
        )
    if untrained := sorted(set(samples.label[test]) - set(samples.label[train])):
        raise InputError(
            f"{samples.name} has test images of the class {untrained[0]!r}, but no "
            "training images of it. Use `folds`, such as `folds=5`, to cross-validate on all images instead."
        )

    noun = "tiles" if samples.is_tiled else "images"
    warnings = [f"{count} test {noun} {cause}, and are left out." for cause, count in causes.items()]
    if untested := sorted(set(samples.label[listed_test]) - set(samples.label[test])):
        names = format_truncated_list(untested)
        warnings.append(f"No test sample remains of these classes: {names}; `folds` tests every class.")
    return (train, test), int(is_leaked.sum()), warnings


def _find_leaked_samples(
    samples: SampleTable,
    groups: SplitGroups,
    base_group_ids: IndexArray | None,
    train: IndexArray,
    test: IndexArray,
) -> tuple[BoolArray, dict[str, int]]:
    """Mark the test samples that share a group with a training sample, and count them by cause."""
    base_group_ids = groups.group_ids if base_group_ids is None else base_group_ids
    has_declared_groups = groups.unit is SplitUnit.GROUP
    is_leaked = np.zeros(len(test), bool)
    causes: Counter[str] = Counter()
    for cause, ids in (
        (_COPY_CAUSE, samples.digest),
        (_GROUP_CAUSE if has_declared_groups else _COPY_CAUSE, base_group_ids),
        (_NEAR_DUPLICATE_CAUSE, groups.group_ids),
    ):
        is_shared = np.isin(ids[test], ids[train])
        causes[cause] += int((is_shared & ~is_leaked).sum())
        is_leaked |= is_shared
    return is_leaked, +causes
