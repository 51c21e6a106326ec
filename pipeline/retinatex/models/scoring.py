"""Scoring of a saved model on labelled images."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from retinatex._core.arrays import generate_slices
from retinatex._core.text import format_truncated_list
from retinatex._core.types import BoolArray, IndexArray
from retinatex.datasets import SampleTable
from retinatex.exceptions import InputError
from retinatex.execution import Executor, create_task
from retinatex.experiments.config import Trial
from retinatex.experiments.context import RunContext
from retinatex.experiments.planner import PlannedTrial
from retinatex.experiments.preparation import (
    complete_feature_sets,
    create_dry_run_result,
    open_datasets,
    retry_on_missing_chunk,
)
from retinatex.experiments.results import RunResult
from retinatex.experiments.runner import add_trial_results
from retinatex.extraction.requests import FeatureRequests
from retinatex.model_selection.cross_validation import TrialInputs
from retinatex.model_selection.metrics import CrossValidationPredictions
from retinatex.model_selection.splits import SplitSet, label_and_group
from retinatex.models.inference import create_model_task
from retinatex.models.model import Model, list_mask_warnings, prepare_samples
from retinatex.store import LazyFeatureMatrix

_ROWS_PER_TASK = 1024


@retry_on_missing_chunk
def score_model(
    model: Model, trials: Sequence[Trial], title: str, context: RunContext, dry_run: bool
) -> RunResult:
    """Test `model` on every sample. The trials share a dataset, and differ in their noise."""
    spec, prepare = trials[0].dataset, partial(prepare_samples, model)
    samples = open_datasets(
        [spec], context, require_labels=False, drop_unlabeled=True, prepare_samples=prepare
    )[spec]
    if set(samples.label).isdisjoint(model.labels):
        raise InputError(
            f"No image of {samples.name} has a class of the model ({format_truncated_list(model.labels)}); "
            "use class directories, a manifest or `label_from`."
        )
    requests = FeatureRequests(context.store)
    feature_sets = [
        [
            requests.request_feature_set(samples, model.recipe, noise)
            for noise in trial.noise_config.list_conditions()
        ]
        for trial in trials
    ]
    if dry_run:
        return create_dry_run_result(title, requests, [samples])
    run_result, usable = complete_feature_sets(title, requests, [samples], context)
    split_set = _create_test_split(samples, usable[samples], model.labels)
    [(_, test_rows)] = split_set.splits
    class_indices = np.searchsorted(split_set.class_names, model.labels)

    plans, predictions, notes = [], [], []
    for trial, repeats in zip(trials, feature_sets, strict=True):
        inputs = [TrialInputs(feature_set, feature_set) for feature_set in repeats]
        seed = trial.split_config.seed
        plans.append(
            PlannedTrial(model.classifier, model.recipe.layout, seed, split_set, inputs, trial, samples)
        )
        trial_predictions, unknown = CrossValidationPredictions(split_set), []
        for feature_set in repeats:
            label_indices, is_unknown = _predict_rows(
                model, feature_set.open_features()[test_rows], context.executor
            )
            trial_predictions = trial_predictions.add_repeat(class_indices[label_indices])
            unknown.append(is_unknown)
        predictions.append(trial_predictions)
        is_known_class = np.isin(split_set.labels[test_rows], class_indices)
        notes += _describe_unknown_rates(trial, np.array(unknown), is_known_class)
    run_result = add_trial_results(run_result, plans, predictions)
    warnings = (*run_result.warnings, *list_mask_warnings(model, [samples]))
    return replace(run_result, warnings=warnings, notes=(*run_result.notes, *notes))


def _create_test_split(samples: SampleTable, usable: BoolArray, model_labels: Sequence[str]) -> SplitSet:
    """Create a split without training samples, whose classes are those of the dataset and of the model."""
    split_set = label_and_group(samples, usable, max_regions=1)
    class_names = sorted({*split_set.class_names, *model_labels})
    labels = np.where(usable, np.searchsorted(class_names, split_set.class_names)[split_set.labels], -1)
    warnings = []
    if new_classes := sorted(set(class_names) - set(model_labels)):
        warnings.append(
            f"the model lacks these classes, which count as errors: {format_truncated_list(new_classes)}."
        )
    return replace(
        split_set,
        class_names=class_names,
        labels=labels,
        splits=[(np.empty(0, np.int32), np.flatnonzero(usable))],
        note="the saved model is tested on every image, so none of them should have been used to train it.",
        warnings=tuple(warnings),
    )


def _predict_rows(
    model: Model, features: LazyFeatureMatrix, executor: Executor
) -> tuple[IndexArray, BoolArray]:
    shared_model = create_model_task(model)
    blocks = (features[rows] for rows in generate_slices(len(features), _ROWS_PER_TASK))
    job = create_task(list, [create_task(_predict_block, shared_model, block) for block in blocks])
    [results] = executor.run_jobs([job], "Predicting", 1)
    label_indices, unknown = map(np.concatenate, zip(*results, strict=True))
    return label_indices, unknown


def _predict_block(model: Model, features: LazyFeatureMatrix) -> tuple[IndexArray, BoolArray]:
    predictions = model.classifier.predict(model.fitted_arrays, np.asarray(features))
    return predictions.label_indices, predictions.unknown


def _describe_unknown_rates(trial: Trial, unknown: BoolArray, is_known_class: BoolArray) -> list[str]:
    """Give the share of flagged samples. `unknown` has the shape (repeat, sample)."""
    snr_db = trial.noise_config.snr_db
    condition = "" if snr_db is None else f" at {snr_db:g} dB"
    subsets = {"the model's classes": is_known_class, "other classes": ~is_known_class}
    return [
        f"{unknown[:, rows].mean():.1%} of the samples of {name} are flagged as unknown{condition}."
        for name, rows in subsets.items()
        if rows.any()
    ]
