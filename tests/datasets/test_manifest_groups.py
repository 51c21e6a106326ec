import pytest

from retinatex.exceptions import InputError
from tests.datasets.layout_files import get_split_paths, load_labeled, load_manifest, write_files
from tests.datasets.tables import load_table

LABELS = ["ash"] * 4 + ["oak"] * 4
PATIENTS = list("aabbccdd")


def create_manifest(columns, path_template="{index}.png"):
    paths = [path_template.format(index=index, label=label) for index, label in enumerate(LABELS)]
    rows = [["path", "label", *columns], *zip(paths, LABELS, *columns.values(), strict=True)]
    return "\n".join(map(",".join, rows))


@pytest.mark.parametrize(
    "column", ["patient_id", "Patient ID", "PatientID", "subject", "specimen_no", "case_id"]
)
def test_a_subject_column_defines_the_groups(tmp_path, column):
    samples = load_manifest(tmp_path, create_manifest({column: PATIENTS}))
    assert samples.group.tolist() == samples.extra_columns[column].tolist() == PATIENTS


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"lesion_id": "12334566", "patient_id": PATIENTS}, PATIENTS),
        ({"patient_id": "wxwxyzyz", "group": PATIENTS}, PATIENTS),
        ({"patient": [*"aabbcc", "NA", "NA"]}, [*"aabbcc", "", ""]),
        ({"patient_age": PATIENTS}, [""] * 8),
        ({"lesion": "01010101"}, [""] * 8),
        ({"specimen": "xxxxyyyy"}, [""] * 8),
    ],
)
def test_choice_among_columns(tmp_path, columns, expected):
    assert load_manifest(tmp_path, create_manifest(columns)).group.tolist() == expected


def test_crossed_subject_columns_are_an_error_only_where_labels_are_required(tmp_path):
    with pytest.raises(InputError, match="donor, slide_id could each be the groups"):
        load_manifest(tmp_path, create_manifest({"donor": PATIENTS, "slide_id": "xyxyxyzz"}))
    assert "could each be" in load_table(tmp_path / "list.csv", require_labels=False).warnings[0]


@pytest.mark.parametrize("has_subsets", [False, True])
def test_a_table_beside_class_directories_defines_the_groups(tmp_path, has_subsets):
    prefixes = ["train/", "test/"] * 4 if has_subsets else [""] * 8
    files = {f"{prefixes[index]}{label}/{index}.png": b"" for index, label in enumerate(LABELS)}
    write_files(tmp_path, files | {"metadata.csv": create_manifest({"patient_id": PATIENTS}).encode()})
    samples = load_labeled(tmp_path)
    assert dict(zip(samples.path, samples.group, strict=True)) == dict(zip(files, PATIENTS, strict=True))
    assert (bool(samples.predefined_splits), samples.warnings) == (has_subsets, ())


def test_a_column_of_subset_names_is_a_split_under_any_header(tmp_path):
    samples = load_manifest(tmp_path, create_manifest({"mode": ["Train"] * 7 + ["Test"]}))
    assert get_split_paths(samples)[None][1] == ["7.png"]


def test_lists_split_the_images_of_a_manifest(tmp_path):
    tables = {
        "labels.csv": create_manifest({}).encode(),
        "train.txt": b"0\n1\n2\n4\n5\n6",
        "test.txt": b"3\n7",
    }
    write_files(tmp_path, {f"{index}.png": b"" for index in range(8)} | tables)
    assert get_split_paths(load_labeled(tmp_path))[None][1] == ["3.png", "7.png"]


def test_groups_and_splits_come_from_separate_tables_and_never_repeat_the_classes(tmp_path):
    tables = {
        "a.csv": {"patient": PATIENTS},
        "b.csv": {"split": ["train", "test"] * 4},
        "c.csv": {"group": "xxxxyyyy"},
    }
    write_files(tmp_path, [f"{label}/{index}.png" for index, label in enumerate(LABELS)])
    write_files(tmp_path, {name: create_manifest(columns).encode() for name, columns in tables.items()})
    samples = load_labeled(tmp_path)
    assert (samples.group.tolist(), list(samples.predefined_splits)) == (PATIENTS, [None])
