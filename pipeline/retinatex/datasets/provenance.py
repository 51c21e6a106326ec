"""Recognition of a Dask array that is the unchanged pixels of files, at most selected or reordered.

The array's graph is run on proxies that hold sample tables instead of pixels. A proxy supports only
indexing and concatenation along the sample axis, so a crop, a flip or any arithmetic is detected.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.task_spec import DataNode
from dask.typing import Key

from retinatex.datasets.table import SampleTable

READ_LAYER_PREFIX = "read-images"
"""The start of the name of a layer of tasks `Task(key, function, DataNode(samples), DataNode(shape))`."""

_SELECTION_LAYER_PREFIXES = ("getitem-", "shuffle-", "concatenate-")


class _PixelsChangedError(Exception):
    """An operation on a proxy is not a selection of whole samples."""


@dataclass
class SampleProxy:
    """A substitute for a chunk of pixels, which tracks the samples that the chunk holds."""

    samples: SampleTable
    image_shape: tuple[int, ...]

    def __getitem__(self, index: Any) -> "SampleProxy":
        rows, *image_indices = index if isinstance(index, tuple) else (index,)
        keeps_sample_axis = isinstance(rows, slice) or np.ndim(rows) == 1
        keeps_whole_images = len(image_indices) <= len(self.image_shape) and all(
            isinstance(axis_index, slice) and axis_index.indices(size) == (0, size, 1)
            for axis_index, size in zip(image_indices, self.image_shape, strict=False)
        )
        if not keeps_sample_axis or not keeps_whole_images:
            raise _PixelsChangedError
        return SampleProxy(self.samples.take(rows), self.image_shape)

    def __array_function__(
        self, function: Callable[..., object], types: object, args: Sequence[Any], kwargs: dict[str, object]
    ) -> "SampleProxy":
        if kwargs.get("axis") == 0 and function is np.take:
            return self[args[1]]
        if kwargs.get("axis") == 0 and function is np.concatenate:
            return SampleProxy(_concat_proxies(args[0]), self.image_shape)
        raise _PixelsChangedError


def trace_samples(pixels: da.Array) -> SampleTable | None:
    """Return the file-backed samples whose unchanged pixels are `pixels`, or None if there are none."""
    if max(pixels.numblocks[1:], default=1) > 1:
        return None
    graph = _create_proxy_graph(pixels)
    if graph is None:
        return None
    keys = [(pixels.name, block, *[0] * (pixels.ndim - 1)) for block in range(pixels.numblocks[0])]
    try:
        return _concat_proxies(dask.get(graph, keys))
    except _PixelsChangedError:
        return None


def _create_proxy_graph(pixels: da.Array) -> dict[Key, object] | None:
    """Replace each task that reads files by a proxy. Return None if any other task is not a selection."""
    graph: dict[Key, object] = {}
    for name, layer in pixels.dask.layers.items():
        if name.startswith(READ_LAYER_PREFIX) and all(hasattr(task, "args") for task in layer.values()):
            for key, task in layer.items():
                samples, image_shape = (argument.value for argument in task.args)
                if image_shape != pixels.shape[1:]:
                    return None
                graph[key] = DataNode(key, SampleProxy(samples, image_shape))
        elif name.startswith(_SELECTION_LAYER_PREFIXES) and pixels.dask.dependencies[name]:
            graph.update(layer)
        else:
            return None
    return graph


def _concat_proxies(proxies: Sequence[SampleProxy]) -> SampleTable:
    tables = [proxy.samples for proxy in proxies]
    origins = {
        (
            table.source.root,
            table.options,
            table.applies_masks,
            table.channel_count,
            tuple(table.predefined_splits),
            tuple(table.extra_columns),
        )
        for table in tables
    }
    if len(origins) > 1:
        raise _PixelsChangedError
    return SampleTable.concat(tables)
