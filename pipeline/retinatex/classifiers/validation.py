"""Checks of fitted arrays that were read from a model file."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from retinatex.classifiers.base import FittedArrays

Schema = dict[str, tuple[type, tuple[int, ...]]]
"""The dtype and shape of each array."""

UNKNOWN_COUNT = np.iinfo(np.int32).max
"""The limit on column and class indices where the model's own is not available."""


def get_array_size(fitted_arrays: FittedArrays, name: str) -> int:
    """Return the number of elements in the array `name`, or 0 if it is missing."""
    return fitted_arrays[name].size if name in fitted_arrays else 0


def matches_schema(fitted_arrays: FittedArrays, **schema: tuple[type, tuple[int, ...]]) -> bool:
    """Return whether there are exactly the arrays of `schema`, each finite and of its (dtype, shape)."""
    if fitted_arrays.keys() != schema.keys():
        return False
    for name, (dtype, shape) in schema.items():
        array = fitted_arrays[name]
        if array.dtype != dtype or array.shape != shape or not np.isfinite(array).all():
            return False
    return True


def is_in_range(values: NDArray[Any], start: float | NDArray[Any], stop: float | NDArray[Any]) -> bool:
    """Return whether `start <= values < stop` holds for every element."""
    return bool(np.all((start <= values) & (values < stop)))
