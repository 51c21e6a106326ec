"""Zarr version 3 metadata and coordinate arrays: every file of a feature set except its data chunks."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from retinatex._core.arrays import generate_slices
from retinatex.store.chunk_io import ZSTD_LEVEL, encode_chunk, read_file

FileContents = dict[str, bytes]
"""The content of each file, by its path relative to the feature set."""

FORMAT_VERSION = 1
METADATA_FILE = "zarr.json"
COORDINATE_CHUNK_ROWS = 2**16  # Part of the format: readers do not look it up in the metadata.
VERIFIED_ATTRIBUTE = "decoding_verified"
"""True unless release 0.1.0 may have computed a row, because it read some damaged JPEG files silently."""
REMAINDER_ATTRIBUTE = "remainder"

_FILL_VALUES = {"string": "", "float32": "NaN", "int64": 0}


def encode_group_metadata(attributes: Mapping[str, object]) -> bytes:
    """Encode the metadata file of a group."""
    return _encode_json({"zarr_format": 3, "node_type": "group", "attributes": attributes})


def encode_array_metadata(
    name: str, dimensions: dict[str, int], chunk_rows: int, dtype: Literal["string", "float32", "int64"]
) -> FileContents:
    """Encode the metadata file of an array that is chunked along its first dimension only."""
    shape = list(dimensions.values())
    if dtype == "string":
        serializer = {"name": "vlen-utf8", "configuration": {}}
    else:
        serializer = {"name": "bytes", "configuration": {"endian": "little"}}
    compressor = {"name": "zstd", "configuration": {"level": ZSTD_LEVEL, "checksum": True}}
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [chunk_rows, *shape[1:]]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": _FILL_VALUES[dtype],
        "codecs": [serializer, compressor],
        "dimension_names": list(dimensions),
        "attributes": {},
    }
    return {f"{name}/{METADATA_FILE}": _encode_json(metadata)}


def encode_coordinate(name: str, dimension: str, values: NDArray) -> FileContents:
    """Encode the metadata file and the chunks of a column of integers or strings."""
    chunk_rows = min(len(values), COORDINATE_CHUNK_ROWS)
    is_integer = values.dtype.kind == "i"
    files = encode_array_metadata(
        name, {dimension: len(values)}, chunk_rows, "int64" if is_integer else "string"
    )
    for chunk_index, rows in enumerate(generate_slices(len(values), chunk_rows)):
        chunk = values[rows]
        if chunk.dtype.kind == "S":
            chunk = chunk.astype(str)
        padded = np.zeros(chunk_rows, "<i8") if is_integer else np.full(chunk_rows, "", object)
        padded[: len(chunk)] = chunk
        files[f"{name}/c/{chunk_index}"] = encode_chunk(padded)
    return files


def compute_checksum(files: FileContents, attributes: Mapping[str, object]) -> str:
    """Hash `files` and `attributes`. Zarr metadata has no checksum, so the group stores this one."""
    digest = hashlib.sha256(_encode_json(attributes))
    for name in sorted(files):
        digest.update(name.encode())
        digest.update(files[name])
    return digest.hexdigest()


def read_attributes(group_location: str) -> dict[str, Any]:
    """Return the attributes of a group, or an empty dict if its metadata is missing or corrupt."""
    content = read_file(f"{group_location}/{METADATA_FILE}")
    try:
        return dict(json.loads(content or b"")["attributes"])
    except (ValueError, KeyError, TypeError):
        return {}


def _encode_json(value: object) -> bytes:
    """Encode JSON deterministically, so that concurrent runs write identical files."""
    return json.dumps(value, indent=1, sort_keys=True).encode()
