"""The coordinates that identify the rows of a feature set."""

import functools
from dataclasses import dataclass

from numpy.typing import NDArray

from retinatex.store.keys import compute_key
from retinatex.store.metadata import FileContents, encode_array_metadata, encode_coordinate


@dataclass(frozen=True)
class SampleCoordinates:
    """The samples that the rows of a feature set describe, and how the rows are chunked."""

    dataset_name: str
    columns: dict[str, NDArray]  # "id", "digest" and "file"; for tiles, also "y" and "x"
    chunk_rows: int

    @functools.cached_property
    def key(self) -> str:
        """The directory name of these samples' feature sets."""
        return compute_key(self.columns["id"], self.columns["file"].tolist(), self.chunk_rows)

    @functools.cached_property
    def encoded_files(self) -> FileContents:
        """The files that are identical in all the feature sets of these samples."""
        files = encode_array_metadata("status", {"sample": len(self)}, self.chunk_rows, "string")
        for name, values in self.columns.items():
            files |= encode_coordinate(name, "sample", values)
        return files

    def __len__(self) -> int:
        return len(self.columns["id"])
