import os
import pickle
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinatex.datasets import TEST, TRAIN, UNUSED, DatasetOptions, hash_samples
from retinatex.exceptions import InputError
from tests.datasets.layout_files import load_labeled, load_manifest, write_files
from tests.datasets.tables import load_table

OUTEX_SUITE = {
    "000/classes.txt": b"2\ncanvas 0 1\ntile 1 1\n",
    "000/train.txt": b"2\n0.ras 0\n2.ras 1\n",
    "000/test.txt": b"1\r\n1.ras\t0\r\n\r\n",
    "001/classes.txt": b"2\ncanvas 0 1\ntile 1 1\n",
    "001/train.txt": b"2\n0.ras 0\n2.ras 1\n",
    "001/test.txt": b"1\n3.ras 1\n",
    **{f"images/{number}.bmp": b"" for number in range(5)},
}
MANIFEST = "path,label,group,subset\nb/2.png,1,p,test\na/1.png,01,,train\nc é/3.png,NA,q,train\n"


def test_class_directories_are_found_below_a_prefix_and_ignored_files_are_skipped(tmp_path):
    ignored_files = [
        "Thumbs.db",
        ".DS_Store",
        "b/._1.png",
        "__MACOSX/a/1.png",
        ".git/1.png",
        "notes.txt",
        "b/png",
    ]
    store_files = {"store/zarr.json": b'{"attributes": {"retinatex_format": 1}}', "store/1.png": b""}
    write_files(
        tmp_path / "set", ["x/y/b/1.PNG", "x/y/cre\u0301pe fin/2.jpg", *(f"x/y/{n}" for n in ignored_files)]
    )
    write_files(
        write_files(tmp_path / "set", store_files),
        ["out/report.html", "out/results.csv", "out/confusion.svg"],
    )
    write_files(tmp_path / "set", ["maps/scan.map.png", "maps/scan.labels.npz"])
    samples = load_labeled(tmp_path / "set")
    assert samples.path.tolist() == ["x/y/b/1.PNG", "x/y/cre\u0301pe fin/2.jpg"]
    assert samples.label.tolist() == ["b", "crépe fin"]
    assert (samples.name, samples.predefined_splits, samples.notes, samples.warnings) == ("set", {}, (), ())


@pytest.mark.parametrize("prefix", ["", "prefix/"])
def test_images_without_a_class_are_reported(tmp_path, prefix):
    write_files(tmp_path, [f"{prefix}a/1.png", f"{prefix}b/1.png", "preview.png"])
    samples = load_labeled(tmp_path)
    assert samples.label.tolist() == ["a", "b"]
    assert "preview.png" in samples.warnings[0]
    assert len(load_table(tmp_path)) == 3


@pytest.mark.parametrize(
    ("subsets", "roles"),
    [
        (["test", "train"], [TEST, TRAIN]),
        (["Train", "VALID"], [TRAIN, TEST]),
        (["test_set", "training_set"], [TEST, TRAIN]),
        (["Test Data", "train-images"], [TEST, TRAIN]),
        (["test", "train", "val"], [TEST, TRAIN, TRAIN]),
    ],
)
def test_subset_directories_give_a_predefined_split(tmp_path, subsets, roles):
    samples = load_labeled(
        write_files(tmp_path, [f"{subset}/{label}/1.png" for subset in subsets for label in "ab"])
    )
    assert samples.label.tolist() == ["a", "b"] * len(subsets)
    assert samples.predefined_splits[None][::2].tolist() == roles
    assert len(samples.notes) == any("val" in subset.lower() for subset in subsets)
    assert not samples.warnings


def test_an_unlabeled_test_directory_is_not_a_class(tmp_path):
    samples = load_labeled(write_files(tmp_path, ["train/a/1.png", "train/b/1.png", "test/1.png"]))
    assert (samples.label.tolist(), samples.predefined_splits) == (["a", "b"], {})
    assert "test/1.png" in samples.warnings[0]


def test_several_subdirectories_of_a_class_are_groups(tmp_path):
    paths = ["a/p/1.png", "a/q/x/1.png", "b/all/p/1.png", "b/all/r/1.png", "c/only/1.png"]
    assert load_labeled(write_files(tmp_path, paths)).group.tolist() == ["p", "q", "p", "r", ""]


@pytest.mark.parametrize("label_from", [None, r"^\w"])
def test_a_class_of_one_patient_is_a_group_where_the_others_have_several(tmp_path, label_from):
    samples = load_labeled(
        write_files(tmp_path, ["a/p/1.png", "a/q/1.png", "b/r/1.png"]), label_from=label_from
    )
    assert (samples.label.tolist(), samples.group.tolist()) == (["a", "a", "b"], ["p", "q", "r"])


def test_directories_are_groups_if_labels_come_from_file_names(tmp_path):
    write_files(tmp_path, [f"{patient}/{label}_1.png" for patient in "pq" for label in "ab"])
    assert load_labeled(tmp_path, label_from=r"(\w)_").group.tolist() == ["p", "p", "q", "q"]


def test_images_beside_a_report_are_listed(tmp_path):
    write_files(tmp_path, ["a/1.png", "b/1.png", "b/report.html", "b/results.csv"])
    assert load_labeled(tmp_path).label.tolist() == ["a", "b"]


def test_a_test_set_without_a_training_set_is_reported(tmp_path):
    samples = load_manifest(tmp_path, "path,label,subset\n1.png,a,test\n2.png,a,\n")
    assert (samples.predefined_splits, "test set is not used" in samples.warnings[0]) == ({}, True)


def test_links_are_followed_and_loops_are_not(tmp_path):
    write_files(tmp_path, ["set/a/1.png", "elsewhere/2.png"])
    for link, target in {"b": "../elsewhere", "a/up": "../..", "a/me": "me", "b/back": "../set"}.items():
        (tmp_path / "set" / link).symlink_to(target)
    samples = load_labeled(tmp_path / "set")
    assert samples.path.tolist() == ["a/1.png", "b/2.png"]
    assert "a/up" in samples.warnings[0]


def test_labels_and_groups_come_from_paths(tmp_path):
    samples = load_labeled(
        write_files(tmp_path, ["01-p7.png", "1-p8.png"]), label_from=r"^(\d+)-", group_from=r"p\d"
    )
    assert (samples.label.tolist(), samples.group.tolist()) == (["01", "1"], ["p7", "p8"])
    with pytest.raises(InputError, match=r"2 of 4 files: x\.png, y\.png"):
        load_labeled(write_files(tmp_path, ["x.png", "y.png"]), label_from=r"^(\d+)-")


@pytest.mark.parametrize(
    ("files", "data", "message"),
    [
        ([], "absent", "does not exist"),
        (["a/notes.txt"], "", "holds no images"),
        (["1.png"], "", "`label_from`"),
        (["book.docx"], "book.docx", "not an image, a CSV or Excel manifest"),
        (["book.xlsx"], "book.xlsx", "not a readable workbook"),
        (["a.zip"], "a.zip", "damaged"),
        (["a.zip"], "a.zip/b", "does not exist"),
    ],
)
def test_unusable_data_names_the_cause(tmp_path, files, data, message):
    with pytest.raises(InputError, match=message):
        load_labeled(write_files(tmp_path, files) / data)


@pytest.mark.parametrize("options", [{"label_from": "("}, {"tile": 0}, {"stride": 4}, {"page": -1}])
def test_an_invalid_option_is_named_with_its_value(options):
    [(parameter, value)] = options.items()
    with pytest.raises(InputError, match=re.escape(f"`{parameter}={value!r}`")):
        DatasetOptions(**options)


def test_samples_do_not_depend_on_the_working_directory(textures, tmp_path, monkeypatch):
    monkeypatch.chdir(textures)
    samples = load_labeled(".")
    os.chdir(tmp_path)
    assert samples.name == "textures"
    assert not any(hash_samples(pickle.loads(pickle.dumps(samples))).error_message)


def test_an_outex_suite_has_the_listed_files_and_each_problem(tmp_path):
    samples = load_labeled(write_files(tmp_path / "prefix", OUTEX_SUITE).parent)
    assert samples.path.tolist() == [f"prefix/images/{number}.bmp" for number in range(4)]
    assert samples.label.tolist() == ["canvas", "canvas", "tile", "tile"]
    assert {name: roles.tolist() for name, roles in samples.predefined_splits.items()} == {
        "000": [TRAIN, TEST, TRAIN, UNUSED],
        "001": [TRAIN, UNUSED, TRAIN, TEST],
    }


@pytest.mark.parametrize(
    ("test_list", "message"),
    [
        (b"2\n1.ras 0\n", "truncated"),
        (b"1\n1.ras 7\n", "line 2: class 7"),
        (b"1\n0.ras 0\n", "train.txt too"),
    ],
)
def test_an_invalid_outex_list_is_refused(tmp_path, test_list, message):
    with pytest.raises(InputError, match=message):
        load_labeled(write_files(tmp_path, OUTEX_SUITE | {"000/test.txt": test_list}))


@pytest.mark.parametrize(
    "content",
    [
        MANIFEST,
        MANIFEST.replace(",", ";"),
        MANIFEST.replace(",", "\t"),
        MANIFEST.replace(",", ", "),
        "\ufeff" + MANIFEST.replace("\n", "\r\n"),
        MANIFEST.replace("\n", "\r"),
        MANIFEST.replace("\n", ",,\n,,,,,\n\n"),
        MANIFEST.replace("/", "\\"),
        MANIFEST.replace("path,label", "Path, LABEL ").replace("test", "Validation"),
        MANIFEST.replace("a/1.png", '"./a/1.png"').replace("b/", "{directory}/b/"),
        "Fabrics; spring, 2024\n\n" + MANIFEST,
    ],
)
def test_manifests_are_read_as_spreadsheets_save_them(tmp_path, content):
    samples = load_manifest(tmp_path, content.format(directory=tmp_path))
    assert samples.path.tolist() == ["a/1.png", "b/2.png", "c é/3.png"]
    assert (samples.label.tolist(), samples.group.tolist()) == (["01", "1", "NA"], ["", "p", "q"])
    assert samples.predefined_splits[None].tolist() == [TRAIN, TEST, TRAIN]
    assert (samples.name, samples.extra_columns) == ("list", {})


def test_labels_that_look_the_same_are_one_class(tmp_path):
    samples = load_manifest(
        tmp_path, "path,label\n1.png,crêpe fin\n2.png,cre\u0302pe\u00a0fin\n3.png,crêpe  fin\0\n"
    )
    assert set(samples.label) == {"crêpe fin"}


def test_other_columns_stay_strings_and_missing_files_get_an_error_message(tmp_path):
    write_files(tmp_path, ["outside.png", "lists/notes.txt"])
    content = f'path,label,Lot\n../outside.png,a,007\ngone.png,b,"x, ""y"""\n{tmp_path}/outside.png,a,\n'
    samples = hash_samples(load_manifest(tmp_path / "lists", content))
    assert samples.extra_columns["Lot"].tolist() == ["007", "", 'x, "y"']
    assert samples.error_message.tolist() == ["", "", "the file is missing"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("picture,label\n1.png,a\n", "column named path"),
        ("path,kind\n1.png,a\n", "no label column; name one of kind with `label_column`"),
        ("path,label,Label\n1.png,a,b\n", "two columns"),
        ("path,label\n1.png,wool, grey\n", "line 2: more cells"),
        ('path,label\n1.png,"a\n2.png,b\n', "quotes"),
        ("path,label\n1.png,a\n1.png,b\n", "line 3: 1.png is both a and b"),
        ("path,label\n1.png,\n", "no label"),
        ("path,label,subset\n1.png,a,extra\n", "train, val or test"),
        ("path,label,group\n1.png,a,p\n2.png,a,\n3.png,a,q\n4.png,a,\n", "merged cells"),
        ("path,label\n", "lists no images"),
    ],
)
def test_an_ambiguous_manifest_names_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        load_manifest(tmp_path, content)


def test_a_manifest_in_a_directory_is_used_only_if_the_subdirectories_give_no_classes(tmp_path):
    write_files(tmp_path, {"list.csv": b"path,label\na/1.png,x\n", "a/1.png": b""})
    assert load_labeled(tmp_path).label.tolist() == ["x"]
    samples = load_labeled(write_files(tmp_path, ["b/1.png"]))
    assert samples.label.tolist() == ["a", "b"]
    assert "list.csv is not used" in samples.warnings[0]


REPLACEMENTS = st.sampled_from(
    [b"", b"\0", b"\n", b"\r", b'"', b",", b";", b" ", b"/", b"-1", b"9" * 5000, b"x://"]
)
EDITS = st.lists(
    st.tuples(st.integers(0, 99), st.integers(0, 9), REPLACEMENTS | st.binary(max_size=4)), max_size=4
)


@pytest.mark.parametrize("name", ["list.csv", "000/classes.txt", "000/train.txt", "001/test.txt"])
@given(edits=EDITS)
def test_corrupted_lists_raise_only_input_errors(tmp_path_factory, name, edits):
    data = bytearray(OUTEX_SUITE.get(name) or MANIFEST.encode())
    for offset, length, replacement in edits:
        start = offset % (len(data) + 1)
        data[start : start + length] = replacement
    directory = write_files(
        tmp_path_factory.getbasetemp() / "corrupted-lists", OUTEX_SUITE | {name: bytes(data)}
    )
    try:
        samples = hash_samples(load_labeled(directory / name if name == "list.csv" else directory))
    except InputError:
        return
    assert all(samples.label)
