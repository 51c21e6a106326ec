import shutil
from pathlib import Path

import numpy as np
import pytest

import retinatex


def test_python_and_the_command_line_share_features_and_results(cli, textures):
    command = "evaluate {0} --recipe bf-clbp --classifier nearest --train-per-class 1 --json"
    [row] = cli(command, textures).json["results"]

    images = retinatex.open_images(textures)
    results = retinatex.evaluate(images, "bf-clbp", classifier="nearest", train_per_class=1)
    assert float(results.accuracy) == row["accuracy"]
    assert (results.attrs["computed"], results.attrs["fitted"]) == (0, 0)

    features = retinatex.extract(images.isel(sample=[30, 2]), "bf-clbp")
    assert features.label.values.tolist() == ["class2", "class0"]
    assert features.attrs["computed"] == 0
    assert features.to_pandas().shape == (2, 648)


def test_list_arguments_become_dimensions(arrays, labels):
    results = retinatex.evaluate(
        arrays, ["lbp", "clbp"], "nearest", labels=labels, snr_db=[None, -10], repeats=2, splits=np.int64(3)
    )
    assert results.runs.sel(recipe="lbp").to_pandas().to_dict() == {np.inf: 3, -10: 6}
    assert (results.accuracy.sel(snr_db=np.inf) > results.accuracy.sel(snr_db=-10)).all()
    assert results.confusion.dims == ("recipe", "snr_db", "label", "predicted")


def test_an_opened_directory_leaves_out_an_unlabeled_image_with_a_warning(textures):
    shutil.copytree(textures, "data")
    shutil.copy("data/class0/000.png", "data/overview.png")
    images = retinatex.open_images("data")
    with pytest.warns(retinatex.RetinatexWarning, match="overview.png"):
        results = retinatex.evaluate(images, "lbp", "nearest", splits=1)
    assert results.attrs["images"] == 36
    assert "overview.png" in results.attrs["notes"][0]


def call_evaluate(textures, **options):
    return retinatex.evaluate(textures, "lbp", "nearest", splits=2, **options)


def call_extract(textures, **options):
    return retinatex.extract(textures, "lbp", **options)


def call_run(textures, **options):
    Path("workflow.toml").write_text('data = "textures"\nrecipe = "lbp"\nclassifier = "nearest"\nsplits = 2')
    return retinatex.run("workflow.toml", textures.parent, **options)


@pytest.mark.parametrize("call_function", [call_evaluate, call_extract, call_run])
def test_a_dry_run_counts_rows_and_writes_nothing(textures, call_function):
    before = call_function(textures, dry_run=True).attrs
    assert (before["to_compute"], before["cached"]) == (36, 0)
    # The estimate is 1.5 bytes per feature, and `lbp` has 18 features.
    assert before["expected_bytes"] >= 36 * 18 * 1.5
    assert not Path("retinatex-store").exists()

    call_function(textures)
    after = call_function(textures, dry_run=True).attrs
    assert (after["to_compute"], after["cached"], after["expected_bytes"]) == (0, 36, 0)


def test_a_dry_run_gives_the_same_estimate_as_the_command_line(cli, textures):
    expected = cli("evaluate {0} --recipe clbp --snr 10 --repeats 2 --dry-run --json", textures).json
    estimate = retinatex.evaluate(textures, "clbp", snr_db=10, repeats=2, dry_run=True).attrs
    for key in "to_compute", "cached", "expected_bytes":
        assert estimate[key] == expected[key]
