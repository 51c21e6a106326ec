import numpy as np
import pytest
from PIL import Image

from retinatex.classifiers import Predictions
from retinatex.execution import create_executor
from retinatex.report.plots.tile_map import TileMap, plot_tile_map
from retinatex.report.tile_maps import TileMapWriter, write_tile_map
from tests.report.synthetic_results import load_hashed_samples


def write_black_image_map(
    directory, stem, image_size, corners, label_indices, class_names, tile=10, stride=10
):
    write_tile_map(
        str(directory),
        stem,
        source=f"{stem}.tif",
        overview=np.zeros((20, 30), np.uint8),
        image_size=image_size,
        corners=np.array(corners),
        label_indices=np.array(label_indices, int),
        novelty=np.full(len(corners), np.nan),
        class_names=class_names,
        tile=tile,
        stride=stride,
    )


def test_label_array_has_a_cell_for_each_tile_position(tmp_path):
    corners = [[0, 0], [0, 32], [16, 48]]
    write_black_image_map(tmp_path, "slab", (50, 90), corners, [1, 0, 1], ["$a$", "木"], tile=32, stride=16)
    with np.load(tmp_path / "slab.labels.npz") as saved:
        assert saved["labels"].tolist() == [[1, -1, 0, -1], [-1, -1, -1, 1]]
        assert saved["classes"].tolist() == ["$a$", "木"]
        assert (saved["tile"], saved["stride"]) == (32, 16)


def test_each_tile_is_tinted_at_its_position(tmp_path):
    write_black_image_map(tmp_path, "m", (20, 30), [[0, 0], [10, 20]], [0, 1], ["a", "b"])
    with Image.open(tmp_path / "m.map.png") as image:
        pixels = np.asarray(image.convert("RGB"), int)
    is_tinted = pixels.max(axis=2) < 150  # the legend's colours are brighter
    blue = np.argwhere(is_tinted & (pixels[..., 2] > pixels[..., 0] + 80))
    orange = np.argwhere(is_tinted & (pixels[..., 0] > pixels[..., 2] + 80))
    tile_side = np.sqrt(len(blue))
    np.testing.assert_allclose(len(orange), len(blue), rtol=0.02)
    np.testing.assert_allclose((orange.mean(axis=0) - blue.mean(axis=0)) / tile_side, (1, 2), rtol=0.02)


def test_map_is_written_for_hundreds_of_classes_and_for_no_tiles(tmp_path):
    corners = 10 * np.argwhere(np.ones((10, 20)))
    class_names = [f"class {index}" for index in range(200)]
    write_black_image_map(tmp_path, "many", (100, 200), corners, range(200), class_names)
    write_black_image_map(tmp_path, "none", (5, 200), corners[:0], [], class_names)
    assert len(list(tmp_path.glob("*.map.png"))) == 2


def test_writer_gives_images_distinct_stems_and_skips_those_without_labels(textures, tmp_path):
    tiles = load_hashed_samples(textures, tile=24).take(slice(4))
    with create_executor(workers=1) as executor:
        writer = TileMapWriter(
            str(tmp_path), ["a", "b"], executor, ["north/slab.png", "blank.png", "south/SLAB.tif"]
        )
        writer.write_map("north/slab.png", tiles, Predictions(np.array([0, 1, -1, 1]), np.ones(4)))
        writer.write_map("blank.png", tiles, Predictions(np.full(4, -1), np.ones(4)))
        writer.write_map("south/SLAB.tif", tiles, Predictions(np.zeros(4, int), np.ones(4)))
    assert {path.name for path in tmp_path.glob("*.map.png")} == {"slab.png.map.png", "SLAB.tif.map.png"}
    with np.load(tmp_path / "slab.png.labels.npz") as saved:
        assert saved["labels"].tolist() == [[0, 1], [-1, 1]]


@pytest.mark.parametrize("class_names", [["good"], ["a", "b"]])
def test_unknown_tiles_get_no_class_and_a_single_class_gives_a_heat_map(textures, tmp_path, class_names):
    tiles = load_hashed_samples(textures, tile=24).take(slice(4))
    novelty = np.array([0.25, 3, np.nan, 1])
    with create_executor(workers=1) as executor:
        writer = TileMapWriter(tmp_path, class_names, executor, ["m.png"])
        writer.write_map("m.png", tiles, Predictions(np.array([0, 0, -1, 0]), np.ones(4), novelty=novelty))
    with np.load(tmp_path / "m.labels.npz") as saved:
        assert saved["labels"].tolist() == [[0, -2], [-1, 0]]
        assert saved["unknown"].tolist() == [[False, True], [False, False]]
        np.testing.assert_array_equal(saved["novelty"], novelty.reshape(2, 2))
    with Image.open(tmp_path / "m.map.png") as image:
        pixels = np.asarray(image.convert("RGB"), int)
    red_fraction = np.mean(pixels[..., 0] > pixels[..., 1] + 80)
    assert (red_fraction > 0.1) == (len(class_names) == 1)


def test_the_legend_leaves_unknown_tiles_out_of_the_class_areas():
    tile_map = TileMap(np.array([[0, -2], [-1, -2]]), ["a", "b"], (20, 20), 10, 10)
    (legend,) = plot_tile_map(tile_map, np.zeros((20, 20), np.uint8), "m").legends
    expected = ["a (25.0%)", "excluded, not tinted (25.0%)", "unknown (50.0%)"]
    assert [text.get_text() for text in legend.texts] == expected
