import hashlib
import shutil
from dataclasses import replace

import fsspec
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from retinatex._core.batch import TOO_FEW_VALID_PIXELS_STATUS
from retinatex.datasets import (
    BLANK_TILE_STATUS,
    hash_samples,
    load_samples,
    mask_files,
    read_images,
    read_nonconstant_images,
)
from retinatex.exceptions import BadImageError, InputError
from retinatex.io import files
from tests.datasets.tables import get_valid_pixels, load_table
from tests.generated import generate_texture

IMAGE = generate_texture(0, 0, (96, 128))
_Y, _X = np.mgrid[:96, :128]
RADII = np.hypot(_Y - 47.3, _X - 60.6)
DISC = RADII < 35
WHITE_DISC = DISC.astype(np.uint8) * 255
# The fraction of each pixel that the disc covers.
SOFT_DISC = np.rint(255 * np.clip(35.5 - RADII, 0, 1)).astype(np.uint8)


def load_masked_table(directory, mask_name, image=IMAGE, **options):
    """Write `image`, and return its unhashed table with a mask file that the caller writes."""
    Image.fromarray(image).save(directory / "image.png")
    samples = load_table([directory / "image.png"], **options)
    return replace(samples, mask_path=np.array([str(directory / mask_name)], object), applies_masks=True)


def create_palette_image(indices, colours):
    image = Image.frombytes("P", indices.shape[::-1], indices.astype(np.uint8).tobytes())
    image.putpalette(np.ravel(colours).tolist())
    return image


@pytest.mark.parametrize(
    "mask",
    [
        pytest.param(DISC, id="1-bit"),
        pytest.param(DISC.astype(np.uint8), id="0 and 1"),
        pytest.param(WHITE_DISC, id="0 and 255"),
        pytest.param(np.where(RADII < 32, 1, WHITE_DISC), id="a class with a white outline"),
        pytest.param((DISC * np.choose(_X // 32, [1, 2, 60, 255])).astype(np.uint8), id="classes"),
        pytest.param((DISC * (1 + _Y // 4 * 32 + _X // 4)).astype(np.uint16), id="instances"),
        pytest.param(np.dstack([0 * WHITE_DISC, 0 * WHITE_DISC, WHITE_DISC // 2]), id="dark blue"),
        pytest.param(SOFT_DISC, id="anti-aliased"),
        pytest.param(np.dstack([0 * SOFT_DISC, SOFT_DISC]), id="black on transparent"),
        pytest.param(np.dstack([np.full_like(WHITE_DISC, 255)] * 3 + [WHITE_DISC]), id="alpha"),
        pytest.param(np.dstack([WHITE_DISC, np.full_like(WHITE_DISC, 255)]), id="opaque"),
        pytest.param(create_palette_image(DISC, [[0, 0, 0], [128, 0, 0]]), id="palette"),
        pytest.param(create_palette_image(~DISC, [[255, 255, 255], [0, 0, 0]]), id="white at index 0"),
        pytest.param(create_palette_image(DISC, [[68, 1, 84], [253, 231, 36]]), id="no black"),
        pytest.param(create_palette_image(DISC, [[0, 0, 0], [0, 0, 0]]), id="only black"),
    ],
)
def test_every_lossless_form_of_a_mask_gives_its_region(tmp_path, mask):
    (mask if isinstance(mask, Image.Image) else Image.fromarray(mask)).save(tmp_path / "mask.png")
    [image] = read_images(load_masked_table(tmp_path, "mask.png"))
    np.testing.assert_array_equal(get_valid_pixels(image), DISC)
    np.testing.assert_array_equal(image.data, IMAGE * DISC)


@pytest.mark.parametrize("quality", [30, 75, 95])
@pytest.mark.parametrize("name", ["mask.jpg", "resaved.png"])
@pytest.mark.parametrize("white", [100, 255])
def test_the_ringing_of_a_jpeg_mask_is_not_valid(tmp_path, quality, name, white):
    Image.fromarray(DISC.astype(np.uint8) * white).save(tmp_path / "mask.jpg", quality=quality)
    with Image.open(tmp_path / "mask.jpg") as decoded:
        assert (np.asarray(decoded)[~DISC] > 0).sum() > 100
        decoded.save(tmp_path / "resaved.png")
    [image] = read_images(load_masked_table(tmp_path, name))
    # Only pixels on the edge may differ.
    assert (abs(RADII - 35)[get_valid_pixels(image) != DISC] < 1).all()


@pytest.mark.parametrize("name", ["mask.tif", "jpeg.tif", "mask.zarr"])
def test_a_large_mask_is_read_in_windows(tmp_path, monkeypatch, name):
    tifffile.imwrite(tmp_path / "mask.tif", DISC.astype(np.uint8), tile=(32, 32))
    tifffile.imwrite(tmp_path / "jpeg.tif", WHITE_DISC, tile=(32, 32), compression="jpeg")
    zarr.create_array(tmp_path / "mask.zarr", data=DISC, chunks=(32, 32))
    tifffile.imwrite(tmp_path / "image.tif", IMAGE, tile=(32, 32))
    samples = load_table([tmp_path / "image.tif"], tile=16)
    samples = replace(samples, mask_path=np.array([str(tmp_path / name)], object), applies_masks=True)
    window_sizes = set()
    monkeypatch.setattr(mask_files, "_MAX_WHOLE_MASK_PIXELS", 32 * 32)
    monkeypatch.setattr(mask_files, "check_decodable", lambda *size: window_sizes.add(size))
    monkeypatch.setattr(files, "LARGE_FILE_BYTES", 100)
    tiles = [get_valid_pixels(tile) for tile in read_images(hash_samples(samples))]
    np.testing.assert_array_equal(np.block([tiles[start : start + 8] for start in range(0, 48, 8)]), DISC)
    assert window_sizes == {(16, 16)}


def test_a_mask_file_combines_with_transparency(tmp_path):
    Image.fromarray(DISC).save(tmp_path / "mask.png")
    transparent = np.dstack([IMAGE, np.where(_X < 60, 255, 0).astype(np.uint8)])
    [image] = read_images(load_masked_table(tmp_path, "mask.png", transparent))
    np.testing.assert_array_equal(get_valid_pixels(image), DISC & (_X < 60))


def test_colour_outside_the_mask_does_not_make_an_image_colour(tmp_path):
    Image.fromarray(DISC).save(tmp_path / "mask.png")
    [image] = read_images(load_masked_table(tmp_path, "mask.png", np.dstack([IMAGE, IMAGE, IMAGE * DISC])))
    assert image.shape == IMAGE.shape


def test_a_full_mask_gives_a_plain_array(tmp_path):
    Image.new("L", (128, 96), 255).save(tmp_path / "mask.png")
    [image] = read_images(load_masked_table(tmp_path, "mask.png"))
    assert type(image) is np.ndarray


@pytest.mark.parametrize(
    ("name", "reason"),
    [("absent.png", "missing"), ("small.png", "64×96 pixels.* 128×96"), ("empty.png", "empty")],
)
def test_an_unusable_mask_is_a_bad_image_whose_reason_names_it(tmp_path, name, reason):
    Image.fromarray(DISC[:, :64]).save(tmp_path / "small.png")
    (tmp_path / "empty.png").touch()
    samples = load_masked_table(tmp_path, name)
    for table in (samples, hash_samples(samples)):
        [error] = read_images(table)
        with pytest.raises(BadImageError, match=f"its mask .*{name}.*{reason}"):
            raise error


def test_only_a_mask_that_is_applied_changes_the_released_sample_id(tmp_path):
    Image.fromarray(DISC).save(tmp_path / "one.png")
    Image.fromarray(~DISC).save(tmp_path / "two.png")
    shutil.copy(tmp_path / "one.png", tmp_path / "copy.png")
    one, two, copy = (load_masked_table(tmp_path, name) for name in ("one.png", "two.png", "copy.png"))
    unapplied, unpaired = replace(one, applies_masks=False), replace(one, mask_path=np.array([""], object))
    ids = [hash_samples(table).sample_id[0].decode() for table in (one, copy, two, unapplied, unpaired)]
    digest = hashlib.sha256((tmp_path / "image.png").read_bytes()).hexdigest()
    assert ids[3] == ids[4] == hashlib.sha256(f"{digest} 0 0 0 0 None 1".encode()).hexdigest()
    assert ids[0] == ids[1]
    assert len(set(ids)) == 3


def test_a_mask_that_changes_after_hashing_is_an_error(tmp_path):
    Image.fromarray(DISC).save(tmp_path / "mask.png")
    samples = hash_samples(load_masked_table(tmp_path, "mask.png"))
    Image.fromarray(~DISC).save(tmp_path / "mask.png")
    with pytest.raises(InputError, match=r"mask\.png changed"):
        list(read_images(samples))


def test_a_tile_is_judged_by_its_valid_pixels():
    image = np.ma.array(IMAGE[:16, :48].copy(), mask=False)
    image[:, :16] = image[:8, 16:] = np.ma.masked
    image[8:, 16:32] = 7
    empty, constant, textured = read_nonconstant_images(load_table([image], tile=16))
    assert (str(empty), str(constant)) == (TOO_FEW_VALID_PIXELS_STATUS, BLANK_TILE_STATUS)
    assert textured.count() == 8 * 16
    [whole] = read_nonconstant_images(load_table([image[:, :16]]))
    assert str(whole) == TOO_FEW_VALID_PIXELS_STATUS


@pytest.mark.parametrize("form", ["directory", "zip", "tar", "url"])
def test_the_masks_of_a_manifest_are_read_wherever_it_is(tmp_path, form):
    directory = tmp_path / "set"
    directory.mkdir()
    Image.fromarray(IMAGE).save(directory / "a.png")
    Image.fromarray(DISC).save(directory / "in.png")
    Image.fromarray(~DISC).save(directory / "out.png")
    Image.fromarray(IMAGE[::-1]).save(directory / "b.png")
    Image.fromarray(IMAGE[:, ::-1]).save(directory / "c.png")
    (directory / "list.csv").write_text("path,label,mask\na.png,a,in.png\nb.png,b,out.png\nc.png,b,\n")
    location = directory / "list.csv"
    if form == "url":
        filesystem = fsspec.filesystem("memory")
        filesystem.put(str(directory), f"/{tmp_path.name}", recursive=True)
        location = f"memory://{tmp_path.name}/list.csv"
    elif form != "directory":
        location = shutil.make_archive(tmp_path / "set", form, directory)
    samples = hash_samples(load_samples(location, require_labels=True, repack_directory=str(tmp_path)))
    masks = [get_valid_pixels(image) for part in samples.partition(2) for image in read_images(part)]
    np.testing.assert_array_equal(masks, [DISC, ~DISC, np.ones_like(DISC)])
