"""Commands compute only the rows and predictions that the store does not have."""

import hashlib
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from PIL import Image

from retinatex import descriptors
from retinatex.extraction import features as feature_extraction
from retinatex.extraction import scheduling, tasks
from tests.generated import generate_texture, write_textures

EXTRACT = "extract {0} --recipe lbp --json"
EVALUATE = "evaluate {0} --recipe lbp --classifier nearest --splits 3 --json"


def get_row_counts(output):
    """The numbers of computed and reused rows that a command reported."""
    return output.json["computed"], output.json["reused"]


def open_feature_set(output):
    return xr.open_zarr(output.json["feature_sets"][0], consolidated=False)


def test_xarray_reads_a_feature_set_with_the_features_of_each_file(cli, textures):
    feature_set = open_feature_set(cli(EXTRACT, textures))
    assert feature_set.features.dims == ("sample", "feature")
    assert feature_set.features.dtype == np.float32
    assert feature_set.attrs["recipe"]["name"] == "lbp"
    assert feature_set.status.values.tolist() == [""] * 36
    columns = feature_set.file.values, feature_set.digest.values, feature_set.features.values
    for file, digest, row in zip(*columns, strict=True):
        assert digest == hashlib.sha256((textures / file).read_bytes()).hexdigest()
        with Image.open(textures / file) as image:
            assert_array_equal(row, descriptors.lbp(np.asarray(image)))


def test_a_second_run_decodes_nothing_and_fits_nothing_even_after_a_move(cli, textures, monkeypatch):
    first = cli(EVALUATE, textures)
    assert get_row_counts(first) == (36, 0)

    monkeypatch.delattr(feature_extraction, "read_nonconstant_images")
    second = cli(EVALUATE, shutil.copytree(textures, "moved/textures"))
    assert get_row_counts(second) == (0, 36)
    assert second.json["fitted"] == 0
    assert second.json["results"] == first.json["results"]


@pytest.mark.parametrize(
    ("cache_bytes", "expected_decode_count"), [(2**26, 36), (0, 5 * 36)]
)  # with signatures
def test_noise_conditions_share_decoded_images_if_they_fit_in_the_cache(
    cli, textures, monkeypatch, cache_bytes, expected_decode_count
):
    command = f"{EVALUATE} --snr 10 --snr 0 --repeats 2"
    expected_results = cli(f"{command} --store other-store", textures).json["results"]
    decode_counts = []
    original_read = feature_extraction.read_nonconstant_images

    def count_and_read(samples):
        decode_counts.append(len(samples))
        return original_read(samples)

    monkeypatch.setattr(feature_extraction, "read_nonconstant_images", count_and_read)
    monkeypatch.setattr(tasks, "MAX_BLOCK_CACHE_BYTES", cache_bytes)
    # With a low target for the task count, one task handles all four noise conditions.
    monkeypatch.setattr(scheduling, "_TARGET_TASKS_PER_WORKER", 2**-10)
    assert cli(command, textures).json["results"] == expected_results
    assert sum(decode_counts) == expected_decode_count


def test_adding_twelve_images_computes_twelve_rows(cli):
    write_textures(Path("data"), per_class=400, size=16)
    cli(EXTRACT, "data")
    write_textures(Path("data"), per_class=404, size=16)
    incremental = cli(EXTRACT, "data")
    assert get_row_counts(incremental) == (12, 1200)
    uncached = cli(f"{EXTRACT} --store other-store", "data")
    assert_array_equal(open_feature_set(incremental).features, open_feature_set(uncached).features)


def test_an_edit_that_keeps_size_and_mtime_is_detected(cli):
    file = write_textures(Path("data")) / "class0" / "edited.bmp"
    Image.fromarray(generate_texture(0, 99)).save(file)
    original_stat = file.stat()
    cli(EXTRACT, "data")

    Image.fromarray(generate_texture(2, 99)).save(file)
    os.utime(file, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert file.stat().st_size == original_stat.st_size
    output = cli(EXTRACT, "data")
    assert get_row_counts(output) == (1, 36)
    assert_array_equal(open_feature_set(output).features[12], descriptors.lbp(generate_texture(2, 99)))


def test_relabeling_an_image_changes_the_accuracy_and_computes_no_row(cli):
    write_textures(Path("data"))
    before = cli(f"{EVALUATE} --splits 20", "data")
    Path("data/class0/000.png").rename("data/class2/moved.png")
    after = cli(f"{EVALUATE} --splits 20", "data")
    assert get_row_counts(after) == (0, 36)
    assert after.json["results"][0]["accuracy"] < before.json["results"][0]["accuracy"]


def test_editing_a_plugin_invalidates_its_features(cli, textures):
    Path("recipe.toml").write_text('[[branches]]\ndescriptor = "plugin.py:get_constant"')
    for constant in 1, 2:
        Path("plugin.py").write_text(f"def get_constant(image): return [{constant}]")
        output = cli("extract {0} --recipe recipe.toml --json", textures)
        assert get_row_counts(output) == (36, 0)
        assert (open_feature_set(output).features == constant).all()


def test_a_dry_run_counts_rows_and_computes_none(cli, textures):
    command = f"{EVALUATE} --snr 10 --repeats 2"
    assert cli(f"{command} --dry-run", textures).json["to_compute"] == 72
    assert not Path("retinatex-store").exists()

    cli(command, textures)
    estimate = cli(f"{command} --snr 5 --dry-run", textures).json
    assert (estimate["to_compute"], estimate["cached"]) == (72, 72)
    output = cli(f"{command} --snr 5", textures)
    assert get_row_counts(output) == (72, 72)
    assert output.json["fitted"] == 2


def test_a_job_too_large_for_the_disk_is_refused_before_it_starts(cli, textures, monkeypatch):
    full_disk_usage = shutil.disk_usage(".")._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full_disk_usage)
    assert "MB free" in cli(EXTRACT, textures, status=2).err
    assert not Path("retinatex-store/features").exists()


@pytest.mark.parametrize("suffix", ["csv", "npz"])
def test_an_export_contains_the_stored_features(cli, textures, suffix):
    feature_set = open_feature_set(cli(f"{EXTRACT} --export features.{suffix}", textures))
    if suffix == "csv":
        table = pd.read_csv("features.csv")
        labels, features = table.label, table.iloc[:, 5:].to_numpy(np.float32)
    else:
        with np.load("features.npz") as arrays:
            labels, features = arrays["label"], arrays["features"]
    assert list(labels) == ["class0"] * 12 + ["class1"] * 12 + ["class2"] * 12
    assert_array_equal(features, feature_set.features)
