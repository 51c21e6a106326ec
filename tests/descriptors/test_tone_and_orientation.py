"""`tone` and `orientation` against direct evaluations of their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from retinatex.descriptors import orientation, tone
from tests.generated import generate_texture


def compute_reference_tone(image):
    values = image[image != 0].astype(np.float32).astype(float)
    octaves = np.floor(np.log2(np.abs(values)))
    positions = 8 * (octaves - 1 + np.abs(values) / 2**octaves - 1)
    distances = np.abs((positions[:, None] - np.arange(64) + 32) % 64 - 32)
    weights = np.maximum(1 - distances, 0)
    sums = [weights[values > 0].sum(axis=0), weights[values < 0].sum(axis=0), [np.sum(image == 0)]]
    return np.concatenate(sums) / image.size


def compute_reference_orientation(image):
    cells = np.lib.stride_tricks.sliding_window_view(image.astype(float), (2, 2))[1:, 1:]
    gradients = np.sum(cells * [[-1 + 1j, 1 + 1j], [-1 - 1j, 1 - 1j]], axis=(2, 3)).reshape(-1, 1)
    cosines = np.cos(np.angle(gradients) - np.arange(16) * np.pi / 8)
    weights = np.sum(np.abs(gradients) * np.maximum(cosines, 0) ** 8, axis=0)
    return weights / weights.sum()


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (257, 0), (1 / 255, 0), (1, -128), (1e-9, 0), (3, 1e5)])
def test_descriptors_match_their_definitions(gain, offset):
    image = (generate_texture(1, 0, (37, 52)).astype(float) * gain + offset).astype(np.float32)
    assert_allclose(tone(image), compute_reference_tone(image), atol=1e-6)
    assert_allclose(orientation(image), compute_reference_orientation(image), atol=1e-5)


def test_tone_is_almost_equal_at_every_bit_depth():
    image = generate_texture(0, 0)
    for converted in image.astype(np.uint16) * 257, image / 255:
        assert np.abs(tone(converted) - tone(image)).sum() < 0.02
    assert np.abs(tone(image * 0.7) - tone(image)).sum() > 0.5


@pytest.mark.parametrize("bin_index", range(16))
def test_orientation_peaks_at_the_direction_of_a_ramp(bin_index):
    y, x = np.mgrid[:9, :9]
    angle = bin_index * np.pi / 8
    assert orientation(x * np.cos(angle) - y * np.sin(angle)).argmax() == bin_index


def test_a_constant_image_has_no_direction():
    assert_allclose(orientation(np.full((5, 5), 7)), 1 / 16)
