"""Distances to a sample of the training rows, for a classifier that does not store them.

The square roots of the features are multiplied by random signs, and every `_SKETCH_WIDTH`-th is summed.
This count sketch preserves squared distances to about 4%, in a few megabytes.

`sketch_signs`, (feature,)
    −1 or 1.
`sketches`, (reference, dimension), and `sketch_norms`, (reference,)
    The sketches of the sample, and their squared norms. Model format 1 has no references.
"""

import numpy as np

from retinatex._core.arrays import generate_slices
from retinatex._core.types import FloatArray
from retinatex.classifiers.base import FittedArrays, RealArray
from retinatex.classifiers.euclidean import compute_signed_root, compute_squared_distances
from retinatex.classifiers.validation import Schema

_SKETCH_WIDTH = 1024


def get_sketch_schema(feature_count: int, reference_count: int) -> Schema:
    """Return the dtype and shape of the fitted arrays."""
    return {
        "sketch_signs": (np.float32, (feature_count,)),
        "sketches": (np.float32, (reference_count, min(feature_count, _SKETCH_WIDTH))),
        "sketch_norms": (np.float32, (reference_count,)),
    }


def fit_sketches(features: FloatArray, seed: int) -> FittedArrays:
    """Sketch the rows of `features`."""
    signs = np.random.default_rng(seed).choice(np.array([-1, 1], np.float32), features.shape[1])
    sketches = _compute_sketches(features, signs)
    return {"sketch_signs": signs, "sketches": sketches, "sketch_norms": np.vecdot(sketches, sketches)}


def compute_sketch_distances(fitted_arrays: FittedArrays, features: FloatArray) -> RealArray:
    """Estimate the (row, reference) squared distances between the square roots of the features."""
    sketches = _compute_sketches(features, fitted_arrays["sketch_signs"])
    return compute_squared_distances(sketches, fitted_arrays["sketches"], fitted_arrays["sketch_norms"])


def _compute_sketches(features: FloatArray, signs: FloatArray) -> FloatArray:
    signed_roots = compute_signed_root(features) * signs
    sketches = np.zeros((len(features), min(len(signs), _SKETCH_WIDTH)), np.float32)
    for columns in generate_slices(len(signs), _SKETCH_WIDTH):
        sketches[:, : columns.stop - columns.start] += signed_roots[:, columns]
    return sketches
