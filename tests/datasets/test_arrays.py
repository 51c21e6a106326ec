from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from PIL import Image

from retinatex.datasets import (
    TEST,
    TRAIN,
    FileSource,
    combine_hashed_parts,
    find_undecodable_rows,
    hash_samples,
    read_image_size,
    read_images,
    xarray_adapter,
)
from retinatex.datasets.xarray_adapter import create_dataset
from retinatex.exceptions import InputError
from retinatex.io import limits
from tests.datasets.tables import (
    load_hashed_table,
    load_table,
    load_without_computing,
    read_on_worker,
    send_to_worker,
)
from tests.generated import generate_texture, write_textures

PIXELS = np.stack([generate_texture(kind, seed) for kind in range(3) for seed in range(12)])


@pytest.fixture
def dataset(textures, monkeypatch):
    monkeypatch.setattr(xarray_adapter, "_CHUNK_PIXELS", 5 * 48 * 48)
    return create_dataset(load_hashed_table(textures))


def test_the_dataset_is_lazy_and_chunked_with_its_columns_as_coordinates(dataset):
    assert dataset.image.dims == ("sample", "y", "x")
    assert dataset.image.chunks[0] == (5,) * 7 + (1,)
    np.testing.assert_array_equal(dataset.image, PIXELS)
    row = dataset.drop_vars("image").to_dataframe().iloc[13]
    assert (row.path, row.label, row.group, row.subset) == ("class1/001.png", "class1", "", "")


@pytest.mark.parametrize(
    "select",
    [
        lambda images: images,
        lambda images: images.image.copy(),
        lambda images: images.isel(sample=slice(30, 2, -3)),
        lambda images: images.sel(sample=[33, 2, 17, 3, 3, 0, 35, 9]).isel(sample=slice(1, None)),
        lambda images: images.isel(sample=(images.label != "class1").values),
        lambda images: images.sortby("digest"),
        lambda images: xr.concat([images.isel(sample=[20]), images.isel(sample=slice(7))], "sample"),
        lambda images: images.assign_coords(label=("sample", ["x", "y"] * 18)),
    ],
)
def test_selected_or_relabelled_images_are_traced_to_their_files(dataset, textures, select):
    selection = select(dataset)
    samples = load_without_computing(selection)
    assert isinstance(samples.source, FileSource)
    assert samples.sample_id.tolist() == load_hashed_table(textures).sample_id[selection["sample"]].tolist()
    assert samples.label.tolist() == selection.label.values.tolist()


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image.isel(x=slice(40)),
        lambda image: image.isel(y=slice(None, None, -1)),
        lambda image: image.isel(x=np.arange(48)[::-1]),
        lambda image: image.roll(x=5),
        lambda image: image.transpose("sample", "x", "y").rename(x="y", y="x"),
        lambda image: 255 - image,
        lambda image: image.copy(data=PIXELS[::-1]),
        lambda image: image.persist(),
    ],
)
def test_changed_pixels_are_used_instead_of_the_files(dataset, change):
    image = change(dataset.image)
    np.testing.assert_array_equal(read_on_worker(load_without_computing(image.to_dataset())), image)


def test_pixels_assigned_in_place_are_used(dataset):
    dataset.image[0, :5] = 7
    assert (read_on_worker(load_without_computing(dataset))[0][:5] == 7).all()


def test_mixed_sizes_are_one_array_per_sample(tmp_path):
    write_textures(tmp_path, per_class=1)
    Image.fromarray(generate_texture(0, 0, (30, 20))).save(tmp_path / "class0/000.png")
    dataset = create_dataset(load_hashed_table(tmp_path))
    assert [image.shape for image in dataset.image.values] == [(30, 20), (48, 48), (48, 48)]
    assert (
        load_without_computing(dataset.isel(sample=[2, 0])).sample_id.tolist()
        == load_hashed_table(tmp_path).sample_id[[2, 0]].tolist()
    )
    assert read_on_worker(load_without_computing(dataset.compute()))[0].shape == (30, 20)


def test_colour_tiles_bad_images_predefined_splits_and_manifest_columns_survive_a_round_trip(tmp_path):
    Image.fromarray(np.dstack(PIXELS[:3])).save(tmp_path / "a.png")
    Image.fromarray(PIXELS[0]).save(tmp_path / "b.png")
    (tmp_path / "list.csv").write_text("path,label,subset,x\na.png,a,train,1\nb.png,b,test,2\nc.png,b,test,3")
    samples = load_hashed_table(tmp_path / "list.csv", tile=24)
    dataset = create_dataset(samples)
    assert dataset.image.shape == (9, 24, 24, 3)
    np.testing.assert_array_equal(
        create_dataset(samples.take(slice(8))).image[5, ..., 2], PIXELS[0, :24, 24:]
    )
    with pytest.raises(InputError, match=r"c\.png cannot be used: the file is missing"):
        dataset.image[8].compute()
    assert find_undecodable_rows(samples) == {8: "the file is missing"}
    assert dataset.window_x.values[:2].tolist() == [0, 24]
    restored = load_without_computing(dataset)
    assert restored.sample_id.tolist() == samples.sample_id.tolist()
    assert restored.predefined_splits[None].tolist() == [TRAIN] * 4 + [TEST] * 5
    assert restored.extra_columns["manifest_x"].tolist() == list("111122223")


@pytest.mark.parametrize("names", [["000"], ["000", "001"]])
def test_named_problems_survive_a_round_trip(textures, names):
    problems = {name: np.random.default_rng(int(name)).integers(0, 3, 36, np.int8) for name in names}
    restored = load_without_computing(
        create_dataset(replace(load_hashed_table(textures), predefined_splits=problems))
    )
    np.testing.assert_equal(restored.predefined_splits, problems)


@pytest.mark.parametrize(
    "images",
    [
        PIXELS,
        PIXELS / 255,
        list(PIXELS),
        PIXELS[..., None].repeat(3, axis=3),
        np.stack([PIXELS, PIXELS, PIXELS, np.full_like(PIXELS, 255)], axis=3),
        [Image.fromarray(image) for image in PIXELS],
        [da.from_array(image) for image in PIXELS],
        {"image": PIXELS},
        da.from_array(PIXELS.astype(np.uint16) * 257, chunks=(7, 20, 48)),
        xr.DataArray(PIXELS.transpose(1, 2, 0), dims=("y", "x", "sample")),
    ],
)
def test_arrays_are_normalized_like_files_whole_or_tiled(images):
    samples = load_without_computing(images, labels=np.arange(36) // 12)
    assert samples.label[[0, 35]].tolist() == ["0", "2"]
    np.testing.assert_array_equal(read_on_worker(samples), PIXELS)
    tiles = load_without_computing(images, tile=30, stride=18)
    assert (len(tiles), tiles.path[6], tiles.window[6].tolist()) == (144, "01", [18, 0, 30, 30])
    np.testing.assert_array_equal(read_on_worker(tiles.take(slice(6, 7))), [PIXELS[1, 18:, :30]])


def test_equal_arrays_have_equal_ids():
    ids = hash_samples(
        load_table([PIXELS[0], PIXELS[0].T, np.asfortranarray(PIXELS[0]), PIXELS[0].reshape(24, 96)])
    ).sample_id
    assert ids[0] == ids[2]
    assert len(set(ids)) == 3


def test_an_open_dataset_can_be_tiled_afterwards(dataset, textures):
    samples = hash_samples(load_without_computing(dataset, tile=24))
    assert samples.sample_id.tolist() == load_hashed_table(textures, tile=24).sample_id.tolist()


@pytest.mark.parametrize(
    "images", [PIXELS[0], np.dstack(PIXELS[:3]), np.zeros((2, 9, 9, 5)), [], ["a.png", 3], 3, xr.Dataset()]
)
def test_input_that_is_not_a_sequence_of_images_is_refused(images):
    with pytest.raises(InputError):
        load_table(images)


def test_the_label_count_must_match_the_image_count():
    with pytest.raises(InputError, match="36 images"):
        load_table(PIXELS, labels=["a", "b"])


def test_a_generator_may_yield_images_of_different_sizes():
    images = [PIXELS[0], PIXELS[1, :30], np.dstack(PIXELS[:3])]
    np.testing.assert_equal(list(read_images(load_table(iter(images)))), images)
    lazy_images = [da.from_array(image) for image in images]
    np.testing.assert_equal(read_on_worker(load_without_computing(lazy_images)), images)


def test_the_id_of_an_array_tile_is_that_of_its_pixels_wherever_it_was_cut():
    tiles = load_hashed_table(PIXELS[:1], tile=24)
    last_tile = load_hashed_table([PIXELS[0, 24:, 24:]], tile=24)
    assert tiles.sample_id[3] == last_tile.sample_id[0]
    assert tiles.byte_count.tolist() == [24 * 24] * 4


def test_tiles_of_identical_arrays_have_one_image_id():
    image_ids = load_hashed_table(PIXELS[[0, 1, 0]], tile=24).get_image_ids().reshape(3, 4)
    assert (image_ids == image_ids[:, :1]).all()
    assert image_ids[0, 0] == image_ids[2, 0] != image_ids[1, 0]


@pytest.mark.parametrize("convert", [np.asarray, list, lambda images: da.from_array(images, (1, 100, 500))])
@pytest.mark.parametrize("stride", [5, 16, 50])
def test_a_task_receives_little_more_than_the_pixels_of_its_tiles(convert, stride):
    images = np.random.default_rng(0).integers(0, 256, (2, 200, 1000), np.uint8)
    samples = load_without_computing(convert(images), tile=16, stride=stride)
    # These rows span the end of the first image and the start of the second.
    part = samples.take(slice(len(samples) // 2 - 3, len(samples) // 2 + 3))
    received = send_to_worker(part)
    assert sum(image.size for image in received.source.images) <= 4 * len(part) * 16 * 16
    expected = [
        images[int(path), y : y + 16, x : x + 16]
        for path, (y, x, _, _) in zip(part.path, part.window, strict=True)
    ]
    np.testing.assert_array_equal(list(read_images(received)), expected)
    assert read_image_size(send_to_worker(part.take_whole_image())) == (200, 1000)


def test_hashed_partitions_are_combined_with_the_original_pixels():
    samples = load_without_computing(da.from_array(PIXELS[:3]), tile=24)
    parts = [hash_samples(send_to_worker(part)).detach_pixels()[0] for part in samples.partition(5)]
    combined = combine_hashed_parts(samples, parts)
    assert combined.source.images is samples.source.images
    assert combined.sample_id.tolist() == load_hashed_table(PIXELS[:3], tile=24).sample_id.tolist()


def test_an_array_that_changes_after_hashing_is_an_error():
    images = PIXELS[:2].copy()
    samples = load_hashed_table(images)
    images[1, 0, 0] ^= 1
    with pytest.raises(InputError, match="changed during the run"):
        list(read_images(samples))


def test_the_decoding_limit_does_not_apply_to_arrays(monkeypatch):
    monkeypatch.setattr(limits, "MAX_PIXELS", 100)
    np.testing.assert_array_equal(list(read_images(load_table(PIXELS[:1]))), PIXELS[:1])


def test_an_array_smaller_than_a_tile_is_refused():
    with pytest.raises(InputError, match=r"`tile=64`.*too small"):
        load_table(PIXELS, tile=64)
