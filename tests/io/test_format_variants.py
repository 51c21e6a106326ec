"""Variants of file formats that a naive decoder misreads, and the decoder version of each."""

import struct

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from retinatex.exceptions import BadImageError
from tests.io.image_files import (
    COLOUR_WRITERS,
    GREY,
    GREY_WRITERS,
    LOSSY_WRITERS,
    PLANES,
    RGB,
    STACK_WRITERS,
    assert_pixels_equal,
    get_version,
    read_pixels,
    scale_to_uint16,
)

YCBCR = np.asarray(Image.fromarray(RGB // 2 + 64).convert("YCbCr"))
DEEP_RGB = scale_to_uint16(RGB, 15)


def assert_revised(path, expected, tolerance=0):
    np.testing.assert_allclose(read_pixels(path).astype(float), expected, rtol=0, atol=tolerance)
    assert get_version(path) == 2


@pytest.mark.parametrize(
    ("writers", "page"),
    [(GREY_WRITERS, None), (COLOUR_WRITERS, None), (LOSSY_WRITERS, None), (STACK_WRITERS, 3)],
)
def test_images_that_are_read_as_before_keep_version_1(tmp_path, writers, page):
    for name, write_image in writers.items():
        write_image(tmp_path / name)
        assert get_version(tmp_path / name, page) == 1, name


@pytest.mark.parametrize(
    ("encode", "pixels"),
    [
        (imagecodecs.jpeg2k_encode, DEEP_RGB),
        (lambda pixels: imagecodecs.jpeg2k_encode(pixels, codecformat="j2k"), GREY),
        (lambda pixels: imagecodecs.avif_encode(pixels, level=100, speed=10, bitspersample=12), DEEP_RGB),
        (lambda pixels: imagecodecs.jpegxl_encode(pixels, lossless=True, effort=1), DEEP_RGB),
        (lambda pixels: imagecodecs.jpegxl_encode(pixels, lossless=True, effort=1), GREY[:45, :60].copy()),
        (lambda pixels: imagecodecs.jpegxr_encode(pixels, level=1.0), RGB),
        (imagecodecs.jpegls_encode, DEEP_RGB),
        (
            lambda pixels: imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=12),
            DEEP_RGB[..., 0].copy(),
        ),
    ],
)
def test_lossless_codecs_keep_their_bit_depth(tmp_path, encode, pixels):
    (tmp_path / "image").write_bytes(encode(pixels))
    assert_revised(tmp_path / "image", pixels)


@pytest.mark.parametrize("name", ["a.qoi", "a.tga", "a.pcx", "a.sgi", "a.dds", "a.dib"])
def test_less_common_8_bit_formats_are_read(tmp_path, name):
    Image.fromarray(RGB).save(tmp_path / name)
    assert_revised(tmp_path / name, RGB)


def test_radiance_hdr_is_read(tmp_path):
    cv2.imwrite(tmp_path / "a.hdr", RGB[..., ::-1].astype(np.float32))
    assert_revised(tmp_path / "a.hdr", RGB, tolerance=1)


def test_an_avif_sequence_is_a_stack(tmp_path):
    frames = [Image.fromarray(plane) for plane in PLANES[:2]]
    frames[0].save(tmp_path / "a.avif", save_all=True, append_images=frames[1:], quality=100, speed=10)
    np.testing.assert_allclose(read_pixels(tmp_path / "a.avif", page=1).astype(int), PLANES[1], atol=2)


def test_the_orientation_of_avif_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(GREY).save(tmp_path / "a.avif", exif=exif, quality=100, speed=10)
    assert_revised(tmp_path / "a.avif", np.rot90(GREY, -1), tolerance=2)


def test_12_bit_jpeg_is_read(tmp_path):
    pixels = scale_to_uint16(GREY, 16)
    (tmp_path / "a.jpg").write_bytes(imagecodecs.jpeg8_encode(pixels, level=100, bitspersample=12))
    assert_revised(tmp_path / "a.jpg", pixels, tolerance=4)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("fraction", [0.5, 0.9])
def test_a_jpeg_that_lost_part_of_its_scan_is_a_bad_image(tmp_path, options, fraction):
    path = tmp_path / "a.jpg"
    Image.fromarray(RGB).save(path, **options)
    with Image.open(path) as expected:
        assert_pixels_equal(read_pixels(path), np.asarray(expected))
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * fraction)] + b"\xff\xd9")
    with pytest.raises(BadImageError, match="truncated"):
        read_pixels(path)


@pytest.mark.parametrize(("magic", "pixels"), [("P2", DEEP_RGB[..., 0]), ("P3", DEEP_RGB)])
def test_text_netpbm_is_not_rescaled(tmp_path, magic, pixels):
    (tmp_path / "a.pnm").write_text(f"{magic} 88 72 4095\n# comment\n" + " ".join(map(str, pixels.flat)))
    assert_revised(tmp_path / "a.pnm", pixels)


@pytest.mark.parametrize(("width", "padding", "version"), [(48, 0, 1), (47, 1, 2), (47, 0, 1)])
@pytest.mark.parametrize("original", [GREY, RGB], ids=["grey", "colour"])
def test_run_length_sun_rows_may_be_padded(tmp_path, width, padding, version, original):
    pixels = original[:, :width].copy()
    pixels[0] = 7
    stored = pixels[..., ::-1] if pixels.ndim == 3 else pixels
    rows = np.pad(stored.reshape(len(pixels), -1), ((0, 0), (0, padding))).tobytes()
    data = b"\x80\x09\x07" + rows[10:].replace(b"\x80", b"\x80\0")
    header = struct.pack(">8I", 0x59A66A95, width, len(pixels), 8 * pixels[0, 0].size, len(data), 2, 0, 0)
    (tmp_path / "a.ras").write_bytes(header + data)
    assert_pixels_equal(read_pixels(tmp_path / "a.ras"), pixels)
    assert get_version(tmp_path / "a.ras") == version


@pytest.mark.parametrize(("padding", "version"), [((1, 0), 2), ((0, 1), 1)])
def test_the_padding_byte_of_32_bit_sun_pixels_is_not_a_colour(tmp_path, padding, version):
    data = np.pad(RGB[..., ::-1], ((0, 0), (0, 0), padding)).tobytes()
    (tmp_path / "a.ras").write_bytes(struct.pack(">8I", 0x59A66A95, 88, 72, 32, len(data), 1, 0, 0) + data)
    assert_pixels_equal(read_pixels(tmp_path / "a.ras"), RGB)
    assert get_version(tmp_path / "a.ras") == version


@pytest.mark.parametrize("options", [{}, {"compression": "jpeg", "compressionargs": {"level": 100}}])
def test_planar_ycbcr_is_converted(tmp_path, options):
    path = tmp_path / "a.tif"
    planes = YCBCR.transpose(2, 0, 1)
    tifffile.imwrite(
        path, planes, photometric="ycbcr", planarconfig="separate", subsampling=(1, 1), **options
    )
    assert_revised(path, RGB // 2 + 64, tolerance=5)


def test_planar_jpeg_without_jfif_markers_is_read(tmp_path):
    streams = [imagecodecs.jpeg8_encode(plane, level=100) for plane in PLANES[:3]]
    segments = (stream[:2] + stream[20:] for stream in streams)
    options = {"photometric": "rgb", "planarconfig": "separate", "compression": "jpeg", "rowsperstrip": 80}
    tifffile.imwrite(tmp_path / "a.tif", segments, shape=PLANES[:3].shape, dtype="u1", **options)
    assert_revised(tmp_path / "a.tif", PLANES[:3].transpose(1, 2, 0), tolerance=2)


@pytest.mark.parametrize(("stored", "has_transform"), [(YCBCR, False), (RGB // 2 + 64, True)])
def test_aperio_jpeg2000_is_converted_from_ycbcr_once(tmp_path, stored, has_transform):
    path = tmp_path / "a.svs"
    tile = imagecodecs.jpeg2k_encode(stored[:64, :64].copy(), codecformat="j2k", mct=has_transform)
    tifffile.imwrite(path, iter([tile]), shape=(64, 64, 3), dtype="u1", tile=(64, 64), compression=33003)
    np.testing.assert_allclose(read_pixels(path).astype(int), RGB[:64, :64] // 2 + 64, atol=3)
    assert get_version(path) == (1 if has_transform else 2)


def test_premultiplied_alpha_is_divided_out(tmp_path):
    path = tmp_path / "a.tif"
    alpha = GREY // 2 + 128
    colours = np.rint(RGB * (alpha[..., None] / 255)).astype(np.uint8)
    tifffile.imwrite(path, np.dstack([colours, alpha]), extrasamples=["assocalpha"])
    assert_revised(path, RGB, tolerance=1)
    tifffile.imwrite(path, np.dstack([RGB, np.full_like(GREY, 255)]), extrasamples=["assocalpha"])
    assert get_version(path) == 1


def test_an_opaque_undeclared_fourth_sample_is_padding(tmp_path):
    cv2.imwrite(tmp_path / "a.tif", np.dstack([RGB[..., ::-1], np.full_like(GREY, 255)]))
    assert_pixels_equal(read_pixels(tmp_path / "a.tif"), RGB)


def test_an_imagej_display_table_is_ignored(tmp_path):
    table = np.random.default_rng(0).integers(0, 65536, (3, 256), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", GREY, imagej=True, colormap=table)
    assert_revised(tmp_path / "a.tif", GREY)


def test_group_4_continues_after_a_run_of_length_zero(tmp_path):
    path = tmp_path / "a.tif"
    # Row 0: 8 white, 2 black, white to the end. Row 1 closes that black run at length 0.
    rows = ["00110011111", "10000101", "111" * 6]
    bits = ("".join(rows) + "000000000001" * 2).ljust(64, "0")
    Image.new("1", (32, 8)).save(path, compression="group4")
    offset = path.stat().st_size
    path.write_bytes(path.read_bytes() + int(bits, 2).to_bytes(8))
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["StripOffsets"].overwrite(offset)
        file.pages[0].tags["StripByteCounts"].overwrite(8)
    with Image.open(path) as expected:
        assert_revised(path, np.asarray(expected.convert("L")))


@pytest.mark.parametrize("compression", ["group3", "group4", "tiff_ccitt"])
def test_fax_strips_are_decoded(tmp_path, compression):
    Image.fromarray(GREY > 128).save(tmp_path / "a.tif", compression=compression, strip_size=200)
    assert_pixels_equal(read_pixels(tmp_path / "a.tif"), (GREY > 128) * 255)


@pytest.mark.parametrize("description", ["Aperio Image Library v12\n", None])
def test_the_levels_of_a_tall_pyramid_are_not_pages(tmp_path, description):
    pixels = np.tile(GREY, (10, 1))[:, :43]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for level in (pixels, pixels[::4, :40:4]):
            file.write(level, description=description, metadata=None)
    assert_revised(tmp_path / "a.tif", pixels)


def test_a_smaller_page_of_other_content_is_not_a_pyramid_level(tmp_path):
    path = tmp_path / "a.tif"
    second_page = RGB[:36, :44, 0]
    with tifffile.TiffWriter(path) as file:
        file.write(GREY)
        file.write(second_page)
    with pytest.raises(BadImageError, match="2 pages"):
        read_pixels(path)
    assert_pixels_equal(read_pixels(path, page=1), second_page)
    assert [get_version(path, page) for page in (None, 0, 1)] == [2, 1, 2]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"II*\0\xff\xff".ljust(128, b"\0") + b"DICM" + bytes(99), "DICOM"),
        (bytes(128) + b"DICM" + bytes(99), "DICOM"),
        (b"\0\0\0\x18ftypheic" + bytes(99), "HEIF"),
        (
            b"BM"
            + struct.pack("<I4xIIiiHHI20x3I4x", 70, 66, 40, 1, 1, 1, 32, 3, 0xFF000000, 0xFF0, 0xFF0000),
            "BMP",
        ),
    ],
    ids=["dicom-tiff", "dicom", "heif", "bmp-bit-fields"],
)
def test_an_unsupported_variant_is_named_and_not_called_damaged(tmp_path, data, expected):
    (tmp_path / "image").write_bytes(data)
    with pytest.raises(BadImageError, match=expected) as error:
        read_pixels(tmp_path / "image")
    assert "damaged" not in str(error.value)
    assert get_version(tmp_path / "image") == 2
