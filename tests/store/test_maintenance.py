"""Listing, verification and pruning, and runs whose store is pruned or deleted concurrently."""

import errno
import json
import os
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from retinatex.exceptions import MissingChunkError
from retinatex.experiments import runner
from retinatex.model_selection.cross_validation import cross_validate_trials
from retinatex.recipes import FeatureBatch, load_recipe
from retinatex.store import SampleCoordinates, Store, compute_key
from retinatex.store.feature_set import open_feature_set
from retinatex.store.maintenance import list_entries, select_entries

EVALUATE = "evaluate {0} --recipe lbp --classifier nearest --splits 3 --json"
STORE_PATH = Path("retinatex-store")


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "store")
    store.create()
    return store


def read_store_files():
    return {path: path.read_bytes() for path in STORE_PATH.rglob("*") if path.is_file()}


def prune_store(store):
    for entry in list_entries(store):
        entry.delete_files()


def write_feature_set(store, recipe_name="lbp", dataset_name="cloth"):
    """Write a feature set that has one row of ones."""
    recipe = load_recipe(recipe_name)
    sample_ids = np.array([dataset_name], "S64")
    columns = {"id": sample_ids, "digest": sample_ids, "file": np.array(["a.png"], object)}
    coordinates = SampleCoordinates(dataset_name, columns, chunk_rows=1)
    store.write_metadata(recipe, None, coordinates)
    feature_set = store.get_feature_set(recipe, None, coordinates)
    feature_set.write_chunk(0, FeatureBatch(np.ones((1, recipe.width), np.float32), {}))
    return feature_set


def write_predictions(store):
    store.write_predictions(compute_key("trial"), [np.arange(3)])


def inject_before_cross_validation(monkeypatch, action):
    """Call `action` once, between extraction and cross-validation. Return a list that records the call."""
    calls = []

    def run_action_first(*args, **kwargs):
        if not calls:
            calls.append(None)
            action()
        return cross_validate_trials(*args, **kwargs)

    monkeypatch.setattr(runner, "cross_validate_trials", run_action_first)
    return calls


def test_a_flipped_bit_in_any_file_is_detected_and_repaired(cli, textures):
    expected_results = cli(EVALUATE, textures).json["results"]
    original_files = read_store_files()
    rng = np.random.default_rng(0)
    for path, content in original_files.items():
        if path == STORE_PATH / "zarr.json" or not content:  # A reference is an empty file.
            continue
        corrupted = bytearray(content)
        corrupted[rng.integers(len(content) // 2, len(content))] ^= 1 << rng.integers(8)
        path.write_bytes(corrupted)
        assert "damaged" in cli("store verify", status=1).out, path
        assert cli(EVALUATE, textures).json["results"] == expected_results
        assert read_store_files() == original_files
    cli("store verify")


def test_a_chunk_with_a_flipped_bit_or_truncation_never_yields_other_values(cli, textures):
    feature_set = open_feature_set(cli(EVALUATE, textures).json["feature_sets"][0])
    expected_features = feature_set.read_chunk(0).features
    path = Path(feature_set.location, "features/c/0/0")
    content = path.read_bytes()
    corrupted_contents = [content[:length] for length in range(len(content))]
    for index in range(len(content)):
        for bit in range(8):
            corrupted = bytearray(content)
            corrupted[index] ^= 1 << bit
            corrupted_contents.append(corrupted)
    for corrupted in corrupted_contents:
        path.write_bytes(corrupted)
        batch = feature_set.read_chunk(0)
        assert batch is None or np.array_equal(batch.features, expected_features)


def test_list_shows_each_feature_set(cli, textures):
    cli(f"{EVALUATE} --recipe clbp", textures)
    summaries = [item for item in cli("store list --json").json["items"] if item["kind"] == "features"]
    shapes = {(summary["recipe"], summary["rows"], summary["features"]) for summary in summaries}
    assert shapes == {("lbp", 36, 18), ("clbp", 36, 324)}
    assert "textures" in cli("store list").out


def test_prune_needs_confirmation_and_deletes_only_files_that_retinatex_wrote(cli, textures):
    feature_set_path = Path(cli(f"{EVALUATE} --recipe clbp", textures).json["feature_sets"][0])
    user_files = [
        feature_set_path / "notes.txt",
        STORE_PATH / "scores/mine.csv",
        STORE_PATH / "archives/photos.zip",
    ]
    for path in user_files:
        path.parent.mkdir(exist_ok=True)
        path.write_text("user data")
    original_files = read_store_files()
    assert "clbp" in cli("store prune").out
    cli("store prune --older-than 1 --yes")
    assert read_store_files() == original_files
    cli("store prune --recipe clbp --yes")
    assert {item["recipe"] for item in cli("store list --json").json["items"]} == {"lbp", None}
    cli("store prune --yes")
    expected_paths = {path.resolve() for path in [*user_files, STORE_PATH / "zarr.json"]}
    assert {path.resolve() for path in read_store_files()} == expected_paths


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, {("lbp", "cloth"), ("clbp", "cloth"), ("lbp", "steel"), (None, None)}),
        ({"recipes": ["lbp"]}, {("lbp", "cloth"), ("lbp", "steel")}),
        ({"recipes": ["lbp", "clbp"], "datasets": ["cloth"]}, {("lbp", "cloth"), ("clbp", "cloth")}),
        ({"older_than_days": 1}, {("lbp", "steel")}),
        ({"older_than_days": 1, "datasets": ["cloth"]}, set()),
        ({"older_than_days": 3}, set()),
    ],
)
def test_selected_entries_match_every_filter(store, filters, expected):
    write_feature_set(store, "lbp", "cloth")
    write_feature_set(store, "clbp", "cloth")
    write_predictions(store)
    two_days_ago = time.time() - 2 * 86_400
    for path in Path(write_feature_set(store, "lbp", "steel").location).rglob("*"):
        os.utime(path, (two_days_ago, two_days_ago))
    summaries = [entry.get_summary() for entry in select_entries(list_entries(store), **filters)]
    assert {(summary["recipe"], summary["dataset"]) for summary in summaries} == expected


@pytest.mark.parametrize("command", [EVALUATE, "store prune --yes"])
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("thesis.tex", "", "is not a retinatex store"),
        (".bashrc", "", "is not a retinatex store"),
        ("zarr.json", json.dumps({"attributes": {}}), "is not a retinatex store"),
        ("zarr.json", json.dumps({"attributes": {"retinatex_format": 2}}), "has format 2"),
    ],
)
def test_an_unrelated_directory_or_newer_store_is_not_modified(
    cli, textures, command, name, content, message
):
    STORE_PATH.mkdir()
    (STORE_PATH / name).write_text(content)
    assert message in cli(command, textures, status=2).err
    assert list(read_store_files()) == [STORE_PATH / name]


def test_verify_reports_an_archive_whose_compression_method_has_a_flipped_bit(cli, textures):
    cli("extract {0} --recipe lbp", shutil.make_archive("all", "gztar", textures))
    [archive] = (STORE_PATH / "archives").iterdir()
    content = bytearray(archive.read_bytes())
    compression_method_offset = content.rindex(b"PK\x01\x02") + 10  # in the last central directory record
    content[compression_method_offset] ^= 8
    archive.write_bytes(content)
    assert archive.name in cli("store verify", status=1).out


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no colon in a name")
def test_a_local_path_is_not_parsed_as_an_fsspec_protocol_chain(cli, textures):
    cli(f"{EVALUATE} --store a::b", textures)
    assert cli("store verify --store a::b --json").json == {"items": 4, "damage": []}


def test_a_prune_during_a_run_does_not_change_its_results(cli, textures, monkeypatch):
    expected_results = cli(f"{EVALUATE} --store other", textures).json["results"]
    calls = inject_before_cross_validation(monkeypatch, lambda: prune_store(Store(STORE_PATH)))
    assert cli(EVALUATE, textures).json["results"] == expected_results
    assert calls


def test_a_store_deleted_during_a_run_is_recreated(cli, textures, monkeypatch):
    cli(f"{EVALUATE} --seed 1", textures)
    calls = inject_before_cross_validation(monkeypatch, lambda: shutil.rmtree(STORE_PATH))
    cli(EVALUATE, textures)
    assert calls
    assert cli(EVALUATE, textures).json["reused"] == 36


def test_reading_pruned_rows_raises_missing_chunk_error(store):
    features = write_feature_set(store).open_features()
    prune_store(store)
    with pytest.raises(MissingChunkError, match="Chunk 0 of"):
        np.asarray(features)


@pytest.mark.parametrize("write_entry", [write_feature_set, write_predictions])
def test_a_prune_during_a_write_raises_missing_chunk_error(store, monkeypatch, write_entry):
    replace_file = os.replace

    def prune_before_rename(source, target):
        prune_store(store)
        replace_file(source, target)

    monkeypatch.setattr(os, "replace", prune_before_rename)
    with pytest.raises(MissingChunkError):
        write_entry(store)


@pytest.mark.parametrize("error_number", [errno.ENOENT, errno.EEXIST, errno.ESTALE])
def test_a_deletion_during_directory_creation_raises_missing_chunk_error(store, monkeypatch, error_number):
    def raise_error(path, *args, **kwargs):
        raise OSError(error_number, os.strerror(error_number), os.fspath(path))

    monkeypatch.setattr(Path, "mkdir", raise_error)
    with pytest.raises(MissingChunkError):
        write_predictions(store)


def test_a_file_with_the_name_of_a_store_directory_is_not_a_missing_chunk(store):
    Path(store.location, "scores").touch()
    with pytest.raises(FileExistsError):
        write_predictions(store)


@pytest.mark.parametrize("write_entry", [write_feature_set, write_predictions])
def test_a_write_to_a_deleted_store_restores_its_marker(store, write_entry):
    shutil.rmtree(store.location)
    write_entry(store)
    assert Store(store.location).exists
