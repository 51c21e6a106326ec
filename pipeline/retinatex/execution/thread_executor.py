"""The local executor: Dask's local scheduler runs each job, and all jobs share one thread pool."""

import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from threading import Thread
from typing import Any

from dask.local import get_async
from dask.system import cpu_count
from dask.task_spec import Task
from dask.typing import Key

from retinatex.execution.executor import Executor, Job, forward_exception
from retinatex.execution.memory import (
    PROCESS_OVERHEAD_BYTES,
    format_size,
    measure_array_bytes,
    release_free_memory,
)
from retinatex.execution.task_queue import TaskQueue
from retinatex.execution.tasks import TaskGraph, get_memory_bytes, is_cluster_future

SHUTDOWN_TIMEOUT_SECONDS = 1
# With spare tasks in the queue, a thread that becomes idle need not start on a newer job.
_QUEUED_TASKS_PER_WORKER = 2


def get_cpu_count() -> int:
    """Return the number of CPUs that affinity, cgroups and Slurm allow this process."""
    slurm_cpus = os.environ.get("SLURM_CPUS_PER_TASK", "")
    if slurm_cpus.isdecimal() and int(slurm_cpus) > 0:
        return min(cpu_count(), int(slurm_cpus))
    return cpu_count()


class _ResultCache(dict[Key, object]):
    """The intermediate results of a job. It reports each one that Dask's scheduler releases."""

    def __init__(self, on_release: Callable[[Key], None]) -> None:
        super().__init__()
        self._on_release = on_release

    def __delitem__(self, key: Key) -> None:
        super().__delitem__(key)
        self._on_release(key)


class ThreadExecutor(Executor):
    """A thread pool that runs the oldest job first. Its daemon threads let Ctrl-C exit during a task."""

    def __init__(
        self, worker_count: int, memory_limit: int, progress: bool, initialize_thread: Callable[[], None]
    ) -> None:
        super().__init__(progress)
        self.worker_count = worker_count
        self.memory_per_worker = max(0, memory_limit - self._get_overhead_bytes())
        self._temporary_directory: str | None = None
        self._job_counter = itertools.count()
        self._queue = TaskQueue(self.memory_per_worker)
        self._threads = [
            Thread(target=self._run_worker, args=[initialize_thread], name="retinatex-worker", daemon=True)
            for _ in range(worker_count)
        ]
        for thread in self._threads:
            thread.start()

    def check_shared_path(self, location: str, description: str) -> None:
        """Do nothing: local workers can access every path that this process can."""

    def get_temporary_directory(self) -> str:
        if self._temporary_directory is None:
            self._temporary_directory = tempfile.mkdtemp(prefix="retinatex-")
        return self._temporary_directory

    def close(self) -> None:
        """Drop queued tasks, and wait briefly for running tasks to complete their writes."""
        self._queue.close()
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
        try:
            for thread in self._threads:
                thread.join(max(0, deadline - time.monotonic()))
        finally:
            if self._temporary_directory is not None:
                shutil.rmtree(self._temporary_directory, ignore_errors=True)

    def _get_overhead_bytes(self) -> int:
        """Return the part of the memory limit that tasks cannot use."""
        return PROCESS_OVERHEAD_BYTES

    def _describe_memory_remedy(self, required_bytes: int) -> str:
        limit = format_size(required_bytes + PROCESS_OVERHEAD_BYTES)
        return f"Run it with `memory_limit={limit!r}` or more, where that much is available."

    def _check_health(self) -> None:
        if self._queue.is_closed:
            raise RuntimeError("The executor is closed; run jobs inside `with create_executor()`.")

    def _prepare_graph(self, job: Job) -> TaskGraph:
        """Return the graph to run. The chunks of a persisted Dask array are fetched from their cluster."""
        graph: dict[Key, Any] = job.graph
        return {
            key: Task(key, task.result) if is_cluster_future(task) else task for key, task in graph.items()
        }

    def _submit_jobs(self, jobs: list[Job]) -> list[Future[object]]:
        job_futures = []
        for job in jobs:
            job_future: Future[object] = Future()
            job_number = next(self._job_counter)
            if len(job.graph) > 1:
                self._queue.add_job(job_number, max(map(get_memory_bytes, job.graph.values())))
            run_job = partial(self._run_job, job, job_number, job_future)
            Thread(
                target=_resolve_future, args=[job_future, run_job], name="retinatex-job", daemon=True
            ).start()
            job_futures.append(job_future)
        return job_futures

    def _run_job(self, job: Job, job_number: int, job_future: Future[object]) -> object:
        try:
            return get_async(
                partial(self._submit_task, job, job_number, job_future),
                _QUEUED_TASKS_PER_WORKER * self.worker_count,
                self._prepare_graph(job),
                job.key,
                cache=_ResultCache(lambda key: self._queue.set_result_bytes(job_number, key, 0)),
                callbacks=(),
                chunksize=1,
            )
        finally:
            self._queue.remove_job(job_number)

    def _submit_task(
        self,
        job: Job,
        job_number: int,
        job_future: Future[object],
        execute_batch: Callable[..., Any],
        batch: list[tuple[Any, ...]],
    ) -> Future[object]:
        """Queue a task that Dask's local scheduler has found ready. `batch` has one item."""
        task_future: Future[object] = Future()
        [(key, *_)] = batch

        def execute_task() -> object:
            outcome = execute_batch(batch)
            if key != job.key:
                [(_, result, _)] = outcome
                self._queue.set_result_bytes(job_number, key, measure_array_bytes(result))
            return outcome

        def run_task() -> None:
            if job_future.done() or self._queue.is_closed:
                task_future.cancel()
            else:
                _resolve_future(task_future, execute_task)

        if not self._queue.put(job_number, get_memory_bytes(job.graph.get(key)), run_task):
            task_future.cancel()
        return task_future

    def _run_worker(self, initialize_thread: Callable[[], None]) -> None:
        """Run queued tasks until the queue is closed."""
        initialize_thread()
        while task := self._queue.take():
            task.run()
            memory_bytes = task.memory_bytes
            del task  # Otherwise an idle thread keeps the last task's inputs and result in memory.
            if self._exceeds_memory_share(memory_bytes):
                release_free_memory()
            self._queue.release_memory(memory_bytes)

    def _exceeds_memory_share(self, memory_bytes: int) -> bool:
        """Return whether the limit would be exceeded if every worker's allocator kept `memory_bytes`."""
        return memory_bytes * self.worker_count > self.memory_per_worker


def _resolve_future(future: Future[object], compute_result: Callable[[], object]) -> None:
    """Set the result or the exception of `compute_result` on `future`."""
    with forward_exception(future):
        future.set_result(compute_result())
