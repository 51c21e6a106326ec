"""The feature sets that a run needs. Naming them involves no I/O."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retinatex.datasets import SampleTable
from retinatex.recipes import Noise, Recipe
from retinatex.store import FeatureSet, SampleCoordinates, Store

# Chunks are small enough to bound a task's memory, and numerous enough to occupy a few cores. The chunk
# size is part of a feature set's key, so these values must not change within a store format.
_MAX_CHUNK_IMAGE_BYTES = 2**24
_MAX_CHUNK_ROWS = 1024
_TARGET_CHUNK_COUNT = 16
_MIN_CHUNK_ROWS = 4


@dataclass
class DatasetRequests:
    """The recipe of each feature set of one sample table, by noise condition."""

    samples: SampleTable
    coordinates: SampleCoordinates
    recipes: dict[Noise | None, dict[FeatureSet, Recipe]] = field(default_factory=dict)

    @property
    def feature_sets(self) -> list[FeatureSet]:
        return [feature_set for recipes in self.recipes.values() for feature_set in recipes]


@dataclass
class FeatureRequests:
    """The distinct feature sets that were requested, by sample table.

    An auxiliary feature set, such as the near-duplicate signatures, is computed and cached like any other.
    The user did not ask for it, so it is not counted or reported, and its errors exclude no sample.
    """

    store: Store
    datasets: dict[SampleTable, DatasetRequests] = field(default_factory=dict)
    auxiliary: set[FeatureSet] = field(default_factory=set)

    def request_feature_set(
        self, samples: SampleTable, recipe: Recipe, noise: Noise | None = None
    ) -> FeatureSet:
        """Name the feature set of hashed `samples`, and add it to the requests unless it is there."""
        if samples not in self.datasets:
            self.datasets[samples] = DatasetRequests(samples, create_sample_coordinates(samples))
        dataset = self.datasets[samples]
        feature_set = self.store.get_feature_set(recipe, noise, dataset.coordinates)
        dataset.recipes.setdefault(noise, {}).setdefault(feature_set, recipe)
        return feature_set

    def request_auxiliary_set(self, samples: SampleTable, recipe: Recipe) -> FeatureSet:
        feature_set = self.request_feature_set(samples, recipe)
        self.auxiliary.add(feature_set)
        return feature_set

    @property
    def feature_sets(self) -> list[FeatureSet]:
        return [feature_set for dataset in self.datasets.values() for feature_set in dataset.feature_sets]

    @property
    def reported_feature_sets(self) -> list[FeatureSet]:
        return [feature_set for feature_set in self.feature_sets if feature_set not in self.auxiliary]


def adapt_recipe(recipe: Recipe, samples: SampleTable, grey: bool) -> Recipe:
    """Return the recipe that describes each selected band of `samples`, or `recipe` if none is selected."""
    if samples.channel_count is None:
        return recipe
    expanded = recipe.expand_channels(samples.channel_count)
    return expanded.drop_colour_branches() if grey else expanded


def create_sample_coordinates(samples: SampleTable) -> SampleCoordinates:
    """Select the columns that the store keeps, and choose the chunk size."""
    columns: dict[str, NDArray[Any]] = {
        "id": samples.sample_id,
        "digest": samples.digest,
        "file": samples.path,
    }
    if samples.is_tiled:
        columns |= {"y": samples.window[:, 0], "x": samples.window[:, 1]}
    max_rows = np.clip(_MAX_CHUNK_IMAGE_BYTES // max(1, samples.byte_count.mean()), 1, _MAX_CHUNK_ROWS)
    min_chunk_count = min(_TARGET_CHUNK_COUNT, math.ceil(len(samples) / _MIN_CHUNK_ROWS))
    chunk_count = max(math.ceil(len(samples) / max_rows), min_chunk_count)
    return SampleCoordinates(samples.name, columns, math.ceil(len(samples) / chunk_count))
