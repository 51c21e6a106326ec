"""The executor interface, and the job loop that applies backpressure for all executors."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import contextmanager, suppress
from inspect import GEN_CLOSED, getgeneratorstate
from typing import Any, NamedTuple

from retinatex.exceptions import InputError
from retinatex.execution.memory import format_size
from retinatex.execution.progress import show_progress
from retinatex.execution.tasks import (
    TaskGraph,
    TaskNode,
    build_graph,
    describe_call,
    get_memory_bytes,
    get_task_call,
)

# Few jobs are in flight at once, because the inputs that their first tasks read are large.
MAX_IN_FLIGHT_JOBS_PER_WORKER = 2
# Two jobs are always allowed, so that the start of one occupies the workers during the end of the other.
MIN_IN_FLIGHT_JOBS = 2
# This bounds the size of the graph that the scheduler holds.
MAX_IN_FLIGHT_TASKS = 20_000
# Many jobs may complete behind a slow one, because their results are small.
MAX_BUFFERED_JOBS_PER_WORKER = 64
POLL_INTERVAL_SECONDS = 0.05
# The backlog of a stream of unknown length: enough for an adaptive cluster to add a few workers.
_ASSUMED_PENDING_JOBS = 32


class Job(NamedTuple):
    """A task graph, and the key of the task that returns its result."""

    key: str
    graph: TaskGraph


class Executor(ABC):
    """Runs streams of jobs. `create_executor` returns one."""

    worker_count: int
    """The number of tasks that can run at once: local workers, or the threads of all Dask workers."""

    memory_per_worker: int
    """The bytes that one task may use. Tasks that large run one at a time on each machine or Dask worker."""

    shares_filesystem: bool = True
    """Whether the workers are known to see this process's local files, such as its temporary directory."""

    # The round-trip time of a job. To hide it, the in-flight limit grows by the jobs that complete in it.
    _latency_seconds = 0.0

    def __init__(self, progress: bool) -> None:
        self._progress = progress
        self._completion_times: deque[float] = deque()

    @abstractmethod
    def check_shared_path(self, location: str, description: str) -> None:
        """Require that every worker can access the existing `location`. `description` is, say, "the store".

        Raises `InputError` if a worker cannot, and `MissingChunkError` if `location` has been deleted.
        """

    def get_temporary_directory(self) -> str | None:
        """Return a directory that all workers share until the executor closes, or None if there is none."""
        return None

    @abstractmethod
    def _submit_jobs(self, jobs: list[Job]) -> list[Future[object]]:
        """Submit `jobs` at a lower priority than earlier ones. Cancelling a future drops its queued tasks."""

    @abstractmethod
    def _check_health(self) -> None:
        """Raise if the jobs in flight cannot complete."""

    @abstractmethod
    def _describe_memory_remedy(self, required_bytes: int) -> str:
        """Return the sentence that says how to make a task of `required_bytes` fit."""

    def _report_backlog(self, job_count: int, example: Job) -> None:  # noqa: B027
        """Take note that `job_count` jobs like `example` have yet to be submitted."""

    def _translate_error(self, error: BaseException, job: Job) -> BaseException:
        """Return the exception to raise for a job that failed with `error`."""
        return error

    def run_jobs(self, jobs: Iterable[TaskNode], title: str, total: int | None = None) -> Iterator[Any]:
        """Yield the result of each job in order, consuming `jobs` only as capacity becomes available.

        The first failure is raised at once and cancels the other jobs. `title` and `total` are for the
        progress bar.
        """
        pending = (self._create_job(node) for node in jobs)
        submitted_count = 0
        last_job = None
        in_flight: dict[Future[object], Job] = {}
        buffered: deque[Future[object]] = deque()  # submitted and not yet yielded, in submission order
        with show_progress(title, total, self._progress) as advance_progress:
            try:
                while True:
                    self._check_health()
                    batch = self._take_next_batch(pending, in_flight.values(), len(buffered))
                    if batch:
                        futures = self._submit_jobs(batch)
                        buffered.extend(futures)
                        in_flight.update(zip(futures, batch, strict=True))
                        submitted_count += len(batch)
                        last_job = batch[-1]
                    if last_job is None or not buffered:
                        return
                    self._report_backlog(_count_pending_jobs(pending, total, submitted_count), last_job)
                    timeout = 0 if batch else POLL_INTERVAL_SECONDS
                    self._remove_completed_jobs(in_flight, timeout, advance_progress)
                    while buffered and buffered[0] not in in_flight:
                        yield buffered.popleft().result()
            finally:
                for future in in_flight:
                    future.cancel()
                if last_job is not None:
                    self._report_backlog(0, last_job)

    def _create_job(self, node: TaskNode) -> Job:
        """Build the graph of `node`, and raise `InputError` if one of its tasks cannot fit in memory."""
        graph = build_graph(node)
        call = get_task_call(max(graph.values(), key=get_memory_bytes))
        if call and call.memory_bytes > self.memory_per_worker:
            raise InputError(
                f"Working on {describe_call(call)} needs about {format_size(call.memory_bytes)} of memory, "
                f"but one task may use {format_size(self.memory_per_worker)}. "
                f"{self._describe_memory_remedy(call.memory_bytes)} Large images need less with `tile`."
            )
        return Job(node.key, graph)

    def _remove_completed_jobs(
        self, in_flight: dict[Future[object], Job], timeout: float, advance_progress: Callable[[int], object]
    ) -> None:
        """Wait up to `timeout` seconds, remove completed jobs, and raise the error of the oldest failure."""
        done = wait(in_flight, timeout, FIRST_COMPLETED).done
        completed = [future for future in in_flight if future in done]
        for future in completed:
            error = future.exception()
            if error is not None:
                raise self._translate_error(error, in_flight[future])
            del in_flight[future]
        advance_progress(len(completed))
        self._completion_times.extend([time.monotonic()] * len(completed))

    def _take_next_batch(
        self, pending: Iterator[Job], in_flight: Collection[Job], buffered_count: int
    ) -> list[Job]:
        """Take as many pending jobs as the limits allow."""
        max_in_flight = MAX_IN_FLIGHT_JOBS_PER_WORKER * self.worker_count + self._count_recent_completions()
        max_buffered = MAX_BUFFERED_JOBS_PER_WORKER * self.worker_count
        capacity = min(max_in_flight - len(in_flight), max_buffered - buffered_count)
        task_count = sum(len(job.graph) for job in in_flight)
        # If graphs are slow to build, submit a partial batch instead of leaving the workers idle.
        deadline = time.monotonic() + POLL_INTERVAL_SECONDS
        batch: list[Job] = []
        while len(batch) < capacity:
            if task_count >= MAX_IN_FLIGHT_TASKS and len(in_flight) + len(batch) >= MIN_IN_FLIGHT_JOBS:
                break
            job = next(pending, None)
            if job is None:
                break
            batch.append(job)
            task_count += len(job.graph)
            if time.monotonic() > deadline:
                break
        return batch

    def _count_recent_completions(self) -> int:
        """Return the number of jobs that completed during the last round-trip time."""
        cutoff_time = time.monotonic() - self._latency_seconds
        while self._completion_times and self._completion_times[0] <= cutoff_time:
            self._completion_times.popleft()
        return len(self._completion_times)


def _count_pending_jobs(pending: Generator[Job, None, None], total: int | None, submitted_count: int) -> int:
    """Return the number of jobs that are not yet submitted, or a guess if `total` is unknown."""
    if getgeneratorstate(pending) == GEN_CLOSED:
        return 0
    return _ASSUMED_PENDING_JOBS if total is None else max(0, total - submitted_count)


@contextmanager
def forward_exception(future: Future[object]) -> Iterator[None]:
    """Set any exception of the block on `future`, unless `future` has been cancelled."""
    try:
        yield
    except BaseException as error:
        with suppress(InvalidStateError):
            future.set_exception(error)
