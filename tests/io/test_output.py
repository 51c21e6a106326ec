import zipfile

import numpy as np
import pytest

from retinatex.exceptions import InputError
from retinatex.io.npz import write_array, write_array_blocks
from retinatex.io.output import atomic_write, check_writable


def test_atomic_write_replaces_the_file_only_on_success(tmp_path):
    path = tmp_path / "new" / "a.bin"
    with atomic_write(str(path)) as file:
        file.write(b"first")
        assert not path.exists()

    with pytest.raises(RuntimeError), atomic_write(str(path)) as file:
        file.write(b"second")
        raise RuntimeError
    assert path.read_bytes() == b"first"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("list.csv", "it is also an input"),
        (".", "it is a directory"),
        ("list.csv/a.npz", "writable directory"),
    ],
)
def test_an_unwritable_location_is_rejected_with_the_parameter_name(tmp_path, name, reason):
    manifest_path = tmp_path / "list.csv"
    manifest_path.touch()
    with pytest.raises(InputError, match=f"`export` cannot write .*{reason}"):
        check_writable("export", tmp_path / name, [manifest_path])


def test_an_existing_file_is_refused_unless_it_is_empty_or_an_earlier_output(tmp_path):
    path = tmp_path / "a.bin"
    path.touch()
    check_writable("model", path)
    path.write_bytes(b"ours")
    check_writable("model", path, is_own_output=lambda file: file.read() == b"ours")
    for is_own_output in None, lambda file: False:
        with pytest.raises(InputError, match=r"`model` cannot write .*the file exists"):
            check_writable("model", path, is_own_output=is_own_output)


def test_atomic_write_closes_the_file_before_it_renames_it(tmp_path, monkeypatch):
    """Windows cannot rename an open file."""
    closed_states = []
    monkeypatch.setattr("pathlib.Path.replace", lambda *paths: closed_states.append(file.closed))
    with atomic_write(str(tmp_path / "a.bin")) as file:
        file.write(b"content")
    assert closed_states == [True]


def test_check_writable_creates_nothing(tmp_path):
    check_writable("out", tmp_path / "new" / "results.csv")
    assert not list(tmp_path.iterdir())


def test_numpy_loads_arrays_that_were_written_whole_or_in_blocks(tmp_path):
    expected = np.arange(15, dtype=np.float32).reshape(5, 3)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        write_array(archive, "whole", np.asfortranarray(expected))
        blocks = [expected[:2], np.asfortranarray(expected[2:], np.float64)]
        write_array_blocks(archive, "blocks", (np.int64(5), 3), np.float32, blocks)
    with np.load(tmp_path / "a.npz") as arrays:
        np.testing.assert_array_equal(arrays["whole"], expected, strict=True)
        np.testing.assert_array_equal(arrays["blocks"], expected, strict=True)


def test_an_object_array_is_never_pickled(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, pytest.raises(ValueError, match="allow_pickle"):
        write_array(archive, "labels", np.array(["linen"], object))
