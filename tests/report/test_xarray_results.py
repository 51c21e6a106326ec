import numpy as np

from retinatex.report.xarray_results import create_results_dataset
from tests.report.synthetic_results import (
    add_predictions,
    create_result,
    create_run_result,
    load_hashed_samples,
)


def test_varying_axes_are_dimensions_and_missing_combinations_are_nan():
    results = [
        create_result({"recipe": "b", "snr_db": None}, 0.9),
        create_result({"recipe": "b", "snr_db": 5}, 0.6),
        create_result({"recipe": "a", "snr_db": 5}, 0.4),
    ]
    dataset = create_results_dataset(create_run_result(results, warnings=("warning",), notes=("note",)))
    assert dataset.accuracy.dims == ("recipe", "snr_db")
    assert dataset.recipe.values.tolist() == ["b", "a"]
    assert dataset.snr_db.values.tolist() == [np.inf, 5]
    np.testing.assert_array_equal(dataset.accuracy, [[0.9, 0.6], [np.nan, 0.4]])
    assert dataset.classifier.item() == "nearest"
    assert dataset.attrs["notes"] == ["warning", "note"]


def test_results_with_equal_axes_are_numbered():
    results = [create_result({}, dataset="wool"), create_result({}, dataset="silk")]
    dataset = create_results_dataset(create_run_result(results))
    assert dataset.result.values.tolist() == [0, 1]
    assert dataset.dataset.values.tolist() == ["wool", "silk"]


def test_mean_has_an_empty_confusion_matrix_and_no_recall(textures):
    trial = add_predictions(create_result({"radius": 1}), load_hashed_samples(textures), {0: 1})
    dataset = create_results_dataset(create_run_result([trial, create_result({"radius": "mean"})]))
    assert dataset.radius.values.tolist() == [1, "mean"]
    assert dataset.confusion.sel(label="class0").values.tolist() == [[45, 3, 0], [0, 0, 0]]
    np.testing.assert_array_equal(dataset.recall, [[45 / 48, 1, 1], [np.nan] * 3])
