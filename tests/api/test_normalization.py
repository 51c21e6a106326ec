"""`extract`, `predict`, `TextureFeatures` and `Model.predict` compute the same features.

The built-in descriptors are invariant to gain, so they cannot show a difference in pixel scaling. These
tests use a plug-in that returns the mean of the image.
"""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import retinatex
from retinatex.classifiers import NearestNeighbor
from tests.generated import generate_texture

MEAN_RECIPE = {"branches": [{"descriptor": "plugin.py:compute_mean"}]}
REC_601_WEIGHTS = [0.299, 0.587, 0.114]

GREY = generate_texture(1, 0)
UNIT_FLOATS = np.random.default_rng(0).random((48, 48), np.float32)
RGB = np.dstack([GREY, generate_texture(2, 0) // 2, generate_texture(0, 0) // 4])
OPAQUE = np.full((48, 48), 255, np.uint8)
LEFT_HALF_OPAQUE = np.hstack([OPAQUE[:, :24], np.zeros((48, 24), np.uint8)])

# Each case is the pixels as stored, and their mean after normalization by the rules in docs/image-formats.md.
CASES = {
    "8-bit": (GREY, GREY.mean()),
    "16-bit": (GREY.astype(np.uint16) * 257, GREY.mean()),
    "12-bit": (GREY.astype(np.uint16) * 16, 16 * GREY.mean()),
    "float-levels": ((GREY / 255).astype(np.float32), GREY.mean()),
    "float-unit-range": (UNIT_FLOATS, 255 * UNIT_FLOATS.mean(dtype=float)),
    "float-signed": (GREY - np.float32(60.5), GREY.mean() - 60.5),
    "rgba-grey": (np.dstack([GREY, GREY, GREY, OPAQUE]), GREY.mean()),
    "rgba-colour": (np.dstack([RGB, OPAQUE]), (RGB @ REC_601_WEIGHTS).mean()),
    "rgba-transparent": (np.dstack([RGB, LEFT_HALF_OPAQUE]), (RGB[:, :24] @ REC_601_WEIGHTS).mean()),
}


@pytest.fixture
def model(arrays, labels):
    Path("plugin.py").write_text(
        "def compute_mean(image, mask):\n"
        "    return [image.mean(dtype=float, where=True if mask is None else mask)]"
    )
    return retinatex.train(arrays, MEAN_RECIPE, "nearest", labels=labels)


@pytest.fixture
def classified_features(model, monkeypatch):
    """The feature matrices that are passed to the classifier of `model`, in call order."""
    feature_matrices = []
    original_predict = NearestNeighbor.predict

    def record_and_predict(classifier, fitted_arrays, features):
        feature_matrices.append(np.array(features))
        return original_predict(classifier, fitted_arrays, features)

    monkeypatch.setattr(NearestNeighbor, "predict", record_and_predict)
    return feature_matrices


@pytest.mark.parametrize("input_type", ["array", "array-list", "file"])
@pytest.mark.parametrize("case", CASES)
def test_all_interfaces_compute_the_same_features(model, classified_features, case, input_type):
    pixels, expected_mean = CASES[case]
    if input_type == "file":
        path = "image.tif" if pixels.dtype.kind == "f" else "image.png"
        Image.fromarray(pixels).save(path)
        images = [path]
    elif input_type == "array-list":
        images = [pixels]
    else:
        images = pixels[np.newaxis]

    extracted = retinatex.extract(images, MEAN_RECIPE).values
    assert_allclose(extracted, [[expected_mean]], rtol=1e-5)
    assert_array_equal(retinatex.TextureFeatures(MEAN_RECIPE).transform(images), extracted)

    retinatex.predict(model, images)
    model.predict(images)
    from_function, from_method = classified_features
    assert_array_equal(from_function, extracted)
    assert_array_equal(from_method, extracted)
