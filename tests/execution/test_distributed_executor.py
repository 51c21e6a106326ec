"""Connection errors and worker validation, against `dask scheduler` and `dask worker` processes."""

import asyncio
import logging
import os
import pickletools
import shutil
import socket
import sys
import threading
import time
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import dask.array
import distributed
import pytest

import retinatex
from retinatex.exceptions import InputError, MissingChunkError
from retinatex.execution import connection, create_executor, create_task, distributed_executor, versions
from retinatex.execution.distributed_executor import DistributedExecutor
from retinatex.execution.thread_executor import ThreadExecutor
from tests.execution.commands import prepend_python_path
from tests.execution.servers import DaskCluster, configure_dask, create_certificates, find_closed_port

CA_FILE_VARIABLE = "DASK_DISTRIBUTED__COMM__TLS__CA_FILE"


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dask")
    with DaskCluster(directory, DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES="1") as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """The shared cluster with no workers. This process is configured with its TLS keys."""
    with configure_dask(shared_cluster.tls_environment):
        yield shared_cluster
    shared_cluster.kill_workers()


def get_error_message(address, jobs=()):
    """Return the message of the `InputError` that connecting and running `jobs` must raise."""
    with pytest.raises(InputError) as error_info, create_executor(address) as executor:
        list(executor.run_jobs(jobs, "Testing"))
    return str(error_info.value)


def patch_worker_package(directory, source):
    """Return the environment of a worker in which `source` replaces `retinatex/__init__.py`."""
    package = directory / "retinatex"
    package.mkdir()
    (package / "__init__.py").write_text(f"__path__ = {list(retinatex.__path__)!r}\n{source}")
    return prepend_python_path(directory)


def test_a_closed_or_unresponsive_port_is_reported_without_the_password(monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        for port in find_closed_port(), unresponsive_server.getsockname()[1]:
            message = get_error_message(f"ann:hunter2@127.0.0.1:{port}")
            assert f"`scheduler='tcp://127.0.0.1:{port}'`: no scheduler responded" in message
            assert "hunter2" not in message


def test_the_client_waits_for_a_scheduler_that_starts_late(monkeypatch):
    async def connect_late(*arguments, **options):
        attempts.append(None)
        if len(attempts) < 3:
            raise OSError("Name or service not known")
        return SimpleNamespace(close=lambda: asyncio.sleep(0))

    attempts = []
    monkeypatch.setenv("RETINATEX_SCHEDULER_WAIT", "inf")
    monkeypatch.setattr(connection, "connect", connect_late)
    monkeypatch.setattr(connection, "open_client", nullcontext)
    with connection.connect_client("127.0.0.1:8786"):
        assert len(attempts) == 3


def test_a_malformed_address_is_reported_with_the_expected_format():
    assert "looks like tls://HOST:8786" in get_error_message("tcp://127.0.0.1:port")


def test_a_client_without_the_cluster_certificate_is_rejected(shared_cluster, tmp_path):
    address = shared_cluster.address
    assert "needs a certificate" in get_error_message(address)
    assert "start the address with tls://" in get_error_message(address.replace("tls", "tcp"))
    other_keys = create_certificates(tmp_path / "keys")
    for ca_file in other_keys[CA_FILE_VARIABLE], shared_cluster.tls_environment[CA_FILE_VARIABLE]:
        with configure_dask(other_keys | {CA_FILE_VARIABLE: ca_file}):
            assert "certificate was refused" in get_error_message(address)
    with configure_dask(other_keys | {CA_FILE_VARIABLE: str(tmp_path / "missing.pem")}):
        assert "TLS files cannot be read" in get_error_message(address)


@pytest.mark.parametrize(
    ("timeout", "expected"), [("0", "no workers for 0 s"), ("soon", "number of seconds")]
)
def test_an_expired_or_invalid_worker_timeout_is_reported(cluster, monkeypatch, timeout, expected):
    monkeypatch.setenv("RETINATEX_WORKER_WAIT", timeout)
    assert expected in get_error_message(cluster.address)


def test_the_executor_waits_for_queued_workers_and_yields_results_in_order(cluster, caplog):
    def get_opencv_thread_count():
        import cv2

        return cv2.getNumThreads()

    def raise_error():
        raise InputError("invalid input")

    caplog.set_level(logging.INFO, "retinatex")
    worker_timer = threading.Timer(0.1, cluster.add_workers)
    worker_timer.start()
    with create_executor(cluster.address) as executor:
        assert isinstance(executor, DistributedExecutor)
        assert executor.worker_count == 1
        jobs = (create_task(sum, [create_task(pow, n, 2), 1]) for n in range(20))
        assert list(executor.run_jobs(jobs, "Testing", 20)) == [n * n + 1 for n in range(20)]
        lazy_array = dask.array.arange(9, chunks=2)[3:6]
        jobs = [create_task(get_opencv_thread_count), create_task(lambda array: array.tolist(), lazy_array)]
        assert list(executor.run_jobs(jobs, "Testing", 2)) == [1, [3, 4, 5]]
    worker_timer.join()
    assert "Dask dashboard: http://127.0.0.1:" in caplog.text
    assert "No workers yet; waiting up to 60 s" in caplog.text
    assert get_error_message(cluster.address, [create_task(raise_error)]) == "invalid input"


def test_the_worker_timeout_applies_after_the_last_worker_exits(cluster, monkeypatch):
    monkeypatch.setenv("RETINATEX_WORKER_WAIT", "0")
    cluster.add_workers()
    assert "has had no workers" in get_error_message(cluster.address, [create_task(os._exit, 1)])


def test_a_task_that_repeatedly_kills_workers_is_identified(cluster):
    cluster.add_workers(2)
    job = create_task(abs, create_task(os._exit, 1, description="huge.tif"))
    assert "2 workers in turn died while working on huge.tif" in get_error_message(cluster.address, [job])


def test_a_worker_without_retinatex_is_rejected(cluster, tmp_path):
    cluster.add_workers(**patch_worker_package(tmp_path, "raise ImportError"))
    assert f"has no retinatex, but this is {retinatex.__version__}" in get_error_message(cluster.address)


def test_a_worker_with_the_same_version_number_and_different_code_is_rejected(cluster, tmp_path):
    package = tmp_path / "retinatex"
    shutil.copytree(retinatex.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"))
    source_path = package / "exceptions.py"
    source_path.write_bytes(source_path.read_bytes().replace(b"\n", b"\r\n"))
    cluster.add_workers(**prepend_python_path(tmp_path))
    with create_executor(cluster.address):  # Neither the directory nor the line endings matter.
        # The first worker keeps the code that it has loaded, so only the second is rejected.
        source_path.write_bytes(source_path.read_bytes() + b"CHANGED = True")
    cluster.add_workers(**prepend_python_path(tmp_path))
    assert f"has retinatex {retinatex.__version__} with different code" in get_error_message(cluster.address)


def test_another_python_version_is_rejected_without_receiving_bytecode(cluster, monkeypatch):
    pickled_strings = set()

    def record_pickle(value, **options):
        content = distributed.protocol.pickle.dumps(value, **options)
        pickled_strings.update(str(argument) for _, argument, _ in pickletools.genops(content))
        return content

    cluster.add_workers()
    monkeypatch.setattr(distributed.client, "dumps", record_pickle)
    with create_executor(cluster.address):
        pass
    assert "resolve_name" in pickled_strings
    assert not any("cloudpickle" in text for text in pickled_strings)  # which rebuilds code objects

    monkeypatch.setattr(versions, "sys", SimpleNamespace(hexversion=0x036300F0))
    expected = f"runs Python 3.{sys.version_info.minor}, but this is Python 3.99"
    assert f"The scheduler at {cluster.address} {expected}" in get_error_message(cluster.address)


@pytest.mark.parametrize(
    ("package_source", "expected"),
    [("__version__ = '0.0.1'", "has retinatex 0.0.1"), (None, "cannot access the store")],
)
def test_an_invalid_worker_that_joins_mid_run_executes_no_task(
    cluster, tmp_path, monkeypatch, package_source, expected
):
    # A relative path names one directory on the client and another on the workers, like an unshared disk.
    monkeypatch.chdir(tmp_path)
    (tmp_path / "store").mkdir()
    worker_store = cluster.directory / "store"
    worker_store.mkdir()
    # Without polling, only the worker's own validation can detect the problem.
    monkeypatch.setattr(distributed_executor, "WORKER_POLL_INTERVAL_SECONDS", 3600)
    cluster.add_workers()
    with create_executor(cluster.address) as executor:
        executor.check_shared_path("store", "the store")
        cluster.kill_workers()
        worker_store.rmdir()
        environment = patch_worker_package(tmp_path, package_source) if package_source else {}
        cluster.add_workers(**environment)
        with pytest.raises(InputError, match=expected):
            list(executor.run_jobs([create_task(Path.mkdir, worker_store)], "Testing", 1))
    assert not worker_store.exists()
    with (
        pytest.raises(InputError, match=f"The worker at .* {expected}"),
        create_executor(cluster.address) as executor,
    ):
        executor.check_shared_path("store", "the store")


def test_a_deleted_shared_path_raises_missing_chunk_error_and_allows_a_retry(cluster, tmp_path):
    store = tmp_path / "store"
    cluster.add_workers()
    with create_executor(cluster.address) as executor:
        with pytest.raises(MissingChunkError, match="was deleted"):
            executor.check_shared_path(str(store), "the store")
        store.mkdir()
        executor.check_shared_path(str(store), "the store")
        store.rmdir()
        with pytest.raises(MissingChunkError, match="was deleted"):
            list(executor.run_jobs([create_task(abs, -1)], "Testing", 1))
        assert list(executor.run_jobs([create_task(abs, -1)], "Testing", 1)) == [1]


def test_a_lost_scheduler_connection_is_reported_without_a_traceback(tmp_path, capfd):
    with DaskCluster(tmp_path) as cluster, configure_dask(cluster.tls_environment):
        cluster.add_workers()

        def generate_jobs():
            yield create_task(time.sleep, 3600)
            cluster.scheduler.kill()

        assert "run the same command again" in get_error_message(cluster.address, generate_jobs())
    assert "Traceback" not in capfd.readouterr().err


def test_the_active_client_is_used_and_left_open(cluster):
    [worker] = cluster.add_workers()
    with distributed.Client(cluster.address) as client:
        with create_executor() as executor:
            assert list(executor.run_jobs([create_task(os.getpid)], "Testing", 1)) == [worker.pid]
        with create_executor(workers=1) as executor:
            assert isinstance(executor, ThreadExecutor)
        assert client.status == "running"
