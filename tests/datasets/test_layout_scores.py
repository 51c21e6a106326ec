"""`evaluate` scores what a layout means."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.generated import generate_texture


def write_dataset(directory, template, image_count=4):
    """Write distinct images of two classes, and return their relative paths."""
    paths = []
    for kind, label in enumerate(["linen", "wool"]):
        for index in range(image_count):
            fields = {
                "side": "test" if index == 0 else "train",
                "zoom": 40 + index % 2,
                "patient": index // 2,
            }
            path = template.format(label=label, index=index, **fields)
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(generate_texture(kind, index, 64)).save(directory / path)
            paths.append(path)
    return paths


def evaluate(cli, data, options=""):
    return json.loads(cli(f"evaluate {{}} --recipe lbp --classifier nearest --json {options}", data).out)


def test_patients_below_magnifications_are_held_out(cli, tmp_path):
    write_dataset(tmp_path / "set", "{label}/{zoom}X/{label}{patient}/{index}.png")
    [result] = evaluate(cli, tmp_path / "set", "--folds 2")["results"]
    assert (result["split_unit"], result["test_units"]) == ("group", 4)


def test_masks_are_not_tested(cli, tmp_path):
    for path in write_dataset(tmp_path / "set", "{label}/{index}.png"):
        Image.fromarray(np.tri(64, dtype=bool)).save(tmp_path / "set" / path.replace(".png", "_mask.png"))
    [result] = evaluate(cli, tmp_path / "set", "--folds 2")["results"]
    assert result["test_samples"] == 8


@pytest.mark.parametrize("template", ["seg_{side}/{label}/{index}.png", "{side}/{side}/{label}/{index}.png"])
def test_split_directories_are_scored_as_published(cli, tmp_path, template):
    write_dataset(tmp_path / "set", template)
    [result] = evaluate(cli, tmp_path / "set")["results"]
    assert (result["test_samples"], result["runs"]) == (2, 1)


def test_each_pair_of_lists_is_scored(cli, tmp_path):
    paths = write_dataset(tmp_path / "set/images", "{label}/{index}.png")
    (tmp_path / "set/labels").mkdir()
    for number in 1, 2:
        test_paths = paths[number::4]
        (tmp_path / f"set/labels/test{number}.txt").write_text("\n".join(test_paths))
        (tmp_path / f"set/labels/train{number}.txt").write_text("\n".join(sorted({*paths} - {*test_paths})))
    results = evaluate(cli, tmp_path / "set")["results"]
    assert [result["problem"] for result in results] == ["1", "2", "mean"]
    assert [result["test_samples"] for result in results[:2]] == [2, 2]
