"""How a dataset will be read, found without computing any feature."""

from collections import Counter
from typing import TypedDict

from retinatex.datasets import TEST, TRAIN, SampleTable
from retinatex.experiments.config import DatasetSpec
from retinatex.experiments.context import RunContext
from retinatex.experiments.near_duplicates import (
    find_duplicate_ids,
    request_signatures,
)
from retinatex.experiments.preparation import open_datasets, retry_on_missing_chunk
from retinatex.extraction.hashing import find_undecodable_images
from retinatex.extraction.requests import FeatureRequests
from retinatex.extraction.scheduling import compute_missing_chunks
from retinatex.extraction.selection import list_skipped_images
from retinatex.model_selection.groups import list_duplicate_groups
from retinatex.model_selection.splits import SplitConfig


class FileReason(TypedDict):
    path: str
    reason: str


class DatasetSummary(TypedDict):
    """The result of `inspect`. The keys are public."""

    name: str
    samples: int
    classes: dict[str, int]
    subsets: dict[str, int]
    predefined_splits: list[str]
    groups: int
    group_names: list[str]
    masks: int
    near_duplicates: list[list[str]]
    ignored: list[FileReason]
    skipped: list[FileReason]
    warnings: list[str]
    notes: list[str]


@retry_on_missing_chunk
def inspect_dataset(spec: DatasetSpec, split_config: SplitConfig, context: RunContext) -> DatasetSummary:
    """List, hash and decode the images, and search for near-duplicates. Bad images are not an error."""
    samples = open_datasets([spec], context, require_labels=False, drop_unlabeled=True)[spec]
    errors = find_undecodable_images(samples, context.executor)
    group_names = sorted(set(samples.group) - {""})
    return DatasetSummary(
        name=samples.name,
        samples=len(samples),
        classes={label: count for label, count in sorted(Counter(samples.label).items()) if label},
        subsets=_count_subsets(samples),
        predefined_splits=[name for name in samples.predefined_splits if name is not None],
        groups=len(group_names),
        group_names=group_names,
        masks=len(set(samples.path[samples.mask_path != ""])),
        near_duplicates=_list_near_duplicates(samples, split_config, context),
        ignored=[FileReason(path=path, reason=reason) for path, reason in samples.ignored_files],
        skipped=[
            FileReason(path=path, reason=reason) for _, path, reason in list_skipped_images(samples, errors)
        ],
        warnings=list(samples.warnings),
        notes=list(samples.notes),
    )


def _count_subsets(samples: SampleTable) -> dict[str, int]:
    """Count the training and test samples of the first predefined split."""
    for roles in samples.predefined_splits.values():
        return {"train": int((roles == TRAIN).sum()), "test": int((roles == TEST).sum())}
    return {}


def _list_near_duplicates(samples: SampleTable, config: SplitConfig, context: RunContext) -> list[list[str]]:
    duplicate_ids = None
    if config.groups_near_duplicates(samples):
        requests = FeatureRequests(context.store)
        signatures = {samples: request_signatures(samples, requests)}
        compute_missing_chunks(requests, context.executor)
        duplicate_ids = find_duplicate_ids(signatures, context).get(samples)
    groups = list_duplicate_groups(samples, duplicate_ids)
    return [list(dict.fromkeys(samples.path[rows])) for rows in groups]
