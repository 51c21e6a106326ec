"""Filters: functions from a grey image to one or more maps.

Each filter accepts a (y, x) image, an (image, y, x) batch, or an `xarray.DataArray` with the
dimensions `y` and `x`, and returns float32 maps of the same kind. Each image is filtered on its own.

Pixels are invalid where `mask` is False, where a NumPy masked array is masked, and where they are NaN.
They influence no valid pixel of a map. The maps of such input carry their own mask: they are NumPy masked
arrays, or DataArrays that are NaN at invalid pixels.

For xarray input:

- A Dataset stands for its variable `image`.
- A `channel` dimension of size 3 is RGB, and is reduced to luma. Every other dimension is kept, with
  its coordinates.
- A chunked input gives a lazy result, with one chunk along `y` and `x`.
- `pyramid`, `regions` and `dwt` move pixels, so they drop the coordinates along `y` and `x`.
"""

from retinatex.filters._bf import bf, dog
from retinatex.filters._centre_surround import centre_surround
from retinatex.filters._derivatives import gaussian_derivatives
from retinatex.filters._gabor import gabor_max, gabor_mean
from retinatex.filters._gamma import gamma
from retinatex.filters._gaussian import gaussian
from retinatex.filters._pyramid import pyramid
from retinatex.filters._regions import regions
from retinatex.filters._wavelets import cwt, dwt

__all__ = [
    "bf",
    "centre_surround",
    "cwt",
    "dog",
    "dwt",
    "gabor_max",
    "gabor_mean",
    "gamma",
    "gaussian",
    "gaussian_derivatives",
    "pyramid",
    "regions",
]
