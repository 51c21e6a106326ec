"""Unknown rows, models of one class, and fitted arrays of model format 1."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from retinatex.classifiers import KernelRidge, call_eagerly, load_classifier
from retinatex.classifiers.novelty import FALSE_POSITIVE_RATE, fit_threshold
from retinatex.recipes import extract_features, load_recipe
from tests.classifiers.training_data import (
    create_training_set,
    fit_predict,
    generate_histograms,
    parametrize_classifiers,
)

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format-1"


def generate_separable(class_counts, seed=0):
    return generate_histograms(class_counts, width=64, noise=0.1, seed=seed)


@parametrize_classifiers
@pytest.mark.parametrize("class_count", [1, 3])
@pytest.mark.parametrize("grouping", ["rows", "classes"])
def test_rows_of_other_classes_are_unknown_and_known_rows_are_confident(classifier, class_count, grouping):
    training_set = generate_separable([50] * class_count)
    if grouping == "classes":
        training_set = replace(training_set, group_ids=training_set.labels)
    test_set = generate_separable([100] * 5, seed=1)
    is_known = test_set.labels < class_count
    fitted_arrays = classifier.fit(training_set, call_eagerly, 0)
    predictions = classifier.predict(fitted_arrays, test_set.features)
    assert classifier.validate_state(fitted_arrays, 64, class_count)
    assert predictions.unknown[is_known].mean() < 0.08
    assert predictions.unknown[~is_known].all()
    assert predictions.confidence[is_known].mean() > 0.9
    assert predictions.confidence[predictions.unknown].max() < 0.5
    np.testing.assert_allclose(predictions.probabilities.sum(axis=1), 1)


@parametrize_classifiers
@pytest.mark.parametrize("class_count", [1, 2])
@pytest.mark.parametrize("id_name", ["group_ids", "sample_indices"])
def test_copies_of_a_row_do_not_lower_the_threshold(classifier, class_count, id_name):
    originals = generate_separable([30] * class_count)
    rows = np.tile(np.arange(len(originals.labels)), 2)
    training_set = create_training_set(
        originals.features[rows], originals.labels[rows], originals.labels[rows]
    )
    test_features = generate_separable([100] * class_count, seed=1).features
    assert (
        fit_predict(classifier, replace(training_set, **{id_name: rows}), test_features).unknown.mean() < 0.1
    )


@parametrize_classifiers
@pytest.mark.parametrize("class_count", [1, 2])
def test_a_change_in_a_constant_feature_is_unknown(classifier, class_count):
    training_set = generate_separable([30] * class_count)
    features = np.pad(training_set.features, ((0, 0), (0, 2)))
    changed = features[:5] + np.eye(66, dtype=np.float32)[-1] / 10
    assert fit_predict(classifier, replace(training_set, features=features), changed).unknown.all()


@pytest.mark.parametrize("score_count", [10, 1000])
def test_the_threshold_holds_its_false_positive_rate_for_few_scores(score_count):
    scores = np.random.default_rng(0).exponential(size=(300, score_count))
    exceedances = [np.exp(-fit_threshold(each)[0]) for each in scores]
    assert FALSE_POSITIVE_RATE / 2 < np.mean(exceedances) < 3 * FALSE_POSITIVE_RATE


def test_one_class_ranks_a_small_change_in_a_quiet_material_above_a_noisy_material():
    def generate_materials(seed):
        quiet = generate_histograms([200, 0], width=64, noise=0.02, seed=seed).features
        return quiet, generate_histograms([0, 200], width=64, noise=0.2, seed=seed).features

    training_set = create_training_set(np.vstack(generate_materials(0)), np.zeros(400, int))
    defects = generate_histograms([50, 0], width=64, noise=0.05, seed=2).features
    novelty = fit_predict(KernelRidge(), training_set, np.vstack([*generate_materials(1), defects])).novelty
    assert roc_auc_score(np.arange(450) >= 400, novelty) > 0.99


def test_noisy_blank_frames_are_unknown_among_fine_textures():
    generator = np.random.default_rng(0)
    recipe = load_recipe("retina", False)

    def extract(images):
        pixels = [np.rint(image).clip(0, 255).astype(np.uint8) for image in images]
        return extract_features([recipe], iter(pixels), len(pixels))[0].features

    sigmas = np.concatenate([np.linspace(0.8, 1.5, 10), np.linspace(2, 4, 10)])
    textures = [
        128 + 90 * ndimage.gaussian_filter(generator.normal(size=(96, 96)), sigma) for sigma in sigmas
    ]
    training_set = create_training_set(extract(textures), np.arange(20) // 10)
    frames = [generator.normal(mean, deviation, (96, 96)) for mean in (30, 230) for deviation in (0.5, 1, 5)]
    training_set = replace(training_set, layout=recipe.layout, recipe=recipe)
    assert fit_predict(KernelRidge(), training_set, extract(frames)).unknown.all()


@pytest.mark.parametrize(("name", "has_threshold"), [("kernel", True), ("nearest", True), ("forest", False)])
def test_arrays_of_format_1_gain_a_threshold_where_they_store_rows(name, has_threshold):
    classifier = load_classifier(name)
    with np.load(FIXTURE_DIRECTORY / f"{name}.npz") as archive:
        old_arrays = {key: archive[key] for key in archive.files if key != "model.json"}
    fitted_arrays = classifier.upgrade_state(old_arrays, 1)
    feature_count = len(old_arrays["rows"][0]) if name == "nearest" else 10_000
    assert classifier.validate_state(fitted_arrays, feature_count, len(fitted_arrays["novelty_scales"]))
    predictions = classifier.predict(fitted_arrays, np.full((1, feature_count), 9, np.float32))
    assert predictions.unknown.item() == has_threshold
    assert np.isfinite(predictions.novelty.item()) == has_threshold
    for missing_name in old_arrays:
        incomplete = {key: array for key, array in old_arrays.items() if key != missing_name}
        assert not classifier.validate_state(classifier.upgrade_state(incomplete, 1), feature_count, 2)
