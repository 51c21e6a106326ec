"""Workflow files: experiments written in TOML."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from retinatex._core.text import redact_url
from retinatex._core.toml import open_toml
from retinatex._core.validation import convert_table
from retinatex.exceptions import InputError
from retinatex.experiments.config import Experiment, ParameterGrid, check_experiment_size
from retinatex.experiments.sweeps import Settings, expand_grid
from retinatex.io.paths import get_filesystem, resolve_location
from retinatex.model_selection.metrics import METRIC_COLUMNS

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
# A wheel has the workflows inside the package, and a checkout has them at its root.
_BUNDLED_DIRECTORIES = [_PACKAGE_DIRECTORY / "workflows", _PACKAGE_DIRECTORY.parent.parent / "workflows"]

Axes = dict[str, list[Any]]


class WorkflowSchema(msgspec.Struct):
    """The top-level keys that are not inherited by each sweep."""

    title: str = ""
    sweep: list[dict[str, Any]] = msgspec.field(default_factory=lambda: [{}])
    axes: Axes = {}


class SweepSchema(msgspec.Struct):
    """The keys of a sweep that are not settings of its trials."""

    axes: Axes = {}
    published: list[Any] = []
    mean_over: list[list[str]] = []
    published_means: list[Any] = []
    baseline: bool = False


def load_workflow(source: str, data_root: str) -> Experiment:
    """Load a workflow file, or a bundled workflow by name. Its datasets are under `data_root`."""
    path = _find_workflow_file(source)
    with open_toml(path) as table:
        workflow = convert_table(table, WorkflowSchema)
        if not workflow.sweep:
            raise InputError("`sweep` must contain at least one table.")
        sweep_tables = [_drop_fields(table, WorkflowSchema) | own for own in workflow.sweep]
        sweeps = [_parse_sweep(sweep_table, workflow.axes) for sweep_table in sweep_tables]
        check_experiment_size(sum(math.prod(map(len, sweep.axes.values())) for sweep in sweeps))
        grids = [
            _create_grid(_drop_fields(sweep_table, SweepSchema), sweep, path.parent, data_root)
            for sweep_table, sweep in zip(sweep_tables, sweeps, strict=True)
        ]
        experiment = Experiment(workflow.title or path.stem, grids)
        _check_datasets_exist(experiment)
    return experiment


def _find_workflow_file(source: str) -> Path:
    path = Path(source)
    if path.is_file():
        return path
    bundled = {
        file.stem: file for directory in _BUNDLED_DIRECTORIES for file in sorted(directory.glob("*.toml"))
    }
    name = path.name.removesuffix(".toml")
    if path.parent in (Path(), Path("workflows")) and name in bundled:
        return bundled[name]
    raise InputError(f"There is no workflow file {source!r}. The bundled workflows are {', '.join(bundled)}.")


def _drop_fields(table: Settings, schema: type[msgspec.Struct]) -> Settings:
    return {key: value for key, value in table.items() if key not in schema.__struct_fields__}


def _parse_sweep(table: Settings, common_axes: Axes) -> SweepSchema:
    sweep = convert_table(table, SweepSchema)
    # The file's common axes come last, so that they are the columns of the published tables.
    sweep.axes |= {axis: entries for axis, entries in common_axes.items() if axis not in sweep.axes}
    if reserved := sorted(sweep.axes.keys() & {*METRIC_COLUMNS, "published", "gain"}):
        raise InputError(f"An axis cannot be named {reserved[0]!r}, which is a column of the results.")
    for mean_axes in sweep.mean_over:
        if not mean_axes or not set(mean_axes) <= set(sweep.axes):
            raise InputError(f"`mean_over` contains {mean_axes}; expected lists of {', '.join(sweep.axes)}.")
    return sweep


def _create_grid(
    settings: Settings, sweep: SweepSchema, base_directory: Path, data_root: str
) -> ParameterGrid:
    trials = expand_grid(settings, sweep.axes, base_directory, data_root)
    published = _parse_percentages(sweep.published, len(trials), "published")
    mean_count = sum(
        len(trials) // math.prod(len(sweep.axes[axis]) for axis in set(mean_axes))
        for mean_axes in sweep.mean_over
    )
    return ParameterGrid(
        [replace(trial, published=accuracy) for trial, accuracy in zip(trials, published, strict=True)],
        sweep.mean_over,
        _parse_percentages(sweep.published_means, mean_count, "published_means"),
        sweep.baseline,
    )


def _parse_percentages(nested: Sequence[Any], expected_count: int, key: str) -> list[float | None]:
    """Convert nested lists of percentages to a flat list of fractions. `nan` becomes None."""
    percentages = convert_table(list(_flatten_lists(nested)), list[float], f"`{key}`")
    if not percentages:
        return [None] * expected_count
    if len(percentages) != expected_count or any(value < 0 or value > 100 for value in percentages):
        raise InputError(
            f"`{key}` has {len(percentages)} values; expected {expected_count} percentages from 0 to 100, "
            "one for each grid point."
        )
    return [None if math.isnan(value) else round(value / 100, 6) for value in percentages]


def _flatten_lists(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list):
            yield from _flatten_lists(value)
        else:
            yield value


def _check_datasets_exist(experiment: Experiment) -> None:
    for location in dict.fromkeys(str(trial.dataset.data) for trial in experiment.trials):
        filesystem, path = get_filesystem(resolve_location(location))
        if not filesystem.exists(path):
            raise InputError(
                f"The workflow expects a dataset at {redact_url(location)}; "
                "set `data` to the directory that contains the datasets."
            )
