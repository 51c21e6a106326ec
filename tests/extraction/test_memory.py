"""The memory estimates of tasks that read pixels, against the allocations that tracemalloc counts."""

import io
import tracemalloc

import numpy as np
import pytest
import tifffile
from PIL import Image

import retinatex
from retinatex.datasets import DatasetOptions, hash_samples, load_samples
from retinatex.exceptions import InputError
from retinatex.extraction.features import DecodedImageCache
from retinatex.extraction.memory import estimate_task_bytes
from retinatex.io.headers import inspect_image
from retinatex.recipes import Noise, load_recipe
from tests.generated import generate_texture

PIXELS = np.dstack([generate_texture(kind, 0, (720, 740)) for kind in range(3)])
FILTERS = ["gaussian", "gaussian_derivatives", "gabor_max", "dog", "dwt", "cwt", "centre_surround"]
FILTER_RECIPES = [{"branches": [{"filters": [name], "descriptor": "lbp"}]} for name in FILTERS]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RETINATEX_STORE", raising=False)


@pytest.fixture(scope="module")
def model(textures, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    return retinatex.train(textures, recipe="bf-lbp", augment="none", classifier="nearest", store=store)


def load_image(name, **options):
    return hash_samples(
        load_samples(name, DatasetOptions(**options), require_labels=False, repack_directory="")
    )


@pytest.mark.parametrize("image_format", ["PNG", "JPEG", "BMP", "PPM", "TIFF", "WEBP"])
def test_hashing_records_the_size_in_the_header(image_format):
    Image.fromarray(PIXELS[:30, :50]).save(file := io.BytesIO(), image_format)
    _, header = inspect_image(file.getvalue(), None)
    assert (header.height, header.width) == (30, 50)
    assert header.pixel_bytes >= 3


@pytest.mark.parametrize(
    ("recipe", "noise"),
    [*((recipe, None) for recipe in ["lbp", "retina", *FILTER_RECIPES]), ("retina", Noise(snr_db=10))],
    ids=["lbp", "retina", *FILTERS, "noise"],
)
@pytest.mark.parametrize("is_masked", [False, True])
def test_the_estimate_is_a_close_upper_bound(recipe, noise, is_masked):
    recipe = load_recipe(recipe)
    pixels = np.dstack([PIXELS, 255 - 255 * np.tri(720, 740, -600, np.uint8)]) if is_masked else PIXELS
    Image.fromarray(pixels).save("a.png", compress_level=0)
    Image.fromarray(pixels[-200:, :200]).save("small.png")
    DecodedImageCache(load_image("small.png")).compute_features([0], [recipe], noise)  # loads the kernels
    samples = load_image("a.png")
    tracemalloc.start()
    try:
        DecodedImageCache(samples).compute_features([0], [recipe], noise)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes <= estimate_task_bytes(samples, [[recipe]], noise is not None) <= 2.5 * peak_bytes


def test_tiles_of_a_tiled_tiff_need_less_memory_than_those_of_a_png():
    pixels = np.zeros((6000, 6000), np.uint8)
    Image.fromarray(pixels).save("a.png", compress_level=1)
    tifffile.imwrite("a.tif", pixels, tile=(256, 256), compression="zlib")
    png_bytes, tiff_bytes = (
        estimate_task_bytes(load_image(name, tile=256).take(slice(8))) for name in ("a.png", "a.tif")
    )
    assert png_bytes > 2 * pixels.nbytes > tiff_bytes


@pytest.mark.parametrize("command", ["extract", "predict"])
def test_an_image_that_cannot_fit_gives_its_size_and_its_need(model, command):
    # The file has only 20 kB.
    Image.new("L", (5000, 4000)).save("flat.png")
    with pytest.raises(InputError, match=r"flat\.png has 5000×4000 pixels\) needs about .*`memory_limit="):
        if command == "extract":
            retinatex.extract("flat.png", memory_limit="400MB")
        else:
            retinatex.predict(model, "flat.png", memory_limit="400MB")


def test_predictions_of_mixed_sizes_do_not_depend_on_the_limit(model):
    names = [f"{index}.png" for index in range(12)]
    images = [generate_texture(index % 3, index, 740 if index in (4, 11) else 48) for index in range(12)]
    for name, image in zip(names, images, strict=True):
        Image.fromarray(image).save(name, compress_level=0)
    expected = retinatex.predict(model, images)
    for options in {"workers": 1}, {"workers": 4, "memory_limit": "300MB"}:
        predictions = retinatex.predict(model, names, **options)
        np.testing.assert_array_equal(predictions.label, expected.label)
        np.testing.assert_allclose(predictions.confidence, expected.confidence, rtol=1e-5)
