"""The immutable results of a run."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from retinatex.datasets import SampleTable
from retinatex.extraction.scheduling import CostEstimate
from retinatex.extraction.selection import SkippedImage
from retinatex.model_selection.metrics import CrossValidationPredictions, Metrics
from retinatex.recipes import Recipe

# These follow `gain`, so that the columns of release 0.1.0 keep their positions.
_APPENDED_METRICS = ("test_samples", "chance", "group_accuracy")


class Comparison(NamedTuple):
    """The paired test of a result against a reference result. Both fields are None for the reference."""

    p_value: float | None
    compared_with: str | None  # the axis labels in which the reference differs


@dataclass(frozen=True, eq=False)
class TrialResult:
    """One row of the results table: a trial, or a mean of trials over some axes."""

    identity: dict[str, Any]  # dataset, problem, recipe, classifier, train_per_class and snr_db
    axes: dict[str, Any]  # the label on each axis of the parameter grid
    metrics: Metrics
    settings: dict[str, Any]  # the configuration in full, as JSON values; "noise" is None for clean images
    samples: SampleTable
    recipe: Recipe
    predictions: CrossValidationPredictions | None  # None for a mean
    skipped_count: int | None = 0
    published: float | None = None
    gain: float | None = None
    setting_columns: dict[str, Any] = field(default_factory=dict)  # the other settings, as scalars
    comparison: Comparison | None = None
    # For a mean over a dataset's predefined splits: the predictions on each of them.
    split_predictions: tuple[CrossValidationPredictions, ...] = ()

    @cached_property
    def leading_columns(self) -> dict[str, Any]:
        """The columns up to `gain`, whose positions in results.csv are fixed."""
        metrics = {name: value for name, value in vars(self.metrics).items() if name not in _APPENDED_METRICS}
        row = self.identity | self.axes | metrics
        row |= {"published": self.published, "skipped": self.skipped_count}
        return row if self.gain is None else row | {"gain": self.gain}

    @cached_property
    def row(self) -> dict[str, Any]:
        """The columns of the JSON output and of results.csv. They contain no timing and no path."""
        appended = {name: getattr(self.metrics, name) for name in _APPENDED_METRICS} | self.setting_columns
        if self.comparison:
            appended |= self.comparison._asdict()
        return self.leading_columns | {
            name: value for name, value in appended.items() if name not in self.axes
        }


@dataclass(frozen=True)
class RunResult:
    """What one command or API call did."""

    title: str
    sample_count: int = 0
    computed_count: int = 0  # feature rows that were computed
    reused_count: int = 0  # feature rows that were found in the store
    fitted_count: int = 0  # cross-validations that were not found in the store
    feature_sets: tuple[str, ...] = ()
    results: tuple[TrialResult, ...] = ()
    skipped: tuple[SkippedImage, ...] = ()
    warnings: tuple[str, ...] = ()  # input that was left out, and options that had no effect
    notes: tuple[str, ...] = ()  # how the data were read and split
    cost_estimate: CostEstimate | None = None  # set by a dry run

    @property
    def messages(self) -> list[str]:
        """The distinct warnings and notes, which the output lists under `notes`."""
        return list(dict.fromkeys([*self.warnings, *self.notes]))

    def get_counts(self) -> dict[str, int]:
        """Return the counts under their public names, with those of a dry run if this was one."""
        counts = {
            "images": self.sample_count,
            "computed": self.computed_count,
            "reused": self.reused_count,
            "fitted": self.fitted_count,
        }
        return counts | (self.cost_estimate._asdict() if self.cost_estimate else {})
