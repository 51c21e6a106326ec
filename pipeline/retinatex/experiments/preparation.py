"""The steps that every run starts with: opening its datasets, and completing its feature sets."""

import functools
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import ParamSpec, TypeVar

from retinatex._core.text import redact_url
from retinatex.datasets import DatasetOptions, SampleTable, combine_datasets, is_archive, load_samples
from retinatex.datasets.bands import resolve_channel_count
from retinatex.exceptions import MissingChunkError
from retinatex.experiments.config import DatasetSpec, InMemoryImages
from retinatex.experiments.context import RunContext
from retinatex.experiments.planner import UsableMasks
from retinatex.experiments.results import RunResult
from retinatex.extraction.hashing import hash_dataset
from retinatex.extraction.requests import FeatureRequests
from retinatex.extraction.scheduling import compute_missing_chunks, estimate_cost
from retinatex.extraction.selection import InvalidImagesError, select_usable_samples
from retinatex.store import Store

P = ParamSpec("P")
T = TypeVar("T")

_MAX_ATTEMPTS = 5


def retry_on_missing_chunk(function: Callable[P, T]) -> Callable[P, T]:
    """Run `function` again if files are deleted from the store meanwhile. What remains there is reused."""

    @functools.wraps(function)
    def call_with_retries(*args: P.args, **kwargs: P.kwargs) -> T:
        for _ in range(_MAX_ATTEMPTS - 1):
            with suppress(MissingChunkError):
                return function(*args, **kwargs)
        return function(*args, **kwargs)

    return call_with_retries


def open_datasets(
    specs: Iterable[DatasetSpec],
    context: RunContext,
    require_labels: bool,
    drop_unlabeled: bool = False,
    prepare_samples: Callable[[SampleTable], SampleTable] = resolve_channel_count,
) -> dict[DatasetSpec, SampleTable]:
    """List and hash each distinct dataset. All are listed first, so that a wrong path is reported early."""
    tables_by_spec = {
        spec: [
            prepare_samples(_list_samples(data, spec.options, context.store, require_labels, drop_unlabeled))
            for data in (spec.data, spec.test_data)
            if data is not None
        ]
        for spec in dict.fromkeys(specs)
    }
    datasets = {}
    for spec, tables in tables_by_spec.items():
        hashed = [hash_dataset(samples, context.executor) for samples in tables]
        datasets[spec] = hashed[0] if spec.test_data is None else combine_datasets(*hashed)
    return datasets


def complete_feature_sets(
    title: str, requests: FeatureRequests, datasets: Collection[SampleTable], context: RunContext
) -> tuple[RunResult, UsableMasks]:
    """Compute the missing features. Images that have none are an error, unless `skip_bad` is set."""
    report = compute_missing_chunks(requests, context.executor)
    selections = {samples: select_usable_samples(samples, report.errors[samples]) for samples in datasets}
    skipped = [image for selection in selections.values() for image in selection.skipped]
    has_usable = all(selection.usable.any() for selection in selections.values())
    if skipped and not (context.skip_bad and has_usable):
        raise InvalidImagesError.from_skipped(skipped, has_usable)

    warnings, notes = [], []
    for samples, selection in selections.items():
        warnings += [f"{samples.name}: {warning}" for warning in samples.warnings] + selection.warnings
        notes += [f"{samples.name}: {note}" for note in samples.notes] + selection.notes
    locations = (redact_url(feature_set.location) for feature_set in requests.reported_feature_sets)
    run_result = RunResult(
        title,
        sample_count=sum(map(len, datasets)),
        computed_count=report.computed_count,
        reused_count=report.reused_count,
        feature_sets=tuple(dict.fromkeys(locations)),
        skipped=tuple(skipped),
        warnings=tuple(warnings),
        notes=tuple(notes),
    )
    return run_result, {samples: selection.usable for samples, selection in selections.items()}


def create_dry_run_result(
    title: str, requests: FeatureRequests, datasets: Collection[SampleTable]
) -> RunResult:
    return RunResult(title, sample_count=sum(map(len, datasets)), cost_estimate=estimate_cost(requests))


def _list_samples(
    data: str | InMemoryImages,
    options: DatasetOptions,
    store: Store,
    require_labels: bool,
    drop_unlabeled: bool,
) -> SampleTable:
    data = data if isinstance(data, InMemoryImages) else InMemoryImages(data)
    if is_archive(data.images):
        store.create()  # The archive may be repacked into the store.
    return load_samples(
        data.images,
        options,
        labels=data.labels,
        groups=data.groups,
        require_labels=require_labels,
        drop_unlabeled=drop_unlabeled,
        repack_directory=store.archive_directory,
    )
