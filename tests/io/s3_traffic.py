"""A mock S3 server on loopback that counts the bytes it sends, and can refuse requests."""

import logging
import os
import threading
import uuid

import boto3
import pytest
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server

from retinatex.io.s3 import RetryingS3FileSystem


class CountingS3Server:
    """Each request first consumes one of the statuses in `faults`."""

    retry_after_seconds = 9

    def __init__(self):
        self.sent_bytes = 0
        self.faults = []
        self._lock = threading.Lock()
        self._app = create_backend_app("s3")
        self.http_server = make_server("127.0.0.1", 0, self._handle_request, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self.http_server.port}"
        self._bucket = uuid.uuid4().hex
        self.url = f"s3://{self._bucket}"

    def create_bucket(self):
        self._client = boto3.Session().client("s3", endpoint_url=self.endpoint)
        self._client.create_bucket(Bucket=self._bucket)

    def put_object(self, key, content, **options):
        self._client.put_object(Bucket=self._bucket, Key=key, Body=content, **options)
        return f"{self.url}/{key}"

    def list_uploads(self):
        return self._client.list_multipart_uploads(Bucket=self._bucket).get("Uploads", [])

    def _handle_request(self, request, start_response):
        if self.faults:
            start_response(f"{self.faults.pop()} Busy", [("Retry-After", str(self.retry_after_seconds))])
            return [b""]
        blocks = list(self._app(request, start_response))
        with self._lock:
            self.sent_bytes += sum(map(len, blocks))
        return blocks


@pytest.fixture
def s3_server(monkeypatch, caplog):
    """A server with one bucket, and an environment that has no other endpoint or credentials."""
    caplog.set_level(logging.ERROR, "werkzeug")
    server = CountingS3Server()
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    environment = {
        "AWS_ENDPOINT_URL": server.endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_MAX_ATTEMPTS": "1",
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_CONFIG_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "no_proxy": "127.0.0.1",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    threading.Thread(target=server.http_server.serve_forever, args=[0.01], daemon=True).start()
    server.create_bucket()
    # A filesystem reads the environment only once.
    RetryingS3FileSystem.clear_instance_cache()
    yield server
    RetryingS3FileSystem.clear_instance_cache()
    server.http_server.shutdown()
