import functools
import io
import os
import shutil
import tarfile
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pytest
from moto.server import ThreadedMotoServer

from retinatex.datasets import DatasetOptions, hash_samples, load_samples, read_images
from retinatex.exceptions import InputError
from retinatex.io import limits
from tests.generated import write_textures

ARCHIVE_FORMATS = ["zip", "tar", "gztar", "bztar", "xztar"]


@pytest.fixture
def load_dataset(tmp_path):
    """A function that lists and hashes the samples at a location."""

    def load_hashed_samples(location, require_labels=True, repack_directory=tmp_path / "repacked", **options):
        samples = load_samples(
            str(location),
            DatasetOptions(**options),
            require_labels=require_labels,
            repack_directory=str(repack_directory),
        )
        return hash_samples(samples)

    return load_hashed_samples


class SilentRequestHandler(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture
def http_url(tmp_path):
    """The URL of a loopback server that serves `tmp_path`."""
    handler = functools.partial(SilentRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def s3_filesystem(monkeypatch):
    """The filesystem of a mock S3 server on the loopback interface, to which s3:// URLs resolve."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        _, port = server.get_host_and_port()
        config = {"endpoint_url": f"http://127.0.0.1:{port}", "key": "test", "secret": "test"}
        monkeypatch.setitem(fsspec.config.conf, "s3", config)
        yield fsspec.filesystem("s3")
    finally:
        server.stop()


def create_archive(directory, base_path, archive_format):
    return shutil.make_archive(base_path, archive_format, directory.parent, directory.name)


def write_single_member_archive(path, member_name, data):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(member_name, data)
    else:
        with tarfile.open(path, "w:gz") as archive:
            member = tarfile.TarInfo(member_name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def assert_same_samples(actual, expected):
    for column in ("path", "label", "sample_id", "error_message"):
        assert getattr(actual, column).tolist() == getattr(expected, column).tolist()
    np.testing.assert_array_equal(list(read_images(actual)), list(read_images(expected)))


@pytest.mark.parametrize("archive_format", ARCHIVE_FORMATS)
def test_an_archive_has_the_samples_of_its_directory(textures, tmp_path, load_dataset, archive_format):
    samples = load_dataset(create_archive(textures, tmp_path / "cloth.v2", archive_format))
    assert samples.name == "cloth.v2"
    assert_same_samples(samples, load_dataset(textures))


def test_an_lzma_zip_with_a_manifest_is_read(textures, tmp_path, load_dataset):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("set/list.csv", "path;label\nimages\\é.png;x\ngone.png;y\n")
        archive.write(textures / "class0/000.png", "set/images/é.png")
    samples = load_dataset(tmp_path / "a.zip")
    assert samples.label.tolist() == ["y", "x"]
    assert samples.error_message.tolist() == ["the file is missing", ""]
    assert samples.sample_id[1] == load_dataset(textures).sample_id[0]


def test_workers_never_parse_the_central_directory(textures, tmp_path, load_dataset, monkeypatch):
    samples = load_dataset(create_archive(textures, tmp_path / "a", "zip"))
    monkeypatch.delattr(zipfile, "ZipFile")
    assert_same_samples(hash_samples(samples), load_dataset(textures))


def test_links_and_repeated_names_in_a_tar_are_read_as_when_unpacked(tmp_path, load_dataset):
    directory = write_textures(tmp_path / "set", per_class=2)
    (directory / "class0/soft.png").symlink_to("../class1/000.png")
    os.link(directory / "class0/000.png", directory / "class2/hard.png")
    archive_path = create_archive(directory, tmp_path / "a", "tar")
    shutil.copy(directory / "class1/001.png", directory / "class2/001.png")
    with tarfile.open(archive_path, "a") as archive:
        archive.add(directory / "class2/001.png", "set/class2/001.png")
    assert_same_samples(load_dataset(archive_path), load_dataset(directory))


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_a_modified_archive_never_gives_stale_pixels(tmp_path, load_dataset, archive_format):
    directory = write_textures(tmp_path / "set", per_class=2)
    stale_samples = load_dataset(create_archive(directory, tmp_path / "a", archive_format))
    write_textures(directory, per_class=2, size=40)
    samples = load_dataset(create_archive(directory, tmp_path / "a", archive_format))
    assert_same_samples(samples, load_dataset(directory))
    if archive_format == "zip":
        with pytest.raises(InputError, match="changed"):
            list(read_images(stale_samples))


def test_a_tar_is_repacked_again_only_if_the_copy_is_corrupt(textures, tmp_path, load_dataset):
    archive_path = create_archive(textures, tmp_path / "a", "gztar")
    load_dataset(archive_path)
    (repacked_path,) = (tmp_path / "repacked").iterdir()
    content = repacked_path.read_bytes()
    modification_time = repacked_path.stat().st_mtime_ns
    load_dataset(archive_path)
    assert repacked_path.stat().st_mtime_ns == modification_time

    truncated = content[:-50]
    overwritten = content[:500] + b"?!" + content[502:]
    for corrupt_content in (truncated, overwritten):
        repacked_path.write_bytes(corrupt_content)
        assert_same_samples(load_dataset(archive_path), load_dataset(textures))


@pytest.mark.parametrize("archive_format", ARCHIVE_FORMATS)
def test_a_truncated_archive_is_rejected(textures, tmp_path, load_dataset, archive_format):
    archive_path = create_archive(textures, tmp_path / "a", archive_format)
    os.truncate(archive_path, 60 * tarfile.BLOCKSIZE)
    with pytest.raises(InputError, match="damaged or truncated"):
        load_dataset(archive_path)
    assert not list(tmp_path.glob("repacked/*"))


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
def test_a_member_outside_the_archive_is_rejected_and_not_written(tmp_path, load_dataset, name):
    archive_path = write_single_member_archive(tmp_path / name, "../escaped.png", b"x")
    with pytest.raises(InputError, match="points outside"):
        load_dataset(archive_path)
    assert not list(tmp_path.rglob("escaped.png"))


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
def test_an_excessive_compression_ratio_is_rejected(tmp_path, load_dataset, monkeypatch, name):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1000)
    archive_path = write_single_member_archive(tmp_path / name, "a/1.png", bytes(10**6))
    with pytest.raises(InputError, match="200 times"):
        load_dataset(archive_path)


def test_directories_archives_manifests_and_images_are_read_over_http(tmp_path, load_dataset, http_url):
    directory = write_textures(tmp_path / "my set", per_class=2)
    (directory / "class0").rename(directory / "a é")
    expected = load_dataset(directory)
    assert_same_samples(load_dataset(f"{http_url}/my%20set/"), expected)

    create_archive(directory, tmp_path / "a", "zip")
    assert_same_samples(load_dataset(f"{http_url}/a.zip?token=1"), expected)

    (tmp_path / "list.csv").write_text("path,label\nmy set/a é/000.png,x\n", "utf-8")
    assert load_dataset(f"{http_url}/list.csv").sample_id[0] == expected.sample_id[0]

    image_url = f"{http_url}/my%20set/class1/000.png"
    (tmp_path / "signed.csv").write_text(f"path,label\n{image_url}?key=secret,x\n")
    signed_samples = load_dataset(tmp_path / "signed.csv")
    assert signed_samples.path[0] == image_url
    assert signed_samples.sample_id[0] == expected.sample_id[2]

    assert len(load_dataset(image_url, require_labels=False, tile=24)) == 4
    with pytest.raises(InputError, match=r"absent\.zip does not exist"):
        load_dataset(f"{http_url}/absent.zip?token=secret")


def test_directories_and_archives_are_read_from_s3(tmp_path, load_dataset, s3_filesystem):
    directory = write_textures(tmp_path / "set", per_class=2)
    archive_paths = [create_archive(directory, tmp_path / "a", name) for name in ("zip", "gztar")]
    s3_filesystem.mkdir("datasets")
    s3_filesystem.put(str(directory), "datasets/set", recursive=True)
    s3_filesystem.put(archive_paths, "datasets/")

    for name in ("set", "a.zip", "a.tar.gz"):
        samples = load_dataset(f"s3://datasets/{name}", repack_directory="s3://datasets/repacked")
        assert_same_samples(samples, load_dataset(directory))
    with pytest.raises(InputError, match="does not exist"):
        load_dataset("s3://datasets/absent")
