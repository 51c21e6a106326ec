"""The signature by which near-duplicate images are found. It is not a public descriptor.

A signature has two ternary planes, both computed from a 32×32 thumbnail. The spatial plane has the signs of
the high-pass filtered cells, so a strong outline or frame counts only for its area. The spectral plane has
the signs of the DCT coefficients, so a regular pattern counts only for its few frequencies. A flip or
a quarter turn permutes the elements of each plane, and negates some.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from retinatex._core.arrays import generate_slices
from retinatex._core.operators import OperatorSpec
from retinatex._core.types import BoolArray, FloatArray, IndexArray
from retinatex.descriptors._periodicity import find_periodic_images

THUMBNAIL_SIDE = 32
PLANE_SIDE = 28  # The thumbnail without the radius of the high-pass filter; also the frequencies kept.
HASH_BITS = 192  # Half from each plane, which has 105 invariant coefficients.

IRREGULAR, REGULAR, PERIODIC, TWO_LEVEL_PERIODIC = range(4)
"""A regular image has few frequencies. A periodic one also repeats exactly, up to sensor noise."""

SIGNATURE_DTYPE = np.dtype(
    [
        ("hash", "<u8", (HASH_BITS // 64,)),
        # Bit x of element [0 or 1, plane, y] is set if the value at (y, x) is positive, or is not zero.
        ("planes", "<u4", (2, 2, PLANE_SIDE)),
        ("regularity", "<u8"),
    ]
)
# A feature row has the record's 16-bit words, which float32 represents exactly.
_WORD_DTYPE = np.dtype("<u2")

_BINOMIAL_KERNEL = np.array([1, 4, 6, 4, 1]) / 16
_PLANE_CELLS = slice(2, -2)
_EVEN_FREQUENCIES = 2 * np.array(np.tril_indices(PLANE_SIDE // 2))  # (y, x) with x <= y, by increasing y
# Neighbouring cells that differ by less than this share of the thumbnail's range are background or clipped.
_FLAT_TOLERANCE = 1e-3
# Differences below this share of the largest magnitude are float32 rounding error.
_ROUNDING_TOLERANCE = 4e-6
# The outline of a flat area affects the high-pass filter up to this many cells from the area's interior.
_OUTLINE_RADIUS = 3
# Most coefficients of a regular spatial plane are zero. Their rounding error is below this.
_ZERO_COEFFICIENT = 1e-3
_MIN_VALID_SHARE = 0.5  # of a cell's pixels
# Irregular textures have about 100 to 260 frequencies. Aliasing gives sharp periodic patterns up to 100.
_MAX_REGULAR_FREQUENCY_COUNT, _MAX_PERIODIC_FREQUENCY_COUNT = 60, 110
_PERIODICITY_BATCH_SIZE = 8  # Larger batches do not fit in the CPU cache.
# A region with a smaller bounding box, as a share of the image's area, would cover too few cells.
_MIN_UNCROPPED_SHARE = 0.5


class _Transforms(NamedTuple):
    """Matrices that are applied to both axes of a map."""

    blur: FloatArray
    dilation: FloatArray
    windowed_dct: FloatArray
    plane_dct: FloatArray


def compute_signature(image: FloatArray, *, mask: BoolArray | None = None) -> FloatArray:
    """Compute the (image, word) signatures of an (image, y, x) batch. True in `mask` means valid."""
    transforms = _create_transforms()
    thumbnails, is_masked = _create_thumbnails(image, mask)
    rounding_error = _ROUNDING_TOLERANCE * np.abs(thumbnails).max(axis=(1, 2), keepdims=True)
    thumbnails -= thumbnails.mean(axis=(1, 2), keepdims=True)

    is_background = _find_flat_cells(thumbnails, rounding_error) | is_masked
    detail = thumbnails[:, _PLANE_CELLS, _PLANE_CELLS] - _apply_transform(transforms.blur, thumbnails)
    detail *= _apply_transform(transforms.dilation, is_background) == 0
    coefficients = _apply_transform(transforms.windowed_dct, thumbnails)
    values = np.stack([detail, coefficients], axis=1)
    is_nonzero = np.abs(values) > rounding_error[:, None]
    plane_coefficients = _apply_transform(transforms.plane_dct, np.sign(detail) * is_nonzero[:, 0])

    bits = np.zeros((len(image), 2, 2, PLANE_SIDE, 32), bool)
    bits[:, 0, :, :, :PLANE_SIDE], bits[:, 1, :, :, :PLANE_SIDE] = values > 0, is_nonzero
    records = np.empty(len(image), SIGNATURE_DTYPE)
    records["planes"] = _pack_bits(bits).view("<u4").reshape(bits.shape[:-1])
    records["hash"] = _pack_bits(_compute_hash_bits(plane_coefficients, coefficients)).view("<u8")
    records["regularity"] = _classify_regularity(image, mask, plane_coefficients)
    return encode_signatures(records)


def encode_signatures(records: NDArray[np.void]) -> FloatArray:
    """Convert records of `SIGNATURE_DTYPE` to feature rows."""
    return records.view(_WORD_DTYPE).reshape(len(records), -1).astype(np.float32)


def decode_signatures(features: FloatArray) -> NDArray[np.void]:
    """Convert feature rows to records of `SIGNATURE_DTYPE`. A NaN row becomes a flat image's record."""
    return np.nan_to_num(features).astype(_WORD_DTYPE, order="C").view(SIGNATURE_DTYPE)[:, 0]


def _compute_hash_bits(plane_coefficients: FloatArray, coefficients: FloatArray) -> BoolArray:
    """Take the signs of even frequencies plus their transposes, which no flip or quarter turn changes."""
    rows, columns = _EVEN_FREQUENCIES
    # The spatial plane has the least energy at low frequencies, and the thumbnail at high ones.
    spatial = (plane_coefficients[:, rows, columns] + plane_coefficients[:, columns, rows])[:, ::-1]
    spectral = coefficients[:, rows, columns] + coefficients[:, columns, rows]
    return np.hstack([spatial[:, : HASH_BITS // 2] > _ZERO_COEFFICIENT, spectral[:, : HASH_BITS // 2] > 0])


def _classify_regularity(images: FloatArray, mask: BoolArray | None, coefficients: FloatArray) -> IndexArray:
    """Return `IRREGULAR`, `REGULAR`, `PERIODIC` or `TWO_LEVEL_PERIODIC` for each image."""
    # The participation ratio is a third of the coefficients for noise, and a few for a grating.
    energy = np.square(coefficients).reshape(len(coefficients), -1)
    frequency_counts = np.square(energy.sum(axis=1)) / np.maximum(np.square(energy).sum(axis=1), 1)
    regularities = np.where(frequency_counts < _MAX_REGULAR_FREQUENCY_COUNT, REGULAR, IRREGULAR)
    candidates = np.flatnonzero(frequency_counts < _MAX_PERIODIC_FREQUENCY_COUNT)
    for batch in generate_slices(len(candidates), _PERIODICITY_BATCH_SIZE):
        indices = candidates[batch]
        is_periodic, is_two_level = find_periodic_images(images, mask, indices)
        regularities[indices[is_periodic]] = PERIODIC
        regularities[indices[is_periodic & is_two_level]] = TWO_LEVEL_PERIODIC
    return regularities


def _create_thumbnails(images: FloatArray, mask: BoolArray | None) -> tuple[FloatArray, BoolArray]:
    """Resample each image to a square. Also return the cells that have too few valid pixels."""
    if mask is None:
        thumbnails = _resample_images(images)
        return thumbnails, np.zeros(thumbnails.shape, bool)
    masked_thumbnails, is_masked = zip(*map(_create_masked_thumbnail, images, mask), strict=True)
    return np.array(masked_thumbnails), np.array(is_masked)


def _create_masked_thumbnail(image: FloatArray, mask: BoolArray) -> tuple[FloatArray, BoolArray]:
    """Resample the valid pixels of one image, and fill the other cells with their mean."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if len(rows):
        box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        if mask[box].size < _MIN_UNCROPPED_SHARE * mask.size:
            image, mask = image[box], mask[box]
    if mask.all():  # The result must not depend on whether the rest of the batch is masked.
        return _resample_images(image), np.zeros((THUMBNAIL_SIDE, THUMBNAIL_SIDE), bool)
    valid_share = _resample_images(mask.astype(np.float32))
    is_masked = valid_share < _MIN_VALID_SHARE
    thumbnail = _resample_images(np.where(mask, image, 0)) / np.maximum(valid_share, _MIN_VALID_SHARE)
    thumbnail[is_masked] = 0 if is_masked.all() else thumbnail[~is_masked].mean()
    return thumbnail.astype(np.float32, copy=False), is_masked


def _resample_images(images: FloatArray) -> FloatArray:
    height, width = images.shape[-2:]
    return _create_resampling_matrix(height) @ images @ _create_resampling_matrix(width).T


def _find_flat_cells(thumbnails: FloatArray, rounding_error: FloatArray) -> BoolArray:
    """Find the cells whose value is shared by the next cells in all four directions."""
    tolerance = _FLAT_TOLERANCE * np.ptp(thumbnails, axis=(1, 2), keepdims=True) + rounding_error
    differs_vertically = np.abs(np.diff(thumbnails, axis=1)) > tolerance
    differs_horizontally = np.abs(np.diff(thumbnails, axis=2)) > tolerance
    differs = np.zeros(thumbnails.shape, bool)
    differs[:, 1:] |= differs_vertically
    differs[:, :-1] |= differs_vertically
    differs[:, :, 1:] |= differs_horizontally
    differs[:, :, :-1] |= differs_horizontally
    return ~differs


def _apply_transform(matrix: FloatArray, maps: FloatArray | BoolArray) -> FloatArray:
    """Apply a separable linear transform to the columns and the rows of each map."""
    return matrix @ maps.astype(np.float32, copy=False) @ matrix.T


def _pack_bits(bits: BoolArray) -> NDArray[np.uint8]:
    return np.packbits(bits.ravel(), bitorder="little").reshape(len(bits), -1)


@functools.lru_cache(maxsize=32)
def _create_resampling_matrix(length: int) -> FloatArray:
    """Create the (cell, pixel) weights of a triangle filter, which aliases less than a mean by area."""
    cell_length = length / THUMBNAIL_SIDE
    offsets = np.arange(length) + 0.5 - cell_length * (np.arange(THUMBNAIL_SIDE)[:, None] + 0.5)
    weights = np.maximum(1 - np.abs(offsets) / max(cell_length, 1), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _create_dct_matrix(length: int) -> NDArray[np.float64]:
    angles = np.pi * np.outer(np.arange(PLANE_SIDE), np.arange(length) + 0.5) / length
    return np.sqrt(2 / length) * np.cos(angles)


@functools.cache
def _create_transforms() -> _Transforms:
    cells = np.arange(THUMBNAIL_SIDE)
    blur = sum(weight * np.eye(PLANE_SIDE, THUMBNAIL_SIDE, k) for k, weight in enumerate(_BINOMIAL_KERNEL))
    dilation = np.abs(cells[_PLANE_CELLS, None] - cells) <= _OUTLINE_RADIUS
    # Without a Hann window, a regular pattern or a frame would leak into every frequency.
    window = np.sin(np.pi * (cells + 0.5) / THUMBNAIL_SIDE) ** 2
    matrices = blur, dilation, _create_dct_matrix(THUMBNAIL_SIDE) * window, _create_dct_matrix(PLANE_SIDE)
    return _Transforms(*(np.asarray(matrix, np.float32) for matrix in matrices))


SIGNATURE_SPEC = OperatorSpec(
    compute_signature, version=5, get_output_width=lambda: SIGNATURE_DTYPE.itemsize // _WORD_DTYPE.itemsize
)
