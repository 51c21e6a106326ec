import re

import pytest

from retinatex.datasets import TEST, TRAIN, load_samples
from retinatex.exceptions import InputError
from tests.datasets.layout_files import get_split_paths, load_labeled, write_files
from tests.datasets.tables import load_table

CLASSES = ["linen", "wool"]


def write_levels(directory, template, subjects, conditions):
    """Write an image per class, subject and condition, and return the subject of each path."""
    subject_of = {
        template.format(label=label, subject=subject, condition=condition) + "/1.png": subject
        for label in CLASSES
        for subject in (name.format(label=label[0]) for name in subjects)
        for condition in conditions
    }
    write_files(directory, list(subject_of))
    return subject_of


@pytest.mark.parametrize(
    "template",
    [
        "{label}/{condition}/{subject}",
        "{label}/{subject}/{condition}",
        "all/{label}/he/{condition}/{subject}/img",
    ],
)
@pytest.mark.parametrize(
    ("subjects", "conditions"),
    [
        (["{label}17", "{label}23", "{label}31"], ["40X", "100X"]),
        (["{label}17", "{label}23"], ["low", "mid", "high"]),
        (["patient-1", "patient-2"], ["low", "mid", "high"]),
        (["ann", "bob"], ["40X", "100X", "200X"]),
        (["sample_a", "sample_b"], ["scale_1", "scale_2"]),
        ([f"id{number}" for number in range(20)], ["low", "high"]),
    ],
)
def test_subjects_are_the_groups_above_or_below_conditions(tmp_path, template, subjects, conditions):
    subject_of = write_levels(tmp_path, template, subjects, conditions)
    samples = load_labeled(tmp_path)
    assert dict(zip(samples.path, samples.group, strict=True)) == subject_of
    assert not samples.warnings


@pytest.mark.parametrize(
    ("template", "subjects"),
    [
        ("{label}/{subject}", ["sample_a", "sample_b"]),
        ("{label}/{subject}/{label}-{subject}-{condition}", ["patient-1", "patient-2"]),
        ("{label}/{subject}/sample_{condition}", ["patient-{label}1", "patient-{label}2"]),
    ],
)
def test_the_first_level_is_the_group_if_deeper_levels_subdivide_it(tmp_path, template, subjects):
    subject_of = write_levels(tmp_path, template, subjects, ["a", "b"])
    samples = load_labeled(tmp_path)
    assert dict(zip(samples.path, samples.group, strict=True)) == subject_of


@pytest.mark.parametrize(
    "template", ["x/{label}/{condition}/{subject}", "{label}/{label}{condition}/{label}{condition}{subject}"]
)
def test_an_ambiguous_grouping_offers_a_pattern_for_each_level(tmp_path, template):
    write_levels(tmp_path, template, ["ann", "bob"], ["north", "south"])
    with pytest.raises(InputError, match="Several directory levels") as error:
        load_labeled(tmp_path)
    patterns = re.findall(r"`group_from='(.*?)'`", str(error.value))
    for pattern, index in zip(patterns, [-3, -2], strict=True):
        samples = load_labeled(tmp_path, group_from=pattern)
        assert samples.group.tolist() == [path.split("/")[index] for path in samples.path]
    assert load_table(tmp_path).warnings == (str(error.value),)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train/{}", "seg_test/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("train/train/{}", "test/test/{}"),
        ("train/train/{}", "test/{}"),
        ("train/{}", "eval/{}"),
        ("train/images/{}", "validation/images/{}"),
        ("NEU/train/photos/{}", "NEU/test/photos/{}"),
        ("ClothTrain/{}", "final_test/{}"),
        ("train2017/{}", "val2017/{}"),
        ("{}/train", "{}/test"),
        ("data/{}/Training set", "data/{}/Test set"),
        ("train/{}/40X", "test/{}/40X"),
    ],
)
def test_split_directories_give_a_predefined_split(tmp_path, train, test):
    train_paths, test_paths = ([f"{side.format(label)}/1.png" for label in CLASSES] for side in (train, test))
    samples = load_labeled(write_files(tmp_path, train_paths + test_paths))
    assert get_split_paths(samples) == {None: (train_paths, test_paths)}
    assert all(f"/{label}/" in f"/{path}" for label, path in zip(samples.label, samples.path, strict=True))
    assert set(samples.label) == set(CLASSES)
    assert not any(samples.group)


@pytest.mark.parametrize("template", ["{subset}/{label}/{patient}", "{label}/{subset}/{patient}"])
def test_patients_are_groups_on_both_sides_of_split_directories(tmp_path, template):
    paths = [
        template.format(subset=subset, label=label, patient=patient) + "/1.png"
        for label in CLASSES
        for subset, patient in [("train", "p1"), ("train", "p2"), ("test", "p2"), ("test", "p3")]
    ]
    samples = load_labeled(write_files(tmp_path, paths))
    roles = samples.predefined_splits[None]
    assert (set(samples.group[roles == TRAIN]), set(samples.group[roles == TEST])) == (
        {"p1", "p2"},
        {"p2", "p3"},
    )


@pytest.mark.parametrize(
    "classes", [["car", "test_tube", "train_track"], ["bus", "train"], ["contest", "terrain"]]
)
def test_classes_that_resemble_subsets_stay_classes(tmp_path, classes):
    samples = load_labeled(write_files(tmp_path, [f"{label}/1.png" for label in classes]))
    assert (samples.label.tolist(), samples.predefined_splits) == (classes, {})


def test_an_unlabeled_directory_beside_split_directories_is_ignored(tmp_path):
    paths = [f"seg_{side}/seg_{side}/{label}/1.png" for side in ("train", "test") for label in CLASSES]
    samples = load_labeled(write_files(tmp_path, [*paths, "seg_pred/seg_pred/1.png"]))
    assert samples.ignored_files == (("seg_pred/seg_pred/1.png", "it is outside the class directories"),)


def test_a_training_set_with_one_class_is_not_a_wrapper(tmp_path):
    samples = load_labeled(write_files(tmp_path, ["train/a/p/1.png", "test/a/q/1.png", "test/b/r/1.png"]))
    assert samples.label.tolist() == ["a", "b", "a"]


@pytest.mark.parametrize(("template", "names"), [("fold{}/{}", ["fold1", "fold2"]), ("{1}{0}", ["1", "2"])])
def test_directories_of_folds_give_several_splits(tmp_path, template, names):
    expected = {
        name: tuple(
            [f"{template.format(fold, side)}/{label}/1.png" for label in CLASSES]
            for side in ("train", "test")
        )
        for fold, name in enumerate(names, 1)
    }
    samples = load_labeled(
        write_files(tmp_path, [path for split in expected.values() for side in split for path in side])
    )
    assert (get_split_paths(samples), set(samples.label), samples.warnings) == (expected, set(CLASSES), ())


def test_classes_above_or_below_the_subsets_must_be_chosen(tmp_path):
    paths = [
        f"{kind}/{side}/{label}/1.png"
        for kind in ("colour", "grey")
        for side in ("train", "test")
        for label in CLASSES
    ]
    with pytest.raises(InputError, match="above or below") as error:
        load_labeled(write_files(tmp_path, paths))
    patterns = re.findall(r"`label_from='(.*?)'`", str(error.value))
    class_sets = [set(load_labeled(tmp_path, label_from=pattern).label) for pattern in patterns]
    assert class_sets == [{"colour", "grey"}, set(CLASSES)]


@pytest.mark.parametrize(
    "line", ["{}/{}.jpg", "{}/{}", "images/{}/{}.jpg 3", "./dtd/images/{}/{}.jpg", "{}\\{}.jpg"]
)
def test_numbered_lists_give_several_splits_that_train_on_the_validation_images(tmp_path, line):
    write_files(tmp_path, [f"images/{label}/{index}.jpg" for label in CLASSES for index in range(3)])
    for number in 1, 2, 10:
        for offset, subset in enumerate(["test", "train", "val"]):
            lines = (line.format(label, (number + offset) % 3) for label in CLASSES)
            write_files(tmp_path, {f"labels/{subset}{number}.txt": "\r\n".join(lines).encode()})
    samples = load_labeled(tmp_path)
    splits = get_split_paths(samples)
    assert list(splits) == ["1", "2", "10"]
    for name, (train_paths, test_paths) in splits.items():
        assert test_paths == [f"images/{label}/{int(name) % 3}.jpg" for label in CLASSES]
        assert sorted(train_paths + test_paths) == samples.path.tolist()
    assert (len(samples.notes), samples.warnings) == (2, ())


def test_lists_give_the_labels_of_a_flat_directory(tmp_path):
    write_files(tmp_path, [f"images/{index}.png" for index in range(4)])
    samples = load_labeled(
        write_files(tmp_path, {"train.txt": b"0.png a\n1.png b\n", "test.txt": b"2.png a\n"})
    )
    assert samples.label.tolist() == ["a", "b", "a"]
    assert get_split_paths(samples) == {None: (["images/0.png", "images/1.png"], ["images/2.png"])}


def test_an_image_in_a_training_and_a_test_list_is_refused(tmp_path):
    files = {"a/1.png": b"", "b/1.png": b"", "train.txt": b"a/1.png\nb/1.png", "test.txt": b"b/1.png"}
    with pytest.raises(InputError, match=r"b/1\.png is in both"):
        load_labeled(write_files(tmp_path, files))


def test_each_file_is_a_sample_or_has_a_reason(tmp_path):
    others = ["README.md", "a/.DS_Store", "a/Thumbs.db", "preview.png", "test_log.txt", "train_log.txt"]
    samples = load_labeled(write_files(tmp_path, ["a/1.png", "b/1.png", ".git/objects/1", *others]))
    assert [path for path, reason in samples.ignored_files if reason] == [".git/", *others]


@pytest.mark.parametrize(
    ("path", "data"), [("good", "good"), ("data/good", "data"), ("data/train/good", "data")]
)
def test_a_dataset_without_classes_may_take_its_directory_name(tmp_path, path, data):
    write_files(tmp_path, [f"{path}/1.png", f"{path}/2.png"])
    samples = load_samples(tmp_path / data, require_labels=False, drop_unlabeled=True, repack_directory=".")
    assert samples.label.tolist() == ["good", "good"]


@pytest.mark.parametrize(
    "template",
    [
        "wood{subset}/{label}",
        "{label}/{label}_{subset}",
        "{label}_{subset}",
        "{subset}-{label}",
        "{subset}/{subset}_{label}",
    ],
)
def test_subset_words_are_not_part_of_the_labels(tmp_path, template):
    train_paths, test_paths = (
        [template.format(subset=subset, label=label) + "/1.png" for label in ("Ash", "Oak")]
        for subset in ("train", "test")
    )
    samples = load_labeled(write_files(tmp_path, train_paths + test_paths))
    assert get_split_paths(samples) == {None: (train_paths, test_paths)}
    assert all(label in path for label, path in zip(samples.label, samples.path, strict=True))
    assert set(samples.label) == {"Ash", "Oak"}


def test_classes_that_contain_subset_words_by_chance_stay_classes(tmp_path):
    samples = load_labeled(write_files(tmp_path, ["strain/a/1.png", "testis/a/1.png", "valve/a/1.png"]))
    assert (samples.label.tolist(), samples.predefined_splits) == (["strain", "testis", "valve"], {})


@pytest.mark.parametrize(
    ("subjects", "labels"),
    [(["patient_1", "patient_2"], ["benign", "tumour"]), (["10253", "10254"], ["0", "1"])],
)
def test_classes_inside_subject_directories_need_label_from(tmp_path, subjects, labels):
    write_files(tmp_path, [f"{subject}/{label}/1.png" for subject in subjects for label in labels])
    with pytest.raises(InputError, match="the classes could be the directories inside them") as error:
        load_labeled(tmp_path)
    samples = load_labeled(tmp_path, label_from=str(error.value).split("label_from='")[2].split("'")[0])
    assert (sorted(set(samples.label)), sorted(set(samples.group))) == (labels, subjects)
