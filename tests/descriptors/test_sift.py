import pickle

import cv2
import numpy as np
import pytest

from retinatex.descriptors import sift
from retinatex.descriptors._sift_distance import NO_MATCH_DISTANCE, SiftDistance
from retinatex.exceptions import BadImageError, InputError
from retinatex.filters import bf
from tests.generated import generate_texture

IMAGES = np.array([generate_texture(kind, seed, 96) for kind in (0, 2, 4) for seed in range(3)])
IMAGE = IMAGES[3]


def create_row(*first_components, keypoints=3):
    block = np.zeros((keypoints, 128), np.float32)
    block[: len(first_components), 0] = first_components
    return block.reshape(1, -1)


def compute_opencv_distance(first, second):
    first, second = (np.hstack(blocks.reshape(2, -1, 128)) for blocks in (first, second))
    pairs = cv2.BFMatcher().knnMatch(first[first.any(axis=1)], second[second.any(axis=1)], k=2)
    match_distances = [
        nearest.distance
        for nearest, next_nearest in pairs
        if 1.5 * nearest.distance**2 < next_nearest.distance**2
    ]
    return np.mean(match_distances) if match_distances else NO_MATCH_DISTANCE


def test_the_row_contains_the_strongest_opencv_descriptors():
    halved = cv2.resize(
        cv2.normalize(IMAGE, None, 0, 255, cv2.NORM_MINMAX), (48, 48), interpolation=cv2.INTER_AREA
    )
    keypoints, descriptors = cv2.SIFT.create(contrastThreshold=0).detectAndCompute(halved, None)
    strongest = np.argsort([-keypoint.response for keypoint in keypoints], kind="stable")[:12]
    np.testing.assert_allclose(sift(IMAGE, 12).reshape(12, 128), descriptors[strongest], atol=3)


def test_a_short_row_is_padded_with_zeros():
    is_present = sift(IMAGE, 512).reshape(512, 128).any(axis=1)
    assert 12 < is_present.sum() < 512
    assert is_present[: is_present.sum()].all()


def test_keypoints_come_from_the_original():
    constant = np.full_like(IMAGE, 7)
    assert not sift(IMAGE, original=constant).any()
    assert not sift(constant, original=IMAGE).any()
    np.testing.assert_array_equal(sift(IMAGE, original=IMAGE), sift(IMAGE))


def test_sift_is_invariant_to_gain():
    np.testing.assert_array_equal(sift(IMAGES / 255), sift(IMAGES))
    np.testing.assert_array_equal(sift(IMAGES.astype(np.uint16) * 257), sift(IMAGES))


def test_a_rotated_image_is_nearest_to_itself():
    distances = SiftDistance(64)(sift(np.rot90(IMAGES, axes=(1, 2))), sift(IMAGES))
    np.testing.assert_array_equal(distances.argmin(axis=1), range(len(IMAGES)))


def test_only_unambiguous_matches_count():
    # 13 and 45 are 3 and 5 from their matches; 30 is midway between two candidates.
    first = np.vstack([create_row(13, 30, 45), create_row(30), create_row()])
    second = np.vstack([create_row(10, 50), create_row()])
    np.testing.assert_array_equal(
        SiftDistance(3)(first, second),
        [[4, NO_MATCH_DISTANCE], [NO_MATCH_DISTANCE] * 2, [NO_MATCH_DISTANCE] * 2],
    )


def test_distances_equal_the_opencv_matcher_for_any_blocking_of_rows():
    rows = np.hstack([sift(maps, 200, original=IMAGES) for maps in bf(IMAGES)])
    distances = SiftDistance(200)(rows, rows[1:])
    np.testing.assert_allclose(
        distances,
        [[compute_opencv_distance(first, second) for second in rows[1:]] for first in rows],
        rtol=1e-6,
    )
    np.testing.assert_array_equal(SiftDistance(200)(rows[4:5], rows[3:]), distances[4:5, 2:])


def test_small_or_resized_maps_are_rejected():
    assert np.isfinite(sift(IMAGE[:16, :17])).all()
    with pytest.raises(BadImageError, match="too small"):
        sift(IMAGE[:15])
    with pytest.raises(InputError, match="resize or crop"):
        sift(IMAGE[:48], original=IMAGE)


def test_the_distance_is_picklable_and_compared_by_value():
    restored = pickle.loads(pickle.dumps(SiftDistance(12)))
    assert {restored, SiftDistance(12), SiftDistance(13)} == {SiftDistance(12), SiftDistance(13)}
    assert restored.cache_key == 12
