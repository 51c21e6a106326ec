import numpy as np
import pytest
from scipy import ndimage

from retinatex.descriptors import wld
from retinatex.exceptions import BadImageError
from retinatex.filters import bf
from tests.generated import generate_texture

IMAGE = generate_texture(0, 0, (47, 61))
WEIGHTS = np.array([0.2688, 0.0852, 0.0955, 0.1000, 0.1018, 0.3487])


def compute_reference_wld(image, bins, orientations):
    grey = (image.astype(float) - image.mean()) / image.std() * 20 + 128
    difference_sum = ndimage.convolve(grey, [[1, 1, 1], [1, -8, 1], [1, 1, 1]])
    excitation = np.arctan(3 * difference_sum / (grey + 5) + 1e-4)[1:-1, 1:-1]
    angle = np.arctan2(*np.gradient(grey))[1:-1, 1:-1]
    sector = np.round(angle / (2 * np.pi) * orientations) % orientations
    ranges = [(0, orientations), (-np.pi / 2, np.pi / 2)]
    counts = np.histogram2d(sector.ravel(), excitation.ravel(), (orientations, 6 * bins), ranges)[0]
    segments = np.split(counts / excitation.size, 6, axis=1)
    return np.concatenate([weight * part.ravel() for weight, part in zip(WEIGHTS, segments, strict=True)])


@pytest.mark.parametrize(("bins", "orientations"), [(10, 1), (1, 1), (3, 8), (20, 8)])
@pytest.mark.parametrize("image", [IMAGE, bf(IMAGE)[0], IMAGE[:3, :3]], ids=["plain", "on", "tiny"])
def test_wld_matches_its_formula(image, bins, orientations):
    np.testing.assert_allclose(
        wld(image, bins, orientations), compute_reference_wld(image, bins, orientations), atol=1e-7
    )


def test_without_rescaling_values_are_grey_levels():
    # The excitation is arctan(3 × 1 / (1 + 5)) = 26.6°, in the third 10° bin above zero.
    histogram = wld([[1, 1, 1], [1, 1, 2], [1, 1, 1]], bins=3, rescale=False)
    assert histogram.nonzero()[0].tolist() == [9 + 2]


def test_a_constant_image_has_no_excitation():
    np.testing.assert_allclose(wld(np.full((5, 5), 3), bins=1), [0, 0, 0, 0.1, 0, 0])


def test_a_pixel_far_below_the_mean_is_strongly_excited():
    image = np.ones((22, 22))
    image[9, 9] = 0
    assert wld(image, bins=1)[5] == pytest.approx(WEIGHTS[5] / 400)


def test_wld_is_invariant_to_gain_and_90_degree_rotations():
    batch = np.array([IMAGE, IMAGE * 257.0, IMAGE / 255, IMAGE[::-1, ::-1]])
    np.testing.assert_array_equal(wld(batch), np.tile(wld(np.rot90(IMAGE)), (4, 1)))


def test_an_image_with_no_interior_is_rejected():
    with pytest.raises(BadImageError, match="too small"):
        wld(IMAGE[:2])
