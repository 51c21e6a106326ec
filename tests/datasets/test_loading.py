import shutil
import subprocess
import sys

import numpy as np
import pytest

from retinatex.datasets import DatasetOptions, is_archive, load_prediction_samples
from retinatex.datasets.xarray_adapter import create_dataset
from retinatex.exceptions import InputError
from tests.datasets.tables import load_hashed_table, load_table


@pytest.mark.parametrize("convert", [list, iter, np.array])
def test_a_list_of_files_has_the_sample_ids_of_their_directory(textures, convert):
    files = convert([str(file) for file in sorted(textures.glob("*/*.png"))])
    assert load_hashed_table(files).sample_id.tolist() == load_hashed_table(textures).sample_id.tolist()


@pytest.mark.parametrize("name", ["all.tar.gz", "list.csv", "class0"])
def test_a_list_of_files_takes_only_images(name):
    with pytest.raises(InputError, match=f"{name} is not an image file"):
        load_table(["a.png", name])


def test_labels_do_not_apply_to_a_path(textures):
    with pytest.raises(InputError, match="`labels` was given"):
        load_table(textures, labels=["a"] * 36)


def test_an_opened_directory_drops_unlabeled_images_only_if_labels_are_required(textures, tmp_path):
    directory = shutil.copytree(textures, tmp_path / "set")
    shutil.copy(directory / "class0/000.png", directory / "overview.png")
    dataset = create_dataset(load_hashed_table(directory))
    labeled = load_table(dataset, require_labels=True)
    assert (len(load_table(dataset)), len(labeled)) == (37, 36)
    assert "overview.png" in labeled.warnings[0]


def test_only_an_existing_archive_file_is_an_archive(tmp_path):
    (tmp_path / "file.zip").touch()
    (tmp_path / "directory.zip").mkdir()
    candidates = [tmp_path / "file.zip", tmp_path / "directory.zip", tmp_path / "absent.zip", ["file.zip"]]
    assert [is_archive(candidate) for candidate in candidates] == [True, False, False, False]


def test_prediction_inputs_keep_their_order_and_adjacent_files_share_a_table(textures, monkeypatch):
    monkeypatch.chdir(textures)
    locations = ["class0/001.png", "class0/000.png", "class1", "class2/000.png"]
    tables = load_prediction_samples(iter(locations), DatasetOptions(), ".")
    assert [table.get_display_paths() for table in tables] == [
        locations[:2],
        [f"class1/{index:03}.png" for index in range(12)],
        locations[3:],
    ]


def test_loading_files_and_numpy_arrays_imports_no_heavy_library(textures):
    script = (
        "import sys, numpy\n"
        "from retinatex.datasets import load_samples\n"
        "for images in sys.argv[1], numpy.zeros((1, 9, 9)):\n"
        "    load_samples(images, require_labels=False, repack_directory='.')\n"
        "assert not {'xarray', 'pandas', 'dask.array', 'scipy', 'zarr'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, textures], check=True)
