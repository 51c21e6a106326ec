"""A model applies its own settings, and reports how far each image is from its training set."""

import csv
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import retinatex
from tests.generated import generate_texture, write_textures

QUICK = "--recipe clbp --augment none"


def parse_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def generate_grating(size=48):
    return np.tile((128 + 100 * np.sin(np.arange(size) * 1.3)).astype(np.uint8), (size, 1))


@pytest.fixture(scope="module")
def model(textures, tmp_path_factory):
    return retinatex.train(textures, "clbp", augment="none", store=tmp_path_factory.mktemp("store"))


@pytest.mark.parametrize("classifier", ["kernel", "nearest", "forest"])
def test_a_texture_of_no_class_is_unknown_and_has_low_confidence(cli, textures, classifier):
    cli(f"train {{0}} --model m.npz {QUICK} --classifier {classifier}", textures)
    Image.fromarray(generate_texture(1, 500)).save("known.png")
    Image.fromarray(generate_grating()).save("other.png")
    known, other = parse_rows(cli("predict m.npz known.png other.png --probabilities").out)
    assert list(known) == [
        "path",
        "label",
        "confidence",
        "unknown",
        "novelty",
        "p_class0",
        "p_class1",
        "p_class2",
    ]
    assert (known["label"], known["unknown"], other["unknown"]) == ("class1", "false", "true")
    assert float(known["novelty"]) < 1 < float(other["novelty"])
    assert float(other["confidence"]) < 0.5 < float(known["confidence"])
    assert sum(float(known[f"p_class{kind}"]) for kind in range(3)) == pytest.approx(1, abs=1e-5)


def test_one_image_in_any_form_gives_the_row_that_predict_gives(model, textures):
    path = textures / "class2/003.png"
    expected = retinatex.predict(model, path, probabilities=True)
    with Image.open(path) as image:
        for form in path, str(path), image, np.asarray(image), image.convert("RGB"), [image], [path]:
            result = pickle.loads(pickle.dumps(model.predict(form)))
            labels, confidence = result
            assert (labels.tolist(), result.unknown.tolist()) == (["class2"], [False])
            assert_allclose([confidence, result.novelty], [expected.confidence, expected.novelty], rtol=1e-6)
            assert_allclose(result.probabilities[:, 2], expected.p_class2, rtol=1e-6)


def test_a_model_of_tiles_cuts_new_images_by_itself(cli, textures):
    cli(f"train {{0}} --model m.npz {QUICK} --tile 24", textures)
    mosaic = np.hstack([generate_texture(0, 70), generate_texture(2, 70, (48, 72))])
    Image.fromarray(mosaic).save("mosaic.png")
    rows = parse_rows(cli("predict m.npz mosaic.png").out)
    assert list(rows[0]) == ["path", "label", "confidence", "y", "x", "unknown", "novelty"]
    assert [row["label"] for row in rows] == (["class0"] * 2 + ["class2"] * 3) * 2
    assert len(parse_rows(cli("predict m.npz mosaic.png --tile 0").out)) == 1
    pooled = retinatex.load_model("m.npz").predict([mosaic, generate_texture(0, 71)])
    assert pooled.labels.tolist() == ["class2", "class0"]
    assert pooled.probabilities[0, 2] == pytest.approx(0.6, abs=0.1)


@pytest.mark.parametrize("option", ["--page 1", "--channels 1"])
def test_a_model_reads_the_page_or_band_that_it_was_trained_on(cli, option):
    for kind in 0, 2:
        Path(f"data/{kind}").mkdir(parents=True)
        for seed in range(4):
            planes = np.array([generate_texture(1, 10 * kind + seed), generate_texture(kind, seed)])
            layout = {} if "page" in option else {"planarconfig": "separate"}
            tifffile.imwrite(f"data/{kind}/{seed}.tif", planes, photometric="minisblack", **layout)
    cli(f"train data --model m.npz {QUICK} {option}")
    assert [row["label"] for row in parse_rows(cli("predict m.npz data").out)] == list("00002222")
    assert retinatex.load_model("m.npz").predict("data/2/0.tif").labels.tolist() == ["2"]
    assert cli("evaluate data --model m.npz --json").json["results"][0]["accuracy"] == 1


def test_a_model_of_one_class_locates_the_tile_that_differs(cli):
    Path("good").mkdir()
    for seed in range(8):
        Image.fromarray(generate_texture(0, seed, 96)).save(f"good/{seed}.png")
    assert "novelty alone" in cli("train good --model m.npz --tile 32").err
    defective = generate_texture(0, 99, 96)
    defective[32:64, 64:] = generate_texture(2, 0, 32)
    rows = retinatex.predict("m.npz", [defective])
    worst = rows.isel(sample=rows.novelty.values.argmax())
    assert (str(worst.label.values), int(worst.y), int(worst.x), bool(worst.unknown)) == (
        "good",
        32,
        64,
        True,
    )
    assert retinatex.load_model("m.npz").predict(defective).unknown.tolist() == [True]


def test_scoring_a_saved_model_counts_its_predictions(cli, model):
    kinds = np.repeat([0, 1, 2], 15)
    images = [generate_texture(kind, 200 + index, 8) for index, kind in enumerate(kinds)]
    labels = np.array([f"class{kind}" for kind in kinds])
    results = retinatex.evaluate(images, labels=labels, model=model)
    assert 0.4 < float(results.accuracy) == np.mean(model.predict(images).labels == labels) < 1
    assert_array_equal(results.confusion.sum("predicted"), [15, 15, 15])


def test_classes_that_a_saved_model_lacks_count_as_errors(cli, model):
    model.save("m.npz")
    write_textures(Path("data"), class_count=4, per_class=3)
    run = cli("evaluate data --model m.npz --out report --json")
    assert (run.json["results"][0]["accuracy"], "lacks these classes" in run.err) == (0.75, True)
    assert Path("report/report.html").exists()
    assert "--folds concerns training" in cli("evaluate data --model m.npz --folds 3", status=2).err


def test_a_model_replaces_only_an_earlier_model(cli, model, textures):
    Path("labels.csv").write_text("path,label\n")
    assert "--model" in cli(f"train {{0}} --model labels.csv {QUICK}", textures, status=2).err
    with pytest.raises(retinatex.InputError, match=r"labels\.csv"):
        model.save("labels.csv")
    assert Path("labels.csv").read_text() == "path,label\n"
    assert not Path("retinatex-store").exists()
    model.save("m.npz")
    cli("train {0} --model m.npz --recipe lbp --augment none", textures)
    assert retinatex.load_model("m.npz").recipe.name == "lbp"


def test_a_model_trained_inside_masks_applies_the_masks_of_new_images(cli):
    """Outside its mask, each image shows the texture of the other class."""
    is_valid = np.zeros((64, 64), bool)
    is_valid[8:36, 8:36] = True
    for kind in 0, 2:
        Path(f"data/{kind}").mkdir(parents=True)
        for seed in range(4):
            image = np.where(
                is_valid, generate_texture(kind, seed, 64), generate_texture(2 - kind, 9 + seed, 64)
            )
            Image.fromarray(image).save(f"data/{kind}/{seed}.png")
            Image.fromarray(is_valid).save(f"data/{kind}/{seed}_mask.png")
    cli(f"train data --model m.npz {QUICK} --masks")
    assert [row["label"] for row in parse_rows(cli("predict m.npz data").out)] == list("00002222")
    assert cli("evaluate data --model m.npz --json").json["results"][0]["accuracy"] == 1
    with pytest.warns(retinatex.RetinatexWarning, match="no mask file"):
        retinatex.predict("m.npz", Path("data/0/0.png").rename("alone.png"))
