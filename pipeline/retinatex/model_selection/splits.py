"""The train/test splits of a dataset: predefined, random or cross-validation folds."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Literal

import msgspec
import numpy as np

from retinatex._core.arrays import factorize
from retinatex._core.text import format_truncated_list
from retinatex._core.types import BoolArray, IndexArray
from retinatex.classifiers import Split
from retinatex.datasets import UNUSED, SampleTable
from retinatex.exceptions import InputError
from retinatex.model_selection.groups import (
    SplitGroups,
    SplitUnit,
    find_split_groups,
    is_refinement,
    list_rows_with_equal_ids,
    merge_groupings,
    number_images,
)
from retinatex.model_selection.predefined import create_predefined_split
from retinatex.model_selection.splitter import GroupSplitter
from retinatex.store import compute_key

DEFAULT_SPLIT_COUNT = 100  # as in the papers
# Above this many samples, a few random splits already agree closely.
LARGE_SAMPLE_COUNT, LARGE_DATASET_SPLIT_COUNT = 10_000, 5
MIN_REGION_COUNT = 4  # strips of a class's only image


class SplitConfig(msgspec.Struct, frozen=True):
    """How to split. By default: the dataset's predefined split, or else random halves of each class."""

    train_per_class: Annotated[int, msgspec.Meta(ge=1, le=10**9)] | None = None
    splits: Annotated[int, msgspec.Meta(ge=1, le=10_000)] | None = None
    folds: Annotated[int, msgspec.Meta(ge=2, le=10_000)] | None = None
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0
    near_duplicates: Literal["group", "ignore"] | None = None  # None: "group", except for Outex suites

    def __post_init__(self) -> None:
        for name in "train_per_class", "splits":
            if self.folds and getattr(self, name):
                raise InputError(
                    f"`folds={self.folds}` cannot be combined with `{name}={getattr(self, name)}`; "
                    "pass only one."
                )

    def groups_near_duplicates(self, samples: SampleTable) -> bool:
        """Return whether near-duplicates are searched for, and kept on one side of every split."""
        if self.near_duplicates is None:
            return not samples.is_outex_suite
        return self.near_duplicates == "group"

    def list_problems(self, samples: SampleTable) -> list[str | None]:
        """List the names of the predefined splits that apply; none if the splits are to be drawn."""
        return [] if self.train_per_class or self.folds else list(samples.predefined_splits)


@dataclass(frozen=True, eq=False)
class SplitSet:
    """Labels, split groups and splits. All index the whole sample table, unusable samples included."""

    class_names: list[str]
    labels: IndexArray  # -1 for an unusable sample
    groups: SplitGroups
    splits: list[Split] = field(default_factory=list)
    left_out_count: int = 0  # usable samples that are left out to prevent leakage
    note: str = ""
    warnings: tuple[str, ...] = ()
    # The rows of each set of several files that are copies or near-duplicates; one row for each file.
    duplicate_groups: list[IndexArray] = field(default_factory=list)
    base_group_ids: IndexArray | None = None  # before near-duplicates were merged; None if there are none

    @cached_property
    def key(self) -> str:
        sides = (side for split in self.splits for side in split)
        return compute_key(self.labels, self.groups.group_ids, *sides)


def create_splits(
    samples: SampleTable,
    usable: BoolArray,
    config: SplitConfig,
    problem: str | None = None,
    allow_untested_classes: bool = False,
    duplicate_ids: IndexArray | None = None,
) -> SplitSet:
    """Split the usable samples. `problem` names the predefined split, if one applies.

    With `allow_untested_classes`, a class with a single group is only trained on, and there may be
    fewer folds than `config` asks for; a single class has none. `duplicate_ids` has an id for each row,
    equal for near-duplicates; it has no effect unless `config.groups_near_duplicates(samples)`.
    """
    if not config.groups_near_duplicates(samples):
        duplicate_ids = None
    split_set = label_and_group(samples, usable, max(MIN_REGION_COUNT, config.folds or 0), duplicate_ids)
    if len(split_set.class_names) < 2:
        if not allow_untested_classes:
            raise InputError(
                f"{samples.name} has only the class {split_set.class_names[0]!r}; at least two are needed."
            )
    elif config.list_problems(samples):
        roles = np.where(usable, samples.predefined_splits[problem], UNUSED)
        split_set = _apply_predefined_split(split_set, samples, roles, config)
    else:
        split_set = _draw_splits(split_set, samples, config, allow_untested_classes)
    return _describe_duplicates(split_set, samples)


def _draw_splits(
    split_set: SplitSet, samples: SampleTable, config: SplitConfig, allow_untested_classes: bool
) -> SplitSet:
    """Create random splits or folds of whole groups."""
    splitter = GroupSplitter(split_set.class_names, split_set.labels, split_set.groups, samples.is_tiled)
    if not allow_untested_classes:
        _check_collapsed_classes(split_set, samples, splitter.groups_per_class)
        splitter.check_group_counts()
    if config.folds:
        splits = splitter.create_folds(config.folds, config.seed, allow_fewer=allow_untested_classes)
        method = f"{len(splits)}-fold cross-validation"
    else:
        splits, method = _create_random_splits(splitter, config, len(samples))

    usable = split_set.labels >= 0
    note = f"{method}; the unit of splitting is the {split_set.groups.unit.value}."
    left_out_count = int((usable & (split_set.groups.group_ids < 0)).sum())
    if left_out_count:
        note += f" {left_out_count} tiles that overlap two regions are left out."
    warnings = []
    if split_set.groups.unit is SplitUnit.GROUP:
        # Groups are often inferred from directories, and wrong groups leak, so the user must see them.
        group_names = sorted(set(samples.group[usable]) - {""})
        note += f" There are {len(group_names):,}: {format_truncated_list(group_names)}."
        if ungrouped := sorted(set(samples.path[usable & (samples.group == "")])):
            warnings.append(f"Images with no group are split one by one: {format_truncated_list(ungrouped)}.")
    return replace(
        split_set, splits=splits, left_out_count=left_out_count, note=note, warnings=tuple(warnings)
    )


def _check_collapsed_classes(split_set: SplitSet, samples: SampleTable, groups_per_class: IndexArray) -> None:
    """Raise an error if a class has a single group only because of near-duplicates."""
    if split_set.base_group_ids is None:
        return
    for label in np.flatnonzero(groups_per_class < 2):
        rows = np.flatnonzero(split_set.labels == label)
        if np.ptp(split_set.base_group_ids[rows]):
            paths = format_truncated_list(sorted(set(samples.path[rows])))
            raise InputError(
                f"Near-duplicates join all images of the class {split_set.class_names[label]!r} ({paths}) "
                "into one group, which cannot be used for both training and testing. Add distinct images, "
                "or pass `near_duplicates='ignore'` if these are distinct."
            )


def _apply_predefined_split(
    split_set: SplitSet, samples: SampleTable, roles: IndexArray, config: SplitConfig
) -> SplitSet:
    split, left_out_count, warnings = create_predefined_split(
        samples, roles, split_set.groups, split_set.base_group_ids
    )
    if config.splits:
        warnings.append("`splits` has no effect on a predefined split without `train_per_class`.")
    note = "the dataset's predefined split."
    return replace(
        split_set, splits=[split], left_out_count=left_out_count, note=note, warnings=tuple(warnings)
    )


def label_and_group(
    samples: SampleTable, usable: BoolArray, max_regions: int, duplicate_ids: IndexArray | None = None
) -> SplitSet:
    """Number the classes and the split groups of the usable samples."""
    class_names, usable_labels = factorize(samples.label[usable])
    if "" in class_names:
        raise InputError(f"{samples.name} has images without a label; pass `labels` or `label_from`.")
    usable_rows = np.flatnonzero(usable)
    usable_samples = samples if usable.all() else samples.take(usable_rows)

    def expand_to_all_rows(values: IndexArray) -> IndexArray:
        expanded = np.full(len(samples), -1, np.int32)
        expanded[usable_rows] = values
        return expanded

    image_ids = merged_ids = number_images(usable_samples)
    groups = find_split_groups(usable_samples, usable_labels, max_regions, image_ids)
    base_group_ids = None
    # Group ids are part of cache keys, so they are not renumbered unless something is merged.
    if duplicate_ids is not None and not is_refinement(duplicate_ids[usable_rows], image_ids):
        base_group_ids = expand_to_all_rows(groups.group_ids)
        merged_ids = merge_groupings(image_ids, duplicate_ids[usable_rows])
        merged_groups = find_split_groups(usable_samples, usable_labels, max_regions, image_ids, merged_ids)
        if not is_refinement(merged_groups.group_ids, groups.group_ids):
            groups = merged_groups
    return SplitSet(
        class_names,
        expand_to_all_rows(usable_labels),
        SplitGroups(expand_to_all_rows(groups.group_ids), groups.unit),
        duplicate_groups=[usable_rows[rows] for rows in list_rows_with_equal_ids(usable_samples, merged_ids)],
        base_group_ids=base_group_ids,
    )


def _describe_duplicates(split_set: SplitSet, samples: SampleTable) -> SplitSet:
    """Add a note on the near-duplicates, and a warning if the labels in a set of duplicates differ."""
    groups, note, warnings = split_set.duplicate_groups, split_set.note, split_set.warnings
    if split_set.base_group_ids is not None:
        note += (
            f" {sum(map(len, groups)):,} images are copies or near-duplicates, in {len(groups):,} "
            f"{'set that stays' if len(groups) == 1 else 'sets that each stay'} on one side."
        )
    if conflicts := [rows for rows in groups if np.ptp(split_set.labels[rows])]:
        rows = conflicts[0]
        other_row = rows[split_set.labels[rows] != split_set.labels[rows[0]]][0]
        example = " and ".join(f"{samples.path[row]} ({samples.label[row]})" for row in (rows[0], other_row))
        warnings += (
            f"The labels differ within {len(conflicts):,} of the sets of copies or near-duplicates, such as "
            f"{example}. Each set is still one group; check its labels.",
        )
    return replace(split_set, note=note, warnings=warnings)


def _create_random_splits(
    splitter: GroupSplitter, config: SplitConfig, sample_count: int
) -> tuple[list[Split], str]:
    """Return the splits and their description. Each split is seeded by its own index."""
    default_count = LARGE_DATASET_SPLIT_COUNT if sample_count > LARGE_SAMPLE_COUNT else DEFAULT_SPLIT_COUNT
    split_count = config.splits or default_count
    train_sizes = splitter.get_train_sizes(config.train_per_class)
    splits = [splitter.sample_split(train_sizes, [config.seed, index]) for index in range(split_count)]

    amount = f"{config.train_per_class} per class" if config.train_per_class else "half of each class"
    if splitter.has_multi_sample_groups:
        amount = f"about {amount}"
    return splits, f"{split_count} random {'split' if split_count == 1 else 'splits'}, training on {amount}"
