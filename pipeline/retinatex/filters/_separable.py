"""Decomposition of small convolution kernels into sums of separable terms.

Smooth kernels have few such terms (an isotropic Gabor kernel has two), so convolving with the terms
is faster than an FFT, and constant areas do not ring. Every term is even or odd along each axis,
which halves its multiplications and lets kernels that mirror each other share their terms.
"""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from retinatex._core.types import FloatArray

Float64Array = NDArray[np.float64]

_MIN_RELATIVE_SINGULAR_VALUE = 1e-6  # as a fraction of a kernel's norm: about the resolution of float32
_KEY_DECIMALS = 12  # Terms that agree to this many decimals differ only by the rounding of the SVD.


class SeparableTerm(NamedTuple):
    """The outer product of a vertical and a horizontal 1-D kernel."""

    half_kernels: Float64Array  # (axis, offset): the weights at offsets from 0 upward
    parities: tuple[int, ...] = (1, 1)  # (axis): the factor that gives the weights at negative offsets


class KernelBank(NamedTuple):
    """Kernels that share terms. Kernel k is the sum over t of `coefficients[k, t]` × term t."""

    half_kernels: FloatArray  # (term, axis, offset), padded with zeros
    parities: FloatArray  # (term, axis)
    radii: NDArray[np.int64]  # (term), in multiples of 3, since the convolution reads 3 pairs of taps at once
    coefficients: FloatArray  # (kernel, term)


def create_offset_grid(radius: int) -> tuple[Float64Array, Float64Array]:
    """Return the y and x offsets of a square kernel's pixels from its centre, shaped to broadcast."""
    offsets = np.arange(-radius, radius + 1, dtype=np.float64)
    return offsets[:, None], offsets[None, :]


def decompose_kernels(*kernels: Float64Array) -> KernelBank:
    """Build the bank of square kernels whose sides are odd."""
    terms: list[SeparableTerm] = []
    term_index_by_key: dict[Hashable, int] = {}
    signs: dict[tuple[int, int], float] = {}
    for kernel_index, kernel in enumerate(kernels):
        for term in _generate_terms(kernel):
            term_index = term_index_by_key.setdefault(_get_term_key(term), len(terms))
            if term_index == len(terms):
                terms.append(term)
            correlations = np.vecdot(term.half_kernels, terms[term_index].half_kernels)
            signs[kernel_index, term_index] = np.sign(correlations.prod())
    coefficients = np.zeros((len(kernels), len(terms)))
    for position, sign in signs.items():
        coefficients[position] = sign
    return create_bank(terms, coefficients)


def create_bank(terms: Sequence[SeparableTerm], coefficients: Float64Array) -> KernelBank:
    """Pack `terms` into the float32 arrays that the convolution reads."""
    radii = np.array([(term.half_kernels.shape[1] + 1) // 3 * 3 for term in terms], np.int64)
    half_kernels = np.zeros((len(terms), 2, radii.max() + 1), np.float32)
    for padded, term in zip(half_kernels, terms, strict=True):
        padded[:, : term.half_kernels.shape[1]] = term.half_kernels
    parities = np.array([term.parities for term in terms], np.float32)
    return KernelBank(half_kernels, parities, radii, coefficients.astype(np.float32))


def _generate_terms(kernel: Float64Array) -> Iterator[SeparableTerm]:
    """Split `kernel` into its four even and odd components, and take the SVD of each."""
    radius = len(kernel) // 2
    flipped = kernel[::-1, ::-1]
    min_singular_value = _MIN_RELATIVE_SINGULAR_VALUE * np.linalg.norm(kernel)
    for y_parity, x_parity in itertools.product((1, -1), repeat=2):
        component = flipped + y_parity * flipped[::-1]
        component = (component + x_parity * component[:, ::-1]) / 4
        left_vectors, singular_values, right_vectors = np.linalg.svd(component[radius:, radius:])
        for index in np.flatnonzero(singular_values >= min_singular_value):
            half_kernels = np.array([singular_values[index] * left_vectors[:, index], right_vectors[index]])
            yield SeparableTerm(half_kernels, (y_parity, x_parity))


def _get_term_key(term: SeparableTerm) -> Hashable:
    """Return a key that is equal for terms that differ only in sign."""
    peak_indices = np.abs(term.half_kernels).argmax(axis=1)
    peaks = np.take_along_axis(term.half_kernels, peak_indices[:, None], axis=1)
    normalized = term.half_kernels * np.sign(peaks)
    return (term.parities, *normalized.round(_KEY_DECIMALS).flat)
