"""A cluster across simulated hosts, with TLS, S3, packet loss, a partition and a killed worker.

pytest -m hosts tests/execution        # needs root, iproute2 and nftables
"""

import json
import shutil
import subprocess
import time
from types import SimpleNamespace

import numpy as np
import pytest

from tests.execution.commands import RETINATEX, read_features, run_command, start_command, wait_for_exit
from tests.execution.namespaces import create_network, find_missing_requirement, get_address
from tests.execution.s3 import create_s3_environment
from tests.execution.servers import SCRIPT_DIRECTORY, create_certificates, wait_until

pytestmark = pytest.mark.hosts

WORKER_NAMES = ["worker1", "worker2", "worker3"]
HOST_NAMES = ["s3", "scheduler", "client", *WORKER_NAMES]
S3_PORT = 5000
PACKET_LOSS_PERCENTAGE = 1
PARTITION_SECONDS = 30
SWEEP_TIMEOUT_SECONDS = 400

# An identity filter that holds its task at a barrier, so that the faults strike workers that are busy.
BARRIER_PLUGIN = """
import os, pathlib, time

def wait_at_barrier(image):
    if marker := os.environ.get("BARRIER_MARKER"):
        pathlib.Path(marker).touch()
        while not pathlib.Path(marker).with_name("open").exists():
            time.sleep(0.05)
    return image
"""


def copy_with_s3fs(host, method, source, target):
    script = f"import s3fs, sys; s3fs.S3FileSystem().{method}(*sys.argv[1:], recursive=True)"
    host.run("python", "-c", script, source, target)


def start_worker(cluster, name):
    host = cluster.hosts[name]
    options = ["--nworkers=1", "--nthreads=1", "--memory-limit=2GB", "--no-dashboard"]
    marker = str(cluster.barrier_directory / name)
    host.start(SCRIPT_DIRECTORY / "worker.sh", cluster.keys, cluster.address, *options, BARRIER_MARKER=marker)


def start_client(cluster, *arguments):
    options = ["--store", "s3://bucket/store", "--scheduler", cluster.address]
    command = [*RETINATEX, *arguments, *options]
    return cluster.client.start(*command, stdout=subprocess.PIPE, **cluster.tls_environment)


@pytest.fixture
def cluster(tmp_path, textures):
    """The servers and three workers, with the textures at s3://bucket/textures."""
    if reason := find_missing_requirement():
        pytest.skip(reason)
    s3_environment = create_s3_environment(f"http://{get_address(HOST_NAMES.index('s3'))}:{S3_PORT}")
    with create_network(HOST_NAMES, tmp_path, **s3_environment) as hosts:
        cluster = SimpleNamespace(
            hosts=hosts,
            client=hosts["client"],
            address=f"tls://{hosts['scheduler'].address}:8786",
            keys=tmp_path / "keys",
            tls_environment=create_certificates(tmp_path / "keys"),
            barrier_directory=tmp_path / "barrier",
        )
        cluster.barrier_directory.mkdir()
        hosts["s3"].start("python", "-m", "moto.server", "-H", hosts["s3"].address, "-p", S3_PORT)
        hosts["scheduler"].start(
            SCRIPT_DIRECTORY / "scheduler.sh", cluster.keys, hosts["scheduler"].address, "--no-dashboard"
        )
        wait_until(lambda: "Scheduler at" in hosts["scheduler"].read_log())
        for name in WORKER_NAMES:
            start_worker(cluster, name)
        wait_until(lambda: "Running on" in hosts["s3"].read_log())
        cluster.client.run("python", "-c", "import s3fs; s3fs.S3FileSystem().mkdir('bucket')")
        copy_with_s3fs(cluster.client, "put", textures, "bucket/textures")
        wait_until(lambda: all("Registered to" in hosts[name].read_log() for name in WORKER_NAMES))
        yield cluster


def test_a_noise_sweep_survives_a_partition_and_a_killed_worker(cluster, textures, tmp_path):
    (tmp_path / "barrier.py").write_text(BARRIER_PLUGIN)
    recipe = tmp_path / "recipe.toml"
    recipe.write_text('[[branches]]\nfilters = ["barrier.py:wait_at_barrier", "bf"]\ndescriptor = "clbp"')
    options = ["--recipe", recipe, "--classifier", "nearest", "--splits", 3, "--repeats", 2, "--json"]
    options += [argument for snr in (30, 10, 3) for argument in ("--snr", snr)]
    for host in cluster.hosts.values():
        host.drop_packets(PACKET_LOSS_PERCENTAGE)

    process = start_client(cluster, "evaluate", "s3://bucket/textures", *options)
    wait_until(lambda: process.poll() is not None or len(list(cluster.barrier_directory.iterdir())) == 3)
    assert process.poll() is None, cluster.client.read_log()
    cluster.hosts["worker1"].drop_packets(100)
    cluster.hosts["worker2"].power_off()
    (cluster.barrier_directory / "open").touch()
    time.sleep(PARTITION_SECONDS)
    cluster.hosts["worker1"].drop_packets(PACKET_LOSS_PERCENTAGE)
    summary = json.loads(cluster.client.wait_for_output(process, SWEEP_TIMEOUT_SECONDS))

    expected = run_command("evaluate", textures, *options, "--store", tmp_path / "local", "--workers", 1)
    assert summary["results"] == expected["results"]
    assert len(summary["results"]) >= 3
    copy_with_s3fs(cluster.client, "get", "bucket/store", tmp_path / "downloaded")
    for location, expected_location in zip(summary["feature_sets"], expected["feature_sets"], strict=True):
        features = read_features(location.replace("s3://bucket/store", str(tmp_path / "downloaded")))
        assert np.array_equal(features, read_features(expected_location))
    scheduler_log = cluster.hosts["scheduler"].read_log()
    removed = [
        name
        for name in WORKER_NAMES
        if f"Remove worker addr: tls://{cluster.hosts[name].address}" in scheduler_log
    ]
    assert removed == ["worker2"]
    assert "Traceback" not in cluster.client.read_log()


def test_predict_on_an_archive_equals_a_local_run(cluster, textures, tmp_path):
    model = tmp_path / "model.npz"
    options = ["--recipe", "bf-clbp", "--classifier", "nearest", "--store", tmp_path / "local"]
    wait_for_exit(start_command("train", textures, *options, "--model", model))
    archive = shutil.make_archive(tmp_path / "textures", "gztar", textures)
    copy_with_s3fs(cluster.client, "put", archive, "bucket/textures.tar.gz")

    process = start_client(cluster, "predict", model, "s3://bucket/textures.tar.gz")
    output = cluster.client.wait_for_output(process)

    expected_output, _ = wait_for_exit(start_command("predict", model, archive))
    assert len(output.splitlines()) == 37
    assert output == expected_output.replace(archive, "s3://bucket/textures.tar.gz")
