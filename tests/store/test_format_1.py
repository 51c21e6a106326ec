"""Rows that release 0.1.0 cached for a JPEG file with an incomplete scan are not served."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import retinatex
from retinatex.extraction import features as feature_extraction
from retinatex.store import Store
from tests.generated import generate_texture, write_textures

EXTRACT = "extract data --recipe lbp --store store --json --skip-bad"


@pytest.fixture(autouse=True)
def released_store(cli, monkeypatch):
    """Cache features for a damaged JPEG file, in a set without the attribute that 0.1.0 did not write."""
    write_textures(Path("data"), per_class=4)
    buffer = io.BytesIO()
    Image.fromarray(generate_texture(0, 99, size=64)).save(buffer, "JPEG", quality=95)
    content = buffer.getvalue()
    Path("data/class0/damaged.jpg").write_bytes(content[: len(content) // 2] + b"\xff\xd9")
    read_images, write_metadata = feature_extraction.read_nonconstant_images, Store.write_metadata

    def read_without_errors(samples):
        for image in read_images(samples):
            yield image if isinstance(image, np.ndarray) else generate_texture(0, 99)

    with monkeypatch.context() as patch:
        patch.setattr(feature_extraction, "read_nonconstant_images", read_without_errors)
        patch.setattr(Store, "write_metadata", lambda *args: write_metadata(*args[:4], is_verified=False))
        assert cli(EXTRACT).json["skipped"] == []


@pytest.mark.parametrize("added_count", [0, 3], ids=["same set", "copied rows"])
def test_the_rows_are_verified_once_and_not_counted_as_computed(cli, monkeypatch, added_count):
    write_textures(Path("data"), per_class=4 + added_count // 3)
    first = cli(EXTRACT).json
    assert first["computed"] == added_count
    assert len(first["skipped"]) == 1
    assert "damaged.jpg" in str(first["skipped"])

    monkeypatch.delattr(feature_extraction, "read_nonconstant_images")
    assert cli(EXTRACT).json["skipped"] == first["skipped"]
    assert retinatex.verify_store("store") == []
