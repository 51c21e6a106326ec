import io

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from retinatex.recipes import extract_features, load_recipe
from tests.io.image_files import (
    COLOUR_WRITERS,
    GREY,
    GREY_WRITERS,
    LOSSY_WRITERS,
    PALETTE,
    PALETTE_INDICES,
    PLANES,
    RGB,
    STACK_WRITERS,
    encode_sun_header,
    read_path,
)

EXIF_ORIENTATION_TAG = 0x0112

parametrize_lossless_encodings = pytest.mark.parametrize(
    ("name", "write_image", "original"),
    [pytest.param(name, writer, GREY, id=f"grey-{name}") for name, writer in GREY_WRITERS.items()]
    + [pytest.param(name, writer, RGB, id=f"colour-{name}") for name, writer in COLOUR_WRITERS.items()],
)


@parametrize_lossless_encodings
def test_features_do_not_depend_on_the_encoding(tmp_path, name, write_image, original):
    write_image(tmp_path / name)
    (image,) = read_path(tmp_path / name)
    assert any(np.array_equal(image, original * 2.0**exponent) for exponent in range(9))

    recipes = [load_recipe("clbp"), load_recipe("bf-clbp")]
    for batch in extract_features(recipes, [image, original], 2):
        assert not batch.errors
        np.testing.assert_array_equal(batch.features[0], batch.features[1])


@parametrize_lossless_encodings
def test_tiles_are_windows_of_the_whole_image(tmp_path, name, write_image, original):
    write_image(tmp_path / name)
    (image,) = read_path(tmp_path / name)
    expected = [image[y : y + 40, x : x + 40] for y in (0, 23) for x in (0, 23, 46)]
    np.testing.assert_array_equal(read_path(tmp_path / name, tile=40, stride=23), expected)


@pytest.mark.parametrize("name", LOSSY_WRITERS)
def test_lossy_encodings_decode_as_in_pillow(tmp_path, name):
    LOSSY_WRITERS[name](tmp_path / name)
    (image,) = read_path(tmp_path / name)
    with Image.open(tmp_path / name) as expected:
        np.testing.assert_array_equal(image, expected.convert("RGB" if image.ndim == 3 else "L"))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp", "a.tif"])
def test_orientation_is_applied_to_images_and_tiles(tmp_path, name, orientation):
    path = tmp_path / name
    stored = Image.fromarray(GREY)
    stored.getexif()[EXIF_ORIENTATION_TAG] = orientation
    stored.save(path, exif=stored.getexif(), lossless=True)
    if name == "a.jpg":
        # JPEG is lossy, so the expected pixels must come from the file.
        stored = Image.open(io.BytesIO(path.read_bytes()))
    expected = np.asarray(ImageOps.exif_transpose(stored))

    np.testing.assert_array_equal(read_path(path)[0], expected)
    np.testing.assert_array_equal(read_path(path, tile=30)[1], expected[:30, 30:60])


@pytest.mark.parametrize(("scale", "expected_gain"), [(1e-9, 255), (0.003, 255), (1.7, 1), (-1, 1)])
def test_continuous_float_values_are_not_rounded(tmp_path, scale, expected_gain):
    values = (np.random.default_rng(0).uniform(0, 255, GREY.shape) * scale).astype(np.float32)
    tifffile.imwrite(tmp_path / "a.tif", values)
    np.testing.assert_array_equal(read_path(tmp_path / "a.tif")[0], values * expected_gain)


@pytest.mark.parametrize("name", STACK_WRITERS)
def test_a_stack_requires_a_page_index(tmp_path, name):
    path = tmp_path / name
    STACK_WRITERS[name](path)
    assert "`page`, from 0 to 4" in str(read_path(path)[0])
    assert "no page 5" in str(read_path(path, page=5)[0])
    for page in (0, 3):
        np.testing.assert_array_equal(read_path(path, page=page)[0], PLANES[page])


def test_sun_rasters_with_an_odd_width_or_a_palette_are_decoded(tmp_path):
    (tmp_path / "a.ras").write_bytes(encode_sun_header(87) + GREY.tobytes())
    (tmp_path / "b.ras").write_bytes(encode_sun_header(87, PALETTE.tobytes() * 3) + PALETTE_INDICES.tobytes())
    np.testing.assert_array_equal(read_path(tmp_path), [GREY[:, :87]] * 2)
