"""Small operations on columns and index ranges."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retinatex._core.types import IndexArray, StringArray


def factorize(values: NDArray[Any]) -> tuple[list[Any], IndexArray]:
    """Return the sorted distinct values, and the index of each value among them.

    On object arrays this is several times faster than `np.unique`.

    >>> factorize(np.array(["wool", "linen", "wool"], object))
    (['linen', 'wool'], array([1, 0, 1], dtype=int32))
    """
    items = values.tolist()
    distinct = sorted(set(items))
    index_of = {value: index for index, value in enumerate(distinct)}
    return distinct, np.fromiter(map(index_of.__getitem__, items), np.int32, len(items))


def intern_strings(values: Iterable[str]) -> StringArray:
    """Build an object array in which equal strings are stored once."""
    interned: dict[str, str] = {}
    return np.fromiter((interned.setdefault(value, value) for value in values), object)


def generate_slices(count: int, size: int) -> list[slice]:
    """Cover `range(count)` with consecutive slices of at most `size` items."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
