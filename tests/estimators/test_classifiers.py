import inspect

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils.estimator_checks import check_estimator

from retinatex.estimators.classifiers import ForestClassifier, KernelClassifier, NearestClassifier
from retinatex.exceptions import InputError
from tests.classifiers.training_data import generate_histograms

parametrize_estimators = pytest.mark.parametrize(
    "estimator",
    [
        NearestClassifier(),
        KernelClassifier(),
        KernelClassifier(exact_rows=0, landmarks=30),
        ForestClassifier(5),
    ],
    ids=repr,
)


@parametrize_estimators
def test_scikit_learns_estimator_checks_pass(estimator):
    check_estimator(estimator, on_skip=None)


@parametrize_estimators
def test_a_pipeline_cross_validates_with_string_labels(estimator):
    training_set = generate_histograms([15] * 3, noise=0.05)
    labels = np.array(["linen", "cork", "wool"])[training_set.labels]
    pipeline = make_pipeline(Normalizer("l1"), estimator)
    assert cross_val_score(pipeline, training_set.features, labels).mean() > 0.9


@parametrize_estimators
def test_every_parameter_and_fitted_attribute_is_documented(estimator):
    training_set = generate_histograms([3, 3])
    fitted = clone(estimator).fit(training_set.features, training_set.labels)
    docstring = inspect.getdoc(fitted)
    assert [name for name in vars(fitted) if f"\n{name} : " not in docstring] == []


def test_a_grid_search_finds_the_informative_view():
    training_set = generate_histograms([15] * 3, noise=0.1)
    features = np.hstack([generate_histograms([45]).features, training_set.features])
    grid = {
        "views": [[[(0, 12)]], [[(12, 24)]]],
        "ridge": np.float32([0.01, 0.1]),
        "landmarks": np.array([9]),
    }
    search = GridSearchCV(KernelClassifier(), grid, cv=3).fit(features, training_set.labels)
    assert search.best_params_["views"] == [[(12, 24)]]


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ([[(0, 13)]], r"`views` .*\(0, 13\).* 12"),
        ([[(-1, 3)]], r"`views` .*\(-1, 3\).* 12"),
        ([[(0, 4)], [(4, 9)]], r"`views` .*\[4, 5\]"),
        ([[]], r"`views` .*\[0\]"),
    ],
)
def test_invalid_views_are_rejected(views, message):
    training_set = generate_histograms([3, 3])
    with pytest.raises(InputError, match=message):
        KernelClassifier(views).fit(training_set.features, training_set.labels)
