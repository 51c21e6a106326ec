"""Task graphs, the job loop and the thread limits, on the local executor."""

import errno
import io
import itertools
import os
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import dask.array
import numpy as np
import pytest

from retinatex.exceptions import InputError, MissingChunkError
from retinatex.execution import create_executor, create_task, retries
from retinatex.execution.tasks import build_graph
from retinatex.execution.thread_executor import ThreadExecutor

TIMEOUT_SECONDS = 60  # A test that would hang fails after this long.


def run_jobs(jobs, workers=2, **options):
    with create_executor(workers=workers, **options) as executor:
        return list(executor.run_jobs(jobs, "Testing"))


def run_script(script, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    command = [sys.executable, "-c", script]
    subprocess.run(command, env=inherited | environment, check=True, timeout=TIMEOUT_SECONDS)


def test_results_are_ordered_when_the_first_job_completes_last():
    last_job_ran = threading.Event()
    jobs = [
        create_task(last_job_ran.wait, TIMEOUT_SECONDS),
        *(create_task(abs, -n) for n in range(50)),
        create_task(last_job_ran.set),
    ]
    assert run_jobs(jobs) == [True, *range(50), None]


def test_the_temporary_directory_lasts_until_the_executor_closes():
    with create_executor(workers=1) as executor:
        directory = Path(executor.get_temporary_directory())
        (directory / "copy.tif").touch()
        assert Path(executor.get_temporary_directory()) == directory
    assert not directory.exists()


def test_an_empty_job_list_yields_no_results():
    assert run_jobs([]) == []


def test_all_workers_run_concurrently_across_jobs_and_within_a_job():
    barrier = threading.Barrier(4, timeout=TIMEOUT_SECONDS)
    tasks = [create_task(barrier.wait) for _ in range(4)]
    assert sorted(run_jobs(tasks, workers=4)) == [0, 1, 2, 3]
    assert run_jobs([create_task(sorted, tasks)], workers=4) == [[0, 1, 2, 3]]


def test_an_infinite_job_stream_is_consumed_with_bounded_lookahead():
    counter = itertools.count()
    with create_executor(workers=2) as executor:
        results = executor.run_jobs((create_task(abs, n) for n in counter), "Testing")
        assert list(itertools.islice(results, 500)) == list(range(500))
    assert next(counter) < 700


@pytest.mark.parametrize(("job_count", "reads_per_job"), [(200, 1), (4, 200)])
def test_the_number_of_inputs_in_memory_is_bounded(job_count, reads_per_job):
    class Pixels:
        pass

    live_inputs = weakref.WeakSet()

    def read_pixels():
        pixels = Pixels()
        live_inputs.add(pixels)
        return pixels

    def count_live_inputs(pixels):
        return len(live_inputs)

    def create_job():
        counts = [create_task(count_live_inputs, create_task(read_pixels)) for _ in range(reads_per_job)]
        return create_task(max, counts)

    assert max(run_jobs(create_job() for _ in range(job_count))) <= 24


def test_lazy_arguments_arrive_computed_and_others_unchanged():
    class Untokenizable:
        def __dask_tokenize__(self):
            raise AssertionError

    plain = [(len, "not a task"), {"key": [1]}, Untokenizable()]
    job = create_task(
        dict,
        plain=plain,
        task=create_task(abs, -1),
        mixed=[create_task(abs, -2), 3],
        array=dask.array.arange(100, chunks=10)[8:13],
    )
    [received] = run_jobs([job])
    assert received["plain"] is plain
    assert received["task"] == 1
    assert received["mixed"] == [2, 3]
    assert isinstance(received["array"], np.ndarray)
    assert received["array"].tolist() == [8, 9, 10, 11, 12]


def test_a_chain_deeper_than_the_recursion_limit_builds_a_valid_dask_graph():
    total = create_task(abs, 0)
    for _ in range(2000):
        total = create_task(sum, [total, 1])
    assert run_jobs([total]) == [2000]
    assert dask.get(build_graph(total), total.key) == 2000


def test_a_task_error_propagates_unchanged_without_waiting_for_earlier_jobs():
    unblock = threading.Event()
    expected_error = InputError("invalid input")
    dependent_calls = []

    def raise_error():
        raise expected_error

    blocked_job = create_task(dependent_calls.append, create_task(unblock.wait, TIMEOUT_SECONDS))
    with create_executor(workers=2) as executor:
        with pytest.raises(InputError) as error_info:
            list(executor.run_jobs([blocked_job, create_task(raise_error)], "Testing", 2))
        unblock.set()
    assert error_info.value is expected_error
    assert not dependent_calls


@pytest.mark.parametrize(
    ("error", "expected_call_count"),
    [
        (OSError(errno.EBUSY, "Please reduce your request rate"), 4),
        (ConnectionResetError(), 4),
        (OSError(errno.ENOSPC, "No space left"), 1),
        (FileNotFoundError(), 1),
        (MissingChunkError("pruned"), 1),
        (PermissionError(), 1),
        (OSError("image file is truncated"), 1),
    ],
)
def test_only_transient_errors_are_retried(monkeypatch, error, expected_call_count):
    monkeypatch.setattr(retries, "RETRY_DELAYS_SECONDS", (0, 0, 0))
    calls = []

    def raise_error():
        calls.append(None)
        raise error

    with pytest.raises(type(error)):
        run_jobs([create_task(raise_error)])
    assert len(calls) == expected_call_count


def test_the_default_worker_count_follows_the_slurm_allocation(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    with create_executor() as executor:
        assert isinstance(executor, ThreadExecutor)
        assert executor.worker_count == 1


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 2, "scheduler": "not an address"}])
def test_an_invalid_workers_argument_is_rejected(options):
    with pytest.raises(InputError, match=f"`workers={options['workers']}`"), create_executor(**options):
        pass


@pytest.mark.parametrize(("progress", "is_terminal"), [(True, True), (True, False), (False, True)])
def test_progress_is_shown_only_if_enabled_and_on_a_terminal(monkeypatch, progress, is_terminal):
    class FakeStream(io.StringIO):
        def isatty(self):
            return is_terminal

    stderr = FakeStream()
    monkeypatch.setattr(sys, "stderr", stderr)
    run_jobs([create_task(threading.Event().wait, 0.4)], progress=progress)
    assert ("Testing" in stderr.getvalue()) == (progress and is_terminal)


def test_libraries_loaded_in_a_task_use_one_thread_and_their_default_afterwards():
    run_script(
        """
import os, sys, numpy, threadpoolctl
from retinatex.execution import create_executor, create_task

def get_thread_counts():
    import cv2, scipy.linalg
    return {cv2.getNumThreads(), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info())}

original_environment = dict(os.environ)
for _ in range(2):
    with create_executor(workers=2) as executor:
        assert list(executor.run_jobs([create_task(get_thread_counts)], "", 1)) == [{1}]
    assert 2 in get_thread_counts() and sys.modules["cv2"].getNumThreads() == 2
    assert not any("THREAD" in name for name, _ in original_environment.items() ^ os.environ.items())
assert not {"distributed", "dask.array", "pandas", "xarray", "tqdm"} & set(sys.modules)
""",
        OMP_NUM_THREADS="2",
        OPENCV_FOR_THREADS_NUM="2",
    )


def test_ctrl_c_ends_the_process_while_tasks_are_running():
    run_script("""
import _thread, time
from retinatex.execution import create_executor, create_task

def interrupt_and_block():
    _thread.interrupt_main()
    time.sleep(3600)

try:
    with create_executor(workers=2) as executor:
        list(executor.run_jobs([create_task(interrupt_and_block)], "", 1))
except KeyboardInterrupt:
    pass
""")
