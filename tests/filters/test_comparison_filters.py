"""The filters that Vu et al. compare BF with, and those of Khalil and Li."""

import math

import numpy as np
import pytest
from scipy import ndimage
from skimage.filters import gabor_kernel

from retinatex import filters
from retinatex.exceptions import BadImageError, InputError
from tests.generated import generate_texture

IMAGE = generate_texture(1, 0, (41, 52))
STANDARDIZED = (IMAGE - IMAGE.mean()) / IMAGE.std()
FILTER_NAMES = [
    "gamma",
    "dog",
    "centre_surround",
    "gaussian_derivatives",
    "gabor_max",
    "gabor_mean",
    "dwt",
    "cwt",
]


def blur_with_scipy(sigma, mode="reflect"):
    return ndimage.gaussian_filter(STANDARDIZED, sigma, mode=mode, radius=math.ceil(3 * sigma))


def generate_gabor_responses(wavelengths, orientations, spread, aspect):
    for wavelength in wavelengths:
        sigma = spread * wavelength
        radius = math.ceil(3 * sigma / aspect)
        for theta in np.arange(orientations) * np.pi / orientations:
            kernel = gabor_kernel(1 / wavelength, theta, sigma_x=sigma, sigma_y=sigma / aspect, n_stds=12)
            y, x = np.array(kernel.shape) // 2
            kernel = kernel[y - radius : y + radius + 1, x - radius : x + radius + 1]
            yield ndimage.convolve(STANDARDIZED, kernel.real / np.abs(kernel).sum())


@pytest.mark.parametrize("name", FILTER_NAMES)
def test_filters_are_invariant_to_gain(name):
    function = getattr(filters, name)
    expected = np.array(function(IMAGE))
    assert expected.dtype == np.float32
    for image in (IMAGE.astype(np.uint16) * 257, IMAGE / 255):
        np.testing.assert_allclose(function(image), expected, atol=1e-5 * expected.max())


@pytest.mark.parametrize("name", [*FILTER_NAMES, "regions"])
def test_each_image_of_a_batch_is_filtered_independently_and_not_modified(name):
    function = getattr(filters, name)
    batch = np.array([IMAGE, np.zeros_like(IMAGE), np.full_like(IMAGE, 9), IMAGE[::-1]], np.float32)
    unmodified = batch.copy()
    batch_result = np.array(function(batch))
    assert np.isfinite(batch_result).all()
    np.testing.assert_array_equal(batch, unmodified)
    np.testing.assert_array_equal(batch_result, np.stack([function(image) for image in batch], axis=-3))


@pytest.mark.parametrize("name", sorted(set(FILTER_NAMES) - {"dwt"}))
def test_a_90_degree_rotation_of_the_image_rotates_the_maps(name):
    function = getattr(filters, name)
    np.testing.assert_allclose(function(np.rot90(IMAGE)), np.rot90(function(IMAGE), axes=(-2, -1)), atol=1e-5)


def test_gamma_keeps_the_sign_of_negative_values():
    np.testing.assert_allclose(filters.gamma([[-32, 1], [0, 32]]), [[-1, 0.5], [0, 1]], rtol=1e-6)


def test_dog_matches_scipy():
    np.testing.assert_allclose(
        filters.dog(IMAGE), blur_with_scipy(1, "constant") - blur_with_scipy(4, "constant"), atol=1e-5
    )


def test_centre_surround_keeps_the_strongest_response_of_each_sign():
    responses = np.array([blur_with_scipy(sigma) - blur_with_scipy(sigma + 2) for sigma in (1, 2, 3)])
    expected = [np.where(signed >= 0.05, signed, 0).max(axis=0) for signed in (responses, -responses)]
    np.testing.assert_allclose(filters.centre_surround(IMAGE), expected, atol=1e-5)


def test_gaussian_derivatives_match_scipy():
    gradient = ndimage.gaussian_gradient_magnitude(STANDARDIZED, 2, truncate=3)
    laplacian = ndimage.gaussian_laplace(STANDARDIZED, 2, truncate=3)
    maps = filters.gaussian_derivatives(IMAGE, sigma=2, orders=(2, 0, 1))
    np.testing.assert_allclose(maps, [laplacian, blur_with_scipy(2), gradient], atol=1e-5)


@pytest.mark.parametrize("parameters", [((4, 5.66, 8, 11.3), 8, 0.3, 1), ((3, 5), 3, 0.56, 0.5)])
def test_gabor_maps_pool_the_responses_to_the_kernels_of_scikit_image(parameters):
    responses = np.array(list(generate_gabor_responses(*parameters)))
    np.testing.assert_allclose(filters.gabor_max(IMAGE, *parameters), responses.max(axis=0), atol=1e-5)
    np.testing.assert_allclose(filters.gabor_mean(IMAGE, *parameters), responses.mean(axis=0), atol=1e-5)


def test_haar_decomposes_stripes_into_their_mean_and_one_detail_band():
    stripes = np.tile([108, 148], (4, 2))
    expected = [[512, 0, 40, 40], [0, 0, 40, 40], [0, 0, 0, 0], [0, 0, 0, 0]]
    np.testing.assert_allclose(filters.dwt(stripes, "haar", levels=2), expected, atol=1e-3)


@pytest.mark.parametrize("wavelet", ["db2", "sym4", "coif5"])
def test_orthogonal_wavelets_preserve_the_energy(wavelet):
    mosaic = filters.dwt(IMAGE[:16, :24], wavelet)
    assert (mosaic**2).mean() == pytest.approx(128**2 + 20**2, rel=1e-5)


def test_the_mexican_hat_is_a_laplacian_of_a_gaussian():
    sigma = 8 * math.sqrt(2) / math.tau
    expected = -math.e / 2 * sigma**2 * ndimage.gaussian_laplace(STANDARDIZED, sigma, truncate=8)
    np.testing.assert_allclose(filters.cwt(IMAGE, "mexican_hat", wavelength=8), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("wavelet", "period", "gain"),
    [
        ("meyer", 8, 1),
        ("meyer", 8 / 0.75, math.sqrt(0.5)),
        ("meyer", 8 / 1.5, math.sqrt(0.5)),
        ("meyer", 24, 0),
        ("meyer", 3, 0),
        ("gaussian", 8, 1),
        ("gaussian", 4, 16 * math.exp(-6)),
    ],
)
def test_real_wavelets_pass_an_oblique_wave_with_the_gain_of_their_spectrum(wavelet, period, gain):
    y, x = np.mgrid[:96, :96]
    wave = np.cos(math.tau * (0.6 * y + 0.8 * x) / period)
    interior = np.s_[24:-24, 24:-24]
    np.testing.assert_allclose(
        filters.cwt(wave, wavelet)[interior], gain * wave[interior] / wave.std(), atol=0.02
    )


def test_regions_cover_the_map_once_in_row_major_order():
    crops = filters.regions(IMAGE, rows=2, columns=3)
    np.testing.assert_array_equal(np.block([list(crops[:3]), list(crops[3:])]), IMAGE)
    assert {crop.shape for crop in crops} == {(21, 18), (21, 17), (20, 18), (20, 17)}


@pytest.mark.parametrize(("name", "parameters"), [("regions", {"rows": 8}), ("dwt", {"levels": 3})])
def test_an_image_too_small_to_divide_is_rejected(name, parameters):
    with pytest.raises(BadImageError, match="too small"):
        getattr(filters, name)(IMAGE[:7], **parameters)


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("dwt", {"wavelet": "mexh"}, "`wavelet='mexh'` is not a discrete wavelet"),
        ("cwt", {"wavelet": "haar"}, "mexican_hat, meyer, gaussian"),
        ("dog", {"sigma1": 5}, "below `sigma2=4`"),
        ("gaussian_derivatives", {"orders": (3,)}, "0, 1 and 2"),
    ],
)
def test_errors_name_the_invalid_parameter(name, parameters, message):
    with pytest.raises(InputError, match=message):
        getattr(filters, name)(IMAGE, **parameters)
