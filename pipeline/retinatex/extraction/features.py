"""The path from samples to feature rows that every interface uses."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from retinatex._core.types import FloatArray, Pixels
from retinatex.datasets import SampleTable, read_nonconstant_images
from retinatex.exceptions import BadImageError
from retinatex.recipes import FeatureBatch, Noise, Recipe, extract_features


class DecodedImageCache:
    """Decodes the images of a sample table, and keeps up to `max_bytes` of them for later passes."""

    def __init__(self, samples: SampleTable, max_bytes: int = 0) -> None:
        self.samples = samples
        self._free_bytes = max_bytes
        self._images: dict[int, Pixels] = {}

    def read_rows(self, rows: Sequence[int]) -> Iterator[Pixels | BadImageError]:
        uncached_rows = [row for row in rows if row not in self._images]
        is_whole_table = len(uncached_rows) == len(self.samples)
        uncached = self.samples if is_whole_table else self.samples.take(np.array(uncached_rows, int))
        with closing(read_nonconstant_images(uncached)) as decoded_images:
            for row in rows:
                if row in self._images:
                    yield self._images[row]
                    continue
                image = next(decoded_images)
                if isinstance(image, np.ndarray) and image.nbytes <= self._free_bytes:
                    self._images[row] = image.copy()  # A view of a tile would keep its whole image alive.
                    self._free_bytes -= image.nbytes
                yield image

    def compute_features(
        self, rows: Sequence[int], recipes: Sequence[Recipe], noise: Noise | None = None
    ) -> list[FeatureBatch]:
        """Decode, normalize and degrade the images at the ascending `rows`, and apply each recipe."""
        sample_ids = self.samples.sample_id[list(rows)].tolist() if noise else []
        return extract_features(recipes, self.read_rows(rows), len(rows), noise, sample_ids)


def compute_features(samples: SampleTable, recipes: Sequence[Recipe]) -> list[FeatureBatch]:
    """Compute each recipe's features for all `samples`, without a store."""
    return DecodedImageCache(samples).compute_features(range(len(samples)), recipes)


def compute_feature_matrix(samples: SampleTable, recipe: Recipe) -> FloatArray:
    """Compute the (sample, feature) matrix of one recipe. An image that cannot be used is an error."""
    [batch] = compute_features(samples, [recipe])
    if batch.errors:
        row = min(batch.errors)
        raise BadImageError(f"The image {samples.path[row]} cannot be used: {batch.errors[row]}.")
    return batch.features
