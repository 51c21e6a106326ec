"""The novelty score of a classifier with several classes, and its threshold.

novelty = sqrt(d / scale of the predicted class) × (2 − support)

d is the (squared or χ²) distance to the nearest training row. The support, from 0 to 1, is the classifier's
uncalibrated evidence for the predicted class. The fitted arrays are:

`novelty_scales`, (class,)
    Proportional to the typical held-out d of each class, such that novelty is 1 at the threshold. All are
    0 if there is no threshold.
`novelty_exponent`, ()
    s in P(known) = 1 / (1 + novelty^s). It is 0 if the confidence ignores novelty, as in model format 1.
"""

import math

import numpy as np

from retinatex._core.types import BoolArray, IndexArray
from retinatex.classifiers.base import FittedArrays, RealArray
from retinatex.classifiers.validation import Schema

# The expected share of known rows beyond the threshold.
FALSE_POSITIVE_RATE = 0.015
# Calibration scores at most about this many held-out rows.
MAX_CALIBRATION_ROWS = 1500
# Below the rounding errors of any distance between different rows.
MIN_DISTANCE = 1e-12

# At this quantile of the held-out novelty, the odds of "known" are `_KNOWN_ODDS`. So discounting
# costs rows of the trained classes little more confidence than `FALSE_POSITIVE_RATE`.
_KNOWN_QUANTILE = 0.95
_KNOWN_ODDS = 32
_EXPONENT_RANGE = (8, 256)
# The scale of a class is shrunk towards that of all classes, as if by this many rows.
_PRIOR_ROWS = 3
# Duplicates are at distance 0, so distances are raised to this fraction of their mean.
_MIN_RELATIVE_DISTANCE = 1e-2
# Keeps the threshold above the rounding errors of held-out scores that are all equal.
_MIN_LOG_MARGIN = 1e-3


def get_novelty_schema(class_count: int) -> Schema:
    """Return the dtype and shape of the fitted arrays."""
    return {"novelty_scales": (np.float64, (class_count,)), "novelty_exponent": (np.float64, ())}


def create_empty_novelty(class_count: int) -> FittedArrays:
    """Create the arrays of a model without a threshold."""
    return {"novelty_scales": np.zeros(class_count), "novelty_exponent": np.array(0.0)}


def fit_threshold(log_scores: RealArray) -> tuple[float, float]:
    """Return the threshold on held-out `log_scores`, and the exponent of P(known).

    If there are too few scores for the quantile, their upper half is extrapolated as an exponential tail.
    """
    median, known_quantile, threshold = np.quantile(
        log_scores, [0.5, _KNOWN_QUANTILE, 1 - FALSE_POSITIVE_RATE], method="weibull"
    )
    tail_scale = (threshold - median) / math.log(len(log_scores) / 2 + 1)
    threshold += tail_scale * max(0, -math.log(FALSE_POSITIVE_RATE * (len(log_scores) + 1)))
    threshold = max(threshold, known_quantile + _MIN_LOG_MARGIN)
    exponent = np.clip(math.log(_KNOWN_ODDS) / (threshold - known_quantile), *_EXPONENT_RANGE)
    return float(threshold), float(exponent)


def fit_novelty(
    distances: RealArray,
    supports: RealArray,
    predicted_labels: IndexArray,
    is_informative: BoolArray,
    class_count: int,
) -> FittedArrays:
    """Fit the scales and the threshold to the (row,) results of held-out rows.

    If no row is informative, each class has one sample, and the distances between classes set the threshold.
    """
    is_used = np.isfinite(distances) & (is_informative | ~is_informative.any())
    if not is_used.any():
        return create_empty_novelty(class_count)
    distances, labels = distances[is_used].astype(float), predicted_labels[is_used]
    log_distances = np.log(np.maximum(distances, _MIN_RELATIVE_DISTANCE * distances.mean() + MIN_DISTANCE))
    sums = np.bincount(labels, log_distances, class_count) + _PRIOR_ROWS * log_distances.mean()
    counts = np.bincount(labels, minlength=class_count) + _PRIOR_ROWS
    # A row does not contribute to the scale by which it is divided.
    held_out_log_scales = (sums[labels] - log_distances) / (counts[labels] - 1)
    log_scores = (log_distances - held_out_log_scales) / 2 + np.log(_compute_factors(supports[is_used]))
    threshold, exponent = fit_threshold(log_scores)
    return {"novelty_scales": np.exp(sums / counts + 2 * threshold), "novelty_exponent": np.array(exponent)}


def compute_novelty(
    fitted_arrays: FittedArrays, distances: RealArray, supports: RealArray, predicted_labels: IndexArray
) -> RealArray:
    """Compute the novelty of each row, or NaN if there is no threshold."""
    scales = fitted_arrays["novelty_scales"][predicted_labels]
    return np.sqrt(distances / np.where(scales > 0, scales, np.nan)) * _compute_factors(supports)


def compute_known_probability(novelty: RealArray, exponent: float) -> RealArray:
    """Compute the probability that each row is of a trained class. It is 0.5 at the threshold."""
    if exponent <= 0:
        return np.ones(len(novelty))
    with np.errstate(over="ignore"):
        return 1 / (1 + np.nan_to_num(novelty) ** exponent)


def _compute_factors(supports: RealArray) -> RealArray:
    return 2 - supports.clip(0, 1)
