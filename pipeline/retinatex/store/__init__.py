"""The feature store: the only package that knows the Zarr layout."""

from retinatex.store.coordinates import SampleCoordinates
from retinatex.store.feature_set import FeatureSet, LazyFeatureMatrix
from retinatex.store.keys import compute_key
from retinatex.store.row_index import RowIndex
from retinatex.store.row_locations import RowLocations
from retinatex.store.store import Store

__all__ = [
    "FeatureSet",
    "LazyFeatureMatrix",
    "RowIndex",
    "RowLocations",
    "SampleCoordinates",
    "Store",
    "compute_key",
]
