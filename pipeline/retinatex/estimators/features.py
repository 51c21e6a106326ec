"""Recipes as a scikit-learn transformer."""

import os
from collections.abc import Iterator, Sized
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from retinatex._core.types import FloatArray, StringArray
from retinatex.datasets import load_samples
from retinatex.estimators.feature_matrix import attach_recipe
from retinatex.exceptions import InputError
from retinatex.execution import create_executor
from retinatex.extraction.features import compute_feature_matrix
from retinatex.extraction.tasks import create_sample_task, partition_samples
from retinatex.recipes import Recipe, RecipeLike, load_recipe

_MAX_IMAGES_PER_TASK = 256


class TextureFeatures(TransformerMixin, BaseEstimator):
    """Compute a feature row for each image. The transformer learns nothing, and uses no store.

    The output carries the recipe, from which the classifiers of this package take its views and blocks.

    Parameters
    ----------
    recipe : str, path-like or dict, default "retina"
        The name of a recipe, a TOML file, or the equivalent dict.
    grey : bool, default False
        Drop the recipe's colour features.
    workers : int, optional
        The number of threads. By default the active `distributed.Client` is used, or else all cores.

    Examples
    --------
    >>> images = np.random.default_rng(0).random((5, 32, 32))
    >>> TextureFeatures("bf-lbp").fit_transform(images).shape
    (5, 36)
    """

    def __init__(self, recipe: RecipeLike = "retina", grey: bool = False, workers: int | None = None) -> None:
        self.recipe = recipe
        self.grey = grey
        self.workers = workers

    def fit(self, X: Any, y: Any = None) -> Self:
        """Validate the recipe. `X` and `y` are ignored."""
        self._load_recipe()
        return self

    def transform(self, X: Any) -> FloatArray:
        """Compute the features.

        Parameters
        ----------
        X : array_like, xarray.Dataset, or sequence of images or of image files
            An array has the shape (sample, y, x) or (sample, y, x, channel).

        Returns
        -------
        ndarray of float32, of shape (sample, feature)
        """
        if isinstance(X, str | os.PathLike):
            raise InputError(f"`X` must be a sequence of images; for a single file, use [{X!r}].")
        recipe = self._load_recipe()
        X = list(X) if isinstance(X, Iterator) else X
        if isinstance(X, Sized) and not len(X):
            return np.empty((0, recipe.width), np.float32)
        samples = load_samples(X, require_labels=False, repack_directory="")
        with create_executor(workers=self.workers) as executor:
            parts = partition_samples(samples, executor.worker_count, _MAX_IMAGES_PER_TASK)
            jobs = (
                create_sample_task(compute_feature_matrix, part, recipe, recipe_groups=[[recipe]])
                for part in parts
            )
            return attach_recipe(np.concatenate(list(executor.run_jobs(jobs, "Extracting"))), recipe)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Compute the features, as `transform` does. `y` is ignored."""
        # After `set_output`, `transform` returns a new data frame, which needs the recipe too.
        return attach_recipe(self.transform(X), self._load_recipe())

    def get_feature_names_out(self, input_features: Any = None) -> StringArray:
        """Return the name of each feature, as `branch:steps:map:bin`."""
        return np.array(self._load_recipe().feature_names, object)

    @property
    def views(self) -> tuple[tuple[tuple[int, int], ...], ...]:
        """The column ranges of each of the recipe's views."""
        return self._load_recipe().layout.views

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.input_tags.string = True
        return tags

    def _load_recipe(self) -> Recipe:
        return load_recipe(self.recipe, self.grey)
