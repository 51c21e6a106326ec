"""The density of impulses, which keeps what `fill_impulses` removes from the other branches."""

import numpy as np

from retinatex._core.impulses import find_noisy_channels
from retinatex._core.operators import OperatorSpec
from retinatex._core.types import BoolArray, FloatArray, Pixels
from retinatex.descriptors._spectral import ChannelCount

# An impulse this many standard deviations from the mean counts half as weak and half as strong.
_MEDIUM_AMPLITUDE = 4
_FEATURES_PER_CHANNEL = 4


def impulses(image: Pixels, channel_count: ChannelCount = 3, *, mask: BoolArray | None = None) -> FloatArray:
    """Compute each channel's share of weak dark, strong dark, weak bright and strong bright impulses.

    `image` is an (image, y, x, channel) batch. For another `channel_count`, the channels' mean is repeated.
    """
    shares = np.zeros((len(image), image.shape[3], _FEATURES_PER_CHANNEL))
    for index, channel, is_impulse, mean, std in find_noisy_channels(image, mask):
        offsets = image[index, ..., channel][is_impulse].astype(float) - mean
        strengths = np.abs(offsets) / (np.abs(offsets) + _MEDIUM_AMPLITUDE * std)
        sums = np.array([offsets < 0, offsets > 0]) @ np.column_stack([1 - strengths, strengths])
        shares[index, channel] = sums.ravel() / (is_impulse.size if mask is None else mask[index].sum())
    if image.shape[3] != channel_count:
        shares = shares.mean(axis=1, keepdims=True).repeat(channel_count, axis=1)
    return shares.reshape(len(image), -1).astype(np.float32)


IMPULSES_SPEC = OperatorSpec(
    impulses,
    version=1,
    get_output_width=lambda channel_count: _FEATURES_PER_CHANNEL * channel_count,
    input_kind="channels",
)
