"""A mock S3 server on loopback. Tests give s3fs no other endpoint or credentials."""

import threading
from contextlib import contextmanager

import boto3
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server

ACCESS_KEY = "dummy-access-4f1c9a"
SECRET_KEY = "dummy-secret-7be02d"


def create_s3_environment(endpoint):
    """Return the environment of a process that uses the server at `endpoint`, with dummy credentials."""
    return {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
    }


class MockS3Server:
    """moto's S3 server. A request for which `should_fail(method, path)` is true gets status 503."""

    def __init__(self):
        self.should_fail = lambda method, path: False
        self._moto_app = create_backend_app("s3")
        self.http_server = make_server("127.0.0.1", 0, self._handle_request, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self.http_server.port}"
        self.environment = create_s3_environment(self.endpoint) | {"AWS_MAX_ATTEMPTS": "1"}
        self._client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.endpoint,
            aws_access_key_id="fixture",
            aws_secret_access_key="fixture",
        )

    def upload_directory(self, directory, url):
        """Create the bucket of `url`, and copy `directory` to its prefix."""
        bucket, prefix = url.removeprefix("s3://").split("/")
        self._client.create_bucket(Bucket=bucket)
        for path in directory.rglob("*.*"):
            key = f"{prefix}/{path.relative_to(directory)}"
            self._client.put_object(Bucket=bucket, Key=key, Body=path.read_bytes())

    def download_bucket(self, url, directory):
        """Copy every object in the bucket at `url` to `directory`."""
        bucket = url.removeprefix("s3://")
        for entry in self._client.list_objects_v2(Bucket=bucket)["Contents"]:
            path = directory / entry["Key"]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self._client.get_object(Bucket=bucket, Key=entry["Key"])["Body"].read())

    def _handle_request(self, request, start_response):
        if not self.should_fail(request["REQUEST_METHOD"], request["PATH_INFO"]):
            return self._moto_app(request, start_response)
        request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        start_response("503 Service Unavailable", [("Content-Type", "application/xml")])
        return [b"<Error><Code>ServiceUnavailable</Code><Message>Try again</Message></Error>"]


@contextmanager
def start_s3_server():
    """Serve requests in a background thread until the block exits."""
    server = MockS3Server()
    thread = threading.Thread(target=server.http_server.serve_forever, daemon=True)
    thread.start()
    try:
        yield server
    finally:
        server.http_server.shutdown()
        thread.join()
