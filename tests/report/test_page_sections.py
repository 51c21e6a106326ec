"""The summary, the lists of suspicious images, and the previews of the HTML page."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from retinatex.execution import create_executor
from retinatex.experiments.results import Comparison
from retinatex.extraction.previews import (
    _convert_to_uint8,
    fetch_filter_preview,
    fetch_image_thumbnails,
    fetch_overview,
    fetch_thumbnails,
)
from retinatex.model_selection.metrics import CrossValidationPredictions
from retinatex.report.mislabelled import find_mislabelled_images
from retinatex.report.summary import summarize_results
from retinatex.report.writer import write_report
from tests.generated import generate_texture
from tests.report.synthetic_results import (
    add_predictions,
    create_result,
    create_run_result,
    load_cached_recipe,
    load_hashed_samples,
)


def create_consistent_result(samples, wrong_labels, accuracy=0.9, **split_set_fields):
    """Test each sample once, and predict the classes in `wrong_labels` for those rows."""
    result = add_predictions(create_result({}, accuracy), samples, {}, recipe="lbp")
    split_set = replace(result.predictions.split_set, **split_set_fields)
    predicted = split_set.labels.copy()
    predicted[list(wrong_labels)] = list(wrong_labels.values())
    return replace(result, predictions=CrossValidationPredictions(split_set).add_repeat(predicted))


def list_mislabelled(*results):
    return [
        (image.samples.path[image.row], image.predicted_label) for image in find_mislabelled_images(results)
    ]


def test_only_consistent_errors_between_distinguishable_classes_are_mislabelled(textures):
    samples = load_hashed_samples(textures)
    one_error = create_consistent_result(samples, {0: 2})
    assert list_mislabelled(one_error) == [("class0/000.png", "class2")]
    assert not list_mislabelled(one_error, create_consistent_result(samples, {}, accuracy=1))
    assert not list_mislabelled(create_consistent_result(samples, dict.fromkeys(range(7), 2)))
    assert not list_mislabelled(add_predictions(create_result({}), samples, {0: 2}))  # in three of four tests


def test_the_tiles_of_an_image_are_pooled_to_judge_its_label(textures):
    tiles = load_hashed_samples(textures, tile=24)  # four for each image
    result = create_consistent_result(tiles, dict.fromkeys([0, 1, 2, 3, 4], 1))
    assert list_mislabelled(result) == [("class0/000.png", "class1")]


@pytest.mark.parametrize("tile", [None, 24])
def test_the_page_shows_some_duplicates_and_the_csv_lists_all(textures, tmp_path, tile):
    samples = load_hashed_samples(textures, tile=tile)
    first_rows = np.unique(samples.path, return_index=True)[1]
    groups = [first_rows[:8], first_rows[11:13]]
    result = create_consistent_result(
        samples, dict.fromkeys(range(first_rows[1]), 2), duplicate_groups=groups
    )
    with create_executor(workers=1) as executor:
        write_report(create_run_result([result, result], warnings=("<b>",)), str(tmp_path), executor)

    duplicates = pd.read_csv(tmp_path / "duplicates.csv")
    assert duplicates.near_duplicate_set.tolist() == 8 * [1] + 2 * [2]
    assert duplicates.path.tolist() == samples.path[np.concatenate(groups)].tolist()
    assert pd.read_csv(tmp_path / "mislabelled.csv").path.tolist() == ["class0/000.png"]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.index('id="summary"') < page.index("<li>&lt;b&gt;</li>") < page.index('id="results"')
    section = page.partition('<h2 id="duplicates">')[2].partition("<h2")[0]
    assert section.count("data:image/png") == 6 + 2
    assert section.index("Set 2: 2 files, with different labels") < section.index("Set 1: 8 files")


def test_the_summary_compares_the_best_result_with_chance_and_with_its_reference():
    metrics = {"interval_low": 0.48, "interval_high": 0.71, "chance": 0.5, "test_samples": 1200}
    best = replace(create_result({"recipe": "b"}, 0.6, **metrics), comparison=Comparison(0.2, "recipe = a"))
    summary = " ".join(summarize_results([create_result({"recipe": "a"}, 0.55), best]))
    for text in (
        "(recipe = b) labels 60.0%",
        "would give 50.0%",
        "not clearly better",
        "1,200",
        "not significant",
    ):
        assert text in summary


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 1), (8, 8, 2), (8, 8, 3), (8, 8, 7)])
def test_previews_stretch_the_valid_pixels_of_any_band_count(shape):
    ramp = np.broadcast_to(np.linspace(1000, 1100, 8, dtype=np.float32), shape[::-1]).T
    is_invalid = np.zeros(shape, bool)
    is_invalid[:, :4] = True
    preview = _convert_to_uint8(np.ma.MaskedArray(np.where(is_invalid, 0, ramp), is_invalid))
    assert type(preview) is np.ndarray
    assert preview.shape == (shape if shape[-1] == 3 else (8, 8))
    assert not preview[:, :4].any()
    np.testing.assert_allclose(preview[:, 4].reshape(8, -1)[:, 0], np.linspace(0, 255, 8), atol=1.01)


@pytest.mark.parametrize("tile", [None, 32])
@pytest.mark.parametrize("band_count", [None, 5])
def test_every_preview_is_created_for_masked_and_multi_band_images(tmp_path, band_count, tile):
    bands = [generate_texture(0, seed, 64) for seed in range(band_count or 1)]
    pixels = np.stack(bands, axis=-1).astype(np.float32)
    pixels[:8] = np.nan
    tifffile.imwrite(
        tmp_path / "0.tif",
        pixels.squeeze(),
        photometric="minisblack",
        planarconfig="contig" if band_count else None,
    )
    samples = load_hashed_samples(
        tmp_path, label_from=r"\d", tile=tile, channels="all" if band_count else None
    )
    recipe = load_cached_recipe("bf-lbp")
    recipe = recipe.expand_channels(band_count) if band_count else recipe

    with create_executor(workers=1) as executor:
        thumbnails = [
            fetch_thumbnails(samples, [0], executor)[0],
            *fetch_image_thumbnails([(samples, 0)], executor),
        ]
        images = [np.asarray(Image.open(io.BytesIO(thumbnail))) for thumbnail in thumbnails]
        filter_preview = fetch_filter_preview(samples, 0, [recipe], executor)
        images += [filter_preview.images["image"], fetch_overview(samples, 0, 64, executor)[0]]
    assert len(filter_preview.images) > 1
    for image in images:
        assert image.dtype == np.uint8
        assert np.ptp(image[:8]) == 0
        assert np.ptp(image[8:]) > 100
