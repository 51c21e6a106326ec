"""Expansion of whole images into tiles, for every kind of source."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from retinatex._core.types import IndexArray
from retinatex.datasets.sources import ImageHandle, WindowArray
from retinatex.datasets.table import SampleTable
from retinatex.exceptions import BadImageError, InputError
from retinatex.io import limits


def generate_tiles(samples: SampleTable) -> SampleTable:
    """Replace each whole image by its tiles, without hashing or decoding it.

    Rows that are tiles already are kept. An image whose size cannot be read, or that is smaller than
    a tile, keeps its one row and gets an `error_message`.
    """
    if not samples.needs_tiling:
        return samples
    error_messages = samples.error_message.copy()
    image_headers = samples.image_header.copy()
    tile_windows: dict[int, WindowArray] = {}
    with closing(samples.source.generate_handles(samples)) as handles:
        for handle in handles:
            try:
                tile_windows |= find_tile_windows(samples, handle)
                image_headers[handle.rows.start : handle.rows.stop] = handle.read_header()
            except BadImageError as error:
                error_messages[handle.rows.start : handle.rows.stop] = str(error)
    measured = replace(samples, error_message=error_messages, image_header=image_headers)
    return expand_rows(measured, tile_windows)[0]


def find_tile_windows(samples: SampleTable, handle: ImageHandle) -> dict[int, WindowArray]:
    """Return the tile windows of each of the handle's rows, or nothing if they need no tiling."""
    tile, first_row = samples.options.tile, handle.rows.start
    if tile is None or samples.window[first_row, 2]:
        return {}
    height, width = handle.read_size()
    windows = _compute_tile_grid(height, width, tile, samples.options.stride or tile, samples.path[first_row])
    return dict.fromkeys(handle.rows, windows)


def expand_rows(samples: SampleTable, tile_windows: dict[int, WindowArray]) -> tuple[SampleTable, IndexArray]:
    """Replace each row that is a key of `tile_windows` by one row per window; also return each old row."""
    if not tile_windows:
        return samples, np.arange(len(samples))
    windows_per_row = [tile_windows.get(row, samples.window[row : row + 1]) for row in range(len(samples))]
    repeated_rows = np.repeat(np.arange(len(samples)), [len(windows) for windows in windows_per_row])
    return replace(samples.take(repeated_rows), window=np.concatenate(windows_per_row)), repeated_rows


def _compute_tile_grid(height: int, width: int, tile: int, stride: int, path: str) -> WindowArray:
    """Return the windows of the complete tiles of an image, in row-major order."""
    if min(height, width) < tile:
        raise BadImageError(f"too small: {width}×{height} pixels hold no whole tile of {tile}×{tile}")
    y_starts = range(0, height - tile + 1, stride)
    x_starts = range(0, width - tile + 1, stride)
    tile_count = len(y_starts) * len(x_starts)
    if tile_count > limits.MAX_TILES:
        raise InputError(
            f"`tile={tile}` with `stride={stride}` cuts image {path!r} into {tile_count:,} tiles, and the "
            f"limit for one image is {limits.MAX_TILES:,}; use a larger `tile` or `stride`."
        )
    windows = np.full((len(y_starts), len(x_starts), 4), tile, np.int32)
    windows[..., 0] = np.array(y_starts)[:, None]
    windows[..., 1] = np.array(x_starts)
    return windows.reshape(-1, 4)
