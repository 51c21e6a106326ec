"""SIFT (Lowe 2004) as a feature vector of fixed length.

The conventions are VLFeat's defaults: the first octave has the size of the image, and there is no
contrast threshold.
"""

from typing import TYPE_CHECKING, Annotated, cast

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike, NDArray

from retinatex._core.array_functions import batched, check_original_shape
from retinatex._core.memoization import memoize_per_batch
from retinatex._core.operators import OperatorSpec, check_min_side
from retinatex._core.types import BoolArray, FloatArray
from retinatex.descriptors._sift_distance import DESCRIPTOR_LENGTH, SiftDistance
from retinatex.filters._gaussian import fill_invalid_pixels
from retinatex.filters._standardization import standardize_images

if TYPE_CHECKING:
    from cv2 import KeyPoint

KeypointCount = Annotated[int, Meta(ge=2, le=1024)]

_MIN_SIDE = 16  # pixels: the side of the window of one descriptor
_FILL_RADIUS = 24  # pixels; it covers the descriptor window of a keypoint of the first octave
_ROUNDING_OFFSET = 0.501  # Just over a half, so that exact halves round the same way at any gain.


@batched(lambda: SIFT_SPEC, returns="features")
def sift(
    image: FloatArray,
    keypoints: KeypointCount = 64,
    *,
    original: ArrayLike | None = None,
    mask: BoolArray | None = None,
) -> FloatArray:
    """Compute the SIFT descriptors of a map at its strongest keypoints.

    Parameters
    ----------
    image : array_like or xarray.DataArray
        A (y, x) image, an (image, y, x) batch, or a DataArray with the dimensions `y` and `x`.
    keypoints : int
        The largest number of keypoints to keep.
    original : array_like or xarray.DataArray, optional
        The image in which to detect the keypoints, if `image` is a filtered map of it. It has the
        shape of `image`; DataArrays are broadcast by dimension name.
    mask : array_like of bool, optional
        True for the valid pixels, in the shape (y, x) or that of the batch. The others influence no result.

    Returns
    -------
    ndarray or DataArray of float32, shape (..., feature)
        `keypoints` × 128 integer values, with the strongest keypoint first, padded with zeros.

    References
    ----------
    Lowe (2004).

    Examples
    --------
    >>> sift(np.random.default_rng(0).random((64, 64)), keypoints=4).shape
    (512,)
    """
    import cv2

    check_min_side(image.shape, _MIN_SIDE)
    keypoint_source = image if original is None else cast(FloatArray, original)  # `batched` converted it.
    check_original_shape(keypoint_source.shape, image.shape)
    detected_keypoints = _detect_keypoints(keypoint_source, mask, keypoints)
    maps = _extrapolate_maps(image, mask)
    features = np.zeros((len(image), keypoints, DESCRIPTOR_LENGTH), np.float32)
    extractor = cv2.SIFT.create()
    for index, detected in enumerate(detected_keypoints):
        if detected:
            _, descriptors = extractor.compute(_convert_for_opencv(maps[index]), detected)
            features[index, : len(detected)] = descriptors
    if mask is not None:
        features[~mask.any(axis=(1, 2))] = np.nan
    return features.reshape(len(image), -1)


def _extrapolate_maps(batch: FloatArray, mask: BoolArray | None) -> FloatArray:
    """Replace the invalid pixels with values inside the range of the valid ones."""
    return batch if mask is None else fill_invalid_pixels(standardize_images(batch, mask), mask, _FILL_RADIUS)


@memoize_per_batch
def _detect_keypoints(batch: FloatArray, mask: BoolArray | None, max_count: int) -> list[list["KeyPoint"]]:
    """Return the strongest keypoints of each image, in an order that does not depend on OpenCV's."""
    import cv2

    # With a mask, the strongest keypoints are selected only after those near its edge are removed.
    detector = cv2.SIFT.create(nfeatures=max_count if mask is None else 0, contrastThreshold=0)
    strongest = []
    for index, image in enumerate(_extrapolate_maps(batch, mask)):
        detected = detector.detect(_convert_for_opencv(image))
        if mask is not None:
            distances = cv2.distanceTransform(mask[index].view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
            # Keypoints are detected at half size, so `size` is their radius in the image.
            detected = [
                point
                for point in detected
                if distances[int(2 * point.pt[1]), int(2 * point.pt[0])] > point.size
            ]
        ranked = sorted(detected, key=lambda point: (-point.response, point.pt, point.size, point.angle))
        strongest.append(ranked[:max_count])
    return strongest


def _convert_for_opencv(image: FloatArray) -> NDArray[np.uint8]:
    """Stretch to the uint8 range, and halve the size, because OpenCV's first octave doubles it."""
    import cv2

    minimum = image.min()
    value_range = image.max() - minimum or 1
    levels = ((image - minimum) / value_range * 255 + _ROUNDING_OFFSET).astype(np.uint8)
    height, width = image.shape[0] // 2, image.shape[1] // 2
    halved = cv2.resize(levels[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
    return cast(NDArray[np.uint8], halved)


SIFT_SPEC: OperatorSpec = OperatorSpec(
    sift,
    version=1,
    get_output_width=lambda keypoints: keypoints * DESCRIPTOR_LENGTH,
    input_kind="maps_and_original",
    create_distance=SiftDistance,
    get_min_side=lambda **_: _MIN_SIDE,
)
