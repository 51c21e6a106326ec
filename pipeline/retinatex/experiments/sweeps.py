"""Expansion of a workflow's settings and axes into trials."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from retinatex._core.text import redact_url
from retinatex.classifiers import load_classifier
from retinatex.datasets import DatasetOptions
from retinatex.exceptions import InputError
from retinatex.experiments.config import (
    NOISE_OPTIONS,
    DatasetSpec,
    ProblemConfig,
    Trial,
    create_dataset_options,
    create_noise_config,
    select_options,
)
from retinatex.io.paths import is_local
from retinatex.model_selection.splits import SplitConfig
from retinatex.recipes import Recipe, RecipeLike, load_recipe

Settings = dict[str, Any]

_RECIPE_KEYS = ("recipe", "filter", "descriptor", "grey")
TRIAL_KEYS = (
    "data",
    "test",
    *ProblemConfig.__struct_fields__,
    *_RECIPE_KEYS,
    "classifier",
    *SplitConfig.__struct_fields__,
    *NOISE_OPTIONS,
    *DatasetOptions.__struct_fields__,
)


class AxisEntry(NamedTuple):
    label: str | float | None
    overrides: Settings


class _ColourOptions(msgspec.Struct):
    grey: bool = False


def expand_grid(
    base: Settings, axes: Mapping[str, Sequence[Any]], base_directory: Path, data_root: str
) -> list[Trial]:
    """Create a trial for each point of the grid. The last axis varies fastest.

    Recipe and plug-in files are relative to `base_directory`, and datasets to `data_root`.
    """
    entries_by_axis = [_parse_axis(axis, values) for axis, values in axes.items()]
    recipes: dict[str, Recipe] = {}
    trials = []
    for point in itertools.product(*entries_by_axis):
        settings = base
        for entry in point:
            settings = merge_settings(settings, entry.overrides)
        _check_keys(settings)

        recipe_key = repr([settings.get(key) for key in _RECIPE_KEYS])
        grey = select_options(settings, _ColourOptions).grey
        if recipe_key not in recipes:
            recipes[recipe_key] = load_recipe(_get_recipe_source(settings), grey, base_directory)
        split_config = select_options(settings, SplitConfig)
        trials.append(
            Trial(
                dataset=_create_dataset_spec(settings, data_root),
                recipe=recipes[recipe_key],
                classifier=load_classifier(settings.get("classifier", "kernel")),
                split_config=split_config,
                noise_config=create_noise_config(settings, split_config.seed),
                problem_config=select_options(settings, ProblemConfig),
                axes={axis: entry.label for axis, entry in zip(axes, point, strict=True)},
                grey=grey,
            )
        )
    return trials


def merge_settings(base: Any, overrides: Any) -> Any:
    """Merge tables key by key. A string stands for `{name = ...}`, and a list has the keys "0", "1", ...

    >>> merge_settings({"filter": ["gamma", "bf"]}, {"filter": {"1": {"epsilon": 0.2}}})
    {'filter': ['gamma', {'name': 'bf', 'epsilon': 0.2}]}
    """
    if isinstance(base, dict) and isinstance(overrides, str):
        return base | {"name": overrides}
    if not isinstance(overrides, dict):
        return overrides
    if isinstance(base, list):
        if not set(overrides) <= {str(index) for index in range(len(base))}:
            raise InputError(f"A list of {len(base)} items is indexed from 0, not by {', '.join(overrides)}.")
        return [
            merge_settings(item, overrides[str(index)]) if str(index) in overrides else item
            for index, item in enumerate(base)
        ]
    table = _convert_to_table(base)
    return table | {key: merge_settings(table.get(key), value) for key, value in overrides.items()}


def _convert_to_table(value: Any) -> Settings:
    if isinstance(value, str):
        return {"name": value}
    return value if isinstance(value, dict) else {}


def _parse_axis(axis: str, values: Sequence[Any]) -> list[AxisEntry]:
    entries = [_parse_axis_entry(axis, value) for value in values]
    if not entries or len({repr(entry.label) for entry in entries}) < len(entries):
        raise InputError(f"The axis {axis!r} needs at least one entry, and no two may be the same.")
    return entries


def _parse_axis_entry(axis: str, value: Any) -> AxisEntry:
    """Parse a value of the setting that the axis is named after, or a table of settings with a label."""
    if isinstance(value, dict):
        if not isinstance(value.get("label"), str | int | float):
            raise InputError(f"Each table on the axis {axis!r} needs a `label`: a string or a number.")
        return AxisEntry(value["label"], {key: item for key, item in value.items() if key != "label"})
    if axis == "snr_db" and value == math.inf:
        value = None
    overrides = value
    for key in reversed(axis.split(".")):
        overrides = {key: overrides}
    label = value if value is None or isinstance(value, int | float) else redact_url(str(value))
    return AxisEntry(label, overrides)


def _check_keys(settings: Settings) -> None:
    if unknown_keys := sorted(settings.keys() - set(TRIAL_KEYS)):
        raise InputError(f"Unknown key {unknown_keys[0]!r}; expected one of {', '.join(TRIAL_KEYS)}.")


def _create_dataset_spec(settings: Settings, data_root: str) -> DatasetSpec:
    test_data = _locate_dataset(settings, "test", data_root) if "test" in settings else None
    return DatasetSpec(
        _locate_dataset(settings, "data", data_root), create_dataset_options(settings), test_data
    )


def _locate_dataset(settings: Settings, key: str, data_root: str) -> str:
    location = settings.get(key)
    if not isinstance(location, str):
        raise InputError(f"The key {key!r} must be the path or URL of a dataset, not {location!r}.")
    is_relative = is_local(location) and not Path(location).is_absolute()
    return f"{data_root.rstrip('/')}/{location}" if is_relative else location


def _get_recipe_source(settings: Settings) -> RecipeLike:
    """Return `recipe`, or the recipe of one branch that `filter` and `descriptor` abbreviate."""
    if "filter" not in settings and "descriptor" not in settings:
        return settings.get("recipe", "retina")
    if "recipe" in settings or "descriptor" not in settings:
        raise InputError("Set either `recipe`, or `descriptor` with an optional `filter`.")
    chain = settings.get("filter", [])
    steps = [_convert_to_table(step) for step in (chain if isinstance(chain, list) else [chain])]
    filters = [step for step in steps if step.get("name") != "none"]
    descriptor = _convert_to_table(settings["descriptor"])
    name = "+".join(_format_step(step) for step in (*filters, descriptor))
    return {"name": name, "branches": [{"filters": filters, "descriptor": descriptor}]}


def _format_step(step: Settings) -> str:
    parameters = " ".join(f"{key}={value}" for key, value in sorted(step.items()) if key != "name")
    return f"{step.get('name')}({parameters})" if parameters else str(step.get("name"))
