"""Digests and change detection of Zarr arrays and large files."""

import functools
import os
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import zarr

from retinatex.io import files
from retinatex.io.files import compute_digest, fetch_file, has_changed
from tests.io.image_files import GREY, PLANES, fetch_content, write_ome_zarr


class NoIndexHandler(SimpleHTTPRequestHandler):
    """Serves files but no index pages, and fails for a file that has a `.fail` file next to it."""

    def list_directory(self, path):
        self.send_error(404)

    def send_head(self):
        if os.access(self.translate_path(self.path) + ".fail", os.F_OK):
            return self.send_error(503)
        return super().send_head()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def fetch_url(tmp_path):
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(NoIndexHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield lambda name: fetch_file(
            f"http://127.0.0.1:{server.server_port}/{name}", is_zarr=True, windowed=True
        )
        server.shutdown()


@pytest.mark.parametrize("options", [{}, {"zarr_format": 2}, {"shards": (64, 64)}])
def test_a_zarr_digest_over_http_equals_the_local_one(tmp_path, fetch_url, options):
    zarr.create_array(tmp_path / "a.zarr", data=GREY, chunks=(32, 32), **options)
    assert compute_digest(fetch_url("a.zarr")) == compute_digest(fetch_content(tmp_path / "a.zarr"))


def test_an_ome_zarr_digest_over_http_covers_the_chunks(tmp_path, fetch_url):
    for name, pixels in (("a.zarr", PLANES[0]), ("b.zarr", PLANES[1])):
        write_ome_zarr(tmp_path / name, pixels, "yx")
    assert compute_digest(fetch_url("a.zarr")) != compute_digest(fetch_url("b.zarr"))


def test_a_failed_chunk_request_fails_the_digest(tmp_path, fetch_url, monkeypatch):
    monkeypatch.setattr("retinatex.io.backoff.RETRY_DELAYS_SECONDS", (0,))
    zarr.create_array(tmp_path / "a.zarr", data=GREY)
    (tmp_path / "a.zarr/c/0/0.fail").touch()
    with pytest.raises(Exception, match="503"):
        compute_digest(fetch_url("a.zarr"))


def test_a_written_or_deleted_zarr_chunk_is_detected(tmp_path):
    array = zarr.create_array(tmp_path / "a.zarr", data=GREY, chunks=(32, 32))
    reference = fetch_content(tmp_path / "a.zarr")
    assert not has_changed(reference)
    array[40, 40] = ~GREY[40, 40]
    assert has_changed(reference)
    reference = fetch_content(tmp_path / "a.zarr")
    (tmp_path / "a.zarr/c/0/0").unlink()
    assert has_changed(reference)


def test_a_zarr_array_over_http_is_fingerprinted_or_hashed_again(tmp_path, fetch_url, monkeypatch):
    array = zarr.create_array(tmp_path / "a.zarr", data=GREY, chunks=(64, 64))
    assert fetch_url("a.zarr").stat_fingerprint == 0
    monkeypatch.setattr(files, "_MAX_REHASHED_HTTP_KEYS", 0)
    reference = fetch_url("a.zarr")
    assert reference.stat_fingerprint
    assert not has_changed(reference)
    array[:8] = 1
    assert has_changed(reference)
