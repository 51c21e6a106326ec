"""Recipes as immutable data, and the engine that computes their features from batches of images."""

from retinatex.recipes.engine import FeatureBatch, compute_filter_maps, extract_features
from retinatex.recipes.layout import FeatureLayout, validate_views
from retinatex.recipes.loading import RecipeLike, load_recipe, restore_recipe
from retinatex.recipes.noise import NOISE_PARAMETERS, Noise
from retinatex.recipes.recipe import Recipe

__all__ = [
    "NOISE_PARAMETERS",
    "FeatureBatch",
    "FeatureLayout",
    "Noise",
    "Recipe",
    "RecipeLike",
    "compute_filter_maps",
    "extract_features",
    "load_recipe",
    "restore_recipe",
    "validate_views",
]
