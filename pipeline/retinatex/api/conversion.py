"""Conversion of plain results to what Python callers receive: xarray objects and warnings."""

import inspect
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import dask.array
import numpy as np
import xarray as xr

from retinatex.datasets.xarray_adapter import create_coordinates
from retinatex.exceptions import RetinatexWarning
from retinatex.experiments.results import RunResult
from retinatex.experiments.runner import ExtractedFeatures
from retinatex.extraction.selection import check_skipped_images
from retinatex.models.inference import PredictionBatch
from retinatex.models.pooling import NO_LABEL
from retinatex.store import FeatureSet

XarrayT = TypeVar("XarrayT", xr.Dataset, xr.DataArray)


def emit_warnings(messages: Iterable[str]) -> None:
    """Emit each message as a `RetinatexWarning` that points at the user's call."""
    stack_level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("retinatex."):
        stack_level, frame = stack_level + 1, frame.f_back
    for message in messages:
        warnings.warn(message, RetinatexWarning, stacklevel=stack_level)


def emit_run_warnings(run_result: RunResult) -> None:
    emit_warnings([*check_skipped_images(run_result.skipped, skip_bad=True), *run_result.warnings])


def create_feature_array(extracted: ExtractedFeatures, images: Any) -> xr.DataArray:
    """Create the lazy (sample, feature) array of the usable samples. After a dry run it has no sample."""
    run_result = extracted.run_result
    [(recipe, feature_set)] = extracted.feature_sets.items()
    features = xr.DataArray(
        _open_dask_array(feature_set),
        dims=("sample", "feature"),
        coords={**create_coordinates(extracted.samples), "feature": recipe.feature_names},
        name="features",
        attrs=run_result.get_counts(),
    )
    if extracted.usable is None:
        return features.isel(sample=slice(0)).copy(data=np.empty((0, recipe.width), np.float32))
    features.attrs["feature_set"] = run_result.feature_sets[0]
    features.attrs["skipped"] = [image.path for image in run_result.skipped]
    features = _copy_sample_index(images, features)
    return features if extracted.usable.all() else features.isel(sample=np.flatnonzero(extracted.usable))


def create_prediction_dataset(
    batches: Sequence[PredictionBatch], class_names: Sequence[str], images: Any, with_probabilities: bool
) -> xr.Dataset:
    """Create the dataset of the samples that received a label."""
    label_indices, confidence, unknown, novelty, probabilities = (
        np.concatenate([getattr(batch.predictions, column) for batch in batches])
        for column in ("label_indices", "confidence", "unknown", "novelty", "probabilities")
    )
    labels = np.asarray(class_names, object)[label_indices.clip(0)]
    variables = {"label": labels, "confidence": confidence, "unknown": unknown, "novelty": novelty}
    if with_probabilities:
        variables |= {f"p_{name}": probabilities[:, index] for index, name in enumerate(class_names)}
    paths = [path for batch in batches for path in batch.samples.get_display_paths()]
    coordinates = {"path": np.array(paths, object)}
    if batches[0].samples.is_tiled:
        windows = np.concatenate([batch.samples.window for batch in batches])
        coordinates |= {"y": windows[:, 0], "x": windows[:, 1]}
    dataset = xr.Dataset(
        {name: ("sample", values) for name, values in variables.items()},
        {name: ("sample", values) for name, values in coordinates.items()},
        {
            "blank": sum(batch.blank_count for batch in batches),
            "skipped": [image.path for batch in batches for image in batch.list_skipped_images()],
        },
    )
    return _copy_sample_index(images, dataset).isel(sample=label_indices != NO_LABEL)


def _open_dask_array(feature_set: FeatureSet) -> dask.array.Array:
    matrix = feature_set.open_features()
    blocks = []
    for chunk_index in feature_set.chunk_indices:
        rows = matrix[feature_set.get_chunk_slice(chunk_index)]
        block = dask.delayed(np.asarray)(rows, dtype=np.float32)
        blocks.append(dask.array.from_delayed(block, rows.shape, np.float32))
    return dask.array.concatenate(blocks)


def _copy_sample_index(images: Any, result: XarrayT) -> XarrayT:
    """Give `result` the `sample` index of xarray `images`, so that xarray aligns the two."""
    sample_count = result.sizes["sample"]
    has_index = isinstance(images, xr.Dataset | xr.DataArray) and images.sizes.get("sample") == sample_count
    return result.assign_coords(sample=images["sample"].values if has_index else np.arange(sample_count))
