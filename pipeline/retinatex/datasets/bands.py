"""The number of bands that `channels` selects from the images of a table."""

from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np

from retinatex.datasets.table import SampleTable
from retinatex.exceptions import BadImageError, InputError

# The most common count among this many images decides, so that one odd file is the bad image, and
# the others are not.
_VOTING_IMAGE_COUNT = 5
# If none of this many images can be opened, the option is wrong for the dataset.
_MAX_OPENED_IMAGES = 100


def resolve_channel_count(samples: SampleTable) -> SampleTable:
    """Set `channel_count` from `options.channels`. For "all", the headers of a few images are read.

    A count that is set already, such as that of a model, is kept.
    """
    channels = samples.options.channels
    if channels is None or samples.channel_count is not None:
        return samples
    return replace(samples, channel_count=_count_bands(samples) if channels == "all" else len(channels))


def _count_bands(samples: SampleTable) -> int:
    """Return the most common band count of a few images that are spread over the table."""
    spread_rows = [
        row
        for row_count in (_VOTING_IMAGE_COUNT, _MAX_OPENED_IMAGES)
        for row in np.linspace(0, len(samples) - 1, row_count, dtype=int).tolist()
    ]
    counts: Counter[int] = Counter()
    errors = []
    for row in {samples.path[row]: row for row in spread_rows}.values():
        image = samples.take(slice(row, row + 1))
        with closing(image.source.generate_handles(image)) as handles:
            try:
                counts[next(handles).read_channel_count()] += 1
            except BadImageError as error:
                errors.append(f"{image.path[0]}: {error}")
        if counts.total() == _VOTING_IMAGE_COUNT:
            break
    if not counts:
        raise InputError(f"`channels='all'` needs an image of {samples.name} that opens ({errors[0]}).")
    return counts.most_common(1)[0][0]
