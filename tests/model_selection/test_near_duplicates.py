"""Datasets with copies and shared specimens get honest scores under the default options."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.generated import generate_texture
from tests.model_selection.edited_images import EDITS, quantize_image, save_image

FAST_OPTIONS = "--recipe lbp --classifier nearest --json"


def write_edited_copies(originals, class_count, is_predefined):
    """Write five edits of each original, with random names and one random label for all five.

    In a predefined split, a third of the originals are tested, and a third have copies on both sides.
    """
    rng = np.random.default_rng(0)
    labels = rng.permutation(len(originals)) % class_count
    for index, (pixels, label) in enumerate(zip(originals, labels, strict=True)):
        for edit_index, edit in enumerate(EDITS.values()):
            side = ["train", "test", "train" if edit_index < 3 else "test"][index % 3]
            directory = Path("data", side if is_predefined else "", f"class{label}")
            save_image(directory / f"{rng.integers(1 << 60):x}.png", edit(pixels))


def assert_scores_chance(row, chance, original_count):
    """The copies of an original are not independent, so the standard error is that of the originals."""
    assert abs(row["accuracy"] - chance) < 3 * np.sqrt(chance * (1 - chance) / original_count)


def test_edited_copies_with_random_labels_score_at_chance(cli):
    write_edited_copies([generate_texture(1, seed, 40) for seed in range(60)], 4, is_predefined=False)
    [row] = cli("evaluate data --splits 10 --json").json["results"]
    assert_scores_chance(row, 0.25, 60)
    assert (row["split_unit"], row["test_units"]) == ("distinct image", 60)
    [row] = cli("train data --augment none --model model.npz --json").json["results"]
    assert row["test_units"] == 60
    [row] = cli("evaluate data --splits 10 --near-duplicates ignore --json").json["results"]
    assert row["accuracy"] > 0.5


def test_a_predefined_split_leaves_out_edited_copies_of_training_images(cli):
    write_edited_copies([generate_texture(1, seed, 40) for seed in range(30)], 2, is_predefined=True)
    [row] = cli(f"evaluate data {FAST_OPTIONS}").json["results"]
    assert (row["left_out"], row["test_units"]) == (10 * 2, 10)


def test_exposures_of_a_specimen_score_as_if_grouped_by_specimen(cli):
    rng = np.random.default_rng(0)
    for specimen in range(30):
        pixels = generate_texture(1, specimen, 48)
        for exposure, gain in enumerate([0.6, 1, 1.4]):
            path = Path(f"data/class{specimen % 2}/{specimen}-{exposure}.png")
            save_image(path, quantize_image(gain * pixels + rng.normal(0, 2, pixels.shape)))
    command = "evaluate data --recipe clbp --classifier nearest --folds 30 --json"
    [row] = cli(command).json["results"]
    [expected] = cli(f"{command} --near-duplicates ignore --group-from '(\\d+)-'").json["results"]
    assert (row["accuracy"], row["test_units"]) == (expected["accuracy"], 30)


def test_a_predefined_split_scores_no_patient_who_is_also_trained_on(cli):
    for side, patients in ("train", range(6)), ("test", range(4, 8)):
        for patient in patients:
            for index in range(2):
                pixels = generate_texture(patient % 2, 100 * len(side) + 10 * patient + index, 32)
                save_image(Path(f"data/{side}/class{patient % 2}/patient{patient}_{index}.png"), pixels)
    [row] = cli(f"evaluate data {FAST_OPTIONS} --group-from '(patient\\d)'").json["results"]
    assert (row["split_unit"], row["test_units"], row["left_out"]) == ("group", 2, 4)


def test_roboflow_crops_are_grouped_by_name_and_tiles_follow_their_images(cli):
    for seed in range(8):
        pixels = generate_texture(seed % 2, seed, 64)
        for offset in 0, 32:
            path = Path(f"data/class{seed % 2}/{seed}_png.rf.{offset:032x}.png")
            save_image(path, pixels[offset : offset + 32])
        save_image(path.with_name(f"turned{seed}.png"), EDITS["flip"](pixels[:32]))
    for options in "", "--tile 16":
        [row] = cli(f"evaluate data {FAST_OPTIONS} --folds 2 {options}").json["results"]
        assert row["test_units"] == 8


@pytest.mark.parametrize("is_predefined", [False, True])
def test_edited_copies_of_kth_tips_score_at_chance(cli, benchmark_data, is_predefined):
    with zipfile.ZipFile(benchmark_data("KTH_TIPS.zip")) as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".png"))[::4][:200]
        originals = [np.asarray(Image.open(archive.open(name)).convert("L")) for name in names]
    write_edited_copies(originals, 4, is_predefined)
    [row] = cli("evaluate data --recipe clbp --classifier nearest --json").json["results"]
    assert_scores_chance(row, 0.25, 67 if is_predefined else 200)
