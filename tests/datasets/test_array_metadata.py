"""Masks, bands, modes and dimension names of images in memory."""

import hashlib
import pickle
from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from PIL import Image

from retinatex.datasets import hash_samples, lazy_arrays, read_images, resolve_channel_count
from retinatex.datasets.xarray_adapter import create_dataset
from retinatex.exceptions import InputError
from tests.datasets.tables import (
    get_valid_pixels,
    load_hashed_table,
    load_table,
    load_without_computing,
    read_on_worker,
)
from tests.generated import generate_texture

PIXELS = np.stack([generate_texture(seed % 3, seed, (24, 32)) for seed in range(5)]).clip(1, 255)
IS_VALID = np.random.default_rng(0).random(PIXELS.shape) > 0.3
MASKED = np.ma.array(PIXELS, mask=~IS_VALID)
BANDS = np.random.default_rng(1).integers(0, 256, (3, 24, 32, 5), np.uint8)
DIMENSIONS = ("sample", "y", "x")


def fill_invalid(value, dtype):
    return np.where(IS_VALID, PIXELS, np.array(value, dtype))


@pytest.mark.parametrize(
    "images",
    [
        MASKED,
        list(MASKED),
        {"image": MASKED},
        da.from_array(MASKED, chunks=(2, 10, 32)),
        [da.from_array(MASKED[0]), *MASKED[1:]],
        fill_invalid(np.nan, np.float32),
        np.stack([PIXELS, IS_VALID.astype(np.uint8)], axis=3),
        xr.DataArray(fill_invalid(-9999, np.int16), dims=DIMENSIONS, attrs={"_FillValue": -9999}),
        xr.DataArray(fill_invalid(-0.1, np.float32), dims=DIMENSIONS, attrs={"nodata": -0.1}).chunk(sample=2),
        list(xr.DataArray(fill_invalid(0, np.uint8), dims=DIMENSIONS, attrs={"missing_value": [0]})),
    ],
)
def test_every_form_of_invalid_pixel_is_masked_whole_or_tiled(images):
    decoded = read_on_worker(load_without_computing(images))
    np.testing.assert_array_equal([get_valid_pixels(image) for image in decoded], IS_VALID)
    np.testing.assert_array_equal([image.data for image in decoded], PIXELS * IS_VALID)
    tiles = load_without_computing(images, tile=8, stride=12).take(np.array([5, 12, 26]))
    masks = [get_valid_pixels(tile) for tile in read_on_worker(tiles)]
    np.testing.assert_array_equal(masks, [IS_VALID[0, 12:20, 24:], IS_VALID[2, :8, :8], IS_VALID[4, :8, 24:]])


@pytest.mark.parametrize("chunks", [None, {"band": 1}])
def test_an_8_bit_colour_has_no_data_only_if_all_its_channels_have_the_value(chunks):
    red = np.stack([PIXELS * IS_VALID, 0 * PIXELS, 0 * PIXELS], axis=1)
    images = xr.DataArray(red, dims=("sample", "band", "y", "x"), attrs={"nodata": 0})
    decoded = read_on_worker(load_without_computing(images.chunk(chunks) if chunks else images))
    np.testing.assert_array_equal([get_valid_pixels(image) for image in decoded], IS_VALID)


def test_the_mask_is_hashed_and_the_values_under_it_are_not():
    other_values = np.ma.array(fill_invalid(9, np.uint8), mask=~IS_VALID)[0]
    zeros = PIXELS[0] * IS_VALID[0]
    images = [MASKED[0], other_values, np.ma.array(zeros, mask=~IS_VALID[1] & ~IS_VALID[0]), zeros]
    ids = load_hashed_table(images).sample_id
    assert ids[0] == ids[1]
    assert len(set(ids)) == 3


def test_only_arrays_that_are_read_as_before_keep_their_released_ids():
    def compute_released_id(image):
        digest = hashlib.sha256(f"|u1 {image.shape}".encode() + np.asarray(image).tobytes()).hexdigest()
        return hashlib.sha256(f"{digest} 0 0 0 0 None 1".encode()).hexdigest().encode()

    opaque, transparent = np.dstack([PIXELS[0], PIXELS[1]]), np.dstack([PIXELS[0], PIXELS[1] * IS_VALID[0]])
    images = [PIXELS[0], np.ma.array(PIXELS[0], mask=False), opaque, transparent, MASKED[0]]
    is_kept = load_hashed_table(images).sample_id == list(map(compute_released_id, images))
    assert is_kept.tolist() == [True, True, True, False, False]


@pytest.mark.parametrize("mode", ["1", "P", "PA", "CMYK", "I;16", "F", "LA", "RGBA", "transparent colour"])
def test_a_pillow_image_is_read_as_its_file(tmp_path, mode):
    image, path = Image.fromarray(np.dstack(PIXELS[:3])), tmp_path / "a.png"
    if mode == "transparent colour":
        image = image.quantize(8)
        image.info["transparency"] = 2
    elif mode == "I;16":
        image = Image.fromarray(PIXELS[0].astype(np.uint16) * 15)
    else:
        image = image.convert(mode)
    if "A" in mode:
        image.putalpha(Image.fromarray(IS_VALID[0]).convert("L"))
    if mode in ("CMYK", "F"):
        path = path.with_suffix(".tif")
    (image.convert("RGBA") if mode == "PA" else image).save(path)
    [actual], [expected] = read_images(load_table([image])), read_images(load_table([path]))
    assert actual.tolist() == expected.tolist()


def test_a_pillow_image_is_oriented_and_its_alpha_is_not_a_band(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.dstack([*PIXELS[:3], PIXELS[3] * IS_VALID[0]])).save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as opened:
        [image] = read_images(load_table([opened], channels="all"))
    assert image.shape == (32, 24, 3)
    np.testing.assert_array_equal(get_valid_pixels(image), np.rot90(IS_VALID[0], -1))


@pytest.mark.parametrize("band_count", [2, 4, 5])
@pytest.mark.parametrize(
    "order", [("sample", "band", "y", "x"), ("x", "y", "band", "sample"), ("sample", "x", "y", "band")]
)
def test_dimension_names_decide_the_axes(order, band_count):
    expected = BANDS[..., :band_count]
    array = xr.DataArray(expected, dims=(*DIMENSIONS, "band")).transpose(*order)
    for images in array, array.chunk(sample=1), [array.isel(sample=index) for index in range(3)]:
        samples = resolve_channel_count(load_without_computing(images, channels="all"))
        assert samples.channel_count == band_count
        np.testing.assert_array_equal(read_on_worker(samples), expected)
        with pytest.raises(InputError, match=f"{band_count} bands.*`channels"):
            load_table(images)


def test_a_named_raster_is_one_image_and_a_further_dimension_is_refused():
    raster = xr.DataArray(BANDS[0], dims=("y", "x", "band")).transpose("band", ...)
    np.testing.assert_array_equal(read_on_worker(load_table(raster, channels=(4, 0))), BANDS[:1, ..., [4, 0]])
    series = xr.DataArray(BANDS, dims=(*DIMENSIONS, "time"))
    with pytest.raises(InputError, match="'time'"):
        load_table(series, channels="all")
    np.testing.assert_array_equal(read_on_worker(load_table(series.isel(time=[2]))), BANDS[..., 2])


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (PIXELS, {"page": 0}, "`page=0`"),
        (PIXELS, {"masks": True}, "`masks=True`"),
        (PIXELS, {"channels": (1,)}, "no band 1"),
        (BANDS[0], {"channels": "all"}, "single image"),
        (np.moveaxis(BANDS, 3, 1), {"channels": "all"}, "5 bands on its first axis"),
        (pd.DataFrame({"path": ["a.png"], "label": ["a"]}), {}, "path, label"),
    ],
)
def test_an_option_or_shape_with_no_single_reading_is_refused(images, options, message):
    with pytest.raises(InputError, match=message):
        load_table(images, **options)


def test_sample_ids_depend_on_the_selected_bands():
    ids = [
        load_hashed_table(BANDS[..., :3], channels=each).sample_id[0] for each in (None, "all", (0,), (1,))
    ]
    assert len(set(ids)) == 4


def test_the_image_whose_band_count_is_unusual_is_the_bad_one():
    samples = resolve_channel_count(load_table([BANDS[0, ..., :4], *BANDS], channels="all"))
    error, *images = read_images(samples)
    assert "4 bands, where 5 are expected" in str(error)
    np.testing.assert_array_equal(images, BANDS)


def test_one_column_of_paths_is_a_list_of_files(textures):
    paths = sorted(map(str, textures.glob("*/000.png")))
    frame = pd.DataFrame({"path": paths})
    for images in frame, frame.to_numpy():
        assert load_hashed_table(images).sample_id.tolist() == load_hashed_table(paths).sample_id.tolist()


def test_a_zarr_array_is_read_in_slices_by_its_metadata(tmp_path, monkeypatch):
    array = zarr.create_array(
        tmp_path / "a.zarr",
        data=fill_invalid(0, np.uint8).transpose(0, 2, 1),
        chunks=(1, 32, 24),
        dimension_names=("sample", "x", "y"),
        attributes={"nodata": 0},
    )
    monkeypatch.setattr(lazy_arrays, "_CHUNK_BYTES", 24 * 32)
    (tmp_path / "a.zarr/c/0/0/0").write_bytes(b"Reading this chunk fails.")
    samples = load_without_computing(array)
    assert read_on_worker(samples.take(slice(3, 4)))[0].tolist() == MASKED[3].tolist()


def test_an_hdf5_dataset_is_opened_again_in_another_process(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        samples = load_without_computing(file.create_dataset("images", data=PIXELS))
        samples = pickle.loads(pickle.dumps(samples))
    np.testing.assert_array_equal(read_on_worker(samples), PIXELS)


@pytest.mark.parametrize("is_computed", [False, True])
def test_masks_and_the_protocol_survive_a_round_trip(tmp_path, is_computed):
    for index in range(2):
        Image.fromarray(PIXELS[index]).save(tmp_path / f"{index}.png")
    Image.fromarray(IS_VALID[0]).save(tmp_path / "mask.png")
    samples = replace(
        load_table([tmp_path / "0.png", tmp_path / "1.png"]),
        mask_path=np.array([str(tmp_path / "mask.png"), ""], object),
        applies_masks=True,
        is_outex_suite=True,
        predefined_splits={None: np.int8([1, 2]), "fold 2": np.int8([2, 1])},
    )
    dataset = create_dataset(hash_samples(samples))
    np.testing.assert_array_equal(dataset.image, [fill_invalid(np.nan, np.float32)[0], PIXELS[1]])
    restored = load_without_computing(dataset.compute() if is_computed else dataset, masks=True)
    assert (restored.applies_masks, restored.is_outex_suite) == (True, True)
    assert restored.mask_path.tolist() == samples.mask_path.tolist()
    np.testing.assert_equal(restored.predefined_splits, samples.predefined_splits)
    assert [image.tolist() for image in read_on_worker(restored)] == [MASKED[0].tolist(), PIXELS[1].tolist()]


@pytest.mark.parametrize("is_computed", [False, True])
def test_the_bands_of_a_dataset_keep_the_indices_of_their_files(tmp_path, is_computed):
    Image.fromarray(BANDS[0, ..., :3]).save(tmp_path / "a.png")
    dataset = create_dataset(load_hashed_table(tmp_path, channels=(2, 0)))
    assert (dataset.image.dims[3], dataset.band.values.tolist()) == ("band", [2, 0])
    dataset = dataset.compute() if is_computed else dataset
    for channels, expected in (None, (2, 0)), ("all", (2, 0)), ((2, 0), (2, 0)), ((0,), (0,)):
        samples = resolve_channel_count(load_table(dataset, channels=channels))
        assert (samples.options.channels, samples.channel_count) == (expected, len(expected))
        np.testing.assert_array_equal(read_on_worker(samples), BANDS[:1, ..., list(expected)])
    with pytest.raises(InputError, match=r"bands.* \(2, 0\)"):
        load_table(dataset, channels=(1,))
