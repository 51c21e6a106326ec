import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import retinatex
from tests.generated import generate_texture


def test_a_model_gives_the_same_predictions_for_arrays_and_files(textures, arrays, labels):
    retinatex.train(arrays[::2], labels=labels[::2], augment_snr=[10]).save("model.npz")
    from_arrays = retinatex.predict("model.npz", arrays)
    from_files = retinatex.predict("model.npz", textures)
    assert_array_equal(from_arrays.label, labels.astype(str))
    assert_allclose(from_arrays.confidence, from_files.confidence)

    predicted_labels, confidence = retinatex.load_model("model.npz").predict(arrays)
    assert_array_equal(predicted_labels, from_files.label)
    assert_allclose(confidence, from_files.confidence, rtol=1e-5)


def test_options_may_be_numpy_scalars_and_files_may_come_from_a_generator(textures):
    forest = {"name": "forest", "trees": np.int64(3)}
    model = retinatex.train(textures, "lbp", forest, augment_snr=np.float32(20))
    predictions = retinatex.predict(model, textures.glob("class1/00[01].png"), tile=np.int64(24))
    assert predictions.y.values.tolist() == [0, 0, 24, 24] * 2


@pytest.mark.parametrize("convert", [list, np.array, pd.Series])
def test_a_list_of_files_is_a_dataset(textures, labels, convert):
    files = convert([str(file) for file in sorted(textures.glob("*/*.png"))])
    assert_array_equal(retinatex.extract(files, "lbp"), retinatex.extract(textures, "lbp"))
    predictions = retinatex.predict(retinatex.train(files, "lbp", "nearest", labels=labels), files)
    assert_array_equal(predictions.label, labels.astype(str))
    assert list(predictions.path.values) == list(files)


def test_predict_classifies_every_image_of_a_directory_with_a_partial_manifest(textures):
    shutil.copytree(textures / "class0", "new")
    Path("new/truth.csv").write_text("path,label\n000.png,a\n")
    model = retinatex.train(textures, "lbp", "nearest")
    assert retinatex.predict(model, "new").sizes["sample"] == 12


def test_plugins_may_be_a_single_path(textures):
    Path("plugin.py").write_text("def get_corner(image): return image[0, :2]")
    recipe = {"branches": [{"descriptor": "plugin.py:get_corner"}]}
    retinatex.train(textures, recipe, "nearest").save("model.npz")
    assert retinatex.predict("model.npz", textures, plugins="plugin.py").sizes["sample"] == 36


def test_train_saves_the_model_and_cross_validates_only_for_a_report(textures):
    model = retinatex.train(textures, "lbp", "nearest", model="model.npz")
    assert isinstance(model, retinatex.Model)
    assert list(retinatex.load_model("model.npz").labels) == ["class0", "class1", "class2"]
    assert list(Path("retinatex-store").glob("scores/*")) == []

    retinatex.train(textures, "lbp", "nearest", out="results")
    assert pd.read_csv("results/results.csv").runs.tolist() == [5]
    assert Path("results/report.html").exists()


def test_a_model_has_a_short_repr(textures):
    text = repr(retinatex.train(textures, "lbp", "nearest"))
    assert len(text) < 200
    assert "lbp" in text
    assert "nearest" in text


def test_predict_writes_tile_maps(textures):
    model = retinatex.train(textures, "clbp", "nearest", tile=48)
    top_row = [generate_texture(2, 100), generate_texture(0, 100)]
    bottom_row = [np.zeros((48, 48), np.uint8), generate_texture(1, 100)]
    Image.fromarray(np.block([top_row, bottom_row])).save("scan.png")

    predictions = retinatex.predict(model, "scan.png", tile=48, out="maps")
    assert predictions.label.values.tolist() == ["class2", "class0", "class1"]
    assert predictions.attrs["blank"] == 1
    with np.load("maps/scan.labels.npz") as tile_map:
        assert tile_map["labels"].tolist() == [[2, 0], [-1, 1]]
    assert Path("maps/scan.map.png").exists()
