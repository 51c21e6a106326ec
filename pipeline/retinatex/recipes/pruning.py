"""Removal of the branches whose features a fitted classifier never reads."""

from typing import NamedTuple

import numpy as np

from retinatex._core.types import FloatArray, IndexArray
from retinatex.recipes.layout import expand_ranges
from retinatex.recipes.recipe import Recipe


class PrunedRecipe(NamedTuple):
    """Some branches of a recipe, and their `columns` among its `full_width` features."""

    recipe: Recipe
    columns: IndexArray
    full_width: int

    def expand_rows(self, features: FloatArray) -> FloatArray:
        """Convert rows of `recipe` to rows of the full recipe, with 0 for the other branches."""
        if len(self.columns) == self.full_width:
            return features
        rows = np.zeros((len(features), self.full_width), np.float32)
        rows[:, self.columns] = features
        return rows


def prune_recipe(recipe: Recipe, used_columns: IndexArray) -> PrunedRecipe:
    """Keep the branches that have any of `used_columns`, or the first branch if none has."""
    starts = [start for start, _ in recipe.column_ranges]
    indices = np.unique(np.searchsorted(starts, used_columns, side="right") - 1).tolist() or [0]
    columns = expand_ranges(recipe.column_ranges[index] for index in indices)
    return PrunedRecipe(
        Recipe(recipe.name, tuple(recipe.branches[index] for index in indices)), columns, recipe.width
    )
