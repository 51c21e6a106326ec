"""End-to-end runs with images, store and outputs on a mock S3 server, and Dask processes with TLS."""

import collections
import json
import uuid

import pytest

from tests.execution.commands import EVALUATE, assert_same_results, run_command, start_command, wait_for_exit
from tests.execution.s3 import ACCESS_KEY, SECRET_KEY, start_s3_server
from tests.execution.servers import DaskCluster

FAILED_REQUEST_COUNT = 6  # more than s3fs retries by itself


@pytest.fixture
def s3_server(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with start_s3_server() as server:
        yield server


@pytest.fixture
def bucket(s3_server, textures):
    """The URL of a new bucket that contains the textures."""
    url = f"s3://{uuid.uuid4().hex}"
    s3_server.upload_directory(textures, f"{url}/textures")
    return url


def download_run(summary, s3_server, bucket, directory):
    """Download `bucket` to `directory`, and return `summary` with the local paths of its feature sets."""
    s3_server.download_bucket(bucket, directory)
    local_paths = [location.replace(bucket, str(directory)) for location in summary["feature_sets"]]
    return summary | {"feature_sets": local_paths}


def test_a_distributed_run_on_s3_equals_a_local_run(s3_server, bucket, textures, reference_run, tmp_path):
    two_thread_run = run_command(*EVALUATE, textures, "--store", tmp_path / "store", "--workers", 2)
    assert_same_results(two_thread_run, reference_run)

    with DaskCluster(tmp_path, **s3_server.environment) as cluster:
        cluster.add_workers(2)
        environment = s3_server.environment | cluster.tls_environment
        model = f"{bucket}/model"
        common = [f"{bucket}/textures", "--store", f"{bucket}/store", "--scheduler", cluster.address]
        commands = [
            [*EVALUATE, *common, "--out", f"{bucket}/out"],
            ["train", *common, "--recipe", "bf-clbp", "--classifier", "nearest", "--model", model],
            ["predict", model, *common],
        ]
        outputs = [wait_for_exit(start_command(*command, **environment)) for command in commands]
    (evaluate_stdout, evaluate_stderr), _, (predict_stdout, _) = outputs

    downloads = tmp_path / "bucket"
    distributed_run = download_run(json.loads(evaluate_stdout), s3_server, bucket, downloads)
    assert_same_results(distributed_run, reference_run)
    assert "Dask dashboard: http://" in evaluate_stderr
    assert (downloads / "out/report.html").exists()

    predictions = [line.split(",") for line in predict_stdout.splitlines()[1:]]
    assert len(predictions) == 36
    assert all(path.split("/")[-2] == label for path, label, *_ in predictions)

    contents = [path.read_bytes() for path in downloads.rglob("*") if path.is_file()]
    contents.append(cluster.log_path.read_bytes())
    contents += [(stdout + stderr).encode() for stdout, stderr in outputs]
    for content in contents:
        assert ACCESS_KEY.encode() not in content
        assert SECRET_KEY.encode() not in content


def test_transient_s3_errors_are_retried(s3_server, bucket, reference_run, tmp_path):
    request_counts = collections.Counter()

    def should_fail(method, path):
        if method == "GET" and path.endswith("/000.png"):
            operation = "image read"
        elif method != "GET" and path.endswith("/c/2/0"):
            operation = "chunk write"
        else:
            return False
        request_counts[operation] += 1
        return request_counts[operation] <= FAILED_REQUEST_COUNT

    s3_server.should_fail = should_fail
    arguments = [*EVALUATE, f"{bucket}/textures", "--store", f"{bucket}/store"]
    summary = run_command(*arguments, **s3_server.environment)
    assert request_counts["image read"] > FAILED_REQUEST_COUNT
    assert request_counts["chunk write"] > FAILED_REQUEST_COUNT
    assert_same_results(download_run(summary, s3_server, bucket, tmp_path), reference_run)
