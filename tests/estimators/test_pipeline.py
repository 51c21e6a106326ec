"""A pipeline of `TextureFeatures` and a classifier needs no parameters to match the command line."""

import pickle

import numpy as np
import pytest
from scipy import ndimage
from sklearn.base import clone
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline

import retinatex
from retinatex.estimators.feature_matrix import get_attached_recipe

LABELS = np.repeat(["coarse", "fine"], 6)


@pytest.fixture(scope="module")
def images():
    noise = np.random.default_rng(0).normal(size=(12, 32, 32))
    smooth = [
        ndimage.gaussian_filter(image, 3 if label == "coarse" else 0.7)
        for image, label in zip(noise, LABELS, strict=True)
    ]
    return (128 + 100 * np.array(smooth)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_a_cloned_pipeline_equals_a_trained_model(images, output, tmp_path):
    pipeline = make_pipeline(retinatex.TextureFeatures(workers=1), retinatex.KernelClassifier())
    pipeline = clone(pipeline.set_output(transform=output))
    split = np.arange(12), np.arange(12)
    [fitted] = cross_validate(pipeline, images, LABELS, cv=[split], return_estimator=True)["estimator"]
    model = retinatex.train(images, labels=LABELS, augment="none", store=tmp_path, workers=1)

    new_images = images[:, 4:, 4:]
    expected = model.classifier.predict(
        model.fitted_arrays, retinatex.TextureFeatures().transform(new_images)
    )
    np.testing.assert_allclose(fitted.predict_proba(new_images), expected.probabilities, atol=1e-3)
    features = fitted[0].transform(new_images)
    np.testing.assert_allclose(fitted[1].predict_novelty(features), expected.novelty, rtol=1e-3)
    np.testing.assert_allclose(fitted[1].predict_confidence(features), expected.confidence, atol=1e-2)


def test_the_recipe_follows_the_rows_but_not_changed_columns(images):
    features = retinatex.TextureFeatures("lbp").transform(images)
    for kept in features[2:], features[[1, 3], ...], pickle.loads(pickle.dumps(features)):
        assert get_attached_recipe(kept).name == "lbp"
    for changed in features[:, ::-1], features - 1, features.T, features[0]:
        assert get_attached_recipe(changed) is None
    assert isinstance(features.sum(), np.float32)
