"""Masks, bands and changed readings, through the public functions."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from PIL import Image

import retinatex
from retinatex.datasets import file_handle, read_images
from retinatex.io import normalization
from retinatex.io.readers import ImageHeader
from tests.datasets.tables import load_hashed_table, load_table
from tests.generated import generate_texture

pytestmark = pytest.mark.usefixtures("cli")  # for its empty working directory

_Y, _X = np.mgrid[:64, :64]
OUTSIDE = np.hypot(_Y - 32, _X - 32) > 20
ALPHA = np.where(OUTSIDE, 0, 255).astype(np.uint8)


def save_image(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def test_a_region_is_classified_whatever_surrounds_it():
    training_images = [generate_texture(kind, seed, 64) for kind in range(3) for seed in range(10)]
    model = retinatex.train(training_images, labels=np.repeat(list("abc"), 10), augment="none", workers=1)
    images = [
        np.where(OUTSIDE, generate_texture(1, 50, 64), generate_texture(kind, 60, 64)) for kind in range(3)
    ]
    for index, image in enumerate(images):
        save_image(f"cut/{index}.png", np.dstack([image, ALPHA]))
    for data in np.ma.array(images, mask=[OUTSIDE] * 3), "cut":
        assert retinatex.predict(model, data, workers=1).label.values.tolist() == list("abc")


def test_every_source_of_a_mask_gives_the_same_features():
    image = np.dstack([generate_texture(kind, 0, 64) for kind in range(3)])
    save_image("paired/a/0.png", np.where(OUTSIDE[..., None], 255 - image, image))
    save_image("paired/a/0_mask.png", ALPHA)
    save_image("transparent/0.png", np.dstack([image, ALPHA]))
    expected = retinatex.extract("paired", masks=True, workers=1).values
    masked = np.ma.array(image, mask=np.dstack([OUTSIDE] * 3))
    dataset = retinatex.open_images("paired", masks=True, workers=1)
    for images in "transparent", [masked], dataset, dataset.compute():
        np.testing.assert_array_equal(retinatex.extract(images, workers=1), expected)
    assert not np.array_equal(retinatex.extract("paired", workers=1), expected)


def test_open_images_refuses_the_file_that_extract_refuses():
    save_image("set/a/0.png", generate_texture(0, 0))
    tifffile.imwrite("set/a/stack.tif", np.stack([generate_texture(0, 0)] * 2), photometric="minisblack")
    for function in retinatex.extract, retinatex.open_images:
        with pytest.raises(retinatex.InputError, match=r"stack\.tif"):
            function("set", workers=1)
    with pytest.warns(UserWarning, match=r"stack\.tif"):
        images = retinatex.open_images("set", skip_bad=True, workers=1)
    np.testing.assert_array_equal(images.image, [generate_texture(0, 0)])


def test_a_second_band_is_described_and_is_not_alpha():
    pixels = [[generate_texture(0, 0), generate_texture(kind, 1)] for kind in (1, 2)]
    images = xr.DataArray(pixels, dims=("sample", "band", "y", "x"))
    with pytest.raises(retinatex.InputError, match="`channels"):
        retinatex.extract(images, "lbp", workers=1)
    first, second = retinatex.extract(images, "lbp", channels="all", workers=1).values
    assert not np.array_equal(first, second)


def test_a_dark_fourth_band_masks_nothing_and_a_page_selects_one_band():
    bands = np.dstack([generate_texture(kind % 3, kind) for kind in range(4)])
    bands[..., 3] *= bands[..., 3] > 100
    zarr.create_array("rgbn.zarr", data=bands, dimension_names=["y", "x", "band"])
    for options, expected in (
        ({"channels": "all"}, bands),
        ({"page": 0}, bands[..., 0]),
        ({"page": 3}, bands[..., 3]),
    ):
        [image] = read_images(load_table("rgbn.zarr", **options))
        assert image.tolist() == expected.tolist()


def test_classes_that_differ_only_in_the_fifth_band_are_told_apart():
    for kind in range(2):
        Path(f"fields/{kind}").mkdir(parents=True)
        for seed in range(20):
            bands = [generate_texture(0, 1000 * kind + 10 * seed + band, 64) for band in range(4)]
            bands.append(generate_texture(1 + kind, seed, 64))
            path = f"fields/{kind}/{seed}.tif"
            tifffile.imwrite(path, np.stack(bands), photometric="minisblack", planarconfig="separate")
    options = {"folds": 5, "workers": 1}
    assert float(retinatex.evaluate("fields", channels="all", **options).accuracy) >= 0.95
    assert float(retinatex.evaluate("fields", channels=(0, 1, 2, 3), **options).accuracy) <= 0.8

    expected = retinatex.extract("fields", channels="all", workers=1)
    dataset = retinatex.open_images("fields", channels="all", workers=1)
    np.testing.assert_array_equal(retinatex.extract(dataset.compute(), workers=1), expected)


def test_released_rows_are_reused_unless_their_file_was_misread(monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", ".", dirs_exist_ok=True)
    save_image("images/fine/cut.png", np.dstack([generate_texture(0, 0, 64), ALPHA]))
    digest = hashlib.sha256(Path("images/fine/cut.png").read_bytes()).hexdigest()
    released_id = hashlib.sha256(f"{digest} 0 0 0 0 None 1".encode()).hexdigest()
    options = {"recipe": "bf-lbp", "workers": 1}

    # Release 0.1.0 gave every file the decoder version 1, and read transparent pixels as black.
    with monkeypatch.context() as patch:
        patch.setattr(file_handle, "inspect_image", lambda *_: (1, ImageHeader()))
        patch.setattr(normalization, "mask_pixels", lambda pixels, _: pixels)
        assert load_hashed_table("images/fine/cut.png").sample_id[0].decode() == released_id
        misread = retinatex.extract("images", store="store", **options).compute()
    assert (misread.attrs["computed"], misread.attrs["reused"]) == (1, 4)

    features = retinatex.extract("images", store="store", **options)
    assert (features.attrs["computed"], features.attrs["reused"]) == (1, 4)
    assert (features.values != misread.values).any(axis=1).tolist() == [False] * 4 + [True]
    np.testing.assert_array_equal(
        features[4:], retinatex.extract("images/fine/cut.png", store="new", **options)
    )
