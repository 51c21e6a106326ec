"""Retries, timeouts, proxies and credentials, against servers on loopback."""

import asyncio
import io
import os
import tarfile
import threading
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st

from retinatex.datasets import DatasetOptions, hash_samples, load_samples, read_images
from retinatex.exceptions import InputError
from retinatex.io import backoff, http
from retinatex.io.output import atomic_write
from retinatex.io.paths import download_file, get_filesystem, open_file
from retinatex.io.readahead import ReadaheadFile
from tests.io import s3_traffic

s3_server = s3_traffic.s3_server

CONTENT = bytes(range(256)) * 8
PIXELS = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)


class ScriptedHandler(BaseHTTPRequestHandler):
    """Serves `server.files`. Each request for a path first consumes one of `server.faults[path]`."""

    def do_GET(self):
        server = self.server
        server.paths.append(self.path)
        path = self.path.partition("?")[0]
        fault = server.faults[path].pop(0) if server.faults.get(path) else None
        content = server.files.get(path)
        if isinstance(fault, tuple) or content is None:
            status, retry_after = fault or (404, None)
            self.send_response(status)
            if retry_after:
                self.send_header("Retry-After", retry_after)
            self.send_header("Content-Length", "0")
            self.end_headers()
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[: len(content) // 2] if fault else content)
        if fault == "stall":
            server.is_finished.wait()

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    http.RetryingHTTPFileSystem.clear_instance_cache()
    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.files, server.faults, server.paths = {"/a.bin": CONTENT}, {}, []
        server.is_finished = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.is_finished.set()
        server.shutdown()
    http.RetryingHTTPFileSystem.clear_instance_cache()


@pytest.fixture(autouse=True)
def delays(monkeypatch):
    """The delays before retries, which advance a simulated clock instead of elapsing."""
    delays = []

    async def record_delay(seconds):
        delays.append(seconds)

    monkeypatch.setattr(backoff, "asyncio", SimpleNamespace(sleep=record_delay))
    monkeypatch.setattr(backoff, "time", SimpleNamespace(monotonic=lambda: sum(delays), time=lambda: 1e9))
    return delays


def read_url(url):
    filesystem, path = get_filesystem(url)
    return filesystem.cat_file(path)


def download_url(url):
    download_file(url, file := io.BytesIO())
    return file.getvalue()


def call_filesystem(method, url):
    filesystem, path = get_filesystem(url)
    return getattr(filesystem, method)(path)


REQUESTS = {
    "read": lambda url: read_url(url) == CONTENT,
    "download": lambda url: download_url(url) == CONTENT,
    "size": lambda url: call_filesystem("size", url) == len(CONTENT),
    "exists": lambda url: call_filesystem("exists", url),
    "isfile": lambda url: call_filesystem("isfile", url),
}


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("request_name", REQUESTS)
def test_a_busy_server_is_retried(server, status, request_name):
    server.faults["/a.bin"] = [(status, None)] * 6
    assert REQUESTS[request_name](f"{server.url}/a.bin")


@pytest.mark.parametrize("request_name", REQUESTS)
def test_retries_are_bounded_and_do_not_report_a_missing_file(server, request_name):
    server.faults["/a.bin"] = [(503, None)] * 100
    with pytest.raises(OSError, match=r"a\.bin failed \(status 503") as error_info:
        REQUESTS[request_name](f"{server.url}/a.bin?token=secret")
    assert not isinstance(error_info.value, FileNotFoundError)
    assert "secret" not in str(error_info.value)
    assert len(server.paths) <= 16


@pytest.mark.parametrize("retry_after", ["20", formatdate(1e9 + 20, usegmt=True)])
def test_retry_after_is_honoured(server, delays, retry_after):
    server.faults["/a.bin"] = [(429, retry_after)]
    assert read_url(f"{server.url}/a.bin") == CONTENT
    assert delays == [20]


def test_an_excessive_retry_after_fails_without_waiting(server, delays):
    server.faults["/a.bin"] = [(503, "3600")]
    with pytest.raises(OSError, match="a retry in 3600 s exceeds"):
        read_url(f"{server.url}/a.bin")
    assert not delays


def test_a_busy_server_never_makes_a_tiff_a_bad_image(server, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS)
    server.files["/a.tif"] = (tmp_path / "a.tif").read_bytes()
    options = DatasetOptions(tile=32)
    samples = load_samples(f"{server.url}/a.tif", options, require_labels=False, repack_directory="")
    server.faults["/a.tif"] = [(503, None)] * 2
    assert hash_samples(samples).error_message.tolist() == [""] * 4
    server.faults["/a.tif"] = [(503, None)] * 100
    with pytest.raises(OSError, match="status 503"):
        hash_samples(samples)


def test_zarr_chunks_are_retried(server, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=PIXELS)
    for name in "zarr.json", "c/0/0":
        server.files[f"/a.zarr/{name}"] = (tmp_path / "a.zarr" / name).read_bytes()
    samples = load_samples(f"{server.url}/a.zarr", require_labels=False, repack_directory="")
    server.faults["/a.zarr/c/0/0"] = [(429, None)] * 6
    [image] = read_images(samples)
    np.testing.assert_array_equal(image, PIXELS)


@pytest.mark.parametrize("fetch", [read_url, download_url])
def test_an_interrupted_download_is_repeated(server, fetch):
    server.faults["/a.bin"] = ["disconnect"] * 2
    assert fetch(f"{server.url}/a.bin") == CONTENT


@pytest.mark.parametrize("fetch", [read_url, download_url])
def test_a_stalled_download_times_out(server, monkeypatch, fetch):
    monkeypatch.setattr(http, "STALL_TIMEOUT_SECONDS", 0.1)
    server.faults["/a.bin"] = ["stall"]
    with pytest.raises(ConnectionError, match=r"no data for 0\.1 s"):
        fetch(f"{server.url}/a.bin")


def test_a_download_has_no_total_timeout(server):
    filesystem, _ = get_filesystem(server.url)
    session = asyncio.run_coroutine_threadsafe(filesystem.set_session(), filesystem.loop).result()
    assert (session.timeout.total, session.timeout.connect) == (None, None)


def test_the_proxy_of_the_environment_is_used(server, monkeypatch):
    # The server is its own proxy. A request through a proxy has the whole URL as its path.
    url = f"{server.url}/a.bin"
    server.files[url] = b"through the proxy"
    monkeypatch.setenv("http_proxy", server.url)
    assert read_url(url) == download_url(url) == b"through the proxy"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert read_url(url) == CONTENT


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_s3_server_is_retried_after_its_delay(s3_server, delays, status):
    url = s3_server.put_object("a.bin", CONTENT)
    s3_server.faults = [status] * 3
    assert call_filesystem("isfile", url)
    with open_file(url) as file:
        s3_server.faults = [status] * 2
        assert file.read() == CONTENT
    assert delays == [s3_server.retry_after_seconds] * 5

    s3_server.faults = [status] * 100
    with pytest.raises(OSError, match=f"status {status}"):
        read_url(url)


def test_a_public_bucket_is_read_without_credentials(s3_server, monkeypatch):
    public_url = s3_server.put_object("public.bin", CONTENT, ACL="public-read")
    private_url = s3_server.put_object("private.png", CONTENT)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert read_url(public_url) == CONTENT
    with pytest.raises(PermissionError, match="no AWS credentials"):
        read_url(private_url)


@pytest.mark.parametrize("error_class", [ValueError, KeyboardInterrupt])
def test_a_failed_write_leaves_no_multipart_upload(s3_server, error_class):
    with pytest.raises(error_class), atomic_write(f"{s3_server.url}/a.bin") as file:
        file.write(CONTENT)
        file.flush(force=True)
        assert s3_server.list_uploads()
        raise error_class
    assert not s3_server.list_uploads()
    assert not call_filesystem("exists", f"{s3_server.url}/a.bin")


def test_a_truncated_archive_leaves_no_multipart_upload(s3_server, tmp_path):
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        for index in range(8):
            info = tarfile.TarInfo(f"{index}.png")
            info.size = 20_000
            archive.addfile(info, io.BytesIO(np.random.default_rng(index).bytes(info.size)))
    os.truncate(tmp_path / "a.tar.gz", 100_000)
    with pytest.raises(InputError, match="damaged or truncated"):
        load_samples(tmp_path / "a.tar.gz", require_labels=False, repack_directory=s3_server.url)
    assert not s3_server.list_uploads()


def test_a_path_inside_another_url_is_refused():
    with pytest.raises(InputError, match=r"give memory://a\.zip itself"):
        load_samples("zip://::memory://a.zip", require_labels=False, repack_directory="")


class CountingFile(io.BytesIO):
    byte_count = request_count = 0

    def read(self, size=-1):
        data = super().read(size)
        self.byte_count += len(data)
        self.request_count += 1
        return data


@given(st.lists(st.tuples(st.none() | st.integers(0, 2100), st.integers(-1, 300))), st.integers(0, 64))
def test_a_readahead_file_reads_like_a_plain_file(reads, min_request_bytes):
    expected, file = io.BytesIO(CONTENT), ReadaheadFile(io.BytesIO(CONTENT), len(CONTENT), min_request_bytes)
    for offset, size in reads:
        if offset is not None:
            assert file.seek(offset) == expected.seek(offset)
        assert file.read(size) == expected.read(size)
        assert file.tell() == expected.tell()


def test_sequential_reads_take_few_requests_and_little_excess():
    source = CountingFile(bytes(2**21))
    file = ReadaheadFile(source, 2**21, 0)
    for _ in range(1000):
        file.read(1000)
    assert source.request_count < 40
    assert source.byte_count <= 1.25e6
