"""A model gives the same predictions from the branches that it reads."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import retinatex
from retinatex.recipes.pruning import prune_recipe
from tests.generated import generate_texture
from tests.recipes.builders import extract_matrices


@pytest.mark.parametrize("classifier", ["kernel", "nearest", {"name": "forest", "trees": 5}])
def test_unused_branches_change_no_prediction(classifier):
    labels = np.repeat([0, 2], 6)
    images = [generate_texture(label, seed) for seed, label in enumerate(labels)]
    model = retinatex.train(images, classifier=classifier, labels=labels, augment="none")
    pruned = prune_recipe(model.recipe, model.classifier.get_used_columns(model.fitted_arrays))
    assert pruned.recipe.width < model.recipe.width

    test_images = [generate_texture(kind, 99) for kind in range(4)]
    features, pruned_features = extract_matrices([model.recipe, pruned.recipe], test_images)
    expected = model.classifier.predict(model.fitted_arrays, features)
    actual = model.classifier.predict(model.fitted_arrays, pruned.expand_rows(pruned_features))
    assert_array_equal(actual.probabilities, expected.probabilities)
    assert_array_equal(actual.novelty, expected.novelty)
