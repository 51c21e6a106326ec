"""The directory layout of a store.

zarr.json                           the marker, with the format version
features/CONDITION_KEY/SAMPLES_KEY  a feature set; a condition is a recipe and its noise
scores/KEY                          the predicted labels of one cross-validation
references/CONDITION_KEY/SAMPLES_KEY/KEY      an empty file: scores/KEY is deleted with this feature set
duplicates/CONDITION_KEY/SAMPLES_KEY/VERSION  the near-duplicates that were found with these signatures
staging/KEY                         scattered rows in the order of a feature set that is being built
archives/DIGEST.zip                 a repacked archive
"""

import atexit
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np
from numpy.typing import NDArray

import retinatex
from retinatex._core.text import redact_url
from retinatex._core.types import IndexArray, PathLike
from retinatex.exceptions import InputError
from retinatex.io.markers import STORE_FORMAT_ATTRIBUTE
from retinatex.io.paths import is_local, resolve_location
from retinatex.recipes import Noise, Recipe
from retinatex.store.chunk_io import (
    encode_chunk,
    list_directory,
    read_array,
    read_file,
    suppress_denied_write,
    write_file,
)
from retinatex.store.coordinates import SampleCoordinates
from retinatex.store.feature_set import FeatureSet
from retinatex.store.keys import compute_key
from retinatex.store.metadata import (
    FORMAT_VERSION,
    METADATA_FILE,
    REMAINDER_ATTRIBUTE,
    VERIFIED_ATTRIBUTE,
    FileContents,
    compute_checksum,
    encode_array_metadata,
    encode_coordinate,
    encode_group_metadata,
    read_attributes,
)

PREDICTION_DTYPE = "<i4"

_DEFAULT_LOCATION = "retinatex-store"
# A directory that holds only these names counts as empty. An object store can list the empty name.
_IGNORED_NAMES = re.compile(
    r"zarr\.json\.\w+\.partial|\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|\.(?:git)?keep|lost\+found|"
)


class Store:
    """A directory or URL that holds only files that retinatex wrote. Opening one writes nothing.

    If the store is read-only, the feature sets that it lacks are written to an overlay: a temporary
    directory with the same layout, which is deleted when the process exits.
    """

    def __init__(self, location: PathLike | None = None) -> None:
        self.location = resolve_location(location or os.environ.get("RETINATEX_STORE") or _DEFAULT_LOCATION)
        self.archive_directory = f"{self.location}/archives"
        # The listing precedes the read of the marker. A concurrent run that creates the store writes the
        # marker first, so a listing that shows any of its files also shows the marker.
        names = [name for name in list_directory(self.location) if not _IGNORED_NAMES.fullmatch(name)]
        self.exists = bool(names)
        if self.exists:
            self._check_format_version(has_marker=METADATA_FILE in names)
        self.is_read_only = self.exists and is_local(self.location) and not os.access(self.location, os.W_OK)
        self.compacted_keys: set[str] = set()  # of the feature sets whose predecessors this run has deleted
        self._overlay_directory: str | None = None
        self._overlays_complete_sets = False

    def create(self) -> None:
        """Write the marker if it is missing, as it also is after a deletion of the store during a run."""
        if METADATA_FILE not in list_directory(self.location):
            marker = encode_group_metadata({STORE_FORMAT_ATTRIBUTE: FORMAT_VERSION})
            write_file(f"{self.location}/{METADATA_FILE}", marker)

    def extend_overlay(self) -> bool:
        """After a denied write, use the overlay for more feature sets. Return False if it has all already.

        It first takes the incomplete sets, and then also the complete ones, of which one needs a repair.
        """
        was_exhausted = self._overlays_complete_sets
        self._overlays_complete_sets = self.is_read_only
        self.is_read_only = True
        return not was_exhausted

    def get_feature_set(
        self, recipe: Recipe, noise: Noise | None, coordinates: SampleCoordinates
    ) -> FeatureSet:
        """Return the feature set for these inputs, whether or not it exists. Only read-only stores do I/O."""
        noise_version = None if noise is None else noise.version
        path = f"features/{compute_key(recipe.key, noise, noise_version)}/{coordinates.key}"
        feature_set = FeatureSet(
            f"{self.location}/{path}",
            len(coordinates),
            recipe.width,
            coordinates.chunk_rows,
            coordinates.columns["id"],
        )
        if self.is_read_only and (self._overlays_complete_sets or not feature_set.has_all_chunks()):
            return replace(feature_set, location=f"{self.get_overlay_directory()}/{path}")
        return feature_set

    def get_overlay_directory(self) -> str:
        """Return the overlay, and create it on the first call."""
        if self._overlay_directory is None:
            self._overlay_directory = resolve_location(tempfile.mkdtemp(prefix="retinatex-overlay-"))
            atexit.register(shutil.rmtree, self._overlay_directory, ignore_errors=True)
        return self._overlay_directory

    def is_in_overlay(self, feature_set: FeatureSet) -> bool:
        return feature_set.location != f"{self.location}/features/{feature_set.key}"

    def get_source_directories(self, feature_set: FeatureSet) -> list[str]:
        """Return the condition directories from which rows of `feature_set` can be copied."""
        directory = f"{self.location}/features/{feature_set.key}".rpartition("/")[0]
        return list(dict.fromkeys([feature_set.condition_directory, directory]))

    def get_staging_set(self, feature_set: FeatureSet) -> FeatureSet:
        root = feature_set.location.removesuffix(f"/features/{feature_set.key}")
        return replace(feature_set, location=f"{root}/staging/{compute_key(feature_set.key)}")

    def write_metadata(
        self,
        recipe: Recipe,
        noise: Noise | None,
        coordinates: SampleCoordinates,
        is_verified: bool = True,
        is_remainder: bool = False,
    ) -> None:
        """Write the metadata and coordinates that are missing or corrupt. Concurrent calls are safe."""
        dimensions = {"sample": len(coordinates), "feature": recipe.width}
        files = coordinates.encoded_files | _encode_feature_names(recipe)
        files |= encode_array_metadata("features", dimensions, coordinates.chunk_rows, "float32")
        attributes = {
            "format_version": FORMAT_VERSION,
            "retinatex_version": retinatex.__version__,
            "dataset": coordinates.dataset_name,
            "recipe": recipe.to_dict(),
            "noise": msgspec.to_builtins(noise),
            "coordinates": " ".join([*coordinates.columns, "status"]),
        }
        flags = {VERIFIED_ATTRIBUTE: is_verified, REMAINDER_ATTRIBUTE: is_remainder}
        attributes |= {name: True for name, is_set in flags.items() if is_set}
        checksum = compute_checksum(files, attributes)
        files[METADATA_FILE] = encode_group_metadata(attributes | {"checksum": checksum})

        directory = self.get_feature_set(recipe, noise, coordinates).location
        stale_names = [name for name, content in files.items() if read_file(f"{directory}/{name}") != content]
        for name in stale_names:
            write_file(f"{directory}/{name}", files[name])
        if stale_names:
            self.create()  # If the store was deleted, the writes recreated it without its marker.

    def read_predictions(self, key: str) -> NDArray[np.int32] | None:
        """Return the concatenated label indices of all splits, or None if they are missing or corrupt."""
        return read_array(f"{self.location}/scores/{key}", PREDICTION_DTYPE)

    def write_predictions(
        self, key: str, labels_per_split: Sequence[IndexArray], feature_set_key: str | None = None
    ) -> NDArray[np.int32]:
        """Cache the predicted label indices of each split, and return them concatenated.

        They are deleted together with the feature set that has `feature_set_key`.
        """
        label_indices = np.concatenate(labels_per_split).astype(PREDICTION_DTYPE)
        files = {} if feature_set_key is None else {f"references/{feature_set_key}/{key}": b""}
        self._write_results(files | {f"scores/{key}": encode_chunk(label_indices)})
        return label_indices

    def read_duplicate_ids(self, signatures_key: str, search_version: int) -> NDArray[np.int32] | None:
        """Return the cached result of a near-duplicate search, or None if it is missing or corrupt."""
        return read_array(f"{self.location}/duplicates/{signatures_key}/{search_version}", PREDICTION_DTYPE)

    def write_duplicate_ids(
        self, signatures_key: str, search_version: int, duplicate_ids: IndexArray
    ) -> NDArray[np.int32]:
        """Cache and return the result of the search in the feature set that has `signatures_key`."""
        values = duplicate_ids.astype(PREDICTION_DTYPE)
        self._write_results({f"duplicates/{signatures_key}/{search_version}": encode_chunk(values)})
        return values

    def _write_results(self, files: FileContents) -> None:
        """Write cached results, unless the store is read-only. The run has them in memory."""
        if self.is_read_only:
            return
        with suppress_denied_write():
            for path, content in files.items():
                write_file(f"{self.location}/{path}", content)
            self.create()  # If the store was deleted, the write recreated it without its marker.

    def _check_format_version(self, has_marker: bool) -> None:
        """Raise `InputError` unless this non-empty directory is a store that this version can read."""
        argument = f"`store={redact_url(self.location)!r}`"
        version = read_attributes(self.location).get(STORE_FORMAT_ATTRIBUTE) if has_marker else None
        if not isinstance(version, int):
            raise InputError(
                f"{argument} is not empty and is not a retinatex store; choose a new or empty directory."
            )
        if version > FORMAT_VERSION:
            raise InputError(
                f"{argument} has format {version}, but this version of retinatex reads format "
                f"{FORMAT_VERSION}; upgrade retinatex."
            )


@functools.lru_cache(maxsize=512)
def _encode_feature_names(recipe: Recipe) -> FileContents:
    """Encode the `feature` coordinate, which is the same in all the feature sets of a recipe."""
    return encode_coordinate("feature", "feature", np.array(recipe.feature_names, object))
