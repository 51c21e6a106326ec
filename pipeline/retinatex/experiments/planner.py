"""The planner: it names the feature sets and creates the splits of each trial, without any I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from retinatex._core.types import BoolArray, IndexArray
from retinatex.datasets import TRAIN, SampleTable
from retinatex.exceptions import InputError
from retinatex.experiments.config import DatasetSpec, ProblemConfig, Trial
from retinatex.experiments.near_duplicates import SignatureRequest, request_signatures
from retinatex.extraction.requests import FeatureRequests, adapt_recipe
from retinatex.model_selection.cross_validation import CrossValidationPlan, TrialInputs
from retinatex.model_selection.splits import SplitConfig, SplitSet, create_splits
from retinatex.store import Store

UsableMasks = Mapping[SampleTable, BoolArray]
DuplicateIds = Mapping[SampleTable, IndexArray]


@dataclass(frozen=True, eq=False)
class PlannedTrial(CrossValidationPlan):
    """A trial with its samples, its feature sets and its splits."""

    trial: Trial
    samples: SampleTable


class Planner:
    """Plans `trials` on hashed `datasets`.

    `requests` has the feature sets that the trials need. The splits depend on which samples turn out to
    be usable and which are near-duplicates, so `plan_trials` creates them separately.
    """

    def __init__(
        self, trials: Sequence[Trial], datasets: Mapping[DatasetSpec, SampleTable], store: Store
    ) -> None:
        self.requests = FeatureRequests(store)
        self._training_subsets: dict[SampleTable, tuple[SampleTable, IndexArray]] = {}
        self.signatures: dict[SampleTable, SignatureRequest] = {}
        self._trials = []
        for trial in trials:
            samples = datasets[trial.dataset]
            trial = replace(trial, recipe=adapt_recipe(trial.recipe, samples, trial.grey))
            trial.classifier.check_layout(trial.recipe.layout)
            self._trials.append((trial, samples, self._request_inputs(trial, samples)))
            if trial.split_config.groups_near_duplicates(samples) and samples not in self.signatures:
                self.signatures[samples] = request_signatures(samples, self.requests)

    def plan_trials(
        self,
        usable: UsableMasks | None = None,
        duplicate_ids: DuplicateIds | None = None,
        allow_untested_classes: bool = False,
    ) -> list[list[PlannedTrial]]:
        """Plan each trial, once for each of its problems. Without `usable`, every sample is usable."""
        split_sets: dict[tuple[SampleTable, SplitConfig, str | None], SplitSet] = {}
        plans = []
        for trial, samples, inputs in self._trials:
            config, trial_plans = trial.split_config, []
            for problem_trial in _expand_problems(trial, samples):
                problem = problem_trial.problem_config.problem
                key = samples, config, problem
                if key not in split_sets:
                    mask = usable[samples] if usable else np.ones(len(samples), bool)
                    ids = duplicate_ids.get(samples) if duplicate_ids else None
                    split_sets[key] = create_splits(
                        samples, mask, config, problem, allow_untested_classes, ids
                    )
                trial_plans.append(
                    PlannedTrial(
                        classifier=trial.classifier,
                        layout=trial.recipe.layout,
                        seed=config.seed,
                        split_set=split_sets[key],
                        inputs=inputs,
                        trial=problem_trial,
                        samples=samples,
                    )
                )
            plans.append(trial_plans)
        return plans

    def _request_inputs(self, trial: Trial, samples: SampleTable) -> list[TrialInputs]:
        request, noise_config = self.requests.request_feature_set, trial.noise_config
        augmentations = noise_config.list_augmentations(trial.split_config.seed)
        augmented_table, augmented_samples = samples, None
        if augmentations and trial.split_config.list_problems(samples):
            augmented_table, augmented_samples = self._get_training_subset(samples)
        augmented = tuple(request(augmented_table, trial.recipe, noise) for noise in augmentations)

        inputs = []
        for noise in noise_config.list_conditions():
            train = request(samples, trial.recipe, noise if noise_config.noise_on == "both" else None)
            test = request(samples, trial.recipe, noise)
            inputs.append(TrialInputs(train, test, augmented, augmented_samples))
        return inputs

    def _get_training_subset(self, samples: SampleTable) -> tuple[SampleTable, IndexArray]:
        """Return the samples that some predefined split trains on. Only they need degraded copies."""
        if samples not in self._training_subsets:
            is_training = np.any([roles == TRAIN for roles in samples.predefined_splits.values()], axis=0)
            rows = np.flatnonzero(is_training)
            self._training_subsets[samples] = samples.take(rows), rows
        return self._training_subsets[samples]


def _expand_problems(trial: Trial, samples: SampleTable) -> list[Trial]:
    """Return the trial for each predefined split that it covers. Several splits add the axis `problem`."""
    problems, selected = trial.split_config.list_problems(samples), trial.problem_config.problem
    if selected is not None:
        if selected not in problems:
            available = ", ".join(filter(None, problems)) or "none"
            raise InputError(
                f"`problem={selected!r}` is not a problem of {samples.name}, which has {available}."
            )
        return [trial]
    trials = []
    for problem in problems:
        axes = {"problem": problem} | trial.axes if len(problems) > 1 else trial.axes
        problem_config = ProblemConfig(problem, trial.problem_config.classes)
        trials.append(replace(trial, problem_config=problem_config, axes=axes))
    return trials or [trial]
