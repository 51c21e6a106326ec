"""The executor for a `dask.distributed` cluster, whose workers may join and leave during a run."""

import asyncio
import itertools
import logging
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager, suppress

from dask.utils import key_split
from distributed import Client, KilledWorker, default_client, get_worker, rejoin, secede
from distributed import Future as DaskFuture
from distributed.deploy import Cluster

from retinatex._core.text import redact_url
from retinatex.exceptions import InputError, MissingChunkError
from retinatex.execution.backlog import Backlog
from retinatex.execution.connection import connect_client, open_client
from retinatex.execution.executor import Executor, Job, forward_exception
from retinatex.execution.memory import PROCESS_OVERHEAD_BYTES, format_size
from retinatex.execution.tasks import describe_call, get_task_call, wrap_task
from retinatex.execution.thread_limits import limit_library_threads
from retinatex.execution.versions import get_code_version
from retinatex.execution.worker_memory import USABLE_MEMORY_FRACTION, get_task_capacity
from retinatex.execution.worker_monitor import WorkerMonitor, raise_worker_error
from retinatex.execution.worker_validation import (
    PathAccessError,
    SharedPath,
    WorkerRequirements,
    check_path_access,
    run_validated,
    stat_location,
)

logger = logging.getLogger("retinatex")

WORKER_POLL_INTERVAL_SECONDS = 0.5


class DistributedExecutor(Executor):
    """Submits jobs through a Dask client, validates new workers, and waits while there are none."""

    shares_filesystem = False  # Even if today's workers are local, one on another host may join.
    _latency_seconds = 0.25

    def __init__(self, client: Client, memory_limit: int | None, progress: bool) -> None:
        super().__init__(progress)
        self._client = client
        self._monitor = WorkerMonitor(client)
        self._backlog = Backlog(client)
        self._requirements = WorkerRequirements(uuid.uuid4().hex, get_code_version(), memory_limit)
        self._batch_counter = itertools.count()
        self._next_poll_time = 0.0
        self._monitor.check_scheduler_version()
        self._poll_workers()

    def check_shared_path(self, location: str, description: str) -> None:
        shared_path = SharedPath(location, description)
        if shared_path in self._requirements.shared_paths:
            return
        self._poll_workers()
        self._verify_path_access(shared_path)
        shared_paths = (*self._requirements.shared_paths, shared_path)
        self._requirements = self._requirements._replace(shared_paths=shared_paths)

    def _verify_path_access(self, shared_path: SharedPath) -> None:
        """Raise `MissingChunkError` if the path was deleted, or `InputError` if a worker cannot access it."""
        # The check runs in a thread, so that slow storage does not block the worker's heartbeat.
        error_messages = self._client.run(
            asyncio.to_thread, check_path_access, shared_path, on_error="ignore"
        )
        if any(error_messages.values()) and _is_deleted(shared_path.location):
            # A retry may run tasks before it recreates the path, and then registers the path again.
            remaining_paths = tuple(path for path in self._requirements.shared_paths if path != shared_path)
            self._requirements = self._requirements._replace(shared_paths=remaining_paths)
            raise MissingChunkError(
                f"{redact_url(shared_path.location)} ({shared_path.description}) was deleted during the run."
            )
        raise_worker_error(error_messages)

    def _submit_jobs(self, jobs: list[Job]) -> list[Future[object]]:
        graph = {
            key: wrap_task(task, run_validated, self._requirements)
            for job in jobs
            for key, task in job.graph.items()
        }
        keys = [job.key for job in jobs]
        dask_futures = self._client.get(graph, keys, sync=False, priority=-next(self._batch_counter))
        job_futures = []
        for dask_future in dask_futures:
            job_future: Future[object] = Future()
            dask_future.client.loop.add_callback(self._fetch_result, dask_future, job_future)
            job_futures.append(job_future)
        return job_futures

    async def _fetch_result(self, dask_future: DaskFuture, job_future: Future[object]) -> None:
        """Resolve `job_future` in the client's event loop, where many small results share a round trip."""
        job_future.add_done_callback(lambda _: dask_future.release())
        with forward_exception(job_future):
            try:
                job_future.set_result(await dask_future)
            except (CancelledError, asyncio.CancelledError) as error:
                raise self._monitor.create_connection_error() from error

    def _translate_error(self, error: BaseException, job: Job) -> BaseException:
        if isinstance(error, PathAccessError):
            for shared_path in self._requirements.shared_paths:
                self._verify_path_access(shared_path)
            # Every path is accessible again, so one was deleted and a concurrent write recreated it.
            return MissingChunkError(str(error))
        if isinstance(error, InputError):
            return error
        # A wrong version can cause any error.
        self._monitor.check_worker_versions(self._monitor.list_workers())
        if not isinstance(error, KilledWorker):
            return error
        call = get_task_call(job.graph.get(error.task))
        description = describe_call(call) if call else f"a task named {key_split(error.task)}"
        return InputError(
            f"{error.allowed_failures + 1} workers in turn died while working on {description}. "
            "The usual cause is too little memory: give each worker thread more, or use `tile` for large "
            "images. A worker without retinatex also dies; see the workers' logs. Completed work is cached."
        )

    def _check_health(self) -> None:
        if time.monotonic() > self._next_poll_time:
            self._poll_workers()

    def _describe_memory_remedy(self, required_bytes: int) -> str:
        limit = format_size((required_bytes + PROCESS_OVERHEAD_BYTES) / USABLE_MEMORY_FRACTION)
        also_caller = ", and raise `memory_limit` to match" if self._requirements.memory_limit else ""
        return f"Give every Dask worker a memory limit of {limit} or more{also_caller}."

    def _report_backlog(self, job_count: int, example: Job) -> None:
        self._backlog.set_size(job_count, example)

    def _poll_workers(self) -> None:
        """Wait for at least one worker, check the workers, and update the capacity."""
        workers = self._monitor.poll_workers().values()
        self.worker_count = sum(worker.thread_count for worker in workers)
        # Any task may be scheduled on any worker, so the smallest one sets the bound.
        self.memory_per_worker = min(
            get_task_capacity(worker.memory_limit, self._requirements.memory_limit) for worker in workers
        )
        self._next_poll_time = time.monotonic() + WORKER_POLL_INTERVAL_SECONDS


def _is_deleted(location: str) -> bool:
    """Return whether a location that the client has accessed before no longer exists."""
    try:
        stat_location(location)
    except Exception as error:  # Each storage client has its own exception classes.
        return isinstance(error, FileNotFoundError)
    return False


@contextmanager
def create_distributed_executor(
    scheduler: str | Client | Cluster, memory_limit: int | None, progress: bool
) -> Iterator[Executor]:
    """Connect to an address or a cluster object, or use the caller's client, which is left open."""
    with ExitStack() as exit_stack:
        exit_stack.enter_context(limit_library_threads())  # The workers may be threads of this process.
        with suppress(ValueError):  # This is not a Dask task.
            get_worker()
            secede()  # A task that kept its thread while it waited for other tasks could deadlock.
            exit_stack.callback(rejoin)
        client = _get_client(scheduler, exit_stack)
        if "dashboard" in client.scheduler_info().get("services", {}):
            logger.info(f"Dask dashboard: {redact_url(client.dashboard_link)}")
        yield DistributedExecutor(client, memory_limit, progress)


def _get_client(scheduler: str | Client | Cluster, exit_stack: ExitStack) -> Client:
    if isinstance(scheduler, Client):
        return scheduler
    address = scheduler if isinstance(scheduler, str) else getattr(scheduler, "scheduler_address", None)
    if address is None:
        raise InputError(
            f"`scheduler` is of type {type(scheduler).__name__}; give an address such as 'tls://HOST:8786', "
            "a `distributed.Client`, or a cluster object."
        )
    # A persisted array can be used only through the client that persisted it.
    with suppress(ValueError):
        active_client = default_client()
        if active_client.scheduler and active_client.scheduler.address in (address, f"tcp://{address}"):
            return active_client
    context = connect_client(address) if isinstance(scheduler, str) else open_client(scheduler)
    return exit_stack.enter_context(context)
