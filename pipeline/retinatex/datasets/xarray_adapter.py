"""Conversion of sample tables to xarray objects."""

import math
import uuid
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import compute
from dask.delayed import Delayed
from dask.task_spec import DataNode, Task

from retinatex._core.arrays import intern_strings
from retinatex._core.types import Pixels
from retinatex.datasets.bands import resolve_channel_count
from retinatex.datasets.provenance import READ_LAYER_PREFIX
from retinatex.datasets.reading import SampleShape, read_images, read_sample_shapes
from retinatex.datasets.table import SampleTable
from retinatex.datasets.xarray_input import TABLE_COORDINATES, WINDOW_COORDINATES
from retinatex.exceptions import BadImageError

# A manifest column that has one of these names gets the prefix "manifest_".
_RESERVED_NAMES = (*TABLE_COORDINATES, "image", "y", "x", "channel", "band", "feature", "features", "status")
# Indexed by UNUSED, TRAIN and TEST.
_ROLE_NAMES = np.array(["", "train", "test"], object)

# 64 MiB of float32, which is within the chunk size that Dask recommends.
_CHUNK_PIXELS = 2**24
# Enough that the scheduler's overhead is small beside the time to read the headers.
_HEADERS_PER_TASK = 4096


def create_coordinates(samples: SampleTable) -> dict[str, Any]:
    """Return the columns of `samples` as xarray coordinates along the dimension `sample`."""
    columns = {
        f"manifest_{name}" if name in _RESERVED_NAMES else name: column
        for name, column in samples.extra_columns.items()
    }
    columns |= {"path": samples.path, "label": samples.label, "group": samples.group}
    columns["digest"] = intern_strings(digest.decode() for digest in samples.digest.tolist())
    if (samples.mask_path != "").any():
        columns["mask_path"] = samples.mask_path
    if samples.is_tiled:
        columns |= dict(zip(WINDOW_COORDINATES, samples.window.T, strict=True))

    coordinates: dict[str, Any] = {"sample": np.arange(len(samples))}
    coordinates |= {name: ("sample", column) for name, column in columns.items()}
    splits = samples.predefined_splits or {None: np.zeros(len(samples), np.int8)}
    for problem, roles in splits.items():
        name = "subset" if len(splits) == 1 or problem is None else f"subset_{problem}"
        coordinates[name] = ("sample", _ROLE_NAMES[roles], {"problem": problem} if problem else {})
    return coordinates


def create_dataset(samples: SampleTable) -> xr.Dataset:
    """Return hashed samples as a Dataset, with their pixels as the lazy variable `image`.

    If the samples have one size, `image` is float32 (sample, y, x), with a `band` dimension if `channels`
    is set, or else a `channel` dimension if any file is stored in colour. Otherwise it holds one array per
    sample. An invalid pixel is NaN. Computing a chunk that has a bad image raises `BadImageError`.
    """
    samples = resolve_channel_count(samples)
    pixels = _create_lazy_pixels(replace(samples, ignored_files=()))
    channels = samples.options.channels
    dimensions = ("sample", "y", "x", "channel" if channels is None else "band")[: pixels.ndim]
    coordinates = create_coordinates(samples)
    # The attributes are strings and integers, which netCDF can store.
    attributes: dict[str, object] = {"name": samples.name}
    attributes |= {name: 1 for name in ("applies_masks", "is_outex_suite") if getattr(samples, name)}
    if channels is not None:
        attributes["channels"] = "all" if channels == "all" else ",".join(map(str, channels))
        attributes["channel_count"] = samples.channel_count
    if "band" in dimensions:
        coordinates["band"] = np.arange(pixels.shape[3]) if channels == "all" else np.array(channels)
    return xr.Dataset({"image": (dimensions, pixels, attributes)}, coordinates, attributes)


def _create_lazy_pixels(samples: SampleTable) -> da.Array:
    """Build a Dask array that reads `samples`, in the form that `provenance.trace_samples` recognizes."""
    layer_name = f"{READ_LAYER_PREFIX}-{uuid.uuid4().hex}"
    shapes = _compute_sample_shapes(samples, layer_name)
    sizes = {(shape.height, shape.width) for shape in shapes}
    channel_count = samples.channel_count or (3 if any(shape.has_colour for shape in shapes) else None)
    channel_shape = () if channel_count is None else (channel_count,)
    # An empty shape stands for one array object per sample.
    image_shape = (*next(iter(sizes)), *channel_shape) if len(sizes) == 1 else ()
    max_image_pixels = max(map(math.prod, sizes), default=1) * math.prod(channel_shape)
    parts = samples.partition(max(_CHUNK_PIXELS // max(max_image_pixels, 1), 1))

    graph = {}
    for index, part in enumerate(parts):
        key = (layer_name, index, *[0] * len(image_shape))
        graph[key] = Task(key, _read_chunk, DataNode(None, part), DataNode(None, image_shape))
    chunks = (tuple(map(len, parts)), *((size,) for size in image_shape))
    meta = np.empty((0,) * len(chunks), np.float32 if image_shape else object)
    return da.Array(graph, layer_name, chunks, meta=meta)


def _compute_sample_shapes(samples: SampleTable, layer_name: str) -> set[SampleShape]:
    """Read the headers of all files on the active Dask scheduler."""
    jobs = []
    for index, part in enumerate(samples.partition(_HEADERS_PER_TASK)):
        key = f"headers-{layer_name}-{index}"
        jobs.append(Delayed(key, {key: Task(key, read_sample_shapes, DataNode(None, part))}))
    return set().union(*compute(*jobs))


def _read_chunk(samples: SampleTable, image_shape: tuple[int, ...]) -> Pixels:
    chunk = np.empty((len(samples), *image_shape), np.float32 if image_shape else object)
    for row, image in enumerate(read_images(samples)):
        if isinstance(image, BadImageError):
            raise BadImageError(f"The image {samples.path[row]} cannot be used: {image}.")
        pixels = (
            np.ma.filled(image.astype(np.float32), np.nan) if isinstance(image, np.ma.MaskedArray) else image
        )
        chunk[row] = np.atleast_3d(pixels) if len(image_shape) == 3 else pixels
    return chunk
