"""Discovery of datasets, the sample table, tiling, hashing and reading.

`xarray_adapter` and `demo` import heavy libraries, so callers import them on demand.
"""

from retinatex.datasets.array_source import ArraySource
from retinatex.datasets.bands import resolve_channel_count
from retinatex.datasets.combined_source import combine_datasets
from retinatex.datasets.file_source import ArchiveSource, FileSource
from retinatex.datasets.hashing import combine_hashed_parts, hash_samples
from retinatex.datasets.loading import is_archive, load_prediction_samples, load_samples
from retinatex.datasets.options import DatasetOptions
from retinatex.datasets.overview_source import create_overview_table
from retinatex.datasets.reading import (
    BLANK_TILE_STATUS,
    find_undecodable_rows,
    read_image_headers,
    read_image_size,
    read_images,
    read_nonconstant_images,
    read_overview,
)
from retinatex.datasets.sources import SampleSource
from retinatex.datasets.table import TEST, TRAIN, UNUSED, SampleTable
from retinatex.datasets.tiling import generate_tiles

__all__ = [
    "BLANK_TILE_STATUS",
    "TEST",
    "TRAIN",
    "UNUSED",
    "ArchiveSource",
    "ArraySource",
    "DatasetOptions",
    "FileSource",
    "SampleSource",
    "SampleTable",
    "combine_datasets",
    "combine_hashed_parts",
    "create_overview_table",
    "find_undecodable_rows",
    "generate_tiles",
    "hash_samples",
    "is_archive",
    "load_prediction_samples",
    "load_samples",
    "read_image_headers",
    "read_image_size",
    "read_images",
    "read_nonconstant_images",
    "read_overview",
    "resolve_channel_count",
]
