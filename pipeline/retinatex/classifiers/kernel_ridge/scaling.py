"""The factors that convert regression scores to logits.

probabilities = softmax(scores × class weights × distance scale × inverse temperature)
"""

import numpy as np

from retinatex._core.types import IndexArray
from retinatex.classifiers.base import RealArray
from retinatex.classifiers.kernel_ridge.linalg import MAX_EXPONENT

# An empirical value, at which rare classes count about as much as common ones.
_CLASS_WEIGHT_EXPONENT = 0.55
# An empirical value. The distance scale decays as 1/d where rate × γd² is well above 1.
_DISTANCE_SCALE_RATE = 32


def compute_class_weights(class_counts: IndexArray) -> RealArray:
    """Compute a (class,) factor for the scores, which is 1 for the largest class and more for the others.

    The fit nearly interpolates its targets, so weighting the training rows would have no effect.
    """
    return (class_counts.max() / np.maximum(class_counts, 1)) ** _CLASS_WEIGHT_EXPONENT


def compute_distance_scale(squared_distances: RealArray, gamma: float) -> RealArray:
    """Compute a (row, 1) factor for the scores, which lowers the confidence of rows far from all centres.

    With d the distance to the nearest centre, the factor is 1 / sqrt(1 + rate × γd²). It is the same for
    all classes, so it changes no predicted label.
    """
    exponents = np.minimum(gamma * squared_distances[:, None].astype(float), MAX_EXPONENT)
    return 1 / np.sqrt(1 + _DISTANCE_SCALE_RATE * exponents)
