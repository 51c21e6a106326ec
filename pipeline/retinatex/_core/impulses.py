"""Detection and removal of impulse noise: isolated pixels that hold a channel's minimum or maximum.

A channel is noisy if many of its pixels are both at an extreme and isolated, and few isolated pixels are
merely near that extreme. Saturated areas, lines and blurred spots are not isolated. Stars of varied
brightness and clipped Gaussian noise are more often near an extreme than at it.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from retinatex._core.jit import njit_inline, njit_nogil
from retinatex._core.memoization import memoize_per_batch
from retinatex._core.types import BoolArray, FloatArray, Pixels

# Detection reads evenly spaced pixels, so its time does not grow with the image.
_SCREENING_PIXEL_COUNT = 4096
_ISOLATION_PIXEL_COUNT = 16384

_MIN_IMPULSE_COUNT = 4  # at one extreme; fewer occur by chance
_MIN_ISOLATED_SHARE = 0.0005  # of the valid pixels; fewer impulses barely change a histogram
_NEAR_FRACTION = 0.75  # A pixel is near an extreme beyond this fraction of the way from the mean to it.
_MIN_EXTREME_TO_NEAR_RATIO = 3  # Clipping of a Gaussian at σ gives a ratio of 2.3.
_MIN_INLIER_SHARE = 0.05  # An image with fewer pixels between its extremes is binary.
# The neighbours of an isolated maximum are at most this many standard deviations above the mean.
_NEIGHBOUR_DEVIATIONS = 0.5

# An extreme pixel is kept as part of a saturated area if most of its window has its value, and that count
# is this many standard deviations above the count that impulses would give.
_SATURATION_WINDOW_SIDE = 5
_SATURATION_DEVIATIONS = 4

# The nearest inliers dominate the interpolation. The tails reach across the gaps of dense noise.
_FILL_SIGMA = 0.6
_FILL_WINDOW_SIDE = 9

_NO_MASK = np.empty((0, 0, 0), bool)  # Stands for None in a kernel, which is then compiled only once.


class NoisyChannel(NamedTuple):
    """The impulses of one channel of one image. Inliers are the valid pixels between its extremes."""

    image_index: int
    channel: int
    is_impulse: BoolArray  # (y, x)
    inlier_mean: float
    inlier_std: float


@memoize_per_batch
def find_noisy_channels(pixels: Pixels, mask: BoolArray | None) -> list[NoisyChannel]:
    """Return the channels of an (image, y, x, channel) batch that have impulse noise."""
    statistics = np.zeros((len(pixels), pixels.shape[3], 2))
    _detect_impulses(pixels, _NO_MASK if mask is None else mask, statistics)
    noisy_channels = []
    for index, channel in zip(*statistics[..., 1].nonzero(), strict=True):
        is_valid = np.ones(pixels.shape[1:3], bool) if mask is None else mask[index]
        is_impulse = _locate_impulses(pixels[index, ..., channel], is_valid)
        noisy_channels.append(NoisyChannel(index, channel, is_impulse, *statistics[index, channel].tolist()))
    return noisy_channels


def fill_impulses(pixels: Pixels, mask: BoolArray | None, noisy_channels: list[NoisyChannel]) -> Pixels:
    """Return a copy of `pixels` whose impulses are interpolated by normalized convolution."""
    filled = pixels.copy()
    for index, channel, is_impulse, inlier_mean, _ in noisy_channels:
        plane = filled[index, ..., channel]
        weights = (~is_impulse if mask is None else mask[index] & ~is_impulse).astype(np.float32)
        sums = _blur_plane((plane - np.float32(inlier_mean)) * weights)[is_impulse]
        weight_sums = np.maximum(_blur_plane(weights)[is_impulse], np.finfo(np.float32).tiny)
        values = sums / weight_sums + np.float32(inlier_mean)
        plane[is_impulse] = values if plane.dtype.kind == "f" else np.rint(values)
    return filled


def _blur_plane(plane: FloatArray) -> FloatArray:
    import cv2

    return np.asarray(
        cv2.GaussianBlur(plane, (_FILL_WINDOW_SIDE, _FILL_WINDOW_SIDE), _FILL_SIGMA), np.float32
    )


def _locate_impulses(plane: Pixels, is_valid: BoolArray) -> BoolArray:
    """Return the valid pixels of a noisy channel that are at an extreme, outside saturated areas."""
    import cv2

    values = plane[is_valid]
    extreme_masks = [(plane == extreme) & is_valid for extreme in (values.min(), values.max())]
    density = min(map(np.count_nonzero, extreme_masks)) / len(values)
    window_area = _SATURATION_WINDOW_SIDE**2
    deviation = math.sqrt(window_area * density * (1 - density))
    max_count = max(window_area / 2, 1 + window_area * density + _SATURATION_DEVIATIONS * deviation)
    is_impulse = np.zeros(plane.shape, bool)
    for is_extreme in extreme_masks:
        counts = cv2.boxFilter(is_extreme.view(np.uint8), -1, (_SATURATION_WINDOW_SIDE,) * 2, normalize=False)
        is_impulse |= is_extreme & (counts <= int(max_count))
    return is_impulse


@njit_nogil
def _detect_impulses(pixels: Pixels, masks: BoolArray, statistics: NDArray[np.float64]) -> None:
    """Write the inliers' mean and positive standard deviation to `statistics` for each noisy channel."""
    height, width = pixels.shape[1:3]
    sample = np.empty(_SCREENING_PIXEL_COUNT, pixels.dtype)
    for index in range(len(pixels)):
        mask = masks[index] if len(masks) else np.empty((0, 0), np.bool_)
        valid_count = np.count_nonzero(mask) if len(masks) else height * width
        for channel in range(pixels.shape[3]):
            values = _sample_channel(pixels[index], channel, mask, valid_count, sample)
            if len(values) < _MIN_IMPULSE_COUNT:
                continue
            minimum, maximum, minimum_count, maximum_count = _count_extremes(values)
            inlier_count = len(values) - minimum_count - maximum_count
            if max(
                minimum_count, maximum_count
            ) < _MIN_IMPULSE_COUNT or inlier_count < _MIN_INLIER_SHARE * len(values):
                continue
            mean, std = _compute_inlier_moments(values, minimum, maximum)
            plane = pixels[index, :, :, channel]
            for extreme, count in (minimum, minimum_count), (maximum, maximum_count):
                is_candidate = count >= _MIN_IMPULSE_COUNT and std > 0
                if is_candidate and _has_isolated_extremes(
                    plane, mask, valid_count, values, extreme, mean, std
                ):
                    statistics[index, channel, 0], statistics[index, channel, 1] = mean, std
                    break


@njit_nogil
def _sample_channel(image: Pixels, channel: int, mask: BoolArray, valid_count: int, sample: Pixels) -> Pixels:
    """Copy evenly spaced valid pixels to `sample`, and return its filled part."""
    values, is_valid = image.reshape(-1), mask.reshape(-1)
    count = 0
    step = -(-valid_count // len(sample)) | 1  # An odd step visits every column of the usual even widths.
    for position in range(0, image.shape[0] * image.shape[1], step):
        if count < len(sample) and (not len(is_valid) or is_valid[position]):
            sample[count] = values[position * image.shape[2] + channel]
            count += 1
    return sample[:count]


@njit_nogil
def _count_extremes(values: Pixels) -> tuple[float, float, int, int]:
    """Return the minimum, the maximum, and how often each occurs."""
    minimum = maximum = values[0]
    for i in range(len(values)):
        minimum, maximum = min(minimum, values[i]), max(maximum, values[i])
    minimum_count = maximum_count = 0
    for i in range(len(values)):
        minimum_count += values[i] == minimum
        maximum_count += values[i] == maximum
    return np.float64(minimum), np.float64(maximum), minimum_count, maximum_count


@njit_nogil
def _compute_inlier_moments(values: Pixels, minimum: float, maximum: float) -> tuple[float, float]:
    """Return the mean and standard deviation of the values between the extremes."""
    count, total, sum_of_squares, origin = 0, 0.0, 0.0, 0.0
    for value in values:
        if minimum < value < maximum:
            origin = (
                origin if count else np.float64(value)
            )  # Equal inliers then have a variance of exactly 0.
            count += 1
            total += value - origin
            sum_of_squares += (value - origin) ** 2
    return origin + total / count, math.sqrt(max(sum_of_squares / count - (total / count) ** 2, 0.0))


@njit_nogil
def _has_isolated_extremes(
    plane: Pixels, mask: BoolArray, valid_count: int, sample: Pixels, extreme: float, mean: float, std: float
) -> bool:
    """Compare the numbers of isolated pixels at `extreme`, and near it."""
    sign = 1.0 if extreme > mean else -1.0
    next_value = sign * mean  # In a coarsely quantized image, the next grey level counts as near.
    for value in sample:
        next_value = max(next_value, sign * value if value != extreme else -np.inf)
    near_limit = min(sign * (mean + _NEAR_FRACTION * (extreme - mean)), next_value)
    neighbour_limit = min(sign * mean + _NEIGHBOUR_DEVIATIONS * std, sign * (mean + extreme) / 2)
    row_step = -(-valid_count // _ISOLATION_PIXEL_COUNT) | 1
    extreme_count = near_count = 0
    for y in range(1, plane.shape[0] - 1, row_step):
        for x in range(1, plane.shape[1] - 1):
            # One comparison rejects most pixels, whether they are inside or outside a bright area.
            if min(sign * plane[y, x] - near_limit, neighbour_limit - sign * plane[y, x - 1]) >= 0 and (
                _is_isolated(plane, mask, y, x, sign, neighbour_limit)
            ):
                extreme_count += plane[y, x] == extreme
                near_count += plane[y, x] != extreme
    min_count = max(_MIN_IMPULSE_COUNT, _MIN_ISOLATED_SHARE * valid_count / row_step)
    near_bound = near_count + math.sqrt(near_count)  # allows for sampling error
    return extreme_count >= max(min_count, _MIN_EXTREME_TO_NEAR_RATIO * near_bound)


@njit_inline
def _is_isolated(plane: Pixels, mask: BoolArray, y: int, x: int, sign: float, neighbour_limit: float) -> bool:
    """Return whether a 3×3 window is valid, and `sign` times each neighbour is below `neighbour_limit`."""
    is_isolated = True
    for row in range(y - 1, y + 2):
        for column in range(x - 1, x + 2):
            is_isolated &= (row == y and column == x) or sign * plane[row, column] < neighbour_limit
            is_isolated &= not len(mask) or mask[row, column]
    return is_isolated
