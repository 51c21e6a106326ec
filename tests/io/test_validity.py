"""Masks from transparency, NaN, no-data values and missing data."""

import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from retinatex.io.normalization import normalize_pixels
from retinatex.io.overviews import create_overview
from retinatex.io.readers import ArrayReader
from tests.io.image_files import (
    GREY,
    RGB,
    SHAPE,
    assert_pixels_equal,
    create_nodata_tags,
    get_version,
    read_pixels,
)

IS_INVALID = np.zeros(SHAPE, bool)
IS_INVALID[:32, :32] = True
# Between 1 and 254, so that 0 and 255 can be no-data values.
LEVELS = GREY.clip(1, 254)


@given(outside=st.floats(width=32), scale=st.sampled_from([1, 257, 1 / 255, 0.37]), has_bands=st.booleans())
def test_normalization_depends_on_valid_pixels_only(outside, scale, has_bands):
    pixels = np.dstack([GREY] * 3).astype(np.float32) * np.float32(scale)
    expected = normalize_pixels(pixels[32:], has_bands=has_bands)
    pixels[IS_INVALID, 1] = outside
    actual = normalize_pixels(pixels, has_bands=has_bands, mask=~IS_INVALID)
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual.data[32:], expected)
    assert not actual.data[IS_INVALID].any()


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp", "a.jp2", "a.qoi", "a.tga"])
def test_only_fully_transparent_pixels_are_masked(tmp_path, name):
    path = tmp_path / name
    alpha = np.where(IS_INVALID, 0, 100).astype(np.uint8)
    Image.fromarray(np.dstack([RGB, alpha])).save(path, lossless=True)
    assert_pixels_equal(read_pixels(path), RGB, IS_INVALID)
    assert_pixels_equal(read_pixels(path, channels="all"), RGB, IS_INVALID)
    assert_pixels_equal(read_pixels(path, window=(40, 40, 9, 9)), RGB[40:49, 40:49])
    assert get_version(path) == 2


@pytest.mark.parametrize(("name", "mode"), [("a.png", "L"), ("a.png", "P"), ("a.gif", "L")])
def test_a_transparent_colour_is_masked(tmp_path, name, mode):
    Image.fromarray(LEVELS * ~IS_INVALID).convert(mode).save(tmp_path / name, transparency=0)
    assert_pixels_equal(read_pixels(tmp_path / name), LEVELS, IS_INVALID)
    assert get_version(tmp_path / name) == 2


def test_nan_in_one_channel_masks_the_pixel(tmp_path):
    pixels = RGB.astype(np.float32)
    pixels[IS_INVALID, 2] = np.nan
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb")
    assert_pixels_equal(read_pixels(tmp_path / "a.tif"), RGB, IS_INVALID)


@pytest.mark.parametrize(
    ("dtype", "value", "text"),
    [
        ("u1", 0, "0"),
        ("u2", 65535, "65535"),
        ("i2", -9999, "-9999"),
        ("f4", -9999.9, "-9999.9"),
        ("f4", np.finfo("f4").min, "-3.40282e+38"),
        ("f8", np.finfo("f8").min, "-1.7976931348623157e+308"),
    ],
)
def test_the_gdal_nodata_value_is_masked(tmp_path, dtype, value, text):
    path = tmp_path / "a.tif"
    pixels = LEVELS.astype(dtype)
    tifffile.imwrite(path, pixels, extratags=create_nodata_tags(text))
    assert get_version(path) == 1
    pixels[IS_INVALID] = value
    tifffile.imwrite(path, pixels, extratags=create_nodata_tags(text))
    assert_pixels_equal(read_pixels(path), LEVELS, IS_INVALID)
    assert get_version(path) == 2


def test_a_saturated_colour_is_not_nodata(tmp_path):
    pixels = RGB.clip(1) * ~IS_INVALID[..., None]
    pixels[-1] = (255, 0, 0)
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=create_nodata_tags(0))
    assert_pixels_equal(read_pixels(tmp_path / "a.tif"), pixels, IS_INVALID)


@pytest.mark.parametrize("tags", [[], create_nodata_tags(-9999)])
def test_a_sparse_tiff_tile_is_masked(tmp_path, tags):
    path = tmp_path / "a.tif"
    pixels = GREY[:32, :64].astype("i2")
    tiles = iter([pixels[:, :32], None])
    tifffile.imwrite(path, tiles, shape=(32, 64), dtype="i2", tile=(32, 32), extratags=tags)
    assert_pixels_equal(read_pixels(path), pixels, ~IS_INVALID[:32, :64])
    assert get_version(path) == 2


def test_a_tiff_mask_page_is_applied_before_the_orientation(tmp_path):
    path = tmp_path / "a.tif"
    with tifffile.TiffWriter(path) as file:
        file.write(RGB, tile=(16, 16), extratags=[(274, "H", 1, 3, True)])
        file.write(~IS_INVALID, subfiletype=4, photometric="mask", compression="zlib")
    assert_pixels_equal(read_pixels(path), RGB[::-1, ::-1], IS_INVALID[::-1, ::-1])
    assert get_version(path) == 2


@pytest.mark.parametrize("name", ["_FillValue", "nodata", "missing_value"])
def test_a_zarr_nodata_attribute_is_masked(tmp_path, name):
    zarr.create_array(tmp_path / "a.zarr", data=np.where(IS_INVALID, 255, LEVELS), attributes={name: 255})
    assert_pixels_equal(read_pixels(tmp_path / "a.zarr"), LEVELS, IS_INVALID)
    assert get_version(tmp_path / "a.zarr") == 2


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(("dtype", "fill_value"), [("u2", 0), ("f4", -9999.0)])
def test_the_fill_value_of_xarray_is_masked(tmp_path, zarr_format, dtype, fill_value):
    dataset = xr.Dataset({"height": (("y", "x"), np.where(IS_INVALID, np.nan, LEVELS))})
    encoding = {"height": {"dtype": dtype, "_FillValue": fill_value}}
    dataset.to_zarr(tmp_path / "a.zarr", zarr_format=zarr_format, encoding=encoding, consolidated=False)
    assert_pixels_equal(read_pixels(tmp_path / "a.zarr"), LEVELS, IS_INVALID)


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"chunks": (32, 32)}, "c/0/0"),
        ({"chunks": (32, 32), "fill_value": 255}, "c/0/0"),
        ({"chunks": (32, 32), "zarr_format": 2, "fill_value": None}, "0.0"),
        ({"chunks": (16, 16), "shards": (32, 32)}, "c/0/0"),
    ],
)
def test_a_missing_zarr_chunk_is_masked_and_a_stored_black_one_is_not(tmp_path, options, key):
    path = tmp_path / "a.zarr"
    pixels = GREY.copy()
    pixels[32:64, 32:64] = 0
    zarr.create_array(path, data=pixels, config={"write_empty_chunks": True}, **options)
    assert_pixels_equal(read_pixels(path), pixels)
    assert get_version(path) == 1
    (path / key).unlink()
    assert_pixels_equal(read_pixels(path), pixels, IS_INVALID)
    assert get_version(path) == 2


def test_an_overview_averages_valid_pixels_only():
    pixels = np.ma.MaskedArray(np.full((8, 8), 200, np.uint8), mask=False)
    pixels[:, :3] = np.ma.masked
    np.testing.assert_array_equal(create_overview(ArrayReader(pixels), 4), [[0, 200, 200, 200]] * 4)
