"""Each image is decoded, hashed and downloaded about once, however many tasks read its tiles."""

import io
import random
import tempfile
import threading
import zipfile
from collections import Counter

import numpy as np
import pytest
import tifffile
from PIL import Image

import retinatex
from retinatex.datasets import file_handle, shared_images
from retinatex.execution.thread_executor import ThreadExecutor
from retinatex.io import files, local_copies
from retinatex.io.decoders import jpeg, png
from retinatex.io.decoders.tiff_blocks import BlockDecoder
from tests.generated import generate_texture
from tests.io import s3_traffic

s3_server = s3_traffic.s3_server

OPTIONS = {"recipe": "lbp", "workers": 2, "executor": "threads"}
MAX_DOWNLOAD_RATIO = 2.5


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RETINATEX_STORE", raising=False)
    # The tests' files then take the path of large files.
    monkeypatch.setattr(files, "LARGE_FILE_BYTES", 2**16)


@pytest.fixture
def call_counts(monkeypatch):
    counts, lock = Counter(), threading.Lock()

    def count_calls(name, function):
        def call(*args):
            with lock:
                counts[name] += 1
            return function(*args)

        return call

    decode_png = count_calls("decode", png._load_png_decoder())
    monkeypatch.setattr(png, "_load_png_decoder", lambda: decode_png)
    monkeypatch.setattr(jpeg, "_decode_checked", count_calls("decode", jpeg._decode_checked))
    monkeypatch.setattr(BlockDecoder, "_decode_segment", count_calls("decode", BlockDecoder._decode_segment))
    monkeypatch.setattr(file_handle, "compute_digest", count_calls("hash", files.compute_digest))
    monkeypatch.setattr(shared_images, "IDLE_TIMEOUT_SECONDS", 600)
    return counts


@pytest.fixture(scope="module")
def model(textures, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    return retinatex.train(textures, tile=16, augment="none", classifier="nearest", store=store, **OPTIONS)


def write_image(name, pixels):
    if name.endswith(".tif"):
        tifffile.imwrite(name, pixels, compression="zlib", rowsperstrip=len(pixels))
    else:
        Image.fromarray(pixels).save(name)


def encode_tiled_tiff(kind, seed):
    tifffile.imwrite(file := io.BytesIO(), generate_texture(kind, seed, 512), tile=(128, 128))
    return file.getvalue()


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_extraction_decodes_a_tiled_image_once(call_counts, name):
    write_image(name, generate_texture(0, 0, 384))
    features = retinatex.extract(name, tile=16, **OPTIONS).values
    assert call_counts["decode"] == 1
    assert call_counts["hash"] <= 2
    with Image.open(name) as image:
        tiles = np.asarray(image).reshape(24, 16, 24, 16).swapaxes(1, 2).reshape(-1, 16, 16)
    np.testing.assert_array_equal(features, retinatex.TextureFeatures("lbp").transform(tiles))


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_prediction_decodes_a_tiled_image_once_and_sees_a_new_version(model, call_counts, name):
    labels = []
    for kind in 0, 2:
        write_image(name, generate_texture(kind, 0, 384))
        predictions = retinatex.predict(model, name, tile=16, workers=2, executor="threads")
        labels.append(Counter(predictions.label.values.tolist()).most_common(1)[0][0])
    assert labels == ["class0", "class2"]
    assert call_counts == {"decode": 2}


def test_a_mask_file_is_decoded_once(call_counts, tmp_path):
    (tmp_path / "list.csv").write_text("path,mask,label\na.png,b.png,x\n")
    write_image("a.png", generate_texture(0, 0, 384))
    write_image("b.png", np.tri(384, dtype=np.uint8) * 255)
    retinatex.extract("list.csv", tile=32, **OPTIONS)
    assert call_counts["decode"] == 2


def test_an_idle_image_is_freed_when_another_is_opened():
    registry = shared_images.SharedImageRegistry()

    def open_image(key):
        with registry.acquire_image(key, 0) as image:
            return image

    with registry.acquire_image("in use", 0) as used_image:
        idle_image = open_image("a")
        assert open_image("a") is idle_image
        open_image("b")
        assert open_image("in use") is used_image
    assert open_image("a") is not idle_image


@pytest.mark.parametrize("has_local_copies", [True, False])
@pytest.mark.parametrize("is_shuffled", [True, False])
def test_a_zip_on_s3_is_downloaded_about_once(s3_server, monkeypatch, is_shuffled, has_local_copies):
    if not has_local_copies:  # as on a cluster
        monkeypatch.setattr(ThreadExecutor, "get_temporary_directory", lambda _: None)
    indices = random.Random(0).sample(range(24), 24) if is_shuffled else range(24)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for index in indices:
            with archive.open(f"class{index // 12}/{index:02}.png", "w") as member:
                Image.fromarray(generate_texture(index // 12, index)).save(member, "PNG")
    retinatex.extract(s3_server.put_object("a.zip", file.getvalue()), **OPTIONS)
    assert s3_server.sent_bytes <= MAX_DOWNLOAD_RATIO * len(file.getvalue())


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_tiled_tiffs_on_s3_are_downloaded_once_with_their_overviews(
    s3_server, tmp_path, monkeypatch, executor
):
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    contents = {
        f"set/class{kind}/{seed}.tif": encode_tiled_tiff(kind, seed) for kind in (0, 1) for seed in (0, 1)
    }
    for key, content in contents.items():
        s3_server.put_object(key, content)
    options = OPTIONS | {"executor": executor}
    retinatex.evaluate(f"{s3_server.url}/set", tile=48, folds=2, classifier="nearest", **options)
    assert s3_server.sent_bytes <= 1.1 * sum(map(len, contents.values()))
    assert not list(temporary_directory.iterdir())


def test_a_tiled_tiff_without_space_for_a_copy_is_read_in_ranges(s3_server, monkeypatch):
    monkeypatch.setattr(local_copies, "_MAX_DISK_SHARE", -1)
    content = encode_tiled_tiff(0, 0)
    retinatex.extract(s3_server.put_object("a.tif", content), tile=16, **OPTIONS)
    assert 2 * len(content) - 2**12 <= s3_server.sent_bytes <= MAX_DOWNLOAD_RATIO * len(content)


def test_several_tasks_may_copy_one_remote_file(s3_server, tmp_path):
    url = s3_server.put_object("a.tif", encode_tiled_tiff(0, 0))
    for index in range(8):
        write_image(f"{index}.png", np.tri(512, k=32 * index, dtype=np.uint8) * 255)
    (tmp_path / "list.csv").write_text(
        "path,mask,label\n" + "".join(f"{url},{index}.png,x\n" for index in range(8))
    )
    assert retinatex.extract("list.csv", **OPTIONS).shape[0] == 8
