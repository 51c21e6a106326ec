import zipfile

import pytest

from retinatex.exceptions import InputError
from tests.datasets.layout_files import get_split_paths, load_labeled, load_manifest, write_files
from tests.datasets.tables import load_table

SPREADSHEET_NAMESPACE = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def write_workbook(path, rows):
    """Write the parts of an .xlsx file that a reader needs."""

    def format_cell(value):
        return (
            f'<c t="inlineStr"><is><t>{value}</t></is></c>'
            if isinstance(value, str)
            else f"<c><v>{value}</v></c>"
        )

    cells = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
    relationship = '<Relationships><Relationship Id="r1" Type="{}/{}" Target="{}"/></Relationships>'
    parts = {
        "_rels/.rels": relationship.format(RELATIONSHIPS, "officeDocument", "xl/workbook.xml"),
        "xl/_rels/workbook.xml.rels": relationship.format(
            RELATIONSHIPS, "worksheet", "worksheets/sheet1.xml"
        ),
        "xl/workbook.xml": f'<workbook xmlns="{SPREADSHEET_NAMESPACE}" xmlns:r="{RELATIONSHIPS}">'
        '<sheets><sheet name="Sheet1" sheetId="1" r:id="r1"/></sheets></workbook>',
        "xl/worksheets/sheet1.xml": f'<worksheet xmlns="{SPREADSHEET_NAMESPACE}">'
        f"<sheetData>{cells}</sheetData></worksheet>",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("directory", ["", "train_images/"])
@pytest.mark.parametrize(
    "content",
    [
        "id,label\n1.a,path\n2,wool\n",
        "path,label\n1.a,path\n2,wool\n",
        "filename,class\n1.a.png,path\n2.jpg,wool\n",
        "file_name,label\n1.a.png,path\n2.jpg,wool\n",
        "Image ID;Class Name;class_id\n1.a;path;0\n2;wool;1\n",
        ",id,Image,Category\n0,7,1.a.png,path\n1,8,2.jpg,wool\n",
        "Name,Ann\nfilename,class\n1.a.png,path\n2.jpg,wool\n",
        "filename, linen, wool\n1.a.png, 1, 0\n2.jpg, 0, 1\n",
        "id,linen,wool\n1.a,1.00e+00,0.00e+00\n2.0,0.00e+00,1.00e+00\n",
        "image,linen,wool,UNK,age\n1.a,1.0,0.0,0.0,30\n2,0.0,1.0,0.0,40\n",
    ],
)
def test_published_headers_and_ids_are_read(tmp_path, directory, content):
    paths = [f"{directory}1.a.png", f"{directory}2.jpg"]
    write_files(tmp_path, paths)
    for samples in load_manifest(tmp_path, content), load_labeled(tmp_path):
        assert samples.path.tolist() == paths
        assert samples.label.tolist() == ["linen" if "linen" in content else "path", "wool"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("label", ["é", "crêpe", "Größe", "río", "ÅÄÖ", "œ €", "10 µm", "Ÿ"])
def test_short_western_european_manifests_are_decoded(tmp_path, encoding, label):
    samples = load_manifest(tmp_path, f"path,label\r\n{label}.png,{label}\r\n".encode(encoding))
    assert (samples.path.tolist(), samples.label.tolist()) == ([f"{label}.png"], [label])


def test_a_workbook_is_read_with_its_numbers_as_text(tmp_path):
    write_files(tmp_path, ["images/007.png", "images/012.png"])
    write_workbook(
        tmp_path / "list.xlsx", [["Fabrics"], ["ID", "Class", "Split"], [7, 1, "train"], [12, "é", "test"]]
    )
    samples = load_labeled(tmp_path / "list.xlsx")
    assert samples.label.tolist() == ["1", "é"]
    assert get_split_paths(samples) == {None: (["images/007.png"], ["images/012.png"])}


def test_images_are_found_beside_the_directory_of_the_table(tmp_path):
    write_files(tmp_path, {"images/1.png": b"", "labels/list.csv": b"id,label\n1,a\n"})
    assert load_labeled(tmp_path / "labels/list.csv").path.tolist() == ["../images/1.png"]
    assert load_labeled(tmp_path).path.tolist() == ["images/1.png"]


def test_the_subset_or_label_chooses_among_files_of_one_name(tmp_path):
    write_files(tmp_path, ["train/1.png", "test/1.png", "a/2.png", "b/2.png"])
    samples = load_manifest(tmp_path, "id,label,split\n1,a,train\n1,b,test\n2,b,train\n")
    assert get_split_paths(samples) == {None: (["b/2.png", "train/1.png"], ["test/1.png"])}


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (
            "file,image,label\n1.png,2.png,a\n",
            "`path_column='file'` or `path_column='image'`",
            {"path_column": "file"},
        ),
        ("picture,label\n1.png,a\n", "`path_column`", {"path_column": "Picture"}),
        ("id,code,label\n9,1,a\n", "no image beside", {"path_column": "code"}),
        ("path,class,target\n1.png,a,0\n2.png,a,1\n", "`label_column='class'` or", {"label_column": "class"}),
        ("path,u,v,kind\n1.png,1,1,a\n", "line 2: 2 of the one-hot", {"label_column": "kind"}),
    ],
)
def test_an_option_resolves_an_ambiguous_header(tmp_path, content, message, options):
    write_files(tmp_path, ["1.png", "2.png"])
    with pytest.raises(InputError, match=message):
        load_manifest(tmp_path, content)
    for data in tmp_path, tmp_path / "list.csv":
        samples = load_labeled(data, **options)
        assert (samples.path[0], samples.label[0]) == ("1.png", "a")


@pytest.mark.parametrize("parameter", ["path_column", "label_column"])
@pytest.mark.parametrize("data", ["", "list.csv"])
def test_an_unknown_column_is_refused(tmp_path, parameter, data):
    write_files(tmp_path, {"a/1.png": b"", "b/1.png": b"", "list.csv": b"path,label\na/1.png,a\n"})
    with pytest.raises(InputError, match=f"`{parameter}='kind'`"):
        load_labeled(tmp_path / data, **{parameter: "kind"})


def test_an_invalid_one_hot_cell_is_named(tmp_path):
    with pytest.raises(InputError, match="line 3: the one-hot column b has '#N/A'"):
        load_manifest(tmp_path, "path,a,b\n1.png,1,0\n2.png,0,#N/A\n3.png,0,1\n")


def test_an_id_of_two_files_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"line 2: 1 could be x/1\.png, y/1\.png"):
        load_manifest(write_files(tmp_path, ["x/1.png", "y/1.png"]), "id,label\n1,a\n")


@pytest.mark.parametrize(
    ("header", "rows", "tested_rows"),
    [
        ("split", ["train", "Test"], {None: 2}),
        ("split", ["train", "\uff54\uff45\uff53\uff54"], {None: 2}),
        ("is_valid", ["True", "False"], {None: 1}),
        ("subset_a,subset_b", ["train,test", "test,train"], {"a": 2, "b": 1}),
        ("split1,split2", ["train,val", "val,train"], {"split1": 2, "split2": 1}),
        ("fold", ["0", "1"], {"fold_0": 1, "fold_1": 2}),
        ("split", ["0", "1"], {}),
    ],
)
def test_split_columns_give_predefined_splits(tmp_path, header, rows, tested_rows):
    samples = load_manifest(tmp_path, f"path,label,{header}\n1.png,a,{rows[0]}\n2.png,a,{rows[1]}\n")
    assert get_split_paths(samples) == {
        name: ([f"{3 - row}.png"], [f"{row}.png"]) for name, row in tested_rows.items()
    }
    assert bool(samples.warnings) == (not tested_rows)


@pytest.mark.parametrize("name", ["{}.csv", "{}/_classes.csv"])
def test_one_manifest_per_subset_gives_a_predefined_split(tmp_path, name):
    for subset in "train", "test":
        files = {f"{subset}/1.png": b"", name.format(subset): b"filename, a, b\n1.png, 0, 1\n"}
        write_files(tmp_path, files | {"sample_submission.csv": b"id,label\n1,0\n"})
    samples = load_labeled(tmp_path)
    assert (get_split_paths(samples), set(samples.label)) == (
        {None: (["train/1.png"], ["test/1.png"])},
        {"b"},
    )


def test_a_mask_column_applies_and_label_images_stay_a_column(tmp_path):
    samples = load_manifest(tmp_path, "path,label,Mask,label_image\n2.png,a,m\\2.png,./y/2.png\n1.png,b,,\n")
    assert (samples.mask_path.tolist(), samples.applies_masks) == (["", "m/2.png"], True)
    assert samples.extra_columns["label_image"].tolist() == ["", "y/2.png"]
    assert "described whole: 1.png" in samples.warnings[0]


def test_a_one_hot_column_called_mask_is_a_class(tmp_path):
    samples = load_manifest(tmp_path, "filename,mask,no_mask\n1.png,1,0\n2.png,0,1\n")
    assert (samples.label.tolist(), samples.applies_masks) == (["mask", "no_mask"], False)


@pytest.mark.parametrize("header", ["filename,class,split", "filename,lot,split"])
def test_a_table_beside_class_directories_gives_their_split(tmp_path, header):
    content = f"{header}\n1.png,0,train\n2.png,0,test\n3.png,1,train\n"
    write_files(write_files(tmp_path, ["a/1.png", "a/2.png", "b/3.png"]), {"meta.csv": content.encode()})
    samples = load_labeled(tmp_path)
    assert get_split_paths(samples) == {None: (["a/1.png", "b/3.png"], ["a/2.png"])}
    assert (samples.label.tolist(), samples.warnings) == (["a", "a", "b"], ())


def test_batches_of_images_and_a_table_of_classes_do_not_hide_the_manifest(tmp_path):
    write_files(tmp_path, ["images_part_1/x.png", "images_part_2/y.png"])
    write_files(tmp_path, {"meta.csv": b"image_id,dx\nx,a\ny,b\n", "classes.csv": b"id,label\n0,a\n1,b\n"})
    assert load_labeled(tmp_path).label.tolist() == ["a", "b"]


def test_a_table_of_boxes_does_not_stop_a_command_that_needs_no_labels(tmp_path):
    write_files(tmp_path, {"1.png": b"", "2.png": b"", "boxes.csv": b"filename,class\n1.png,a\n1.png,b\n"})
    samples = load_table(tmp_path)
    assert (len(samples), "both a and b" in samples.warnings[0]) == (2, True)
