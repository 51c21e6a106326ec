"""Calibration of probabilities, on scores of rows that were held out of a fit."""

import bisect

import numpy as np

from retinatex._core.types import BoolArray, IndexArray
from retinatex.classifiers.base import RealArray

# The search grid, with 8 steps for each doubling.
_INVERSE_TEMPERATURES = np.geomspace(2**-2, 2**14, 129)
# As in Platt scaling, this many rows of label smoothing keep the optimum finite when no row is wrong.
_SMOOTHING_ROWS = 0.5


def compute_softmax(logits: RealArray) -> RealArray:
    """Convert (row, class) `logits` to probabilities."""
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def fit_inverse_temperature(
    scores: RealArray, labels: IndexArray, is_informative: BoolArray, default: float
) -> float:
    """Find the β that minimizes the cross-entropy of softmax(β × `scores`) against smoothed `labels`.

    `scores` are held-out, with the shape (row, class), and −∞ for a class without training rows. Only the
    informative rows count, and without any the result is `default`. For scores s and a target distribution
    t, the loss of a row is log Σ exp(β s) − β t·s. It is convex, so bisection finds the zero of its slope.
    """
    scores, labels = scores[is_informative], labels[is_informative]
    if not len(labels):
        return default
    is_finite = np.isfinite(scores)
    finite_scores = np.where(is_finite, scores, 0)
    label_smoothing = _SMOOTHING_ROWS / (len(labels) + 1)
    true_class_sum = finite_scores[np.arange(len(labels)), labels].sum()
    uniform_sum = (finite_scores.sum(axis=1) / is_finite.sum(axis=1)).sum()
    target_score_sum = (1 - label_smoothing) * true_class_sum + label_smoothing * uniform_sum

    def compute_expected_score(inverse_temperature: float) -> float:
        return float(np.vdot(compute_softmax(inverse_temperature * scores), finite_scores))

    index = bisect.bisect_left(_INVERSE_TEMPERATURES[:-1], target_score_sum, key=compute_expected_score)
    return float(_INVERSE_TEMPERATURES[index])
