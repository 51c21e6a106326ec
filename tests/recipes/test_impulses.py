"""`retina` withstands impulse noise, and leaves real specks alone or counts them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import retinatex
from retinatex._core.impulses import fill_impulses, find_noisy_channels
from retinatex.recipes import load_recipe
from tests.descriptors.mask_cases import apply_mask, create_disc_mask
from tests.generated import generate_texture
from tests.recipes.builders import extract_matrices

SIDE = 96
RETINA = load_recipe("retina")
UNFILLED_RETINA = load_recipe(
    {
        "branches": [
            {"filters": [{"name": step.name, **step.parameters} for step in branch.filters]}
            | {"descriptor": {"name": branch.descriptor.name, **branch.descriptor.parameters}}
            for branch in RETINA.branches
        ]
    }
)


def add_impulses(image, density, seed=0, values=(0, 255), per_channel=False):
    generator = np.random.default_rng(seed)
    is_impulse = generator.random(image.shape if per_channel else image.shape[:2]) < density
    noisy = image.copy()
    noisy[is_impulse] = generator.choice(values, is_impulse.sum()).reshape(
        -1, *[1] * (image.ndim - is_impulse.ndim)
    )
    return noisy


def generate_colour_texture(kind, seed):
    return (generate_texture(kind, seed, 64)[..., None] * [0.9, 0.7, 0.5] + 10).astype(np.uint8)


def generate_stars(generator, sigma, background):
    flux = (generator.random((SIDE, SIDE)) < 0.02) * generator.exponential(120, (SIDE, SIDE))
    stars = ndimage.gaussian_filter(flux, sigma) * (1 + 12 * sigma**2)
    return stars + background * generator.normal(1, 0.15, stars.shape)


REAL_TEXTURES = {
    "point stars": lambda generator: generate_stars(generator, 0, 20),
    "point stars on black": lambda generator: generate_stars(generator, 0, 0),
    "blurred stars": lambda generator: generate_stars(generator, 0.8, 20),
    "laser speckle": lambda generator: generator.exponential(80, (SIDE, SIDE)),
    "clipped white noise": lambda generator: generator.normal(128, 80, (SIDE, SIDE)),
    "uniform noise": lambda generator: generator.integers(0, 256, (SIDE, SIDE)),
    "blank frame": lambda generator: generator.normal(200, 0.8, (SIDE, SIDE)),
    "saturated": lambda generator: (
        128 + 600 * ndimage.gaussian_filter(generator.normal(size=(SIDE, SIDE)), 1.5)
    ),
    "binary": lambda generator: 255 * (generator.random((SIDE, SIDE)) < 0.1),
    "three levels": lambda generator: generator.choice([0, 128, 255], (SIDE, SIDE), p=[0.05, 0.9, 0.05]),
    "lines": lambda generator: np.maximum(generate_texture(1, 0, SIDE), 255 * np.eye(SIDE)),
    "2×2 specks": lambda generator: np.maximum(
        generate_texture(1, 0, SIDE), np.kron(generator.random((SIDE // 2,) * 2) < 0.02, np.full((2, 2), 255))
    ),
}


@pytest.mark.parametrize("name", REAL_TEXTURES)
def test_textures_without_impulse_noise_keep_their_features(name):
    generator = np.random.default_rng(0)
    images = [np.round(REAL_TEXTURES[name](generator)).clip(0, 255).astype(np.uint8) for _ in range(4)]
    [actual], [expected] = (extract_matrices([recipe], images) for recipe in (RETINA, UNFILLED_RETINA))
    assert_array_equal(actual, expected)


def test_impulses_are_filled_by_normalized_convolution():
    noisy = add_impulses(generate_texture(2, 0, SIDE).clip(1, 254), 0.2).astype(np.float32)
    pixels = noisy[None, ..., None]
    filled = fill_impulses(pixels, None, find_noisy_channels(pixels, None))[0, ..., 0]
    is_inlier = (noisy > 0) & (noisy < 255)
    sums, weights = (
        ndimage.gaussian_filter(plane.astype(float), 0.6, mode="mirror", radius=4)
        for plane in (noisy * is_inlier, is_inlier)
    )
    assert_allclose(filled, np.where(is_inlier, noisy, sums / weights), atol=1e-3)


def test_a_saturated_area_survives_in_a_noisy_image():
    image = generate_texture(2, 0, SIDE)
    image[20:60, 20:60] = 255
    pixels = add_impulses(image, 0.1)[None, ..., None]
    filled = fill_impulses(pixels, None, find_noisy_channels(pixels, None))[0, ..., 0]
    assert filled[24:56, 24:56].min() == 255
    assert np.abs(filled - image.astype(int)).mean() < 1


def test_filling_ignores_invalid_pixels_and_other_images():
    mask, clean = create_disc_mask(SIDE, 40), generate_texture(1, 0, SIDE)
    noisy = add_impulses(clean, 0.2)
    images = [apply_mask(np.where(mask, noisy, value), mask) for value in (0, 90)] + [apply_mask(clean, mask)]
    [features], [[clean_row]] = (extract_matrices([RETINA], batch) for batch in (images, images[2:]))
    assert_array_equal(features[0], features[1])
    assert_array_equal(features[2], clean_row)
    assert features[0, RETINA.column_ranges[-1][0] :].sum() == pytest.approx(3 * 0.2, abs=0.05)


@pytest.mark.parametrize("options", [{}, {"grey": True}, {"channels": "all"}], ids=str)
def test_a_default_model_withstands_impulse_noise(options):
    """The classes differ in grain, in brightness alone, and in colour alone."""

    def generate_image(label, seed):
        image = generate_colour_texture(2 if label == 1 else 0, seed)
        return {2: image // 2, 3: image[..., ::-1]}.get(label, image)

    labels = np.repeat(range(3 if "grey" in options else 4), 10)
    images = [generate_image(label, seed) for seed, label in enumerate(labels)]
    model = retinatex.train(images, labels=labels, **options)
    images = [generate_image(label, 100 + seed) for seed, label in enumerate(labels)]
    for degrade_image in (
        lambda image, seed: add_impulses(image, 0.3, seed),
        lambda image, seed: add_impulses(image, 0.3, seed, per_channel=True).astype(np.uint16) * 257,
        lambda image, seed: add_impulses(image, 0.03, seed, values=[255]) / 255,
    ):
        predictions = model.predict([degrade_image(image, seed) for seed, image in enumerate(images)])
        assert np.mean(predictions.labels == labels.astype(str)) >= 0.95


@pytest.mark.parametrize(("kind", "densities"), [(1, (0, 0.01)), (0, (0, 0.03)), (1, (0.02, 0.04))])
def test_classes_that_differ_only_in_specks_are_separated(kind, densities):
    labels = np.repeat([0, 1], 20)
    images = [
        add_impulses(generate_texture(kind, seed, 64), densities[label], seed)
        for seed, label in enumerate(labels)
    ]
    assert float(retinatex.evaluate(images, labels=labels, folds=4).accuracy) >= 0.95
    model = retinatex.train(images[::2], labels=labels[::2])
    assert np.mean(model.predict(images[1::2]).labels == labels[1::2].astype(str)) >= 0.95
