"""Reports, exports and maps replace only earlier outputs of their own kind, locally and on S3."""

import hashlib
import io
import json
import uuid
from pathlib import Path, PureWindowsPath

import boto3
import fsspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from PIL import Image

from retinatex.classifiers import Predictions
from retinatex.exceptions import InputError
from retinatex.execution import create_executor
from retinatex.extraction.export import check_export_path
from retinatex.io.output import atomic_write
from retinatex.report import writer
from retinatex.report.map_names import assign_map_stems
from retinatex.report.output_checks import check_report_directory
from retinatex.report.tile_maps import TileMapWriter
from tests.execution.s3 import start_s3_server
from tests.report.synthetic_results import create_result, create_run_result, load_hashed_samples

USER_CONTENT = b"path,label\na.png,linen\n"
# The first lines of the files that the manifest of release 0.1.0 omits.
RELEASED_TABLES = {
    "results.csv": b"recipe,classifier,snr_db,train_per_class,dataset,problem,runs,accuracy,std,"
    b"balanced_accuracy,interval_low,interval_high,split_unit,test_units,left_out,published,skipped\n",
    "predictions.csv": b"dataset,recipe,path,label,predicted,tested,correct\n",
    "results.tex": b"% Needs \\usepackage{booktabs,longtable}.\n",
}


@pytest.fixture(scope="module")
def s3_server():
    with start_s3_server() as server:
        yield server


@pytest.fixture
def s3_client(s3_server, monkeypatch):
    """A client of the mock server, which is also the endpoint of every new S3 filesystem."""
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    filesystem_class = fsspec.get_filesystem_class("s3")
    filesystem_class.clear_instance_cache()
    yield boto3.Session().client("s3", endpoint_url=s3_server.endpoint)
    filesystem_class.clear_instance_cache()


@pytest.fixture
def bucket(s3_client):
    name = uuid.uuid4().hex
    s3_client.create_bucket(Bucket=name)
    return name


@pytest.fixture(params=["local", "s3"])
def out(request, tmp_path):
    return f"{tmp_path}/out" if request.param == "local" else f"s3://{request.getfixturevalue('bucket')}/out"


@pytest.fixture
def executor():
    with create_executor(workers=1) as executor:
        yield executor


def write_bytes(location, content):
    with fsspec.open(location, "wb") as file:
        file.write(content)


def read_bytes(location):
    with fsspec.open(location) as file:
        return file.read()


def encode_arrays(*names):
    buffer = io.BytesIO()
    np.savez(buffer, **dict.fromkeys(names, 0))
    return buffer.getvalue()


@pytest.mark.parametrize(
    "name",
    [
        *RELEASED_TABLES,
        *(
            "report.html",
            "splits.csv",
            "class-metrics.csv",
            "duplicates.csv",
            "mislabelled.csv",
            "skipped.csv",
        ),
        *("confusion.svg", "filter-maps.pdf", "accuracy.svg", "accuracy-by-snr-db.pdf", "gain-by-a-b.svg"),
    ],
)
def test_a_users_file_with_the_name_of_a_report_file_is_refused(out, name):
    write_bytes(f"{out}/{name}", USER_CONTENT)
    with pytest.raises(InputError, match=f"`out` cannot write .*{name}: the file exists"):
        check_report_directory(out)


def test_an_earlier_report_beside_unrelated_files_is_replaced_until_it_is_edited(out, executor):
    for name in "notes.txt", "accuracy-notes.pdf", "old/results.csv":
        write_bytes(f"{out}/{name}", USER_CONTENT)
    for accuracy in 0.25, 0.75:
        check_report_directory(out)
        writer.write_report(create_run_result([create_result({}, accuracy)]), out, executor)
    content = read_bytes(f"{out}/results.csv")
    assert b"0.75" in content

    write_bytes(f"{out}/results.csv", content + b"my own row\n")
    with pytest.raises(InputError, match=r"results\.csv"):
        check_report_directory(out)
    with pytest.raises(InputError, match=r"results\.csv"):
        writer.write_report(create_run_result([create_result({})]), out, executor)
    assert read_bytes(f"{out}/results.csv").endswith(b"my own row\n")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("evaluate {0} --recipe lbp --out mine", "results.csv"),
        ("train {0} --recipe lbp --model model.npz --out mine", "confusion.pdf"),
        ("demo --out mine", "report.html"),
        ("extract {0} --recipe lbp --export mine/labels.csv", "labels.csv"),
    ],
)
def test_a_command_stops_before_it_computes_anything(cli, textures, command, name):
    write_bytes(f"mine/{name}", USER_CONTENT)
    assert f"mine/{name}: the file exists" in cli(f"{command} --store store", textures, status=2).err
    assert [path.name for path in Path().rglob("*")] == ["mine", name]
    assert read_bytes(f"mine/{name}") == USER_CONTENT


def test_a_report_of_release_0_1_0_is_replaced(out, executor):
    manifest = {"report.html": hashlib.sha256(b"<html>").hexdigest()}
    files = RELEASED_TABLES | {
        "report.html": b"<html>",
        ".retinatex-report.json": json.dumps(manifest).encode(),
    }
    for name, content in files.items():
        write_bytes(f"{out}/{name}", content)
    check_report_directory(out)
    writer.write_report(create_run_result([create_result({}, 0.125)]), out, executor)
    assert b"12.50" in read_bytes(f"{out}/report.html")


def test_an_interrupted_report_is_recognised_by_the_next_run(tmp_path, executor, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    writer.write_report(create_run_result([create_result({}, 0.25)]), str(tmp_path), executor)
    monkeypatch.setattr("retinatex.report.html_page.render_page_files", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        writer.write_report(create_run_result([create_result({}, 0.75)]), str(tmp_path), executor)
    assert "0.75" in (tmp_path / "results.csv").read_text()
    check_report_directory(tmp_path)


def test_a_single_trial_with_several_results_gives_its_figure_another_name(tmp_path, executor):
    (tmp_path / "accuracy.svg").write_bytes(USER_CONTENT)
    check_report_directory(tmp_path, trial_count=1)
    results = [create_result({"problem": problem}) for problem in "ab"]
    writer.write_report(create_run_result(results), str(tmp_path), executor)
    assert (tmp_path / "accuracy.svg").read_bytes() == USER_CONTENT
    assert (tmp_path / "accuracy-1.svg").exists()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", USER_CONTENT),
        ("a.csv", b"path,label,group,y,x\na.png,linen,,0,0\n"),
        ("a.csv", b"path,label,group,y,x,lbp:0,notes\n"),
        ("a.csv", bytes(range(256))),
        ("a.npz", USER_CONTENT),
        ("a.npz", encode_arrays("features", "label")),
    ],
    ids=["manifest", "tile manifest", "annotated export", "binary", "text", "other arrays"],
)
def test_an_export_refuses_other_content(out, name, content):
    write_bytes(f"{out}/{name}", content)
    with pytest.raises(InputError, match=r"`export` cannot write .*the file exists"):
        check_export_path(f"{out}/{name}")


@pytest.mark.parametrize(("name", "recipe"), [("a.csv", "lbp"), ("wide.csv", "retina"), ("a.npz", "lbp")])
def test_an_export_accepts_an_earlier_export(cli, textures, name, recipe):
    cli(f"extract {{0}} --recipe {recipe} --export {name}", textures / "class0/000.png")
    check_export_path(name)


@pytest.mark.parametrize("name", ["b.labels.npz", "b.map.png"])
def test_maps_refuse_a_users_file_before_any_is_written(out, executor, name):
    figure = io.BytesIO()
    Figure((1, 1)).savefig(figure, format="png")
    write_bytes(f"{out}/{name}", figure.getvalue() if name.endswith("png") else encode_arrays("labels"))
    with pytest.raises(InputError, match=f"`out` cannot write .*{name}: the file exists"):
        TileMapWriter(out, ["x"], executor, ["a.png", "b.png"])
    TileMapWriter(out, ["x"], executor, ["a.png"])


def test_maps_replace_those_of_release_0_1_0_and_name_their_source(out, executor, textures):
    figure = io.BytesIO()
    Figure((1, 1)).savefig(figure, format="png")
    write_bytes(f"{out}/scan.map.png", figure.getvalue())
    write_bytes(f"{out}/scan.labels.npz", encode_arrays("labels", "classes", "tile", "stride"))
    source = PureWindowsPath(r"C:\slides\木\scan.tif")
    tiles = load_hashed_samples(textures, tile=24).take(slice(4))
    TileMapWriter(out, ["x"], executor, [source]).write_map(
        source, tiles, Predictions(np.zeros(4, int), np.ones(4))
    )

    with np.load(io.BytesIO(read_bytes(f"{out}/scan.labels.npz"))) as arrays:
        assert arrays["source"] == str(source)
    with Image.open(io.BytesIO(read_bytes(f"{out}/scan.map.png"))) as image:
        assert image.info["Source"] == str(source)
    TileMapWriter(out, ["x"], executor, [source])


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["scan.tif", "scan.tif"], ["scan"]),
        (["s3://bucket/a.b.zarr/"], ["a.b"]),
        (
            [r"C:\p\a\scan.png", r"C:\p\b\Scan.png", r"\\host\share\scan-1.png"],
            ["a_scan", "b_Scan", "scan-1"],
        ),
        (["a/x/scan.png", "b/x/scan.png", "x_scan.png"], ["a_x_scan", "b_x_scan", "x_scan"]),
    ],
)
def test_map_stems_add_only_what_distinguishes_the_images(paths, expected):
    assert list(assign_map_stems(paths).values()) == expected


@given(
    st.lists(st.lists(st.sampled_from(["a", "A", "_", "/", "\\", ".", "é" * 100]), max_size=6).map("".join))
)
def test_map_stems_are_distinct_short_and_independent_of_order(paths):
    stems = assign_map_stems(paths)
    assert len({stem.casefold() for stem in stems.values()}) == len(set(paths))
    assert all(0 < len(stem.encode()) <= 200 and not set(stem) & set("/\\") for stem in stems.values())
    assert assign_map_stems(reversed(paths)) == stems


@pytest.mark.parametrize("byte_count", [0, 10, 6 * 2**20])
def test_a_failed_upload_is_aborted_and_keeps_the_old_object(s3_client, bucket, byte_count):
    location = f"s3://{bucket}/a.bin"
    write_bytes(location, USER_CONTENT)
    with pytest.raises(KeyboardInterrupt), atomic_write(location) as file:
        file.blocksize = 5 * 2**20  # the smallest part, so that the longest write uploads one
        file.write(bytes(byte_count))
        raise KeyboardInterrupt
    assert "Uploads" not in s3_client.list_multipart_uploads(Bucket=bucket)
    assert read_bytes(location) == USER_CONTENT


def test_an_upload_whose_commit_fails_is_aborted(s3_client, bucket, monkeypatch):
    def raise_error():
        raise OSError("The commit failed.")

    with pytest.raises(OSError, match="commit failed"), atomic_write(f"s3://{bucket}/a.bin") as file:
        monkeypatch.setattr(file, "commit", raise_error)
        file.write(b"content")
    assert "Uploads" not in s3_client.list_multipart_uploads(Bucket=bucket)
