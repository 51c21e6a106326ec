"""The runner: it opens the datasets, completes the feature sets, and cross-validates the trials."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from retinatex._core.types import BoolArray
from retinatex.datasets import SampleTable
from retinatex.experiments import aggregation
from retinatex.experiments.config import DatasetSpec, Experiment, NoiseConfig, check_experiment_size
from retinatex.experiments.context import RunContext
from retinatex.experiments.near_duplicates import find_duplicate_ids
from retinatex.experiments.planner import PlannedTrial, Planner
from retinatex.experiments.preparation import (
    complete_feature_sets,
    create_dry_run_result,
    open_datasets,
    retry_on_missing_chunk,
)
from retinatex.experiments.results import RunResult
from retinatex.extraction.requests import FeatureRequests, adapt_recipe
from retinatex.model_selection.cross_validation import cross_validate_trials
from retinatex.model_selection.metrics import CrossValidationPredictions
from retinatex.recipes import Recipe
from retinatex.store import FeatureSet


class ExtractedFeatures(NamedTuple):
    run_result: RunResult
    samples: SampleTable
    usable: BoolArray | None  # None after a dry run
    feature_sets: dict[Recipe, FeatureSet]  # under the first noise condition


@retry_on_missing_chunk
def run_experiment(experiment: Experiment, context: RunContext, dry_run: bool = False) -> RunResult:
    """Cross-validate every trial. A dry run stops after checking the splits and estimating the cost."""
    trials = experiment.trials
    check_experiment_size(sum(trial.noise_config.repeat_count for trial in trials))
    datasets = open_datasets((trial.dataset for trial in trials), context, require_labels=True)
    planner = Planner(trials, datasets, context.store)

    # Splitting before extraction reports a class that is too small early, unless unreadable files may
    # be the cause. The splits are kept if every sample turns out to be usable and distinct.
    has_unreadable = any(samples.unreadable for samples in datasets.values())
    plans = None if has_unreadable and not dry_run else planner.plan_trials()
    if dry_run:
        return create_dry_run_result(experiment.title, planner.requests, datasets.values())
    run_result, usable = complete_feature_sets(experiment.title, planner.requests, datasets.values(), context)
    duplicate_ids = find_duplicate_ids(planner.signatures, context)
    if plans is None or duplicate_ids or not all(mask.all() for mask in usable.values()):
        plans = planner.plan_trials(usable, duplicate_ids)

    run_result = score_trials(list(chain.from_iterable(plans)), run_result, context)
    return replace(run_result, results=aggregation.add_derived_results(experiment, plans, run_result.results))


def score_trials(plans: Sequence[PlannedTrial], run_result: RunResult, context: RunContext) -> RunResult:
    """Cross-validate the planned trials, and add their results to `run_result`."""
    predictions, fitted_count = cross_validate_trials(plans, context.store, context.executor)
    return add_trial_results(replace(run_result, fitted_count=fitted_count), plans, predictions)


def add_trial_results(
    run_result: RunResult, plans: Sequence[PlannedTrial], predictions: Sequence[CrossValidationPredictions]
) -> RunResult:
    """Return `run_result` with the result, the warnings and the notes of each trial."""
    warnings = chain(run_result.warnings, *map(aggregation.list_trial_warnings, plans))
    notes = chain(run_result.notes, *map(aggregation.list_trial_notes, plans))
    return replace(
        run_result,
        results=tuple(map(aggregation.create_trial_result, plans, predictions)),
        warnings=tuple(dict.fromkeys(warnings)),
        notes=tuple(dict.fromkeys(notes)),
    )


@retry_on_missing_chunk
def run_extraction(
    dataset: DatasetSpec,
    recipes: Sequence[Recipe],
    noise_configs: Sequence[NoiseConfig],
    context: RunContext,
    grey: bool = False,
    dry_run: bool = False,
) -> ExtractedFeatures:
    """Compute the features of each recipe under each noise condition. The dataset needs no labels."""
    check_experiment_size(len(recipes) * sum(config.repeat_count for config in noise_configs))
    samples = open_datasets([dataset], context, require_labels=False)[dataset]
    recipes = [adapt_recipe(recipe, samples, grey) for recipe in recipes]
    requests = FeatureRequests(context.store)
    feature_sets: dict[Recipe, FeatureSet] = {}
    for noise in chain.from_iterable(config.list_conditions() for config in noise_configs):
        for recipe in recipes:
            feature_sets.setdefault(recipe, requests.request_feature_set(samples, recipe, noise))
    if dry_run:
        run_result = create_dry_run_result(samples.name, requests, [samples])
        return ExtractedFeatures(run_result, samples, None, feature_sets)
    run_result, usable = complete_feature_sets(samples.name, requests, [samples], context)
    return ExtractedFeatures(run_result, samples, usable[samples], feature_sets)
