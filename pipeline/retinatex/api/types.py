"""Type aliases of the public signatures."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike

from retinatex._core.types import PathLike

ImagesLike = PathLike | Iterable[PathLike] | ArrayLike | Iterable[ArrayLike] | Mapping[Any, Any]
"""A path, a list of files, an array, a list of arrays, or an `xarray.Dataset`."""

ClassifierLike = str | Mapping[str, Any]
"""The name of a classifier, or a dict of its name and parameters."""

ChannelsLike = str | int | Sequence[int]
"""The string "all", or band indices counted from 0."""

NearDuplicatePolicy = Literal["group", "ignore"]
