"""Adaptive scaling, memory, paused workers and nested use, on clusters whose workers are in this process."""

import logging
import sys
import threading
import time
from contextlib import contextmanager

import dask.array
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker
from distributed.core import Status

import retinatex
from retinatex.exceptions import InputError
from retinatex.execution import backlog, create_executor, create_task, worker_monitor
from tests.execution.servers import TIMEOUT_SECONDS, wait_until
from tests.generated import generate_texture

LOOPBACK_ADDRESS = "127.0.0.1:0"
# The workers measure the memory of the whole test process, so Dask must not act on it.
MEMORY_SETTINGS = {f"distributed.worker.memory.{name}": False for name in ("target", "spill", "pause")}


@contextmanager
def start_cluster(worker_count=1, thread_count=1, **options):
    with (
        dask.config.set(MEMORY_SETTINGS),
        LocalCluster(
            n_workers=worker_count,
            threads_per_worker=thread_count,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address=LOOPBACK_ADDRESS,
            worker_dashboard_address=LOOPBACK_ADDRESS,
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.ERROR,
            **options,
        ) as cluster,
    ):
        yield cluster


def run_jobs(scheduler, jobs, total=None):
    with create_executor(scheduler) as executor:
        return list(executor.run_jobs(jobs, "Testing", total))


def set_worker_status(cluster, worker, status):
    cluster.loop.add_callback(setattr, worker, "status", status)


@pytest.fixture
def shared_state(monkeypatch):
    """A module that tasks import by name, so that they share its attributes with the test."""
    module = type(sys)("retinatex_test_state")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


@pytest.mark.parametrize("total", [100, None])
def test_an_adaptive_cluster_grows_with_the_backlog(monkeypatch, shared_state, total):
    def wait_for_three_workers():
        shared_state.addresses.add(get_worker().address)
        wait_until(lambda: len(shared_state.addresses) >= 3)

    shared_state.addresses = set()
    monkeypatch.setattr(backlog, "UPDATE_INTERVAL_SECONDS", 0.05)
    with start_cluster(worker_count=0) as cluster:
        cluster.adapt(maximum=3, interval="50ms", wait_count=1000)
        run_jobs(cluster, (create_task(wait_for_three_workers) for _ in range(100)), total)
        wait_until(lambda: not cluster.scheduler.tasks)


def test_large_tasks_do_not_run_together_on_one_worker(shared_state):
    def count_running_tasks():
        shared_state.running.append(None)
        time.sleep(0.02)
        running_count = len(shared_state.running)
        shared_state.running.pop()
        return running_count

    shared_state.running = []
    shared_state.barrier = threading.Barrier(3, timeout=TIMEOUT_SECONDS)
    with start_cluster(thread_count=3, memory_limit="1GB") as cluster:
        with create_executor(cluster) as executor:
            assert executor.memory_per_worker == 650_000_000
            assert not executor.shares_filesystem
        with create_executor(cluster, memory_limit="500MB") as executor:
            assert executor.memory_per_worker == 200_000_000
        large_tasks = [create_task(count_running_tasks, memory_bytes=400_000_000) for _ in range(6)]
        assert run_jobs(cluster, large_tasks) == [1] * 6
        small_tasks = [create_task(lambda: shared_state.barrier.wait(), memory_bytes=10**8) for _ in range(3)]
        assert sorted(run_jobs(cluster, small_tasks)) == [0, 1, 2]
        with pytest.raises(InputError, match=r"needs about 2GB .* memory limit of 2\.5GB"):
            run_jobs(cluster, [create_task(int, memory_bytes=2 * 10**9)])


def test_a_cluster_whose_workers_are_all_paused_is_reported(monkeypatch, caplog):
    monkeypatch.setenv("RETINATEX_WORKER_WAIT", "0.5")
    monkeypatch.setattr(worker_monitor, "_STALL_NOTICE_SECONDS", 0)
    with start_cluster() as cluster:
        set_worker_status(cluster, cluster.workers[0], Status.paused)
        with pytest.raises(InputError, match=r"is paused, because it holds .* Restart the workers"):
            run_jobs(cluster, [create_task(int)])
    assert "is paused" in caplog.text


def test_the_tasks_of_a_paused_worker_move_to_another(monkeypatch, shared_state):
    def pause_first_worker():
        worker = get_worker()
        if shared_state.__dict__.setdefault("first_address", worker.address) == worker.address:
            worker.loop.add_callback(setattr, worker, "status", Status.paused)
            wait_until(lambda: worker.status == Status.paused)
        return worker.address

    monkeypatch.setattr(worker_monitor, "_STALL_NOTICE_SECONDS", 0)
    settings = {
        "distributed.scheduler.worker-saturation": float("inf"),  # Tasks queue on the workers.
        "distributed.scheduler.work-stealing-interval": "1h",
    }
    with dask.config.set(settings), start_cluster(worker_count=2) as cluster:
        addresses = run_jobs(cluster, [create_task(pause_first_worker) for _ in range(4)])
    assert addresses.count(shared_state.first_address) == 1


def test_texture_features_does_not_deadlock_under_joblibs_dask_backend():
    images = np.stack([generate_texture(0, seed, 16) for seed in range(3)])
    expected = retinatex.TextureFeatures("lbp", workers=1).transform(images)
    calls = [joblib.delayed(retinatex.TextureFeatures("lbp").transform)(images) for _ in range(3)]
    with start_cluster(thread_count=2) as cluster, Client(cluster), joblib.parallel_config(backend="dask"):
        results = joblib.Parallel(n_jobs=2, timeout=TIMEOUT_SECONDS)(calls)
    assert all(np.array_equal(result, expected) for result in results)


def test_a_task_can_submit_jobs_to_its_own_cluster():
    def run_nested_job(address):
        with create_executor(address) as executor:
            return list(executor.run_jobs([create_task(abs, -1)], "Testing"))

    with start_cluster() as cluster, Client(cluster) as client:
        assert client.submit(run_nested_job, cluster.scheduler_address).result(TIMEOUT_SECONDS) == [1]


def test_a_persisted_array_works_with_every_executor(tmp_path):
    images = np.stack([generate_texture(0, seed, 16) for seed in range(4)])
    expected = retinatex.TextureFeatures("lbp", workers=1).transform(images)
    with start_cluster() as cluster, Client(cluster) as client:
        persisted = dask.array.from_array(images, chunks=(2, 16, 16)).persist()
        assert np.array_equal(retinatex.TextureFeatures("lbp", workers=1).transform(persisted), expected)
        schedulers = [cluster, client, cluster.scheduler_address]
        for options in {"workers": 1}, *({"scheduler": scheduler} for scheduler in schedulers):
            with create_executor(**options) as executor:
                jobs = [create_task(np.sum, array) for array in (persisted, persisted[:2], persisted[1:3])]
                expected_sums = [images.sum(), images[:2].sum(), images[1:3].sum()]
                assert list(executor.run_jobs(jobs, "Testing")) == expected_sums


def test_another_type_of_scheduler_is_rejected():
    with pytest.raises(InputError, match="`scheduler` is of type int"):
        run_jobs(8786, [])
