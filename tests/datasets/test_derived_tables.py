"""Combined tables and overview tables."""

import shutil
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from PIL import Image

from retinatex.datasets import (
    TEST,
    TRAIN,
    SampleTable,
    combine_datasets,
    create_overview_table,
    hash_samples,
    read_images,
    resolve_channel_count,
)
from retinatex.datasets.xarray_adapter import create_dataset
from retinatex.exceptions import InputError
from tests.datasets.tables import load_hashed_table, load_table, send_to_worker
from tests.generated import generate_texture

PIXELS = np.stack([generate_texture(seed % 3, seed, (32, 48)) for seed in range(6)])
FORMS = ["directory", "zip", "numpy", "dask"]


def store_images(images, form, directory):
    """Return `images` as one form of input."""
    if form in ("numpy", "dask"):
        return images if form == "numpy" else da.from_array(images)
    directory.mkdir(parents=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(directory / f"{index}.png")
    return directory if form == "directory" else shutil.make_archive(directory, "zip", directory)


@pytest.mark.parametrize("tile", [None, 32])
@pytest.mark.parametrize("test_form", FORMS)
@pytest.mark.parametrize("train_form", FORMS)
def test_tables_of_any_sources_are_combined(tmp_path, train_form, test_form, tile):
    train = load_hashed_table(store_images(PIXELS[:4], train_form, tmp_path / "one/images"), tile=tile)
    test = load_hashed_table(store_images(PIXELS[3:], test_form, tmp_path / "two/images"), tile=tile)
    combined = combine_datasets(train, test)
    assert combined.predefined_splits[None].tolist() == [TRAIN] * 4 + [TEST] * 3
    assert combined.sample_id.tolist() == [*train.sample_id, *test.sample_id]
    assert len(set(combined.path)) == len(set(combined.get_display_paths())) == 7
    if (train_form in FORMS[:2]) == (test_form in FORMS[:2]):
        image_ids = combined.get_image_ids()
        assert (image_ids[3] == image_ids[4], len(set(image_ids))) == (True, 6)

    expected = PIXELS[[0, 1, 2, 3, 3, 4, 5]]
    order = np.array([6, 0, 1, 5, 4, 2])
    parts = SampleTable.concat(combined.take(order).partition(4)).partition(2)
    images = [image for part in parts for image in read_images(send_to_worker(part))]
    np.testing.assert_array_equal(images, expected[order, :, :tile])
    if tile:
        overviews, _ = create_overview_table(combined)
        np.testing.assert_array_equal(list(read_images(send_to_worker(overviews))), expected)


def test_a_combined_table_keeps_the_names_and_unreadable_files_of_both(tmp_path):
    train = load_hashed_table(store_images(PIXELS[:2], "directory", tmp_path / "lab"))
    test = load_hashed_table(store_images(PIXELS[2:4], "directory", tmp_path / "field"))
    combined = combine_datasets(train, replace(test.take(slice(1)), unreadable=test.take(slice(1, 2))))
    assert combined.path.tolist() == ["lab/0.png", "lab/1.png", "field/0.png"]
    assert combined.unreadable.path.tolist() == ["field/1.png"]
    Image.fromarray(PIXELS[5]).save(tmp_path / "field/0.png")
    with pytest.raises(InputError, match="changed"):
        list(read_images(combined))


def test_tables_with_different_tiles_or_band_counts_are_not_combined():
    with pytest.raises(InputError, match="`tile=16`"):
        combine_datasets(load_hashed_table(PIXELS), load_hashed_table(PIXELS, tile=16))
    tables = [load_table(images, channels="all") for images in (PIXELS, PIXELS[..., None].repeat(2, axis=3))]
    with pytest.raises(InputError, match="`channels`"):
        combine_datasets(*(hash_samples(resolve_channel_count(table)) for table in tables))


@pytest.mark.parametrize("form", [*FORMS, "computed tiles", "lazy tiles"])
def test_an_overview_is_the_mean_of_squares_of_a_whole_image(tmp_path, form):
    images = np.random.default_rng(0).integers(0, 256, (2, 200, 600), np.uint8)[[0, 1, 0]]
    data = store_images(images, form, tmp_path / "images")
    if form.endswith("tiles"):
        data = create_dataset(load_hashed_table(tmp_path / "images", tile=100)).compute()
        data = data.chunk(sample=5) if form == "lazy tiles" else data
    tiles = load_hashed_table(data, tile=100)
    overviews, image_rows = create_overview_table(tiles)
    assert image_rows.tolist() == [0] * 12 + [1] * 12 + [2] * 12
    assert not overviews.is_tiled
    assert overviews.sample_id[0] == overviews.sample_id[2] != overviews.sample_id[1]
    assert not set(overviews.sample_id) & {*tiles.sample_id, *load_hashed_table(images).sample_id}
    [overview] = read_images(send_to_worker(overviews.take(slice(1, 2))))
    expected = images[1].reshape(100, 2, 300, 2).mean(axis=(1, 3))
    if form.endswith("tiles"):
        # An overview of floats spans the whole 8-bit range.
        expected = 255 * (expected - expected.min()) / np.ptp(expected)
    np.testing.assert_array_equal(overview, expected.round())
