import shutil

import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import retinatex


def test_texture_features_work_in_a_pipeline(arrays, labels):
    pipeline = make_pipeline(retinatex.TextureFeatures(), SVC())
    assert cross_val_score(pipeline, arrays, labels, cv=2).min() > 0.9


def test_texture_features_work_in_a_grid_search(textures, arrays, labels):
    pipeline = make_pipeline(retinatex.TextureFeatures(), retinatex.NearestClassifier())
    search = GridSearchCV(pipeline, {"texturefeatures__recipe": ["lbp", "bf-clbp"]}, cv=2)
    search.fit(sorted(textures.glob("*/*.png")), labels)
    assert search.score(arrays, labels) == 1


def test_texture_features_accept_an_opened_dataset(textures, arrays):
    extractor = retinatex.TextureFeatures("lbp")
    assert_array_equal(extractor.transform(retinatex.open_images(textures)), extractor.transform(arrays))


def test_texture_features_refuse_an_archive_as_one_sample(textures):
    archive = shutil.make_archive("all", "gztar", textures)
    with pytest.raises(retinatex.InputError, match="not an image file"):
        retinatex.TextureFeatures("lbp").transform([archive])
