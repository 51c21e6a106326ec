"""Related samples stay on one side of every split, from the input files to the reported result."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import retinatex
from tests.generated import generate_texture

FAST_OPTIONS = "--recipe lbp --classifier nearest --json"


def test_copies_with_random_labels_score_at_chance(cli):
    labels = np.random.default_rng(0).permutation(60) % 2
    for seed, label in enumerate(labels):
        Path(f"data/{label}").mkdir(parents=True, exist_ok=True)
        for copy_index in range(4):
            Image.fromarray(generate_texture(0, seed, 32)).save(f"data/{label}/{seed}-{copy_index}.png")
    [row] = cli("evaluate data --splits 20 --json").json["results"]
    assert abs(row["accuracy"] - 0.5) < 0.13
    assert (row["split_unit"], row["test_units"]) == ("distinct image", 60)


def test_an_image_saved_in_two_formats_is_one_unit(cli, textures):
    shutil.copytree(textures, "data")
    for file in Path("data").glob("*/*.png"):
        with Image.open(file) as image:
            image.save(file.with_suffix(".JPG"))
    [row] = cli(f"evaluate data {FAST_OPTIONS} --folds 2").json["results"]
    assert row["test_units"] == 36


def test_the_tiles_of_an_array_and_of_its_copies_are_one_unit(tmp_path):
    images = [generate_texture(kind, seed, 64) for kind in (0, 1) for seed in (0, 1, 2, 2)]
    results = retinatex.evaluate(images, "lbp", "nearest", labels=list("aaaabbbb"), tile=16, store=tmp_path)
    assert results.attrs["images"] == 8 * 16
    assert int(results.test_units) == 6


def test_noisy_copies_of_a_test_image_are_not_trained_on(cli):
    for seed in range(60):
        directory = Path("data", "ab"[seed % 2])
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generate_texture(0, seed, 24)).save(directory / f"{seed}.png")
    [row] = cli("evaluate data --recipe clbp --classifier nearest --augment-snr 100 --json").json["results"]
    assert abs(row["accuracy"] - 0.5) < 0.15


def test_blank_tiles_are_neither_trained_on_nor_scored(tmp_path):
    images = [generate_texture(kind, seed, 32) for kind in (0, 3) for seed in range(4)]
    padded_images = [np.pad(image, [(0, 0), (0, 32)]) for image in images]
    options = {"labels": list("aaaabbbb"), "tile": 16, "folds": 2, "store": tmp_path}
    expected = retinatex.evaluate(images, "clbp", "nearest", **options)
    results = retinatex.evaluate(padded_images, "clbp", "nearest", **options)
    assert int(results.confusion.sum()) == 32
    assert float(results.accuracy) == float(expected.accuracy)
    assert "images: 32 tiles of one colour are left out." in results.attrs["notes"]
    with pytest.raises(retinatex.InputError, match="Every tile"):
        retinatex.evaluate([np.zeros_like(image) for image in images], "clbp", **options)


def test_the_notes_list_classes_and_groups_that_may_be_mistakes(cli, textures):
    files = sorted(textures.glob("*/*.png"))[:6]
    labels = ["wool", "wool", "Wool", "Wool", "silk", "silk"]
    groups = ["p", "q", "r", "s", "t", " "]
    lines = [f"{file},{label},{group}" for file, label, group in zip(files, labels, groups, strict=True)]
    Path("manifest.csv").write_text("\n".join(["path,label,group", *lines, ""]))
    stderr = cli(f"evaluate manifest.csv {FAST_OPTIONS}").err
    for expected in "3 classes: Wool, silk, wool.", "kept apart: Wool, wool.", "5: p, q, r, s, t.", "005.png":
        assert expected in stderr


def test_a_class_with_one_image_is_refused(cli, textures):
    shutil.copytree(textures, "data")
    Path("data/single").mkdir()
    Image.fromarray(generate_texture(3, 0)).save("data/single/only.png")
    assert "'single' has only one image" in cli(f"evaluate data {FAST_OPTIONS}", status=2).err
