"""Fitting a model on a whole dataset, with a cross-validated estimate of its accuracy."""

from dataclasses import replace

import msgspec
import numpy as np

from retinatex.exceptions import InputError
from retinatex.execution import create_task
from retinatex.experiments.config import Trial
from retinatex.experiments.context import RunContext
from retinatex.experiments.near_duplicates import find_duplicate_ids
from retinatex.experiments.planner import Planner
from retinatex.experiments.preparation import complete_feature_sets, open_datasets, retry_on_missing_chunk
from retinatex.experiments.results import RunResult
from retinatex.experiments.runner import score_trials
from retinatex.models.model import Model

ESTIMATE_FOLD_COUNT = 5


@retry_on_missing_chunk
def fit_model(trial: Trial, context: RunContext, estimate: bool) -> tuple[Model, RunResult]:
    """Fit on all usable samples. A class with a single split group is trained on, but cannot be tested."""
    if trial.recipe.layout.distance is not None:
        raise InputError(
            f"`recipe={trial.recipe.name!r}` matches keypoints, as SIFT does, which only evaluation "
            "supports; train a model with another recipe."
        )
    trial = replace(
        trial, split_config=msgspec.structs.replace(trial.split_config, folds=ESTIMATE_FOLD_COUNT)
    )
    datasets = open_datasets([trial.dataset], context, require_labels=False, drop_unlabeled=True)
    if len(set(datasets[trial.dataset].label)) == 1:
        # Degraded copies would teach a model of novelty that smudges and speckle are good material.
        trial = replace(trial, noise_config=msgspec.structs.replace(trial.noise_config, augment="none"))
    planner = Planner([trial], datasets, context.store)
    run_result, usable = complete_feature_sets("Training", planner.requests, datasets.values(), context)
    duplicate_ids = find_duplicate_ids(planner.signatures, context)
    [[plan]] = planner.plan_trials(usable, duplicate_ids, allow_untested_classes=True)
    split_set = plan.split_set

    if len(split_set.class_names) == 1:
        warning = (
            f"{plan.samples.name} has only the class {split_set.class_names[0]!r}, so the model measures "
            "novelty alone. For several classes, use class directories, a manifest or `label_from`."
        )
        run_result = replace(run_result, warnings=(*run_result.warnings, warning))
    elif estimate and split_set.splits:
        run_result = score_trials([plan], run_result, context)
    elif estimate:
        warning = (
            f"No class has more than one {split_set.groups.unit.value}, so there is no held-out estimate."
        )
        run_result = replace(run_result, warnings=(*run_result.warnings, warning))

    [inputs] = plan.inputs
    rows = inputs.get_training_rows(np.flatnonzero(split_set.groups.group_ids >= 0))
    training_set = replace(plan.create_training_set(inputs).take(rows), recipe=plan.trial.recipe)
    fit_job = trial.classifier.fit(training_set, create_task, plan.seed)
    [fitted_arrays] = context.executor.run_jobs([fit_job], "Fitting", 1)
    if weights := trial.classifier.get_block_weights(fitted_arrays, plan.layout):
        note = ", ".join(f"{name} {weight:.2f}" for name, weight in weights.items())
        run_result = replace(run_result, notes=(*run_result.notes, f"Weights of the feature blocks: {note}."))
    options = plan.samples.options
    model = Model(
        plan.trial.recipe,
        trial.classifier,
        split_set.class_names,
        fitted_arrays,
        options.tile,
        options.page,
        options.channels,
        plan.samples.applies_masks,
    )
    return model, run_result
