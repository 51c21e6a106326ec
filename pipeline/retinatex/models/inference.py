"""Labelling of datasets on an executor. The features go to the classifier, and are never stored."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from retinatex._core.arrays import generate_slices
from retinatex.classifiers import Predictions
from retinatex.datasets import SampleTable, read_image_headers
from retinatex.datasets.read_config import UnmeasuredImageError
from retinatex.execution import Executor, TaskNode, create_task
from retinatex.extraction.hashing import check_image_access, tile_dataset
from retinatex.extraction.memory import MAX_UNMEASURED_PIXELS
from retinatex.extraction.selection import BLANK_DESCRIPTIONS, SkippedImage
from retinatex.extraction.tasks import configure_reading, create_sample_task, partition_samples
from retinatex.models.model import Model, predict_samples

_MAX_ROWS_PER_TASK = 256
_TASKS_PER_WORKER = 4  # in one job, whose tasks share one copy of the model


class PredictionBatch(NamedTuple):
    """The predictions for consecutive samples. Blank tiles and bad images have the label `NO_LABEL`."""

    samples: SampleTable
    predictions: Predictions
    errors: dict[int, str]  # why each row with `NO_LABEL` has none

    @property
    def blank_count(self) -> int:
        return sum(reason in BLANK_DESCRIPTIONS for reason in self.errors.values())

    def list_skipped_images(self) -> list[SkippedImage]:
        paths = self.samples.get_display_paths()
        errors = ((paths[row], reason) for row, reason in self.errors.items())
        return [
            SkippedImage("", *error) for error in dict.fromkeys(errors) if error[1] not in BLANK_DESCRIPTIONS
        ]


def predict_datasets(
    model: Model, datasets: Sequence[SampleTable], executor: Executor
) -> Iterator[PredictionBatch]:
    """Yield the predictions for all samples, in order, as they become available."""
    parts = []
    for samples in datasets:
        check_image_access(samples, executor)
        parts += partition_samples(
            _prepare_reading(samples, executor), executor.worker_count, _MAX_ROWS_PER_TASK
        )
    job_parts = [
        parts[rows] for rows in generate_slices(len(parts), _TASKS_PER_WORKER * executor.worker_count)
    ]
    jobs = (_create_prediction_job(model, each) for each in job_parts)
    for each, results in zip(job_parts, executor.run_jobs(jobs, "Predicting", len(job_parts)), strict=True):
        measured_parts = [
            _apply_headers(part, result)
            for part, result in zip(each, results, strict=True)
            if isinstance(result, np.ndarray)
        ]
        if measured_parts:
            [new_results] = executor.run_jobs(
                [_create_prediction_job(model, measured_parts)], "Large images", 1
            )
            results = [new_results.pop(0) if isinstance(result, np.ndarray) else result for result in results]
        for part, (predictions, errors) in zip(each, results, strict=True):
            yield PredictionBatch(part, predictions, errors)


def _prepare_reading(samples: SampleTable, executor: Executor) -> SampleTable:
    """Tile the images, which records their sizes. Untiled files are assumed to be small.

    A separate pass over all headers would open every file twice, and delay the first prediction.
    """
    samples = configure_reading(samples, executor)
    if samples.is_tiled or samples.source.has_known_sizes:
        return tile_dataset(samples, executor)
    # Most files are read only once, so they are not copied.
    config = samples.read_config._replace(local_copies=None, max_unmeasured_pixels=MAX_UNMEASURED_PIXELS)
    return replace(samples, read_config=config)


def _apply_headers(samples: SampleTable, headers: NDArray[np.int32]) -> SampleTable:
    return replace(
        samples, image_header=headers, read_config=samples.read_config._replace(max_unmeasured_pixels=None)
    )


def _create_prediction_job(model: Model, parts: list[SampleTable]) -> TaskNode:
    shared_model = create_model_task(model)
    tasks = [
        create_sample_task(_predict_or_measure, part, shared_model, recipe_groups=[[model.recipe]])
        for part in parts
    ]
    return create_task(list, tasks)


def _predict_or_measure(
    samples: SampleTable, model: Model
) -> tuple[Predictions, dict[int, str]] | NDArray[np.int32]:
    """Predict every row or, if an image is larger than the task's estimate assumed, return the headers."""
    try:
        return predict_samples(samples, model)
    except UnmeasuredImageError:
        return read_image_headers(samples)


def create_model_task(model: Model) -> TaskNode:
    """Put one copy of the model in a graph, for all the tasks that depend on it."""
    return create_task(_return_model, model)


def _return_model(model: Model) -> Model:
    return model
