"""Band selection, and the metadata that names axes."""

import itertools

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from retinatex.exceptions import BadImageError
from retinatex.io.axes import find_image_axes
from retinatex.io.readers import ArrayReader
from tests.io.image_files import (
    GREY,
    RGB,
    assert_pixels_equal,
    create_nodata_tags,
    create_tiff_writer,
    create_zarr_writer,
    get_version,
    read_pixels,
    write_ome_zarr,
)

# (z, channel, y, x)
VOLUME = np.random.default_rng(0).integers(1, 4000, (2, 13, 40, 48), np.uint16)
PLANAR = VOLUME[0]
BANDS = PLANAR.transpose(1, 2, 0)
RGB_NIR = np.dstack([RGB, GREY * (GREY > 128)])

BAND_WRITERS = {
    "interleaved.tif": create_tiff_writer(BANDS, photometric="minisblack", planarconfig="contig"),
    "planar.tif": create_tiff_writer(PLANAR, planarconfig="separate", tile=(16, 16), compression="zlib"),
    "ome.tif": create_tiff_writer(PLANAR, ome=True, metadata={"axes": "CYX"}),
    "imagej.tif": create_tiff_writer(PLANAR, imagej=True, metadata={"axes": "CYX"}),
    "pages.tif": create_tiff_writer(PLANAR, metadata=None),
    "shaped.tif": create_tiff_writer(PLANAR),
    "bands.jp2": lambda path: path.write_bytes(imagecodecs.jpeg2k_encode(BANDS.copy(), planar=False)),
    "last.zarr": create_zarr_writer(BANDS, chunks=(16, 16, 2)),
    "first.zarr": create_zarr_writer(PLANAR),
    "named.zarr": create_zarr_writer(PLANAR.transpose(2, 0, 1), dimension_names=["x", "band", "y"]),
    "ome.zarr": lambda path: write_ome_zarr(path, PLANAR[None, :, None], "tczyx"),
}

VOLUME_WRITERS = {
    "zc.ome.tif": create_tiff_writer(VOLUME, ome=True, metadata={"axes": "ZCYX"}),
    "cz.ome.tif": create_tiff_writer(VOLUME.swapaxes(0, 1), ome=True, metadata={"axes": "CZYX"}),
    "imagej.tif": create_tiff_writer(VOLUME, imagej=True, metadata={"axes": "ZCYX"}),
    "planar.tif": create_tiff_writer(VOLUME, planarconfig="separate"),
    "ome.zarr": lambda path: write_ome_zarr(path, VOLUME.swapaxes(0, 1), "czyx", zarr_format=3),
}


@pytest.mark.parametrize("name", BAND_WRITERS)
def test_bands_are_selected_with_channels_or_page(tmp_path, name):
    path = tmp_path / name
    BAND_WRITERS[name](path)
    assert_pixels_equal(read_pixels(path, channels="all"), BANDS)
    assert_pixels_equal(read_pixels(path, channels=(12, 0, 3, 7)), BANDS[..., [12, 0, 3, 7]])
    assert_pixels_equal(read_pixels(path, channels=(4,), window=(9, 7, 20, 30)), BANDS[9:29, 7:37, 4:5])
    assert_pixels_equal(read_pixels(path, page=12), PLANAR[12])
    with pytest.raises(BadImageError, match=r"`channels`.*`page`|`page`.*`channels`"):
        read_pixels(path)
    with pytest.raises(BadImageError, match="no band 13"):
        read_pixels(path, channels=(13,))


@pytest.mark.parametrize("name", VOLUME_WRITERS)
def test_page_selects_the_plane_and_channels_its_bands(tmp_path, name):
    path = tmp_path / name
    VOLUME_WRITERS[name](path)
    assert_pixels_equal(read_pixels(path, page=1, channels=(5, 2)), VOLUME[1, [5, 2]].transpose(1, 2, 0))
    with pytest.raises(BadImageError, match="`page`, from 0 to 1"):
        read_pixels(path, channels="all")
    with pytest.raises(BadImageError, match="no page 2"):
        read_pixels(path, page=2, channels="all")


@pytest.mark.parametrize(
    ("name", "write_image"),
    [
        ("rgb.tif", create_tiff_writer(RGB_NIR, photometric="rgb", extrasamples=["unspecified"])),
        ("named.zarr", create_zarr_writer(RGB_NIR, dimension_names=["y", "x", "band"])),
        ("unnamed.zarr", create_zarr_writer(RGB_NIR)),
    ],
)
def test_an_undeclared_fourth_band_is_not_alpha(tmp_path, name, write_image):
    path = tmp_path / name
    write_image(path)
    assert_pixels_equal(read_pixels(path, channels="all"), RGB_NIR)
    assert_pixels_equal(read_pixels(path, page=3), RGB_NIR[..., 3])
    with pytest.raises(BadImageError, match=r"4 bands.*`channels`.*`page`"):
        read_pixels(path)
    assert get_version(path) == 2


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_a_declared_alpha_band_is_data_if_its_index_is_selected(tmp_path, name):
    Image.fromarray(RGB_NIR).save(tmp_path / name)
    assert_pixels_equal(read_pixels(tmp_path / name, channels=(0, 1, 2, 3)), RGB_NIR)
    if name == "a.tif":
        assert_pixels_equal(read_pixels(tmp_path / name, page=3), RGB_NIR[..., 3])


def test_three_grey_tiff_bands_are_colour_only_if_gdal_says_so(tmp_path):
    path = tmp_path / "a.tif"
    options = {"photometric": "minisblack", "planarconfig": "contig"}
    tifffile.imwrite(path, BANDS[..., :3], **options)
    assert_pixels_equal(read_pixels(path, channels="all"), BANDS[..., :3])
    with pytest.raises(BadImageError, match="3 bands"):
        read_pixels(path)
    roles = "".join(f'<Item role="colorinterp">{colour}</Item>' for colour in ("Red", "Green", "Blue"))
    tifffile.imwrite(path, BANDS[..., :3], extratags=[(42112, "s", 0, roles, True)], **options)
    assert_pixels_equal(read_pixels(path), BANDS[..., :3])


def test_nodata_counts_in_the_selected_bands_only(tmp_path):
    path = tmp_path / "a.tif"
    bands = BANDS.copy()
    bands[:5, :, 9] = 0
    tifffile.imwrite(path, bands, planarconfig="contig", extratags=create_nodata_tags(0))
    assert_pixels_equal(read_pixels(path, channels=(0, 1)), bands[..., :2])
    assert_pixels_equal(read_pixels(path, channels="all"), bands, bands[..., 9] == 0)


@pytest.mark.parametrize("values", [np.float32([0.2, 1.5]), np.uint16([257, 300])])
def test_the_scale_of_bands_does_not_depend_on_the_tile(values):
    pixels = np.broadcast_to(values[:, None, None], (2, 4, 3))
    reader = ArrayReader(pixels, channels="all")
    for y in range(2):
        assert_pixels_equal(reader.read_pixels(y, 0, 1, 4), pixels[y : y + 1])


def test_the_fourth_channel_of_an_array_is_alpha_only_without_metadata():
    window = (0, 0, *GREY.shape)
    assert_pixels_equal(ArrayReader(RGB_NIR).read_pixels(*window), RGB, RGB_NIR[..., 3] == 0)
    assert_pixels_equal(ArrayReader(RGB_NIR, "all").read_pixels(*window), RGB_NIR)
    with pytest.raises(BadImageError, match="4 bands"):
        ArrayReader(RGB_NIR, has_bands=True)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.bmp", "a.pgm", "a.jp2", "a.avif", "a.tif", "a.zarr"])
def test_page_is_never_ignored(tmp_path, name):
    path = tmp_path / name
    if name == "a.zarr":
        zarr.create_array(path, data=GREY)
    else:
        Image.fromarray(GREY).save(path)
    for channels in (None, "all"):
        assert read_pixels(path, page=0, channels=channels).shape[:2] == GREY.shape
        with pytest.raises(BadImageError, match="no page 1"):
            read_pixels(path, page=1, channels=channels)
    assert get_version(path, page=1) == 2


def test_names_decide_the_axes_in_any_order():
    for names in itertools.permutations(["time", "band", "lat", "lon"]):
        axes = find_image_axes(names, (3, 3, 3, 3))
        assert [names[axis] for axis in (axes.y, axes.x, axes.band, *axes.stack)] == [
            "lat",
            "lon",
            "band",
            "time",
        ]


def test_ome_axes_override_the_shape(tmp_path):
    volume = np.random.default_rng(0).integers(0, 256, (64, 64, 16), np.uint8)
    write_ome_zarr(tmp_path / "a.zarr", volume, "zyx")
    assert_pixels_equal(read_pixels(tmp_path / "a.zarr", page=5), volume[5])
    assert get_version(tmp_path / "a.zarr", page=5) == 2


def test_three_ome_channels_are_colour_unless_they_are_stains(tmp_path):
    path = tmp_path / "a.zarr"
    write_ome_zarr(path, RGB.transpose(2, 0, 1), "cyx", zarr_format=3)
    assert_pixels_equal(read_pixels(path), RGB)
    assert_pixels_equal(read_pixels(path, page=1), RGB[..., 1])
    assert (get_version(path), get_version(path, page=1)) == (2, 1)
    write_ome_zarr(path, RGB.transpose(2, 0, 1), "cyx", omero={"channels": [{"color": "00FFFF"}] * 3})
    with pytest.raises(BadImageError, match="3 bands"):
        read_pixels(path)


def test_a_bioformats2raw_store_is_read(tmp_path):
    path = tmp_path / "a.zarr"
    zarr.open_group(path, mode="w", zarr_format=2).attrs["bioformats2raw.layout"] = 3
    write_ome_zarr(path / "0", GREY[None, None, None], "tczyx")
    assert_pixels_equal(read_pixels(path), GREY)
    assert get_version(path) == 2
