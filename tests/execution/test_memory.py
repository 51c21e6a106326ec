"""Memory limits, and the admission of tasks by their estimates on a local executor."""

import threading
import time
import weakref

import numpy as np
import pytest

from retinatex.exceptions import InputError
from retinatex.execution import create_executor, create_task, memory
from retinatex.execution.memory import PROCESS_OVERHEAD_BYTES, get_allotted_memory, parse_memory_limit
from tests.execution.servers import TIMEOUT_SECONDS

CAPACITY_BYTES = 100_000


def run_jobs(jobs, workers=8):
    memory_limit = PROCESS_OVERHEAD_BYTES + CAPACITY_BYTES
    with create_executor(workers=workers, kind="threads", memory_limit=memory_limit) as executor:
        assert executor.memory_per_worker == CAPACITY_BYTES
        return list(executor.run_jobs(jobs, "Testing"))


class AllocationTracker:
    """Allocates arrays, and records the largest total size of those that were alive together."""

    def __init__(self):
        self.peak_bytes = 0
        self._lock = threading.Lock()
        self._references = []

    def allocate(self, byte_count):
        array = np.zeros(byte_count, np.uint8)
        with self._lock:
            self._references.append(weakref.ref(array))
            live_bytes = sum(getattr(reference(), "nbytes", 0) for reference in self._references)
            self.peak_bytes = max(self.peak_bytes, live_bytes)
        time.sleep(0.001)  # Other threads get the chance to overlap.
        return array

    def use_temporary_array(self, byte_count, *inputs):
        return len(self.allocate(byte_count))


def test_concurrent_tasks_stay_within_the_limit():
    tracker = AllocationTracker()
    sizes = (CAPACITY_BYTES * np.random.default_rng(0).random(200) ** 3).astype(int).tolist()
    jobs = [create_task(tracker.use_temporary_array, size, memory_bytes=size) for size in sizes]
    assert run_jobs(jobs) == sizes
    assert tracker.peak_bytes <= CAPACITY_BYTES


def test_tasks_that_fit_together_run_together():
    barrier = threading.Barrier(4, timeout=TIMEOUT_SECONDS)
    jobs = [create_task(barrier.wait, memory_bytes=CAPACITY_BYTES // 4) for _ in range(4)]
    assert sorted(run_jobs(jobs)) == [0, 1, 2, 3]


def test_intermediate_results_count_towards_the_limit():
    tracker = AllocationTracker()
    size = CAPACITY_BYTES // 5

    def create_job():
        shared = create_task(tracker.allocate, size, memory_bytes=size)
        tasks = [create_task(tracker.use_temporary_array, size, shared, memory_bytes=size) for _ in range(5)]
        return create_task(sum, tasks)

    assert run_jobs(create_job() for _ in range(20)) == [5 * size] * 20
    # A shared array is freed a moment after the scheduler has released it.
    assert tracker.peak_bytes <= CAPACITY_BYTES + size


def test_jobs_whose_results_fill_the_limit_do_not_deadlock():
    def create_job():
        arrays = [create_task(np.ones, CAPACITY_BYTES, "u1", memory_bytes=CAPACITY_BYTES) for _ in range(3)]
        return create_task(len, arrays, memory_bytes=CAPACITY_BYTES)

    assert run_jobs(create_job() for _ in range(30)) == [3] * 30


def test_a_task_that_cannot_fit_reports_a_limit_that_is_enough():
    job = create_task(abs, create_task(abs, -1, description="huge.tif", memory_bytes=1_200_000_000))
    with pytest.raises(InputError, match=r"huge\.tif needs about 1\.2GB.* `memory_limit='1\.45GB'`"):
        run_jobs([job])
    with create_executor(workers=2, kind="threads", memory_limit="1.45GB") as executor:
        assert list(executor.run_jobs([job], "Testing")) == [1]


@pytest.mark.parametrize("value", ["1.5GB", "1.5 gb", "1500MB", "1.5G", "1500000000", 1.5e9, np.int64(15e8)])
def test_a_limit_is_a_size_or_a_number_of_bytes(value):
    assert parse_memory_limit(value) == 1_500_000_000


@pytest.mark.parametrize("value", ["lots", "", "GB", "1.5XB", "-1GB", "8", 0, True, np.nan, np.inf, [1]])
def test_an_invalid_limit_is_rejected(value):
    with pytest.raises(InputError, match="`memory_limit="):
        parse_memory_limit(value)


@pytest.mark.parametrize(
    ("membership", "files", "environment", "expected"),
    [
        ("0::/", {"memory.max": "max"}, {}, 10**12),
        ("0::/job/step", {"job/memory.max": "3000", "job/step/memory.max": "max"}, {}, 3000),
        ("0::/outside/the/container", {"memory.max": "5000", "memory.high": "4000"}, {}, 4000),
        ("3:cpu:/\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "2000"}, {}, 2000),
        ("", {}, {"SLURM_MEM_PER_NODE": "3072"}, 3 * 2**30),
        ("", {}, {"SLURM_MEM_PER_CPU": "512", "SLURM_CPUS_ON_NODE": "4"}, 2 * 2**30),
        ("", {}, {"SLURM_MEM_PER_NODE": "0"}, 10**12),
    ],
)
def test_the_default_limit_is_the_allotted_memory(
    tmp_path, monkeypatch, membership, files, environment, expected
):
    for name, content in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(memory, "_get_physical_memory", lambda: 10**12)
    monkeypatch.setattr(memory.os, "environ", environment)
    assert get_allotted_memory() == expected
