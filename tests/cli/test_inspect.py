from pathlib import Path

import numpy as np
from PIL import Image

import retinatex
from tests.generated import generate_texture, write_textures


def write_dataset_with_extras():
    """Write 3 × 4 training and 3 × 2 test images, a flipped copy, a mask, a text file and a bad image."""
    write_textures(Path("data/train"), per_class=4)
    for kind in range(3):
        Path(f"data/test/class{kind}").mkdir(parents=True)
        for seed in 50, 51:
            Image.fromarray(generate_texture(kind, seed)).save(f"data/test/class{kind}/{seed}.png")
    Image.fromarray(generate_texture(1, 0)[:, ::-1]).save("data/test/class1/other.jpg", quality=90)
    mask = np.zeros((48, 48), np.uint8)
    mask[8:40, 8:40] = 255
    Image.fromarray(mask).save("data/train/class0/001_mask.png")
    Path("data/notes.md").write_text("not an image")
    Path("data/train/class2/empty.png").touch()


def test_inspect_counts_what_was_written_and_computes_no_feature(cli):
    write_dataset_with_extras()
    summary = cli("inspect data --json").json
    assert summary["classes"] == {"class0": 6, "class1": 7, "class2": 7}
    assert summary["subsets"] == {"train": 13, "test": 7}
    assert (summary["samples"], summary["groups"], summary["masks"]) == (20, 0, 1)
    assert [sorted(paths) for paths in summary["near_duplicates"]] == [
        ["test/class1/other.jpg", "train/class1/000.png"]
    ]
    assert "notes.md" in [file["path"] for file in summary["ignored"]]
    assert summary["skipped"] == [{"path": "train/class2/empty.png", "reason": "the file is empty"}]
    assert cli("extract data --dry-run --json").json["cached"] == 0
    assert retinatex.inspect("data")["near_duplicates"] == summary["near_duplicates"]


def test_the_text_output_names_the_duplicates_and_the_ignored_files(cli):
    write_dataset_with_extras()
    text = cli("inspect data").out
    for expected in "20 samples", "13 train, 7 test", "other.jpg", "notes.md", "the file is empty":
        assert expected in text


def test_inspect_counts_groups_and_can_skip_the_duplicate_search(cli, textures):
    summary = cli(r"inspect {0} --group-from '(\d)\.png' --near-duplicates ignore --json", textures).json
    assert (summary["groups"], summary["near_duplicates"]) == (10, [])
    assert not Path("retinatex-store").exists()


def test_inspect_counts_validation_images_and_shortens_the_list_of_masks(cli):
    mask = np.zeros((48, 48), np.uint8)
    mask[8:40, 8:40] = 255
    for subset, count in ("train", 4), ("val", 2), ("test", 3):
        write_textures(Path("data", subset), per_class=count)
    for path in list(Path("data").rglob("*.png")):
        Image.fromarray(mask).save(path.with_stem(f"{path.stem}_mask"))
    Path("data/z.md").write_text("not an image")
    output = cli("inspect data --near-duplicates ignore").out
    assert "they are 6 of its 18 images" in output
    assert ("z.md" in output, output.count("it is the mask of"), "8 more lines" in output) == (True, 19, True)
