"""The columns and tables of real runs."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import retinatex
from retinatex.datasets import TEST, TRAIN, load_samples
from tests.generated import generate_texture, write_textures

RELEASED_COLUMNS = [
    *("runs", "accuracy", "std", "balanced_accuracy", "interval_low", "interval_high"),
    *("split_unit", "test_units", "left_out", "published", "skipped"),
]
WORKFLOW = """
data = "{data}"
classifier = "nearest"
descriptor = "lbp"
splits = 3
repeats = 2
axes.snr_db = [0]

[[sweep]]
baseline = true

[[sweep]]
filter = "bf"
axes.train_per_class = [6, 2]
"""


def test_a_workflow_compares_with_its_baseline_and_appends_its_new_columns(cli, textures):
    Path("sweep.toml").write_text(WORKFLOW.format(data=textures.as_posix()))
    cli("run sweep.toml --out out")
    results = pd.read_csv("out/results.csv")
    start = list(results).index("runs")
    assert list(results)[start : start + 14] == [*RELEASED_COLUMNS, "gain", "test_samples", "chance"]
    # Only six training images per class give the splits of the baseline.
    assert results.p_value.notna().tolist() == [False, True, False]
    assert results.compared_with[1] == "baseline"

    splits = pd.read_csv("out/splits.csv")
    assert splits[["repeat", "split"]].values.tolist() == 3 * [[r, s] for r in range(2) for s in range(3)]
    assert splits[["train_samples", "test_samples"]].values[[0, -1]].tolist() == [[18, 18], [6, 30]]
    accuracies = splits.accuracy.to_numpy().reshape(3, 6)
    np.testing.assert_allclose(accuracies.mean(axis=1), results.accuracy)
    np.testing.assert_allclose(accuracies.std(axis=1, ddof=1), results["std"], atol=1e-12)


def test_methods_are_compared_with_the_first_one_under_the_same_noise(cli, textures):
    command = "evaluate {0} --classifier nearest --splits 3 --repeats 1 --json --recipe lbp"
    rows = cli(f"{command} --recipe clbp --snr 20 --snr 0", textures).json["results"]
    assert {(row["recipe"], row["compared_with"]) for row in rows} == {
        ("lbp", None),
        ("clbp", "recipe = lbp"),
    }
    assert all((row["p_value"] is None) == (row["recipe"] == "lbp") for row in rows)
    assert not any("p_value" in row for row in cli(f"{command} --snr 20 --snr 0", textures).json["results"])


def test_settings_have_columns(cli, textures):
    options = (
        "--tile 24 --snr 5 --repeats 1 --noise-on test --augment-snr 10 --augment-snr 0 --seed 3 --folds 2"
    )
    [row] = cli(f"evaluate {{0}} --recipe lbp --classifier nearest --json {options}", textures).json[
        "results"
    ]
    expected = {
        **{"tile": 24, "stride": 24, "page": None, "channels": None, "masks": False, "grey": False},
        **{"noise_on": "test", "augment_snr": "10,0", "blur_sigma": None, "repeats": 1},
        **{"folds": 2, "near_duplicates": "group", "seed": 3, "test_samples": 144, "test_units": 36},
    }
    assert {name: row[name] for name in expected} == expected
    assert row["group_accuracy"] is not None


def test_a_predefined_split_counts_only_its_test_images(cli):
    write_textures(Path("data/train"), per_class=9)
    for label, count in ("class0", 4), ("class1", 1), ("class2", 1):
        Path("data/test", label).mkdir(parents=True)
        for file in sorted(Path("data/train", label).iterdir())[:count]:
            shutil.move(file, Path("data/test", label))
    [row] = cli("evaluate data --recipe lbp --classifier nearest --json --out out").json["results"]
    assert (row["test_samples"], row["chance"], row["group_accuracy"]) == (6, 4 / 6, None)
    classes = pd.read_csv("out/class-metrics.csv")
    assert classes[["count", "test_samples"]].values.tolist() == [[9, 4], [9, 1], [9, 1]]


def test_a_saved_model_gets_a_report_without_training_samples(cli, textures):
    cli("train {0} --recipe lbp --classifier nearest --augment none --model model.npz", textures)
    [row] = cli("evaluate {0} --model model.npz --json --out out", textures).json["results"]
    assert (row["train_per_class"], row["test_samples"]) == (None, 36)
    assert pd.read_csv("out/splits.csv")[["train_samples", "test_samples"]].values.tolist() == [[0, 36]]


def test_xarray_results_have_p_values_settings_and_class_counts(tmp_path):
    labels = np.repeat([0, 1], 4)
    images = [generate_texture(label, seed, 24) for seed, label in enumerate(labels)]
    results = retinatex.evaluate(
        images,
        ["lbp", "clbp"],
        "nearest",
        labels=labels,
        folds=2,
        snr_db=[None, 5],
        repeats=2,
        store=tmp_path,
    )
    assert results.p_value.notnull().values.tolist() == [[False, False], [True, True]]
    assert results.repeats.values.tolist() == [[1, 2], [1, 2]]
    assert (results.class_test_samples == 4).all()
    assert (results.chance == 0.5).all()


@pytest.mark.parametrize("is_outex_suite", [False, True])
def test_published_splits_get_a_mean_unless_they_are_outex_problems(
    cli, textures, monkeypatch, is_outex_suite
):
    def load_with_splits(*arguments, **keywords):
        roles = {str(fold): np.where(np.arange(36) % 3 == fold, TRAIN, TEST) for fold in range(3)}
        samples = load_samples(*arguments, **keywords)
        return replace(samples, predefined_splits=roles, is_outex_suite=is_outex_suite)

    monkeypatch.setattr("retinatex.experiments.preparation.load_samples", load_with_splits)
    options = "--recipe lbp --recipe bf-lbp --classifier nearest --snr -5 --repeats 1 --json"
    rows = cli(f"evaluate {{0}} {options}", textures).json["results"]
    assert [row["problem"] for row in rows] == [*"012012", *([] if is_outex_suite else ["mean", "mean"])]
    if not is_outex_suite:
        accuracies = [row["accuracy"] for row in rows[3:6]]
        assert rows[-1]["accuracy"] == pytest.approx(np.mean(accuracies))
        assert rows[-1]["std"] == pytest.approx(np.std(accuracies, ddof=1))
        assert (rows[-1]["runs"], rows[-1]["test_samples"]) == (3, 36)
        assert 0 < rows[-1]["p_value"] <= 1
