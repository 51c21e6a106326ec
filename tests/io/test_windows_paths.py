"""Path logic for Windows, checked against `ntpath` and `PureWindowsPath`."""

import errno
import ntpath
from pathlib import Path, PureWindowsPath

import pytest

from retinatex.datasets import FileSource, SampleTable
from retinatex.datasets.manifest_paths import normalize_location
from retinatex.execution.retries import is_transient_error
from retinatex.io import output, paths
from retinatex.io.paths import get_parent_location, is_absolute, is_local, join_location, resolve_location

DIRECTORIES = ["C:/", "C:/data", "d:/my data/a", "//server/share/", "//server/share/data"]
ABSOLUTE_PATHS = [r"D:\images\a.png", "D:/images/a.png", r"\\server\share\a.png", "//server/share/a.png"]


class WindowsPathInData(PureWindowsPath):
    """A Windows path, in a process whose working directory is C:\\data."""

    def absolute(self):
        return PureWindowsPath(r"C:\data") / self


def create_windows_error(windows_code):
    error = PermissionError(errno.EACCES, "Access is denied")
    error.winerror = windows_code
    return error


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        (r"linen\a.png", "C:/data/linen/a.png"),
        (r"\linen", "C:/linen"),
        ("D:\\images\\", "D:/images"),
        ("D:\\", "D:/"),
        ("D://images", "D:/images"),
        (r"\\server\share\images", "//server/share/images"),
        ("file:///D:/images", "D:/images"),
    ],
)
def test_a_windows_path_resolves_to_forward_slashes(monkeypatch, location, expected):
    monkeypatch.setattr(paths, "Path", WindowsPathInData)
    assert resolve_location(location) == expected


@pytest.mark.parametrize("directory", DIRECTORIES)
@pytest.mark.parametrize("path", ["linen/a.png", *ABSOLUTE_PATHS])
def test_joining_agrees_with_ntpath(directory, path):
    location = join_location(directory, path)
    assert is_local(location)
    assert is_absolute(path) == ntpath.isabs(path)
    assert ntpath.normpath(location) == ntpath.normpath(ntpath.join(directory, path))


@pytest.mark.parametrize("directory", DIRECTORIES)
def test_the_parent_agrees_with_pathlib(directory):
    location = PureWindowsPath(directory, "a.csv")
    assert PureWindowsPath(get_parent_location(location.as_posix())) == location.parent


@pytest.mark.parametrize("root", DIRECTORIES)
@pytest.mark.parametrize("entry", [r"..\images\a.png", r"C:\data\a.png", *ABSOLUTE_PATHS])
def test_a_manifest_entry_names_the_file_that_ntpath_does(root, entry):
    location = join_location(root, normalize_location(entry, root, "tables/"))
    assert ntpath.normpath(location) == ntpath.normpath(ntpath.join(root, "tables", entry))


def test_an_absolute_path_is_displayed_without_the_dataset_name():
    samples = SampleTable.from_paths(
        ["a.png", "D:/b.png"], name="set", source=FileSource.from_root("C:/set", 2)
    )
    assert samples.get_display_paths() == ["set/a.png", "D:/b.png"]


@pytest.mark.parametrize(("failure_count", "is_replaced"), [(3, True), (100, False)])
def test_a_rename_waits_while_the_target_is_open(tmp_path, monkeypatch, failure_count, is_replaced):
    target = tmp_path / "model.npz"
    target.write_bytes(b"old")
    errors = [create_windows_error(32 if index % 2 else 5) for index in range(failure_count)]
    rename = Path.replace

    def rename_like_windows(source, destination):
        assert file.closed
        if errors:
            raise errors.pop()
        return rename(source, destination)

    monkeypatch.setattr(Path, "replace", rename_like_windows)
    monkeypatch.setattr(output, "_RENAME_DELAYS_SECONDS", (0,) * 5)
    try:
        with output.atomic_write(str(target)) as file:
            file.write(b"new")
    except PermissionError as error:
        assert "close any program that has it open" in str(error)
    assert target.read_bytes() == (b"new" if is_replaced else b"old")
    assert list(tmp_path.iterdir()) == [target]


def test_a_sharing_violation_is_transient_and_a_denied_access_is_not():
    assert is_transient_error(create_windows_error(32))
    assert not is_transient_error(create_windows_error(5))
