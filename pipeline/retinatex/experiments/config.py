"""The typed configuration of trials and experiments. Options and workflow files both produce it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta

from retinatex._core.validation import convert_table, convert_to_builtins
from retinatex.classifiers import Classifier
from retinatex.datasets import DatasetOptions
from retinatex.exceptions import InputError
from retinatex.model_selection.splits import SplitConfig
from retinatex.recipes import NOISE_PARAMETERS, Noise, Recipe
from retinatex.recipes.augmentation import list_default_augmentations

MAX_CROSS_VALIDATIONS = 200_000  # trials × noise repeats, in one experiment

StructT = TypeVar("StructT", bound=msgspec.Struct)


@dataclass(frozen=True, eq=False)
class InMemoryImages:
    """Arrays, an xarray object or a list of files, with their labels and groups. Compared by identity."""

    images: Any
    labels: Any = None
    groups: Any = None


class DatasetSpec(NamedTuple):
    """A dataset and how to read it. Trials with equal specs share one sample table."""

    data: str | InMemoryImages
    options: DatasetOptions
    test_data: str | InMemoryImages | None = None  # a second dataset, which is the test set


class NoiseConfig(msgspec.Struct, frozen=True):
    """Which degradation is applied, to which images, and how many times it is drawn."""

    noise: Noise | None = None
    repeats: Annotated[int, Meta(ge=1, le=10_000)] = 10
    noise_on: Literal["both", "test"] = "both"
    augment_snr: Annotated[tuple[Annotated[float, Meta(ge=-100, le=200)], ...], Meta(max_length=16)] = ()
    augment: Literal["default", "none"] = "none"

    @property
    def snr_db(self) -> float | None:
        return self.noise.snr_db if self.noise else None

    @property
    def repeat_count(self) -> int:
        """The number of conditions. A deterministic degradation is applied once."""
        return self.repeats if self.noise and self.noise.is_random else 1

    def list_conditions(self) -> list[Noise | None]:
        """List the degradation of each repeat. None stands for clean images."""
        if self.noise is None:
            return [None]
        return [msgspec.structs.replace(self.noise, repeat=repeat) for repeat in range(self.repeat_count)]

    def list_augmentations(self, seed: int) -> list[Noise]:
        """List the degradations whose copies join the training rows."""
        noises = [Noise(snr_db=snr_db, seed=seed) for snr_db in sorted(set(self.augment_snr))]
        return [*noises, *list_default_augmentations(seed)] if self.augment == "default" else noises


class ProblemConfig(msgspec.Struct, frozen=True):
    """Which predefined split to use, and how many classes a complete copy of the dataset has."""

    problem: str | None = None
    classes: int | None = None


@dataclass(frozen=True)
class Trial:
    """Everything that determines one row of results."""

    dataset: DatasetSpec
    recipe: Recipe
    classifier: Classifier
    split_config: SplitConfig
    noise_config: NoiseConfig
    problem_config: ProblemConfig
    axes: dict[str, Any] = field(default_factory=dict)  # the label on each axis of the grid
    published: float | None = None
    grey: bool = False  # whether the colour branches of the recipe were dropped

    def __post_init__(self) -> None:
        for name in "train_per_class", "splits", "folds":
            value = getattr(self.split_config, name)
            if value and self.dataset.test_data is not None:
                raise InputError(f"`test` defines the split, so it cannot be combined with `{name}={value}`.")


@dataclass(frozen=True)
class ParameterGrid:
    """The trials of one grid, and the results to derive from them."""

    trials: list[Trial]
    mean_over: list[list[str]] = field(default_factory=list)  # sets of axes to average over
    published_means: list[float | None] = field(default_factory=list)
    is_baseline: bool = False


@dataclass(frozen=True)
class Experiment:
    title: str
    grids: list[ParameterGrid]

    @property
    def trials(self) -> list[Trial]:
        return [trial for grid in self.grids for trial in grid.trials]


_SCHEDULE_OPTIONS = ("repeats", "noise_on", "augment_snr", "augment")
NOISE_OPTIONS = (*NOISE_PARAMETERS, *_SCHEDULE_OPTIONS)


def select_options(options: Mapping[str, Any], struct_type: type[StructT]) -> StructT:
    """Validate the entries of `options` that are fields of `struct_type`. None selects the default."""
    return convert_table(_select_keys(options, struct_type.__struct_fields__), struct_type)


def create_dataset_options(options: Mapping[str, Any]) -> DatasetOptions:
    """Validate the entries of `options` that say how to read images. `channels` may be 3 or "0,2,3"."""
    channels = convert_to_builtins(options.get("channels"), "channels")
    if isinstance(channels, str) and channels != "all":
        if not all(index.strip().isdecimal() for index in channels.split(",")):
            raise InputError(f"`channels={channels!r}` must be all, or band indices such as 0,2,3.")
        channels = [int(index) for index in channels.split(",")]
    elif isinstance(channels, int):
        channels = [channels]
    return select_options({**options, "channels": channels}, DatasetOptions)


def create_noise_config(options: Mapping[str, Any], seed: int) -> NoiseConfig:
    """Validate the entries of `options` that `NOISE_OPTIONS` names. An infinite `snr_db` means clean."""
    levels = _select_keys(options, NOISE_PARAMETERS)
    if levels.get("snr_db") == math.inf:
        del levels["snr_db"]
    noise = convert_table(levels, Noise) if levels else None
    if noise and noise.is_random:  # The seed of a deterministic degradation stays 0, and so does its key.
        noise = msgspec.structs.replace(noise, seed=seed)
    schedule = _select_keys(options, _SCHEDULE_OPTIONS)
    return msgspec.structs.replace(convert_table(schedule, NoiseConfig), noise=noise)


def check_experiment_size(cross_validation_count: int) -> None:
    if cross_validation_count > MAX_CROSS_VALIDATIONS:
        raise InputError(
            f"The experiment has {cross_validation_count:,} grid points and repeats, and the limit is "
            f"{MAX_CROSS_VALIDATIONS:,}; divide it into several."
        )


def _select_keys(options: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: convert_to_builtins(options[key], key) for key in keys if options.get(key) is not None}
