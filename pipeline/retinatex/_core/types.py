"""Type aliases for arrays and paths."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float32]
IndexArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]
StringArray = NDArray[np.object_]

Pixels = NDArray[Any]
"""Pixel values of any real dtype."""

PathLike = str | os.PathLike[str]
"""A local path or an fsspec URL."""
