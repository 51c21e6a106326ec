"""Resolution of a manifest's paths, file names and ids to the image files."""

import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from retinatex._core.text import format_truncated_list, redact_url
from retinatex.datasets.manifest_columns import create_row_error
from retinatex.datasets.manifest_tables import Table
from retinatex.datasets.names import get_directory
from retinatex.datasets.path_index import PathIndex
from retinatex.datasets.subsets import find_subset
from retinatex.io.formats import IMAGE_SUFFIXES, is_zarr_path
from retinatex.io.paths import get_suffix, is_absolute, is_local, remove_file_scheme

_URL_SCHEMES = ("http", "https", "s3", "gs", "gcs", "az", "abfs")
# If any of this many paths exists as written, the manifest's directory is not searched.
_PROBE_COUNT = 8


@dataclass
class ImageSearch:
    """Where the images of a manifest may be. Paths are relative to the dataset's root."""

    root: str
    """The absolute location of the root, or "" within an archive."""
    exists: Callable[[str], bool]
    list_images: Callable[[], list[str]]
    """Lists the images that are not masks. It is called at most once, and only if needed."""

    @cached_property
    def index(self) -> PathIndex:
        """The index of the listed images."""
        return PathIndex(self.list_images())


def get_display_path(location: str) -> str:
    """Return a path as it is, and a URL without its password and query."""
    return location if is_local(location) else redact_url(location)


def normalize_location(location: str, root: str, directory: str = "") -> str:
    """Return a URL as it is, and a path that starts in `directory` of `root` relative to `root`."""
    location = remove_file_scheme(location)
    if not is_local(location):
        return location
    path = location.replace("\\", "/")
    path = posixpath.normpath(path if is_absolute(path) else posixpath.join(directory, path))
    return path.removeprefix(posixpath.join(root, "")) if root not in ("", "/") else path


def read_locations(table: Table, column: str, root: str) -> list[str]:
    """Return the validated and normalized locations in `column`. Only the path column has no empty cells."""
    locations = []
    for row, value in enumerate(table.columns[column]):
        if "\0" in value or (not value and column == table.path_column):
            raise create_row_error(
                table, row, f"the {column} is empty or not text; correct or delete the row."
            )
        location = value and normalize_location(value, root, get_directory(table.name))
        scheme, separator, _ = get_display_path(location).partition("://")
        if separator and (scheme not in _URL_SCHEMES or "::" in location):
            raise create_row_error(table, row, f"a URL must start with one of {', '.join(_URL_SCHEMES)}.")
        locations.append(location)
    return locations


def resolve_images(
    table: Table, search: ImageSearch, labels: Sequence[str], subsets: Sequence[str]
) -> list[str]:
    """Return the location of each row's image. The row's label and subset choose among files of one name."""
    locations = read_locations(table, table.path_column, search.root)
    relative_rows = [row for row, path in enumerate(locations) if is_local(path) and not is_absolute(path)]
    probe_rows = relative_rows[:: max(1, len(relative_rows) // _PROBE_COUNT)]
    if any(search.exists(locations[row]) for row in probe_rows):
        # Only a value without an image's suffix may still need completing.
        relative_rows = [
            row
            for row in relative_rows
            if not _is_image_name(locations[row]) and not search.exists(locations[row])
        ]

    unresolved_count = 0
    for row in relative_rows:
        entry = normalize_location(table.columns[table.path_column][row], "")
        paths = search.index.find_paths(locations[row]) or search.index.find_paths(entry)
        paths = _narrow_paths(paths, locations[row], labels[row], subsets[row] or find_subset(table.name))
        if len(paths) > 1:
            message = f"{entry} could be {format_truncated_list(paths)}; give its directory and suffix."
            raise create_row_error(table, row, message)
        if paths:
            locations[row] = paths[0]
        elif not _is_image_name(entry):
            unresolved_count += 1
    if unresolved_count == len(locations) and table.path_column != "path":
        raise create_row_error(
            table,
            0,
            f"no image beside or below the table is named {locations[0]!r}, or like any other value of the "
            f"column {table.path_column}. Move the table next to the images, or choose `path_column`.",
        )
    return locations


def _is_image_name(path: str) -> bool:
    return get_suffix(path) in IMAGE_SUFFIXES or is_zarr_path(path)


def _narrow_paths(paths: list[str], location: str, label: str, subset: str) -> list[str]:
    preferences: list[Callable[[str], bool]] = [
        lambda path: path.rpartition(".")[0] == location,
        lambda path: bool(subset) and find_subset(get_directory(path)) == subset,
        lambda path: label in path.split("/")[:-1],
    ]
    for is_preferred in preferences:
        if len(paths) > 1:
            paths = list(filter(is_preferred, paths)) or paths
    return paths
