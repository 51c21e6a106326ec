import pytest

from retinatex.model_selection.derived_names import group_derived_names

UNRELATED_PATHS = [f"cat/other-{letter}.png" for letter in "abcdef"]


def find_name_ids(paths, groups=None):
    """The ids of `paths`, in a dataset with other files. A file's directory is its class."""
    all_paths = paths + UNRELATED_PATHS
    labels = [path.split("/")[-2] for path in all_paths]
    all_groups = (groups or [""] * len(paths)) + [""] * len(UNRELATED_PATHS)
    name_ids = group_derived_names(all_paths, labels, all_groups).tolist()
    assert name_ids[len(paths) :] == [-1] * len(UNRELATED_PATHS)
    return name_ids[: len(paths)]


@pytest.mark.parametrize(
    "paths",
    [
        ["train/cat/tom_jpg.rf.0a1b2c3d.jpg", "test/cat/tom_jpg.rf.99ff00aa.jpg", "train/cat/tom.jpg"],
        ["cat/3_png.rf.0a1b2c3d.png", "cat/3_png.rf.99ff00aa.png"],
        ["cat/tom_jpg.rf.0a1b2c3d_jpg.rf.12345678.jpg", "cat/tom_jpg.rf.99ff00aa.jpg"],
        ["cat/7.png", "cat/7 copy.png", "cat/7 copy 2.png", "cat/7 - Copy (2).png", "cat/Copy of 7.png"],
        ["cat/tom.png", "cat/tom (1).png", "cat/tom(2).png"],
        ["cat/17.png", "cat/aug_3_17.png", "cat/17_aug1.png", "cat/17_flipped_rot90.png"],
        ["train/cat/aug_0_tom.png", "test/cat/aug_1_tom.png"],
        ["cat/tom.png", "cat/cat_original_tom.png_0f8fad5b-d9cb-469f-a165-70867728950e.png"],
    ],
)
def test_derived_names_are_grouped(paths):
    assert find_name_ids(paths) == [0] * len(paths)


@pytest.mark.parametrize(
    "paths",
    [
        ["cat/tom_jpg.rf.0a1b2c3d.jpg", "dog/tom_jpg.rf.99ff00aa.jpg"],
        ["cat/tom_1_jpg.rf.0a1b2c3d.jpg", "cat/tom_2_jpg.rf.99ff00aa.jpg"],
        ["cat/tom (1)_jpg.rf.0a1b2c3d.jpg", "cat/tom (2)_jpg.rf.99ff00aa.jpg"],
        ["cat/images_jpg.rf.0a1b2c3d.jpg", "cat/images_jpg.rf.99ff00aa.jpg"],
        [f"{side}/{label}/1_jpg.rf.0a1b2c3d.jpg" for side in ("train", "test") for label in ("cat", "dog")],
        ["cat/tom (1).png", "cat/tom (2).png"],
        ["cat/tom.png", *(f"cat/tom ({number}).png" for number in range(1, 6))],
        ["cat/download.png", "cat/download (1).png"],
        ["cat/cat.png", "cat/cat (1).png"],
        ["cat/1.png", "cat/aug_1.png"],
        ["cat/aug_0_4711.png", "cat/aug_1_4711.png"],
        ["cat/black_rot_1.png", "cat/black_rot_2.png"],
        ["dog/pet_aug_1.png", "dog/pet_aug_2.png", "dog/pet_aug_3.png", "dog/rex.png"],
        ["train/cat/1.png", "test/cat/1.png", "test/cat/2 copy.png"],
        ["cat/micros.png", "cat/microscopy.png"],
    ],
)
def test_sequence_numbers_and_coincidences_are_not_grouped(paths):
    assert find_name_ids(paths) == [-1] * len(paths)


def test_a_copy_joins_the_original_in_its_own_directory():
    assert find_name_ids(["train/cat/1.png", "test/cat/1.png", "test/cat/1 copy.png"]) == [-1, 1, 1]


def test_names_do_not_join_declared_groups():
    assert find_name_ids(["cat/a_jpg.rf.0a1b2c3d.jpg", "cat/a_jpg.rf.99ff00aa.jpg"], ["p", "q"]) == [-1, -1]
