"""Statistics of the levels of several bands, which replace the colour histogram of an RGB image."""

from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from retinatex._core.array_functions import batched
from retinatex._core.operators import OperatorSpec
from retinatex._core.types import BoolArray, FloatArray, Pixels
from retinatex.exceptions import BadImageError

MAX_CHANNEL_COUNT = 1024
ChannelCount = Annotated[int, Meta(ge=1, le=MAX_CHANNEL_COUNT)]

_BIN_COUNT = 32
_HISTOGRAMS_PER_BAND = 7

# Logarithmic histograms are circular, so no ratio is out of range. The coarse one repeats after 16 octaves,
# and the fine one resolves a difference of 4%.
_COARSE_BINS_PER_OCTAVE = 2
_FINE_BINS_PER_OCTAVE = 16
_PIXEL_BINS_PER_OCTAVE = 8
_CONTRAST_BINS_PER_OCTAVE = 4  # A standard deviation has more sampling noise than a mean.
_BINS_PER_UNIT = 4  # for statistics from −1 to 1
_MIN_RATIO = 2.0**-30  # The logarithm of a ratio of 0 must be finite.
_MAX_PIXEL_COUNT = 2**18  # Larger images are subsampled, which bounds the float64 copies.


@batched(lambda: SPECTRAL_SPEC, returns="features")
def spectral(image: Pixels, channel_count: ChannelCount = 1, *, mask: BoolArray | None = None) -> FloatArray:
    """Compute 7 histograms for each band. A gain that is common to all bands changes none of them.

    They encode the band's mean magnitude relative to that of all bands (at two resolutions), the same ratio
    at each pixel, its standard deviation relative to its own magnitude and to that of all bands, the sign
    of its values, and its correlation with the next band.
    """
    if image.shape[3] != channel_count:
        raise BadImageError(f"it has {image.shape[3]} channels, where {channel_count} are needed")
    features = np.full((len(image), channel_count * _HISTOGRAMS_PER_BAND * _BIN_COUNT), np.nan, np.float32)
    for index, pixels in enumerate(image):
        spectra = pixels.reshape(-1, channel_count) if mask is None else pixels[mask[index]]
        if len(spectra) > _MAX_PIXEL_COUNT:
            # A fixed stride would alias with periodic textures.
            spectra = spectra[np.random.default_rng(0).integers(len(spectra), size=_MAX_PIXEL_COUNT)]
        if len(spectra):
            features[index] = _describe_bands(np.array(spectra.T, np.float64, order="C")).ravel()
    return features


def _describe_bands(bands: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the (band, histogram, bin) features of (band, pixel) values."""
    magnitudes = np.abs(bands)
    levels, means, deviations = magnitudes.mean(axis=1), bands.mean(axis=1), bands.std(axis=1)
    centred = bands - means[:, None]
    covariances = np.vecdot(centred, np.roll(centred, -1, axis=0)) / bands.shape[1]
    relative_levels = _compute_log_ratio(levels, levels.mean())
    bin_positions = [
        relative_levels * _COARSE_BINS_PER_OCTAVE,
        relative_levels * _FINE_BINS_PER_OCTAVE,
        _compute_log_ratio(magnitudes, magnitudes.mean(axis=0)) * _PIXEL_BINS_PER_OCTAVE,
        _compute_log_ratio(deviations, levels) * _CONTRAST_BINS_PER_OCTAVE,
        _compute_log_ratio(deviations, levels.mean()) * _COARSE_BINS_PER_OCTAVE,
        _divide_or_zero(means, levels) * _BINS_PER_UNIT,
        _divide_or_zero(covariances, deviations * np.roll(deviations, -1)) * _BINS_PER_UNIT,
    ]
    return np.array(
        [[_create_histogram(positions[band]) for positions in bin_positions] for band in range(len(bands))]
    )


def _divide_or_zero(dividend: NDArray[np.float64], divisor: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.divide(dividend, divisor, out=np.zeros_like(dividend), where=divisor > 0)


def _compute_log_ratio(dividend: NDArray[np.float64], divisor: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.log2(np.maximum(_divide_or_zero(dividend, divisor), _MIN_RATIO))


def _create_histogram(bin_positions: NDArray[np.float64]) -> NDArray[np.float64]:
    """Split each value between its two nearest bins of a circular histogram, which sums to 1."""
    positions = np.ravel(bin_positions)
    lower_edges = np.floor(positions)
    lower_bins = lower_edges.astype(np.int64) % _BIN_COUNT
    upper_weights = np.bincount(lower_bins, positions - lower_edges, _BIN_COUNT)
    lower_weights = np.bincount(lower_bins, minlength=_BIN_COUNT) - upper_weights
    return (lower_weights + np.roll(upper_weights, 1)) / len(positions)


SPECTRAL_SPEC: OperatorSpec = OperatorSpec(
    spectral,
    version=1,
    get_output_width=lambda channel_count: channel_count * _HISTOGRAMS_PER_BAND * _BIN_COUNT,
    input_kind="channels",
    get_support_radius=lambda **_: 0,
)
