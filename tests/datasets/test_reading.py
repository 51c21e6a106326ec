import hashlib
import itertools
import os
import pickle
import shutil

import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from PIL import Image

from retinatex.datasets import (
    BLANK_TILE_STATUS,
    SampleTable,
    file_handle,
    file_source,
    generate_tiles,
    hash_samples,
    load_samples,
    read_image_size,
    read_images,
    read_nonconstant_images,
    read_overview,
)
from retinatex.datasets.demo import PHOTOGRAPH_FILES, TRAINING_WIDTH, read_photograph, write_demo_dataset
from retinatex.exceptions import BadImageError, InputError, MissingChunkError
from retinatex.io import files, limits, overviews
from retinatex.io.decoders import png
from tests.datasets.tables import load_hashed_table, load_table
from tests.generated import generate_texture

LARGE_IMAGE = generate_texture(0, 0, (512, 640))


def record_calls(monkeypatch, owner, name):
    """Patch a function, and return a list that gains an item on each call."""
    calls, function = [], getattr(owner, name)

    def record_call(*args, **kwargs):
        calls.append(args)
        return function(*args, **kwargs)

    monkeypatch.setattr(owner, name, record_call)
    return calls


def edit_keeping_size_and_time(path):
    before = path.stat()
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_the_digest_is_that_of_the_file_in_any_partition(textures):
    samples = load_table(textures)
    joined = SampleTable.concat(
        [hash_samples(samples.take(slice(5))), hash_samples(samples.take(np.arange(5, 36)))]
    )
    expected = [hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(textures.glob("*/*"))]
    assert joined.digest.astype(str).tolist() == expected
    assert joined.sample_id.tolist() == hash_samples(samples).sample_id.tolist()
    assert not len(hash_samples(samples.take(slice(0))))


def test_sample_ids_depend_on_bytes_window_and_page_but_not_the_path(tmp_path):
    for name in ("a.png", "b.png"):
        Image.fromarray(LARGE_IMAGE).save(tmp_path / name)
    ids = [load_hashed_table(tmp_path, **options).sample_id for options in ({}, {"page": 0}, {"tile": 300})]
    assert len(set(np.concatenate(ids))) == 1 + 1 + 2


def test_tiles_are_complete_in_row_major_order_and_unchanged_by_hashing_again(tmp_path):
    Image.fromarray(LARGE_IMAGE).save(tmp_path / "a.png")
    Image.fromarray(LARGE_IMAGE[:99]).save(tmp_path / "small.png")
    samples = load_hashed_table(tmp_path, tile=250)
    assert samples.window[:4].tolist() == [[y, x, 250, 250] for y in (0, 250) for x in (0, 250)]
    assert "too small" in samples.error_message[4]
    assert hash_samples(samples).sample_id.tolist() == samples.sample_id.tolist()


def test_too_many_tiles_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TILES", 10)
    Image.fromarray(LARGE_IMAGE).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="larger `tile`"):
        load_hashed_table(tmp_path, tile=64)


def test_an_ordinary_file_is_decoded_once_for_all_its_tiles_and_its_path_is_pickled_once(
    tmp_path, monkeypatch
):
    Image.fromarray(LARGE_IMAGE).save(tmp_path / "a long name.png")
    decode_calls = record_calls(monkeypatch, png, "_load_png_decoder")
    samples = load_hashed_table(tmp_path, tile=16)
    assert not decode_calls
    assert len(list(read_images(samples))) == 32 * 40
    assert len(decode_calls) == 1
    assert pickle.dumps(samples).count(b"a long name") == 1


def test_a_large_tiff_is_neither_decoded_whole_nor_hashed_again(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LARGE_FILE_BYTES", 1000)
    monkeypatch.setattr(limits, "MAX_PIXELS", 128 * 128)
    tifffile.imwrite(tmp_path / "a.tif", LARGE_IMAGE, tile=(128, 128), compression="zlib")
    samples = load_hashed_table(tmp_path, tile=64)
    assert samples.digest[0].decode() == hashlib.sha256((tmp_path / "a.tif").read_bytes()).hexdigest()
    hash_calls = record_calls(monkeypatch, file_handle, "compute_digest")
    tiles = list(read_images(samples.take(slice(10, 14))))
    np.testing.assert_array_equal(np.hstack(tiles), LARGE_IMAGE[64:128, :256])
    assert not hash_calls
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes() + b"?")
    with pytest.raises(InputError, match="changed"):
        list(read_images(samples))


def test_an_edit_that_keeps_size_and_time_is_detected(tmp_path):
    Image.fromarray(LARGE_IMAGE).save(tmp_path / "a.bmp")
    samples = load_hashed_table(tmp_path)
    edit_keeping_size_and_time(tmp_path / "a.bmp")
    assert hash_samples(samples).sample_id[0] != samples.sample_id[0]
    with pytest.raises(InputError, match=r"a\.bmp changed"):
        list(read_images(samples))


@pytest.mark.parametrize("read_count", [0, 1])
@pytest.mark.parametrize("name", ["a.tif", "a.zarr"])
def test_an_edit_before_or_while_tiles_are_read_fails_before_the_last(
    tmp_path, monkeypatch, name, read_count
):
    monkeypatch.setattr(files, "LARGE_FILE_BYTES", 1000)
    tifffile.imwrite(tmp_path / "a.tif", LARGE_IMAGE, tile=(128, 128))
    array = zarr.create_array(tmp_path / "a.zarr", data=LARGE_IMAGE, chunks=(256, 320))
    tiles = read_images(load_hashed_table(tmp_path / name, tile=256).take(np.array([0, 3])))
    list(itertools.islice(tiles, read_count))
    array[300, 400] ^= 1
    edit_keeping_size_and_time(tmp_path / "a.tif")
    with pytest.raises(InputError, match="changed"):
        next(tiles)


def test_a_file_that_is_edited_while_it_is_hashed_is_an_error(tmp_path, monkeypatch):
    def edit_after_hashing(content):
        digest = files.compute_digest(content)
        (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes() + b"?")
        return digest

    monkeypatch.setattr(files, "LARGE_FILE_BYTES", 1000)
    monkeypatch.setattr(file_handle, "compute_digest", edit_after_hashing)
    tifffile.imwrite(tmp_path / "a.tif", LARGE_IMAGE)
    with pytest.raises(InputError, match="changed"):
        load_hashed_table(tmp_path)


def test_a_zarr_group_from_xarray_is_one_sample_whose_id_depends_on_its_chunks(tmp_path):
    xr.Dataset({"height": (("y", "x"), LARGE_IMAGE)}).to_zarr(tmp_path / "a/scan", consolidated=False)
    samples = load_hashed_table(tmp_path)
    np.testing.assert_array_equal(list(read_images(samples)), [LARGE_IMAGE])
    edit_keeping_size_and_time(tmp_path / "a/scan/height/c/0/0")
    assert hash_samples(samples).sample_id[0] != samples.sample_id[0]


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_the_overview_is_the_mean_of_squares(tmp_path, monkeypatch, name):
    monkeypatch.setattr(overviews, "MAX_WINDOW_PIXELS", 2000)
    Image.fromarray(LARGE_IMAGE).save(tmp_path / name)
    samples = load_hashed_table(tmp_path, tile=64)
    assert read_image_size(samples) == (512, 640)
    expected = LARGE_IMAGE.reshape(128, 4, 160, 4).mean(axis=(1, 3)).round()
    np.testing.assert_array_equal(read_overview(samples, 160), expected)
    assert read_overview(samples, 100).shape == (74, 92)


def test_the_overview_of_floats_fills_the_range_around_nan(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[np.nan, -1, 0, 4]], np.float32))
    assert read_overview(load_table(tmp_path), 9).tolist() == [[0, 0, 51, 255]]


def test_the_demo_is_deterministic_and_trains_on_the_left_of_each_photograph(tmp_path):
    write_demo_dataset(tmp_path / "one")
    write_demo_dataset(tmp_path / "two")
    samples = load_hashed_table(tmp_path / "one")
    assert samples.sample_id.tolist() == load_hashed_table(tmp_path / "two").sample_id.tolist()
    assert set(samples.label) == set(PHOTOGRAPH_FILES)
    assert len(set(samples.sample_id)) == len(samples)
    tiles = list(read_images(load_table(tmp_path / "one/train/brick")))
    left = np.block([tiles[start : start + 3] for start in range(0, 24, 3)])
    np.testing.assert_array_equal(left, read_photograph("brick")[:, :TRAINING_WIDTH])


def test_tiling_without_hashing_gives_the_windows_of_hashing(tmp_path, monkeypatch):
    Image.fromarray(LARGE_IMAGE).save(tmp_path / "a.png")
    Image.fromarray(LARGE_IMAGE[:99]).save(tmp_path / "small.png")
    samples = load_table(tmp_path, tile=250, stride=200)
    fetch_calls = record_calls(monkeypatch, file_source, "fetch_file")
    hashed = hash_samples(samples)
    assert len(fetch_calls) == 2
    hash_calls = record_calls(monkeypatch, file_handle, "compute_digest")
    tiles = generate_tiles(samples)
    assert not hash_calls
    assert (samples.needs_tiling, tiles.needs_tiling) == (True, False)
    assert tiles.window.tolist() == hashed.window.tolist()
    assert tiles.error_message.tolist() == hashed.error_message.tolist()
    np.testing.assert_array_equal(list(read_images(tiles))[3], LARGE_IMAGE[200:450, 200:450])


def test_a_missing_file_of_an_unhashed_table_is_a_bad_image(tmp_path):
    [image] = read_images(load_table([tmp_path / "absent.png"]))
    assert isinstance(image, BadImageError)
    assert str(image) == "the file is missing"


def test_a_constant_tile_is_blank_but_a_constant_image_is_not():
    images = np.zeros((1, 16, 16), np.uint8)
    [tile] = read_nonconstant_images(load_table(images, tile=16))
    assert str(tile) == BLANK_TILE_STATUS == "it is a tile of one colour"
    np.testing.assert_array_equal(list(read_nonconstant_images(load_table(images))), images)


@pytest.mark.parametrize("function", [hash_samples, lambda samples: list(read_images(samples))])
def test_a_deleted_repacked_archive_is_a_missing_chunk(textures, tmp_path, function):
    archive = shutil.make_archive(tmp_path / "set", "tar", textures)
    repack_directory = tmp_path / "archives"
    samples = hash_samples(load_samples(archive, require_labels=True, repack_directory=str(repack_directory)))
    shutil.rmtree(repack_directory)
    with pytest.raises(MissingChunkError):
        function(samples)
