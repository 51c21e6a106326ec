"""Listing, verification and pruning of the entries of a store."""

import contextlib
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from retinatex._core.text import redact_url
from retinatex.exceptions import InputError
from retinatex.io.archives import is_valid_zip
from retinatex.io.paths import get_filesystem, is_local
from retinatex.store.chunk_io import read_array, read_file
from retinatex.store.feature_set import FeatureSet, open_feature_set
from retinatex.store.keys import KEY_PATTERN
from retinatex.store.metadata import (
    METADATA_FILE,
    REMAINDER_ATTRIBUTE,
    compute_checksum,
    encode_group_metadata,
    read_attributes,
)
from retinatex.store.store import PREDICTION_DTYPE, Store

_SECONDS_PER_DAY = 86_400
_SIGNATURE_RECIPE_NAME = "signature"
# The field of an fsspec listing for local files and Google Cloud Storage, S3, older gcsfs, Azure, and memory.
_TIME_FIELDS = ("mtime", "LastModified", "updated", "last_modified", "created")

_SET_KEY = f"{KEY_PATTERN}/{KEY_PATTERN}"
_ARRAY_NAME = "(?:features|status|feature|id|digest|file|y|x)"
_FEATURE_SET_FILE = rf"(?:(?:{_ARRAY_NAME}/)?zarr\.json|{_ARRAY_NAME}/c/\d+(?:/0)?)"
_TEMPORARY_SUFFIX = r"(?:\.[0-9a-f]{32}\.partial)?"  # left by an interrupted atomic write
# Every file that retinatex writes, apart from the marker, matches one pattern. No other file is deleted.
_ENTRY_PATTERNS = [
    re.compile(rf"(?P<entry>features/{_SET_KEY})/{_FEATURE_SET_FILE}{_TEMPORARY_SUFFIX}"),
    re.compile(rf"(?P<entry>references/{_SET_KEY})/{KEY_PATTERN}{_TEMPORARY_SUFFIX}"),
    re.compile(rf"(?P<entry>duplicates/{_SET_KEY})/\d+{_TEMPORARY_SUFFIX}"),
    re.compile(rf"(?P<entry>staging/{KEY_PATTERN})/{_FEATURE_SET_FILE}{_TEMPORARY_SUFFIX}"),
    re.compile(rf"(?P<entry>scores)/{KEY_PATTERN}{_TEMPORARY_SUFFIX}"),
    re.compile(rf"(?P<entry>archives/[0-9a-f]{{64}}\.zip){_TEMPORARY_SUFFIX}"),
]


@dataclass(frozen=True)
class StoreEntry:
    """A feature set, a near-duplicate search, a staging set, a repacked archive, or all the predictions."""

    root: str  # the location of the store
    path: str
    files: list[str]
    byte_count: int
    modified_time: float | None  # of the newest file, in seconds since the epoch, if the listing has it

    @property
    def location(self) -> str:
        return f"{self.root}/{self.path}"

    @property
    def kind(self) -> str:
        """The top-level directory: "features", "duplicates", "staging", "archives" or "scores"."""
        return self.path.partition("/")[0]

    def get_summary(self) -> dict[str, str | int | None]:
        """Return the record that `retinatex store list` prints. Fields that do not apply are None."""
        set_location = f"{self.root}/features/{self.path.partition('/')[2]}"
        attributes = read_attributes(set_location) if self.kind in ("features", "duplicates") else {}
        feature_set = open_feature_set(set_location) if attributes else None
        kind, recipe_name = self.kind, attributes.get("recipe", {}).get("name")
        if recipe_name == _SIGNATURE_RECIPE_NAME:
            kind, recipe_name = "signatures" if kind == "features" else kind, None
        if attributes.get(REMAINDER_ATTRIBUTE):
            kind = f"{kind} (remainder)"
        noise = attributes.get("noise") or {}
        noise_text = " ".join(f"{name}={value:g}" for name, value in noise.items() if value is not None)
        return {
            "kind": kind,
            "dataset": attributes.get("dataset"),
            "recipe": recipe_name,
            "noise": noise_text or None,
            "rows": feature_set.row_count if feature_set else None,
            "features": feature_set.feature_count if feature_set and self.kind == "features" else None,
            "bytes": self.byte_count,
            "path": redact_url(self.location),
        }

    def find_corruption(self) -> list[str]:
        """Return a message for each part that is missing or fails its checksum, with URLs redacted."""
        files = [
            file for file in self.files if file.startswith(self.location) and not file.endswith(".partial")
        ]
        if self.kind == "features":
            messages = _find_feature_set_corruption(self.location, files)
        elif self.kind == "staging":
            messages = []  # No result depends on it.
        elif self.kind in ("scores", "duplicates"):
            messages = [f"{file} is damaged" for file in files if read_array(file, PREDICTION_DTYPE) is None]
        else:
            messages = [f"{file} is damaged" for file in files if not is_valid_zip(file)]
        return [redact_url(message) for message in messages]

    def delete_files(self) -> None:
        """Delete the files of this entry, the predictions that it references, and the emptied directories."""
        filesystem, _ = get_filesystem(self.location)
        references = [file for file in self.files if file.startswith(f"{self.root}/references/")]
        predictions = [f"{self.root}/scores/{file.rpartition('/')[2]}" for file in references]
        # Without the group's metadata, xarray refuses a feature set instead of reading its chunks as NaN.
        files = sorted(self.files, key=lambda file: file != f"{self.location}/{METADATA_FILE}")
        for file in predictions + files:
            with contextlib.suppress(FileNotFoundError):
                filesystem.rm_file(file)
        if is_local(self.location):
            self._delete_empty_directories()

    def _delete_empty_directories(self) -> None:
        """Delete empty directories, deepest first. The top-level directories of the store stay."""
        ancestors = {directory for file in self.files for directory in Path(file).parents}
        for directory in sorted(ancestors, reverse=True):
            if Path(self.root) in directory.parent.parents:
                with contextlib.suppress(OSError):  # The directory holds other files, which are kept.
                    directory.rmdir()


def list_entries(store: Store) -> list[StoreEntry]:
    """Return the entries of `store`, sorted by location."""
    return _find_entries(store.location, [""])


def delete_feature_set(store: Store, feature_set: FeatureSet) -> None:
    """Delete a feature set of `store`, with the predictions and the search result that depend on it."""
    directories = [f"{name}/{feature_set.key}" for name in ("features", "references", "duplicates")]
    for entry in _find_entries(store.location, directories):
        entry.delete_files()


def delete_staging_set(staging_set: FeatureSet) -> None:
    root = staging_set.location.removesuffix(f"/{staging_set.key}")
    for entry in _find_entries(root, [staging_set.key]):
        entry.delete_files()


def _find_entries(root: str, directories: list[str]) -> list[StoreEntry]:
    """Return the entries under the `directories`, which are relative to the store at `root`."""
    filesystem, root_path = get_filesystem(root)
    filesystem.invalidate_cache()
    file_infos_by_entry: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
    for directory in directories:
        for path, file_info in filesystem.find(f"{root_path}/{directory}".rstrip("/"), detail=True).items():
            relative_path = path.removeprefix(root_path).lstrip("/")
            for pattern in _ENTRY_PATTERNS:
                if match := pattern.fullmatch(relative_path):
                    # References are part of their feature set.
                    entry_path = match["entry"].replace("references/", "features/")
                    file_infos_by_entry[entry_path][f"{root}/{relative_path}"] = file_info
    return [
        StoreEntry(
            root=root,
            path=entry_path,
            files=list(file_infos),
            byte_count=sum(file_info["size"] for file_info in file_infos.values()),
            modified_time=max(filter(None, map(_get_modified_time, file_infos.values())), default=None),
        )
        for entry_path, file_infos in sorted(file_infos_by_entry.items())
    ]


def select_entries(
    entries: Iterable[StoreEntry],
    recipes: Collection[str] = (),
    datasets: Collection[str] = (),
    older_than_days: float | None = None,
) -> list[StoreEntry]:
    """Return the entries that match every given filter. A dataset also matches its search results."""
    selected = list(entries)
    if older_than_days is not None:
        cutoff_time = time.time() - older_than_days * _SECONDS_PER_DAY
        if any(entry.modified_time is None for entry in selected):
            raise InputError("The store lists no modification times, so `older_than` cannot be used.")
        selected = [entry for entry in selected if (entry.modified_time or 0) <= cutoff_time]
    if recipes:
        selected = [entry for entry in selected if entry.get_summary()["recipe"] in recipes]
    if datasets:
        selected = [entry for entry in selected if entry.get_summary()["dataset"] in datasets]
    return selected


def _get_modified_time(file_info: dict[str, Any]) -> float | None:
    """Return the modification time in an fsspec record, whose field and type depend on the filesystem."""
    value = next((file_info[name] for name in _TIME_FIELDS if file_info.get(name)), None)
    if isinstance(value, str):
        value = datetime.fromisoformat(value)
    return value.timestamp() if isinstance(value, datetime) else value


def _find_feature_set_corruption(location: str, files: list[str]) -> list[str]:
    """Verify the metadata of a feature set, and then each of its chunks."""
    feature_set = open_feature_set(location)
    if feature_set is None or not _has_valid_metadata(location, files):
        return [f"{location} has missing or damaged metadata"]
    return [
        f"{location} chunk {chunk_index} is missing or damaged"
        for chunk_index in feature_set.chunk_indices
        if feature_set.read_chunk(chunk_index) is None
    ]


def _has_valid_metadata(location: str, files: list[str]) -> bool:
    """Return whether the metadata and coordinates match the checksum in the group's attributes."""
    contents = {}
    for file in files:
        name = file.removeprefix(f"{location}/")
        if not name.startswith(("features/c/", "status/c/")):
            contents[name] = read_file(file) or b""
    attributes = read_attributes(location)
    # The checksum does not cover the rest of the group's own file, so compare that byte for byte.
    if contents.pop(METADATA_FILE, None) != encode_group_metadata(attributes):
        return False
    stored_checksum = attributes.pop("checksum", None)
    return stored_checksum == compute_checksum(contents, attributes)
