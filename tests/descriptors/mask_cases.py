"""Masks for the tests of operators and recipes."""

import numpy as np
from scipy import ndimage


def generate_blob_mask(seed, shape, fraction=0.6):
    """Return smooth random regions that cover `fraction` of the pixels."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), min(shape) / 6)
    return field >= np.quantile(field, 1 - fraction)


def create_disc_mask(side, radius):
    y, x = np.ogrid[:side, :side]
    return np.hypot(y - (side - 1) / 2, x - (side - 1) / 2) <= radius


def apply_mask(image, mask):
    """Return a (y, x) or (y, x, channel) image as a NumPy masked array."""
    is_invalid = ~mask if image.ndim == 2 else np.broadcast_to(~mask[..., None], image.shape)
    return np.ma.MaskedArray(image, is_invalid.copy())
