"""Recognition of masks and label images by their pixels."""

from contextlib import ExitStack

import numpy as np
from numpy.typing import NDArray

from retinatex.datasets.listing import FetchImage
from retinatex.exceptions import BadImageError
from retinatex.io.decoding import convert_decoder_error, open_image
from retinatex.io.files import FileContent

# Only this many pixels along each axis, around the centre, are examined.
_WINDOW_SIZE = 1024
# Bounds on the flatness, which is the share of pixels that equal their left neighbour. In every seventh
# file of FMD, it is at least 0.95 for the JPEG masks and at most 0.68 for the photographs.
_HIGH_FLATNESS, _MODERATE_FLATNESS = 0.9, 0.5
_MAX_LABEL_COUNT = 16
# JPEG artefacts and soft edges leave most of a binary mask within an eighth of its range from either end.
_EXTREME_MARGIN, _MIN_EXTREME_SHARE = 1 / 8, 0.8


def has_mask_content(fetch_image: FetchImage, path: str) -> bool | None:
    """Return whether an image consists of regions of constant value, or None if it is unreadable."""
    try:
        pixels = _read_centre(fetch_image(path))
    except (BadImageError, FileNotFoundError, PermissionError):
        return None
    values = pixels.reshape(*pixels.shape[:2], -1).sum(axis=-1, dtype=np.float64)
    levels = np.unique(values)
    if len(levels) <= 2:
        return True
    flatness = np.count_nonzero(values[:, 1:] == values[:, :-1]) / values.size
    distance_to_extreme = np.minimum(values - levels[0], levels[-1] - values)
    extreme_share = np.mean(distance_to_extreme <= _EXTREME_MARGIN * (levels[-1] - levels[0]))
    has_few_levels = len(levels) <= _MAX_LABEL_COUNT or extreme_share >= _MIN_EXTREME_SHARE
    return bool(flatness >= (_MODERATE_FLATNESS if has_few_levels else _HIGH_FLATNESS))


def _read_centre(content: FileContent) -> NDArray[np.generic]:
    with ExitStack() as exit_stack:
        reader = open_image(content, None, exit_stack)
        height, width = min(reader.height, _WINDOW_SIZE), min(reader.width, _WINDOW_SIZE)
        try:
            pixels = reader.read_window(
                (reader.height - height) // 2, (reader.width - width) // 2, height, width
            )
        except Exception as error:
            raise convert_decoder_error(error, content) from None
    return np.nan_to_num(np.asarray(pixels))
