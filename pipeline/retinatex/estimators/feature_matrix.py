"""Feature matrices that carry their recipe from `TextureFeatures` to a classifier.

A scikit-learn pipeline passes only `X` from one step to the next, so the recipe is attached to `X`.
"""

from typing import Any, Self

import numpy as np

from retinatex.recipes import Recipe

_ATTRIBUTE_NAME = "_retinatex_recipe"


class FeatureMatrix(np.ndarray):
    """An array with a recipe. Selecting rows and pickling keep the recipe; other operations drop it."""

    _retinatex_recipe: Recipe | None = None

    def __getitem__(self, index: Any) -> Any:
        result = self.view(np.ndarray)[index]
        selects_rows = not isinstance(index, tuple) or all(
            item is Ellipsis or (isinstance(item, slice) and item == slice(None)) for item in index[1:]
        )
        if self._retinatex_recipe is None or not selects_rows or np.shape(result)[1:] != self.shape[1:]:
            return result
        return attach_recipe(result, self._retinatex_recipe)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return attach_recipe, (self.view(np.ndarray), self._retinatex_recipe)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


class _RecipeHolder(dict[str, None]):
    """A value for `DataFrame.attrs`, which pandas copies in every operation and may write as JSON."""

    recipe: Recipe | None = None

    def __deepcopy__(self, memo: object) -> Self:
        return self


def attach_recipe(features: Any, recipe: Recipe | None) -> Any:
    """Return the array or data frame `features`, marked as the output of `recipe`."""
    if hasattr(features, "attrs"):
        holder = features.attrs[_ATTRIBUTE_NAME] = _RecipeHolder()
        holder.recipe = recipe
        return features
    if isinstance(features, np.ndarray):
        features = features.view(FeatureMatrix)
    setattr(features, _ATTRIBUTE_NAME, recipe)
    return features


def get_attached_recipe(features: Any) -> Recipe | None:
    """Return the recipe of `features`, unless it has none or its columns have changed."""
    holder = getattr(features, "attrs", {}).get(_ATTRIBUTE_NAME)
    recipe = holder.recipe if isinstance(holder, _RecipeHolder) else getattr(features, _ATTRIBUTE_NAME, None)
    if recipe is None or features.shape[1:] != (recipe.width,):
        return None
    return recipe if list(getattr(features, "columns", [])) in ([], recipe.feature_names) else None
