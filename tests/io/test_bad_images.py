import struct
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from retinatex.exceptions import BadImageError
from retinatex.io import limits
from retinatex.io.decoding import convert_decoder_error
from retinatex.io.files import FileReference
from tests.io.image_files import GREY, GREY_WRITERS, LOSSY_WRITERS, PLANES, read_path

SINGLE_FILE_WRITERS = {name: writer for name, writer in GREY_WRITERS.items() if not name.endswith(".zarr")}
SINGLE_FILE_WRITERS["lossy.jpg"] = LOSSY_WRITERS["grey.jpg"]


@pytest.mark.parametrize("name", SINGLE_FILE_WRITERS)
def test_a_truncated_file_is_a_bad_image_and_is_never_padded(tmp_path, name):
    path = tmp_path / name
    SINGLE_FILE_WRITERS[name](path)
    data = path.read_bytes()
    for length in (0, 3, 20, len(data) // 2, len(data) * 3 // 4):
        path.write_bytes(data[:length])
        assert isinstance(read_path(path)[0], BadImageError)


@given(
    name=st.sampled_from(sorted(SINGLE_FILE_WRITERS)), offset=st.integers(0, 200), value=st.integers(0, 255)
)
def test_a_corrupt_header_never_raises(tmp_path_factory, name, offset, value):
    path = tmp_path_factory.mktemp("corrupt") / name
    SINGLE_FILE_WRITERS[name](path)
    data = bytearray(path.read_bytes())
    data[offset] = value
    path.write_bytes(data)
    assert isinstance(read_path(path)[0], np.ndarray | BadImageError)


def test_a_stack_with_only_its_first_page_header_is_a_bad_image(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PLANES, truncate=True)
    truncated_path = tmp_path / "b.tif"
    tifffile.imwrite(truncated_path, PLANES)
    truncated_path.write_bytes(truncated_path.read_bytes()[: PLANES.size // 2])
    assert [type(image) for image in read_path(tmp_path)] == [BadImageError] * 2


def test_infinity_invalidates_only_the_tiles_that_contain_it(tmp_path):
    pixels = GREY.astype(np.float32)
    pixels[0, 40] = np.inf
    tifffile.imwrite(tmp_path / "a.tif", pixels)
    assert "infinite" in str(read_path(tmp_path / "a.tif")[0])
    is_bad = [isinstance(tile, BadImageError) for tile in read_path(tmp_path / "a.tif", tile=36)]
    assert is_bad == [False, True, False, False]


def test_an_unsupported_format_is_a_bad_image(tmp_path):
    (tmp_path / "a.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    assert "convert it" in str(read_path(tmp_path)[0])


def test_the_pixel_limit_is_checked_from_the_header(tmp_path):
    png_signature = b"\x89PNG\r\n\x1a\n"
    fields = struct.pack(">II5B", 10**5, 10**5, 8, 0, 0, 0, 0)
    checksum = zlib.crc32(b"IHDR" + fields)
    header_chunk = struct.pack(">I", len(fields)) + b"IHDR" + fields + struct.pack(">I", checksum)
    (tmp_path / "a.png").write_bytes(png_signature + header_chunk)
    (tmp_path / "b.pgm").write_bytes(b"P5 100000 100000 255\n")
    tifffile.imwrite(tmp_path / "c.tif", shape=(13_000, 13_000), dtype="uint8")
    assert [f"{limits.MAX_PIXELS:,}" in str(error) for error in read_path(tmp_path)] == [True] * 3


def test_pillow_does_not_warn_about_the_image_size(tmp_path, monkeypatch):
    Image.fromarray(GREY).save(tmp_path / "a.jpg")
    Image.fromarray(GREY).save(tmp_path / "b.bmp")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", GREY.size - 1)
    assert [image.shape for image in read_path(tmp_path)] == [GREY.shape] * 2


def test_an_os_error_is_a_bad_image_only_if_the_file_is_in_memory():
    error = OSError("read failed")
    assert "read failed" in str(convert_decoder_error(error, b"content"))
    with pytest.raises(OSError, match="read failed"):
        convert_decoder_error(error, FileReference("/a.tif", size=1, stat_fingerprint=1))


@pytest.mark.parametrize("error_type", [MemoryError, ImportError])
def test_an_error_of_the_environment_is_never_a_bad_image(error_type):
    with pytest.raises(error_type):
        convert_decoder_error(error_type(), b"content")
