"""Edited copies of an image are grouped, and distinct images are not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import ndimage

from retinatex.model_selection.duplicates import SIGNATURE_RECIPE
from retinatex.model_selection.signature_search import group_signatures
from retinatex.recipes import extract_features
from tests.generated import generate_texture
from tests.model_selection.edited_images import EDITS, orient_image, quantize_image, recompress_image

Y, X = np.mgrid[:64, :64]
RADIUS = np.hypot(Y - 31.5, X - 31.5)
PATTERNS = {
    "stripes": 128 + 60 * np.sin(X / 1.5),
    "checks": 128 + 60 * np.sin(X / 1.2) * np.sin(Y / 1.2),
    "oblique grating": 128 + 60 * np.sin(0.4 * X + 0.3 * Y),
    "oblique bars": 128 + 60 * np.sign(np.sin(0.43 * X + 0.25 * Y)),
    "chessboard": 68 + 120 * ((X // 8 + Y // 8) % 2),
    "fine chessboard": 68 + 120 * ((X // 3 + Y // 3) % 2),
    "dots": 68 + 120 * (np.hypot(X % 7.3 - 3.6, Y % 7.3 - 3.6) < 2),
    "rings": 128 + 60 * np.sin(RADIUS),
    "flat": np.full(X.shape, 128),
    "vignette": 200 - RADIUS**2 / 15,
    "frame": np.where(np.maximum(abs(X - 31.5), abs(Y - 31.5)) > 25, 250, 100),
}


def compute_signatures(images):
    [batch] = extract_features([SIGNATURE_RECIPE], images, len(images))
    assert not batch.errors
    return batch.features


def list_groups(images):
    ids = group_signatures(compute_signatures(images))
    return sorted(np.flatnonzero(ids == value).tolist() for value in np.unique(ids))


def assert_copies_are_grouped(originals, copies):
    count = len(originals)
    assert list_groups([*originals, *copies]) == [[index, count + index] for index in range(count)]


def generate_textures(count=12, size=64):
    return [generate_texture(seed % 3, seed, size) for seed in range(count)]


@given(st.integers(16, 90), st.integers(16, 90), st.integers(0, 3))
def test_all_eight_orientations_of_an_image_of_any_shape_are_one_group(height, width, kind):
    images = [generate_texture(kind, seed, (height, width)) for seed in (0, 1)]
    oriented = [orient_image(image, orientation) for image in images for orientation in range(8)]
    assert list_groups(oriented) == [list(range(8)), list(range(8, 16))]


@pytest.mark.parametrize(
    "edit",
    [
        *EDITS.values(),
        lambda pixels: quantize_image(pixels * 1.8),  # Clips a third of the pixels.
        lambda pixels: quantize_image(255 * (pixels / 255) ** 2.2),
        lambda pixels: quantize_image(pixels * 0.5 + np.random.default_rng(0).normal(0, 4, pixels.shape)),
        lambda pixels: pixels.astype(np.float32) * np.float32(1e-6) - np.float32(1e-4),
        lambda pixels: pixels.astype(np.uint16) * 16,
        lambda pixels: np.dstack([pixels, pixels // 2, pixels // 3]),
    ],
)
def test_an_edited_copy_joins_its_original(edit):
    originals = generate_textures()
    assert_copies_are_grouped(originals, list(map(edit, originals)))


def generate_pattern_images(pattern, noise_sigma):
    rng = np.random.default_rng(0)
    return [quantize_image(PATTERNS[pattern] + rng.normal(0, noise_sigma, X.shape)) for _ in range(16)]


@pytest.mark.parametrize("noise_sigma", [2, 4, 10])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_images_of_one_pattern_with_their_own_noise_are_distinct(pattern, noise_sigma):
    assert len(list_groups(generate_pattern_images(pattern, noise_sigma))) == 16


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_turned_copy_of_a_pattern_is_recognized_by_its_noise(pattern):
    images = generate_pattern_images(pattern, 4)
    assert_copies_are_grouped(images, [orient_image(image, index) for index, image in enumerate(images)])


@pytest.mark.parametrize(
    "add_shared_content",
    [
        lambda pixels: np.where(RADIUS < 20, pixels, 0),
        lambda pixels: recompress_image(np.where(RADIUS < 26, pixels, 255).astype(np.uint8), 80),
        lambda pixels: np.ma.masked_array(np.where(RADIUS < 24, pixels, 0), RADIUS >= 24),
        lambda pixels: np.ma.masked_array(np.where(RADIUS < 8, pixels, 0), RADIUS >= 8),
        lambda pixels: np.where(PATTERNS["frame"] == 250, generate_texture(0, 99, 64), pixels),
        lambda pixels: quantize_image(pixels * PATTERNS["vignette"] / 200),
    ],
)
def test_a_shared_outline_frame_or_vignette_joins_only_copies(add_shared_content):
    images = list(map(add_shared_content, generate_textures(24)))
    assert_copies_are_grouped(images, [image[::-1] for image in images])


def test_flat_images_plain_shapes_and_nan_rows_match_nothing():
    images = [
        np.full(shape, level, np.uint8) for shape in [(1, 1), (3, 90), (64, 64)] for level in (0, 7, 200)
    ]
    images += [np.where(RADIUS < 20, level, 0).astype(np.uint8) for level in (100, 150, 200)]
    signatures = compute_signatures(images)
    signatures = np.vstack([signatures, np.full_like(signatures[:2], np.nan)])
    assert_array_equal(group_signatures(signatures), np.arange(len(signatures)))


def test_a_drifting_sequence_does_not_chain():
    # Consecutive frames correlate at 0.95, and frames 30 apart at 0.21.
    rng = np.random.default_rng(0)
    frames = [rng.normal(size=(32, 32))]
    for _ in range(299):
        frames.append(0.95 * frames[-1] + np.sqrt(1 - 0.95**2) * rng.normal(size=(32, 32)))
    groups = list_groups([frame.astype(np.float32) for frame in frames])
    assert max(np.ptp(group) for group in groups) < 30
    assert len(groups) < 60


def test_more_copies_than_the_search_window_are_one_group():
    rng = np.random.default_rng(0)
    images = [quantize_image(image + rng.normal(0, 6, X.shape)) for image in generate_textures(2) * 150]
    assert list_groups(images) == [list(range(0, 300, 2)), list(range(1, 300, 2))]


def test_noisy_copies_are_found_among_thousands_of_images():
    noise = np.random.default_rng(0).standard_normal((2, 2000, 32, 32), np.float32)
    originals = ndimage.gaussian_filter(noise[0], (0, 0.5, 0.5))
    assert_copies_are_grouped(originals, originals[:, ::-1] + 0.25 * originals.std() * noise[1])


def test_a_signature_does_not_depend_on_its_batch():
    images = [*generate_textures(3), quantize_image(PATTERNS["dots"])]
    images.append(np.ma.masked_array(np.where(RADIUS < 24, images[0], 0), RADIUS >= 24))
    assert_array_equal(
        compute_signatures(images), np.vstack([compute_signatures([image]) for image in images])
    )


@pytest.mark.parametrize("size", [32, 48])
def test_a_mirrored_jpeg_of_a_small_smooth_texture_joins_its_original(size):
    originals = [generate_texture(kind, seed, size) for kind in range(3) for seed in range(8)]
    assert_copies_are_grouped(
        originals, [recompress_image(orient_image(image, 4), 90) for image in originals]
    )
