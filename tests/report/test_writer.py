import base64
import csv
import hashlib
import io
import json
import re
import shutil

import dask.array
import fsspec
import matplotlib
import numpy as np
import pytest
from PIL import Image

from retinatex.datasets import load_samples
from retinatex.execution import create_executor
from retinatex.extraction.selection import SkippedImage
from retinatex.report.writer import write_report
from tests.generated import generate_texture
from tests.report.synthetic_results import (
    add_predictions,
    create_result,
    create_run_result,
    load_hashed_samples,
)

TABLE_NAMES = {"results.csv", "results.tex", "predictions.csv", "splits.csv", "class-metrics.csv"}


def write_results(results, output_directory, **fields):
    with create_executor(workers=1) as executor:
        write_report(create_run_result(results, **fields), str(output_directory), executor)


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_report_contains_results_predictions_and_figures(textures, tmp_path):
    images = shutil.copytree(textures, tmp_path / "images")
    (images / "class2").rename(images / "=木")
    samples = load_hashed_samples(images)
    results = [
        add_predictions(create_result({"recipe": name}, 0.75, gain=-0.5), samples, {0: 2}, untested_rows=[1])
        for name in ("a,b", "c")
    ]
    rc_params = matplotlib.rcParams.copy()
    write_results([*results, create_result({"recipe": "mean"})], tmp_path / "out")

    assert matplotlib.rcParams.copy() == rc_params
    figures = {
        f"{stem}.{suffix}" for stem in ("accuracy", "confusion", "filter-maps") for suffix in ("svg", "pdf")
    }
    names = {path.name for path in (tmp_path / "out").glob("[!.]*")}
    assert names == {"report.html", *TABLE_NAMES, *figures}
    assert [row["gain"] for row in read_csv(tmp_path / "out/results.csv")] == ["-0.5", "-0.5", ""]
    predictions = read_csv(tmp_path / "out/predictions.csv")
    assert len(predictions) == 2 * 35
    assert list(predictions[0]) == ["dataset", "recipe", "path", "label", "predicted", "tested", "correct"]
    assert list(predictions[0].values()) == ["rocks", "a,b", "'=木/000.png", "'=木", "class1", "4", "1"]
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "predicted: class1" in page
    assert "Most often misclassified" in page
    assert "protocol 7" in page


def test_tiles_are_identified_by_their_corners(textures, tmp_path):
    samples = load_hashed_samples(textures, tile=24)
    write_results([add_predictions(create_result({}, 1.0), samples, {}, recipe="lbp")], tmp_path)
    corners = [(row["y"], row["x"]) for row in read_csv(tmp_path / "predictions.csv")]
    assert corners[:4] == [("0", "0"), ("0", "24"), ("24", "0"), ("24", "24")]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert not any(heading in page for heading in ("Filter maps", "Most often misclassified", "Skipped"))


def test_second_report_removes_stale_files_but_no_user_files(tmp_path):
    skipped = {"dataset": "rocks", "path": "a.png", "reason": "It is truncated."}
    results = [create_result({"recipe": "a"}), create_result({"recipe": "b"})]
    write_results(results, tmp_path, skipped=(SkippedImage(**skipped),))
    assert read_csv(tmp_path / "skipped.csv") == [skipped]
    (tmp_path / "accuracy.svg").write_text("edited for the paper")
    (tmp_path / "confusion.svg").write_text("created by the user")
    write_results([create_result({})], tmp_path)
    optional = {path.name for path in tmp_path.iterdir()} - TABLE_NAMES
    assert optional == {".retinatex-report.json", "report.html", "accuracy.svg", "confusion.svg"}


@pytest.mark.parametrize("manifest", [json.dumps({"../mine": hashlib.sha256().hexdigest()}), "[1", "[1]"])
def test_corrupt_manifest_removes_nothing(tmp_path, manifest):
    (tmp_path / "mine").touch()
    (tmp_path / "out").mkdir()
    (tmp_path / "out/.retinatex-report.json").write_text(manifest)
    write_results([create_result({})], tmp_path / "out")
    assert (tmp_path / "mine").exists()


def test_report_can_be_written_to_a_url():
    write_results([create_result({}, 0.125)], "memory://reports/one")
    assert b"12.50" in fsspec.filesystem("memory").cat_file("reports/one/report.html")


def test_thumbnails_are_read_from_lazy_arrays_of_any_value_range(tmp_path):
    textures = np.stack([generate_texture(kind, seed, 300) for kind in (0, 1) for seed in (0, 1)])
    pixels = dask.array.from_array(textures * np.float32(1e-3), chunks=(1, -1, -1))
    samples = load_samples(pixels, labels=list("aabb"), require_labels=True, repack_directory=str(tmp_path))
    write_results([add_predictions(create_result({}, 0.8), samples, {0: 1})], tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    misclassified, _ = re.findall(r"data:image/png;base64,([^\"]+)", page)
    with Image.open(io.BytesIO(base64.b64decode(misclassified))) as thumbnail:
        assert thumbnail.size == (160, 160)
        expected = np.asarray(Image.fromarray(textures[0]).resize((160, 160)))
        assert np.corrcoef(np.ravel(thumbnail), expected.ravel())[0, 1] > 0.98
    assert "The centre of" in page
