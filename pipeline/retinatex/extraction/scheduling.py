"""Planning of the missing chunks, and running the tasks that compute them."""

import math
import shutil
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from retinatex._core.text import redact_url
from retinatex.datasets import SampleTable
from retinatex.exceptions import InputError, MissingChunkError, RetinatexWarning
from retinatex.execution import Executor, TaskNode
from retinatex.extraction.chunks import ExtractionTask, extract_chunk
from retinatex.extraction.requests import DatasetRequests, FeatureRequests
from retinatex.extraction.reuse import ReusePlanner
from retinatex.extraction.tasks import create_sample_task
from retinatex.io.paths import is_local
from retinatex.recipes import Noise, Recipe
from retinatex.store import FeatureSet, RowIndex
from retinatex.store.chunk_io import is_write_denied

_MAX_GROUP_BYTES = 2**28  # of the feature rows that one pass of a task holds
_BYTES_PER_FEATURE = 1.5  # after compression; dense histograms take up to 2.5, and sparse ones under 1
_TARGET_TASKS_PER_WORKER = 16
_MAX_PASSES_PER_TASK = 12


class RecipeGroup(NamedTuple):
    """Recipes that are computed together, under one noise condition."""

    noise: Noise | None
    recipes: dict[FeatureSet, Recipe]


class CostEstimate(NamedTuple):
    """The result of a dry run. The field names are public."""

    to_compute: int
    cached: int
    expected_bytes: int


class ExtractionReport(NamedTuple):
    computed_count: int
    reused_count: int
    errors: dict[SampleTable, dict[int, str]]  # why a row has no features


def estimate_cost(requests: FeatureRequests) -> CostEstimate:
    """Count the rows to compute and the cached rows, and estimate the growth of the store."""
    to_compute = cached = value_count = 0
    for dataset in requests.datasets.values():
        row_index = RowIndex(dataset.coordinates.columns["id"])
        for feature_set in set(dataset.feature_sets) - requests.auxiliary:
            missing_chunks = set(feature_set.chunk_indices) - feature_set.list_chunks()
            directories = requests.store.get_source_directories(feature_set) if missing_chunks else []
            is_located = row_index.locate_rows(
                row_index.list_stored_sets(feature_set, directories)
            ).is_located
            chunk_slices = [feature_set.get_chunk_slice(chunk_index) for chunk_index in missing_chunks]
            missing_rows = sum(rows.stop - rows.start for rows in chunk_slices)
            copied_rows = sum(int(is_located[rows].sum()) for rows in chunk_slices)
            to_compute += missing_rows - copied_rows
            cached += feature_set.row_count - missing_rows + copied_rows
            value_count += missing_rows * feature_set.feature_count
    return CostEstimate(to_compute, cached, round(value_count * _BYTES_PER_FEATURE))


def compute_missing_chunks(requests: FeatureRequests, executor: Executor) -> ExtractionReport:
    """Verify every chunk of the requested feature sets, and write those that are missing or corrupt."""
    store = requests.store
    store.create()
    try:
        report = _run_extraction_tasks(requests, executor)
    except OSError as error:
        # An object store shows that it is read-only only by denying a write. The run then starts again.
        if is_write_denied(error) and store.extend_overlay():
            raise MissingChunkError(f"The store {redact_url(store.location)} is read-only.") from error
        raise
    if report.computed_count and store.is_read_only:
        message = (
            f"`store={redact_url(store.location)!r}` is read-only, so the {report.computed_count:,} computed "
            "rows are kept only until this process exits."
        )
        warnings.warn(message, RetinatexWarning, stacklevel=2)
    return report


def _run_extraction_tasks(requests: FeatureRequests, executor: Executor) -> ExtractionReport:
    store = requests.store
    if not store.is_read_only:
        _check_free_space(requests)
    executor.check_shared_path(store.location, "the store")
    if any(map(store.is_in_overlay, requests.feature_sets)):
        description = "the temporary directory for the feature sets that the read-only `store` lacks"
        executor.check_shared_path(store.get_overlay_directory(), description)

    planner = ReusePlanner(requests)
    schedule = [
        (dataset, groups)
        for dataset in requests.datasets.values()
        for groups in _assign_groups_to_tasks(dataset, executor.worker_count)
    ]
    jobs = (job for dataset, groups in schedule for job in _generate_chunk_tasks(dataset, groups, planner))
    job_samples = [dataset.samples for dataset, _ in schedule for _ in range(_count_chunks(dataset))]

    computed_count = reused_count = 0
    errors: dict[SampleTable, dict[int, str]] = {samples: {} for samples in requests.datasets}
    reports = executor.run_jobs(jobs, "Extracting", len(job_samples))
    for samples, report in zip(job_samples, reports, strict=True):
        computed_count += report.computed_count
        reused_count += report.reused_count
        errors[samples] |= report.errors
    if not all(feature_set.has_all_chunks() for feature_set in requests.feature_sets):
        raise MissingChunkError(
            f"Feature sets were deleted from {redact_url(store.location)} during the run."
        )
    planner.finalize_sets()
    return ExtractionReport(computed_count, reused_count, errors)


def _count_chunks(dataset: DatasetRequests) -> int:
    return math.ceil(len(dataset.samples) / dataset.coordinates.chunk_rows)


def _assign_groups_to_tasks(dataset: DatasetRequests, worker_count: int) -> Iterator[list[RecipeGroup]]:
    """Let several groups share one decoding of the images, as long as every worker has enough tasks."""
    groups = [
        RecipeGroup(noise, group)
        for noise, recipes in dataset.recipes.items()
        for group in _group_recipes(recipes)
    ]
    pass_count = len(groups) * _count_chunks(dataset)
    size = min(math.ceil(pass_count / (_TARGET_TASKS_PER_WORKER * worker_count)), _MAX_PASSES_PER_TASK)
    for start in range(0, len(groups), size):
        yield groups[start : start + size]


def _group_recipes(recipes: dict[FeatureSet, Recipe]) -> Iterator[dict[FeatureSet, Recipe]]:
    """Group as many recipes as memory allows. Recipes that start with the same filters are adjacent."""
    group: dict[FeatureSet, Recipe] = {}
    group_bytes = 0
    for feature_set, recipe in sorted(recipes.items(), key=lambda item: repr(item[1].branches[0].filters)):
        chunk_bytes = 4 * feature_set.chunk_rows * feature_set.feature_count
        if group and group_bytes + chunk_bytes > _MAX_GROUP_BYTES:
            yield group
            group, group_bytes = {}, 0
        group[feature_set] = recipe
        group_bytes += chunk_bytes
    yield group


def _generate_chunk_tasks(
    dataset: DatasetRequests, groups: list[RecipeGroup], planner: ReusePlanner
) -> Iterator[TaskNode]:
    """Write the metadata of the groups' feature sets, and yield one task for each chunk."""
    plans = [
        (noise, [planner.prepare_set(dataset, each, recipe, noise) for each, recipe in recipes.items()])
        for noise, recipes in groups
    ]
    # A task that decodes nothing declares no memory, so that a cached run is neither throttled nor refused.
    recipe_groups = [[plan.output.recipe for plan in group if plan.needs_decoding] for _, group in plans]
    memory_options: dict[str, Any] = {"memory_bytes": 0}
    if any(recipe_groups):
        has_noise = any(noise is not None for noise, _ in plans)
        memory_options = {"recipe_groups": list(filter(None, recipe_groups)), "has_noise": has_noise}

    for chunk_index, samples in enumerate(dataset.samples.partition(dataset.coordinates.chunk_rows)):
        passes = [(noise, [plan.get_chunk_output(chunk_index) for plan in group]) for noise, group in plans]
        yield create_sample_task(
            extract_chunk, samples, ExtractionTask(chunk_index, passes), **memory_options
        )


def _check_free_space(requests: FeatureRequests) -> None:
    location = requests.store.location
    if not is_local(location):
        return
    try:
        free_bytes = shutil.disk_usage(location).free
    except FileNotFoundError:
        raise MissingChunkError(f"The store {location} was deleted during the run.") from None
    value_count = sum(each.row_count * each.feature_count for each in requests.feature_sets)
    if value_count * _BYTES_PER_FEATURE <= free_bytes:
        return  # The job fits even if nothing is cached, so the store need not be searched.
    expected_bytes = estimate_cost(requests).expected_bytes
    if expected_bytes > free_bytes:
        raise InputError(
            f"The job needs about {expected_bytes / 1e6:,.0f} MB, and the disk of `store={location!r}` has "
            f"{free_bytes / 1e6:,.0f} MB free. Use a store on another disk, or prune this one."
        )
