import csv
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data

from retinatex.classifiers import NearestNeighbor
from tests.generated import generate_texture, write_textures

FAST_OPTIONS = "--recipe lbp --classifier nearest"


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize("classifier", ["kernel", "nearest", "forest"])
def test_a_model_predicts_the_same_in_another_process_without_its_store_or_images(cli, classifier):
    write_textures(Path("data"))
    classes = cli(f"train data --model model.npz --classifier {classifier} --json").json["classes"]
    assert [entry["count"] for entry in classes] == [12, 12, 12]
    assert min(entry["recall"] for entry in classes) > 0.8

    Path("new").mkdir()
    for kind in range(3):
        Image.fromarray(generate_texture(kind, 500)).save(f"new/{kind}.png")
    stdout = cli("predict model.npz new new/1.png").out
    expected = [(f"new/{kind}.png", f"class{kind}") for kind in (0, 1, 2, 1)]
    assert [(row["path"], row["label"]) for row in parse_csv(stdout)] == expected

    shutil.rmtree("data")
    shutil.rmtree("retinatex-store")
    command = [sys.executable, "-m", "retinatex", "predict", "model.npz", "new", "new/1.png"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == stdout
    assert not Path("retinatex-store").exists()


def test_a_model_runs_its_plugin_only_if_the_file_is_passed_again(cli, textures):
    Path("plugin.py").write_text("def negate_image(image): return -image")
    Path("recipe.toml").write_text('[[branches]]\nfilters = ["plugin.py:negate_image"]\ndescriptor = "lbp"')
    cli("train {0} --model model.npz --recipe recipe.toml", textures)
    assert "--plugin" in cli("predict model.npz {0}", textures, status=2).err
    assert len(parse_csv(cli("predict model.npz {0} --plugin plugin.py", textures).out)) == 36


def test_predict_classifies_the_good_images_and_reports_the_bad_ones(cli, textures):
    cli(f"train {{0}} --model model.npz {FAST_OPTIONS}", textures)
    Path("bad.png").write_text("not an image")
    output = cli("predict model.npz bad.png {0}", textures, status=2)
    assert len(parse_csv(output.out)) == 36
    assert "bad.png" in output.err


@pytest.mark.parametrize(("options", "prediction_count"), [("--tile 0", 1), ("", 4)])
def test_predict_with_skip_bad_continues_past_missing_and_bad_files(cli, textures, options, prediction_count):
    cli(f"train {{0}} --model model.npz {FAST_OPTIONS} --tile 24", textures)
    Image.fromarray(generate_texture(1, 99)).save("~good.png")
    Path("manifest.csv").write_text("path\nabsent.png")
    Path("bad.png").touch()
    output = cli(f"predict model.npz manifest.csv bad.png ~good.png --skip-bad --json {options}")
    assert [entry["path"] for entry in output.json["skipped"]] == ["absent.png", "bad.png"]
    assert [row["path"] for row in output.json["predictions"]] == ["~good.png"] * prediction_count


def test_a_tile_model_maps_a_mosaic_of_held_out_regions(cli):
    photographs = {"brick": data.brick(), "grass": data.grass(), "gravel": data.gravel()}
    for name, photograph in photographs.items():
        Path("data", name).mkdir(parents=True)
        Image.fromarray(photograph[:320]).save(f"data/{name}/{name}.png")
    assert "region" in cli("train data --model model.npz --tile 64").err

    # Each held-out region is 192 rows high, which is three rows of tiles.
    regions = [photograph[320:] for photograph in photographs.values()]
    blank_row = np.zeros((64, 512), np.uint8)
    Image.fromarray(np.vstack([*regions, blank_row])).save("mosaic.png")
    output = cli("predict model.npz mosaic.png --tile 64 --out maps")

    class_names = list(photographs)
    is_correct = [row["label"] == class_names[int(row["y"]) // 192] for row in parse_csv(output.out)]
    assert len(is_correct) == 72
    assert np.mean(is_correct) >= 0.95
    assert "8 blank" in output.err
    expected_by_row = np.repeat([0, 1, 2, -1], [3, 3, 3, 1])
    with np.load("maps/mosaic.labels.npz") as tile_map:
        assert (tile_map["labels"] == expected_by_row[:, np.newaxis]).mean() >= 0.95
    assert Path("maps/mosaic.map.png").exists()


def test_files_that_are_listed_individually_are_batched_into_tasks(cli, textures, monkeypatch):
    cli(f"train {{0}} --model model.npz {FAST_OPTIONS}", textures)
    expected = cli("predict model.npz {0}", textures).out
    batch_sizes = []
    original_predict = NearestNeighbor.predict

    def record_and_predict(classifier, fitted_arrays, features):
        batch_sizes.append(len(features))
        return original_predict(classifier, fitted_arrays, features)

    monkeypatch.setattr(NearestNeighbor, "predict", record_and_predict)
    files = " ".join(f"'{file.as_posix()}'" for file in sorted(textures.glob("*/*.png")))
    assert cli(f"predict model.npz {files} --workers 1").out == expected
    assert min(batch_sizes) > 1


def test_predictions_are_utf_8_whatever_the_system_encoding(cli, textures):
    shutil.copytree(textures, "data")
    Path("data/class0").rename("data/麻")
    cli(f"train data --model model.npz {FAST_OPTIONS}")
    command = [sys.executable, "-m", "retinatex", "predict", "model.npz", "data/麻/000.png"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    stdout = subprocess.run(command, capture_output=True, check=True, env=environment).stdout
    assert parse_csv(stdout.decode())[0]["label"] == "麻"
