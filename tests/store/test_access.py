"""Read-only stores, and the differences between storage systems."""

import errno
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from fsspec.implementations.local import LocalFileSystem
from numpy.testing import assert_array_equal

import retinatex
from retinatex.exceptions import InputError, RetinatexWarning
from retinatex.store import chunk_io
from tests.execution.commands import run_command
from tests.execution.s3 import start_s3_server
from tests.generated import write_textures

EPOCH_2020 = datetime(2020, 1, 1, tzinfo=UTC)


@pytest.fixture(autouse=True)
def extracted_features(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return retinatex.extract(write_textures(Path("data"), per_class=4), "lbp", store="store").to_numpy()


@pytest.fixture(params=[errno.EACCES, errno.EROFS])
def read_only_store(request, monkeypatch, extracted_features):
    """Deny writes as an object store or a read-only mount does. File modes do not restrict root."""
    atomic_write = chunk_io.atomic_write

    def write_outside_store(location):
        if Path(location).is_relative_to(Path("store").absolute()):
            raise OSError(request.param, "Write denied", location)
        return atomic_write(location)

    monkeypatch.setattr(chunk_io, "atomic_write", write_outside_store)


@pytest.mark.usefixtures("read_only_store")
def test_a_read_only_store_serves_a_renamed_dataset_and_an_evaluation(extracted_features):
    features = retinatex.extract(shutil.copytree("data", "renamed"), "lbp", store="store")
    assert features.attrs["computed"] == 0
    assert_array_equal(features, extracted_features)

    results = retinatex.evaluate("renamed", "lbp", "nearest", splits=2, store="store")
    expected = retinatex.evaluate("renamed", "lbp", "nearest", splits=2, store="writable")
    assert results.attrs["computed"] == 0
    assert_array_equal(results.accuracy, expected.accuracy)


@pytest.mark.usefixtures("read_only_store")
def test_new_rows_are_computed_in_an_overlay():
    write_textures(Path("data"), per_class=5)
    with pytest.warns(RetinatexWarning, match="read-only, so the 3 computed rows"):
        features = retinatex.extract("data", "lbp", store="store")
    assert_array_equal(features, retinatex.extract("data", "lbp", store="writable"))


@pytest.mark.usefixtures("read_only_store")
def test_a_corrupt_chunk_is_repaired_in_an_overlay(extracted_features):
    next(Path("store").glob("features/*/*/features/c/0/0")).write_bytes(b"corrupt")
    with pytest.warns(RetinatexWarning, match="the 4 computed rows"):
        assert_array_equal(retinatex.extract("data", "lbp", store="store"), extracted_features)


@pytest.mark.parametrize(
    "time_field",
    [{"mtime": EPOCH_2020}, {"updated": "2020-01-01T00:00:00.000Z"}, {"last_modified": EPOCH_2020}, {}],
    ids=["gcsfs", "older gcsfs", "adlfs", "none"],
)
def test_the_time_fields_of_other_object_stores_are_read(monkeypatch, time_field):
    find_files = LocalFileSystem.find

    def find_with_time_field(*args, **kwargs):
        return {
            path: {"size": info["size"], **time_field} for path, info in find_files(*args, **kwargs).items()
        }

    monkeypatch.setattr(LocalFileSystem, "find", find_with_time_field)
    assert len(retinatex.list_store("store")) == 1
    if time_field:
        assert len(retinatex.prune_store("store", older_than=1)) == 1
        assert retinatex.prune_store("store", older_than=100_000) == []
    else:
        with pytest.raises(InputError, match="older_than"):
            retinatex.prune_store("store", older_than=1)


def test_an_s3_directory_marker_counts_as_an_empty_store(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with start_s3_server() as server:
        server._client.create_bucket(Bucket="marked")
        server._client.put_object(Bucket="marked", Key="empty/", Body=b"")
        arguments = ["extract", "data", "--recipe", "lbp", "--store", "s3://marked/empty", "--json"]
        assert run_command(*arguments, **server.environment)["computed"] == 12
