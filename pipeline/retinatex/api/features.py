"""`open_images` and `extract`."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from retinatex._core.types import PathLike
from retinatex.api import commands
from retinatex.api.conversion import create_feature_array, emit_run_warnings, emit_warnings
from retinatex.api.docstrings import document_shared_parameters
from retinatex.api.options import create_dataset_spec, create_execution_config, parse_options
from retinatex.api.types import ChannelsLike, ImagesLike
from retinatex.datasets.xarray_adapter import create_dataset
from retinatex.exceptions import InputError
from retinatex.execution import ExecutorKind
from retinatex.experiments.preparation import open_datasets
from retinatex.extraction.hashing import find_undecodable_images
from retinatex.extraction.selection import check_skipped_images, list_skipped_images
from retinatex.recipes import RecipeLike


@document_shared_parameters
def open_images(
    data: PathLike,
    *,
    label_from: str | None = None,
    group_from: str | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    tile: int | None = None,
    stride: int | None = None,
    page: int | None = None,
    channels: ChannelsLike | None = None,
    masks: bool = False,
    store: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    executor: ExecutorKind = "auto",
    memory_limit: str | int | None = None,
    skip_bad: bool = False,
) -> xr.Dataset:
    """Open a dataset as a lazy, chunked array. The files are hashed and checked, and no pixel is kept.

    Parameters
    ----------
    data : path-like
        The path or URL of a directory, an Outex suite, a manifest, an archive or an image.

    Returns
    -------
    xarray.Dataset
        The variable `image` is float32, with the dimensions (sample, y, x), and `channel` if any file
        is stored in colour. If the sizes differ, it holds one array for each sample. The coordinates
        are `path`, `label`, `group`, `digest`, `subset`, and the other columns of a manifest.
    """
    options = dict(locals())
    spec = create_dataset_spec(data, options)
    with create_execution_config(options).open_context() as context:
        samples = open_datasets([spec], context, require_labels=False)[spec]
        errors = find_undecodable_images(samples, context.executor)
    emit_warnings([*check_skipped_images(list_skipped_images(samples, errors), skip_bad), *samples.warnings])
    return create_dataset(samples.take(np.setdiff1d(np.arange(len(samples)), list(errors))))


@document_shared_parameters
def extract(
    images: ImagesLike,
    recipe: RecipeLike = "retina",
    *,
    labels: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    grey: bool = False,
    label_from: str | None = None,
    group_from: str | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    tile: int | None = None,
    stride: int | None = None,
    page: int | None = None,
    channels: ChannelsLike | None = None,
    masks: bool = False,
    snr_db: float | None = None,
    salt_pepper: float | None = None,
    blur_sigma: float | None = None,
    jpeg_quality: int | None = None,
    repeats: int | None = None,
    seed: int = 0,
    export: PathLike | None = None,
    dry_run: bool = False,
    store: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    executor: ExecutorKind = "auto",
    memory_limit: str | int | None = None,
    skip_bad: bool = False,
) -> xr.DataArray:
    """Compute features into the store, and return them as a lazy array. The images need no labels.

    Parameters
    ----------
    recipe : str, path-like or dict, default "retina"
        The name of a recipe, a TOML file, or the equivalent dict.
    snr_db : float, optional
        Add Gaussian noise at this signal-to-noise ratio, in decibels.
    repeats : int, optional
        The number of draws of a random noise. The result is one array, so it can only be 1.
    export : path-like, optional
        Also write the features to this .csv or .npz file.

    Returns
    -------
    xarray.DataArray
        float32, with the dimensions (sample, feature) and the coordinates of `open_images`. The attributes
        include `feature_set` (the Zarr group in the store), `computed`, `reused` and `skipped`.

    Examples
    --------
    >>> import numpy as np, tempfile
    >>> with tempfile.TemporaryDirectory() as store:
    ...     extract(np.random.default_rng(0).random((5, 32, 32)), "bf-lbp", store=store).shape
    (5, 36)
    """
    options = dict(locals())
    is_random = snr_db is not None or salt_pepper
    config = parse_options(images, options | {"repeats": 1} if is_random and repeats is None else options)
    array_count = len(config.recipes) * sum(
        noise_config.repeat_count for noise_config in config.noise_configs
    )
    if array_count > 1:
        raise InputError(
            f"`recipe`, `snr_db` and `repeats` give {array_count} arrays, and extract returns one; "
            "pass one recipe and one draw of one noise level."
        )
    extracted = commands.extract_dataset(config, export, dry_run)
    emit_run_warnings(extracted.run_result)
    return create_feature_array(extracted, images)
