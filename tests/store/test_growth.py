"""A store grows by what is new, keeps every row, and reuses rows in any order."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import retinatex
from retinatex import descriptors
from retinatex.store import FeatureSet, row_locations
from tests.generated import write_textures

IMAGES = np.random.default_rng(0).integers(0, 256, (400, 12, 12), np.uint8)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def expected_features():
    return np.array([descriptors.lbp(image) for image in IMAGES])


def extract_rows(rows, store="store"):
    return retinatex.extract(IMAGES[list(rows)], "lbp", store=store, workers=1)


def get_store_bytes(store):
    return sum(path.stat().st_size for path in Path(store).rglob("*") if path.is_file())


def test_additions_keep_two_versions_of_each_feature_set():
    for image_count in range(12, 17):
        write_textures(Path("data"), per_class=image_count, size=16)
        results = retinatex.evaluate("data", "lbp", "nearest", splits=2, store="store", workers=1)
        assert results.attrs["computed"] == (36 if image_count == 12 else 3)
    retinatex.evaluate("data", "lbp", "nearest", splits=2, store="fresh", workers=1)
    assert get_store_bytes("store") < 3 * get_store_bytes("fresh")
    entries = [(entry["kind"], entry["rows"]) for entry in retinatex.list_store("store") if entry["rows"]]
    kinds = ["duplicates", "features", "signatures"]
    assert sorted(entries) == [(kind, row_count) for kind in kinds for row_count in (45, 48)]
    assert retinatex.verify_store("store") == []


def test_random_changes_lose_no_row_and_keep_earlier_lazy_arrays_readable(expected_features):
    rng = np.random.default_rng(1)
    rows, cached_rows, lazy_arrays = list(range(30)), set(), []
    for _ in range(14):
        features = extract_rows(rows)
        assert features.attrs["computed"] == len(set(rows) - cached_rows)
        cached_rows |= set(rows)
        lazy_arrays.append((rows, features))
        added_rows = rng.choice(sorted(set(range(60)) - set(rows)), 3, replace=False).tolist()
        rows = rng.permutation(rows)[3:].tolist() + added_rows

    entries = retinatex.list_store("store")
    assert len(entries) <= 7
    for rows, features in lazy_arrays:
        assert_array_equal(features, expected_features[rows])
    for entry in entries:
        assert np.isfinite(xr.open_zarr(entry["path"], consolidated=False).features).all()
    assert retinatex.verify_store("store") == []
    assert extract_rows(sorted(cached_rows)).attrs["computed"] == 0


def test_a_lazy_array_whose_rows_were_pruned_raises():
    features = extract_rows(range(8))
    retinatex.prune_store("store", yes=True)
    with pytest.raises(FileNotFoundError, match="extract it again"):
        features.to_numpy()


@pytest.mark.parametrize("is_staged", [False, True])
def test_a_shuffled_merge_of_ten_datasets_computes_only_new_rows(monkeypatch, expected_features, is_staged):
    for start in range(0, 390, 39):
        extract_rows(range(start, start + 39))
    source_paths = {entry["path"] for entry in retinatex.list_store("store")}
    source_reads = []
    read_chunk = FeatureSet.read_chunk

    def record_and_read(feature_set, chunk_index):
        if feature_set.location in source_paths:
            source_reads.append((feature_set.location, chunk_index))
        return read_chunk(feature_set, chunk_index)

    monkeypatch.setattr(FeatureSet, "read_chunk", record_and_read)
    if is_staged:
        monkeypatch.setattr(row_locations, "_MAX_READ_AMPLIFICATION", 1)
    rows = np.random.default_rng(0).permutation(400)
    features = extract_rows(rows)
    assert features.attrs["computed"] == 10
    assert_array_equal(features, expected_features[rows])
    assert (len(source_reads) == len(set(source_reads))) == is_staged
    assert source_paths < {entry["path"] for entry in retinatex.list_store("store")}
    assert not list(Path("store").glob("staging/*"))


def test_files_of_other_programs_are_ignored_and_kept():
    extract_rows(range(20))
    foreign_files = [path / ".DS_Store" for path in Path("store").glob("**") if path.is_dir()]
    for path in foreign_files:
        path.write_bytes(b"\0")
    assert [extract_rows(range(count)).attrs["computed"] for count in (21, 22, 23)] == [1, 1, 1]
    assert retinatex.verify_store("store") == []
    assert all(path.exists() for path in foreign_files)


def test_a_dataset_is_pruned_with_its_signatures_and_search_results(textures):
    retinatex.evaluate(shutil.copytree(textures, "cloth"), "lbp", "nearest", splits=2, store="store")
    pruned = retinatex.prune_store("store", dataset="cloth", yes=True)
    assert sorted(entry["kind"] for entry in pruned) == ["duplicates", "features", "signatures"]
    assert {entry["kind"] for entry in retinatex.list_store("store")} <= {"scores"}
