"""Arrays that workers read or compute: Dask arrays, and Zarr or HDF5 arrays wrapped as such."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import dask.array

# A task reads whole Dask chunks, so they are smaller than the 16 MiB of pixels that it works on.
_CHUNK_BYTES = 4 * 2**20


def is_instance(value: object, module_name: str, class_name: str) -> bool:
    """Return whether `value` is an instance of a class, without importing its module."""
    # The module may be absent, or partly initialized by another thread; then no instance exists yet.
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


def is_dask_array(value: object) -> TypeGuard[dask.array.Array]:
    """Return whether `value` is a Dask array, without importing `dask.array`."""
    return is_instance(value, "dask.array", "Array")


def convert_to_array(value: Any) -> Any:
    """Return a NumPy array that keeps any mask, or a Dask array if `value` is lazy or stored in chunks."""
    if is_dask_array(value) or isinstance(value, np.ma.MaskedArray):
        return value
    is_stored = hasattr(value, "chunks") and isinstance(getattr(value, "dtype", None), np.dtype)
    if not is_stored:
        return np.asarray(value)
    import dask.array

    chunks = dask.array.core.normalize_chunks(
        "auto",
        value.shape,
        limit=_CHUNK_BYTES,
        dtype=value.dtype,
        # A contiguous array is fastest to read in runs of its last axes.
        previous_chunks=value.chunks or (1, *value.shape[1:]),
    )
    if is_instance(value, "h5py", "Dataset"):
        if not Path(value.file.filename).is_file() or value.file.driver == "core":
            return np.asarray(value)
        value = _Hdf5Array(value)
    return dask.array.from_array(value, chunks, name=False, meta=np.empty((0,) * value.ndim, value.dtype))


class _Hdf5Array:
    """An h5py dataset that can be pickled: another process opens its file by name."""

    def __init__(self, dataset: Any) -> None:
        dataset.file.flush()
        self.shape, self.dtype, self.ndim = dataset.shape, dataset.dtype, dataset.ndim
        self._path, self._name = Path(dataset.file.filename).absolute(), dataset.name
        self._dataset = dataset

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_dataset": None}

    def __getitem__(self, index: Any) -> NDArray[Any]:
        if self._dataset is not None:
            return self._dataset[index]
        import h5py

        try:
            file = h5py.File(self._path, "r")
        except OSError:
            # The client holds the lock of a file that it opened for writing.
            file = h5py.File(self._path, "r", locking=False)
        with file:
            return file[self._name][index]


def call_lazily(function: Callable[..., object], *args: object) -> Any:
    """Return `function(*args)`, as a Dask collection if an argument is a Dask array."""
    if not any(map(is_dask_array, args)):
        return function(*args)
    import dask

    return dask.delayed(function)(*args)


def _wrap_image(image: object) -> NDArray[np.object_]:
    """Return an object array whose one item is `image`, which is not converted or computed."""
    return np.fromiter([image], object)


def join_lazy_images(images: Any) -> Any:
    """Convert an object array that holds Dask collections to a Dask array, so that a task computes them."""
    is_list = isinstance(images, np.ndarray) and images.dtype == object
    if not is_list or not any(hasattr(type(image), "__dask_graph__") for image in images):
        return images
    import dask.array

    wrapped_images = [dask.delayed(_wrap_image)(image) for image in images]
    return dask.array.concatenate([dask.array.from_delayed(image, (1,), object) for image in wrapped_images])
