"""The client's view of a cluster's workers: their versions, their limits, and whether they can work."""

import itertools
import logging
import pkgutil
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from distributed import Client, Scheduler

from retinatex._core.text import redact_url
from retinatex.exceptions import InputError
from retinatex.execution.connection import read_timeout
from retinatex.execution.memory import format_size
from retinatex.execution.versions import VERSION_ATTRIBUTES, CodeVersion, check_version, get_code_version

logger = logging.getLogger("retinatex")

WORKER_TIMEOUT_VARIABLE = "RETINATEX_WORKER_WAIT"
DEFAULT_WORKER_TIMEOUT_SECONDS = 60
_WAIT_INTERVAL_SECONDS = 0.5
# Dask pauses a worker briefly whenever it spills, which deserves neither a message nor an action.
_STALL_NOTICE_SECONDS = 2


class WorkerInfo(NamedTuple):
    thread_count: int
    memory_limit: int  # 0 if there is none
    memory_bytes: int
    is_stalled: bool  # paused for memory, with no running task whose end could free some


class WorkerMonitor:
    """Polls the scheduler, and raises `InputError` when the workers cannot complete the run."""

    def __init__(self, client: Client) -> None:
        self.address = redact_url(client.scheduler.address)
        self._client = client
        self._timeout = read_timeout(WORKER_TIMEOUT_VARIABLE, DEFAULT_WORKER_TIMEOUT_SECONDS)
        self._validated_workers: set[str] = set()
        self._stall_start_times: dict[str, float] = {}
        self._reported_stalls: set[str] = set()

    def check_scheduler_version(self) -> None:
        """The scheduler unpickles the graph, so it needs the same code too."""
        fields = [_read_attribute(self._client.run_on_scheduler, name) for name in VERSION_ATTRIBUTES]
        if error_message := check_version(CodeVersion(*fields), get_code_version()):
            raise InputError(f"The scheduler at {self.address} {error_message}")

    def poll_workers(self) -> dict[str, WorkerInfo]:
        """Wait for at least one worker, check them, and return them by address."""
        workers = self.list_workers() or self._wait_for_workers()
        self.check_worker_versions(workers)
        self._handle_stalled_workers(workers)
        return workers

    def list_workers(self) -> dict[str, WorkerInfo]:
        if self._client.status != "running":
            raise self.create_connection_error()
        try:
            identity = self._client.sync(self._client.scheduler.identity, n_workers=-1)
        except OSError as error:
            raise self.create_connection_error() from error
        return {address: _parse_worker_info(info) for address, info in identity["workers"].items()}

    def create_connection_error(self) -> InputError:
        return InputError(
            f"The scheduler at {self.address} disconnected or cancelled the job. "
            "When it is available, run the same command again: completed work is cached."
        )

    def check_worker_versions(self, workers: dict[str, WorkerInfo]) -> None:
        """Check new workers. One that does not respond may be leaving, and is checked again if it stays."""
        self._validated_workers &= workers.keys()
        addresses = sorted(workers.keys() - self._validated_workers)
        fields: dict[str, list[Any]] = {address: [] for address in addresses}
        for name in VERSION_ATTRIBUTES:
            if not fields:
                return
            replies = self._client.run(pkgutil.resolve_name, name, workers=list(fields), on_error="return")
            fields = {
                address: [*fields[address], None if isinstance(reply, Exception) else reply]
                for address, reply in replies.items()
                if not isinstance(reply, OSError)
            }
        expected = get_code_version()
        raise_worker_error(
            {address: check_version(CodeVersion(*values), expected) for address, values in fields.items()}
        )
        self._validated_workers |= fields.keys()

    def _wait_for_workers(self) -> dict[str, WorkerInfo]:
        """Return the workers as soon as there is one, or raise after the timeout."""
        logger.info(
            f"No workers yet; waiting up to {self._timeout:g} s "
            f"(set {WORKER_TIMEOUT_VARIABLE} to change that)."
        )
        deadline = time.monotonic() + self._timeout
        # An adaptive cluster scales up only if a task is queued.
        placeholder_task = self._client.submit(int, pure=False)
        while not (workers := self.list_workers()):
            if time.monotonic() > deadline:
                raise InputError(
                    f"The scheduler at {self.address} has had no workers for {self._timeout:g} s. "
                    f"Start some with `dask worker {self.address}` where retinatex is installed, or, if "
                    f"they are queued, set {WORKER_TIMEOUT_VARIABLE} to a longer timeout in seconds."
                )
            time.sleep(_WAIT_INTERVAL_SECONDS)
        placeholder_task.release()
        return workers

    def _handle_stalled_workers(self, workers: dict[str, WorkerInfo]) -> None:
        """Move tasks off stalled workers. Raise after the timeout if the run still depends on one."""
        current_time = time.monotonic()
        self._stall_start_times = {
            address: self._stall_start_times.get(address, current_time)
            for address, worker in workers.items()
            if worker.is_stalled
        }
        for address, start_time in self._stall_start_times.items():
            if current_time - start_time < _STALL_NOTICE_SECONDS:
                continue
            worker = workers[address]
            description = (
                f"The worker at {address} is paused, because it holds {format_size(worker.memory_bytes)} "
                f"of its {format_size(worker.memory_limit)} memory limit while running no task"
            )
            if address not in self._reported_stalls:
                self._reported_stalls.add(address)
                logger.warning(f"{description}.")
            has_other_worker = self._client.run_on_scheduler(move_tasks_from_worker, address)
            is_only_option = len(self._stall_start_times) == len(workers)
            if current_time - start_time > self._timeout and (is_only_option or not has_other_worker):
                raise InputError(
                    f"{description}, and no other worker took its tasks in {self._timeout:g} s. Restart the "
                    "workers or give them more memory, and run the same command again: completed work is "
                    f"cached. To wait longer, set {WORKER_TIMEOUT_VARIABLE} to a timeout in seconds."
                )


def move_tasks_from_worker(address: str, dask_scheduler: Scheduler) -> bool:
    """Ask running workers to steal a paused worker's tasks, which Dask would leave there indefinitely.

    This runs on the scheduler. Return False if tasks remain that cannot be moved.
    """
    victim = dask_scheduler.workers.get(address)
    if victim is None or not victim.processing:
        return True
    work_stealing = dask_scheduler.extensions.get("stealing")
    if work_stealing is None or not dask_scheduler.running:
        return False
    thieves = itertools.cycle(list(dask_scheduler.running))
    for task in list(victim.processing):
        # The cluster may be shared, and a task that is restricted to some workers is not retinatex's.
        if dask_scheduler.valid_workers(task) is None:
            work_stealing.move_task_request(task, victim, next(thieves))
    return True


def raise_worker_error(error_messages: dict[str, str]) -> None:
    """Raise `InputError` for the first worker address whose error message is not empty."""
    for address, error_message in error_messages.items():
        if error_message:
            raise InputError(f"The worker at {address} {error_message}")


def _read_attribute(run_remotely: Callable[..., Any], name: str) -> Any:
    """Return the value of MODULE:ATTRIBUTE in another process, or None if it has none."""
    try:
        return run_remotely(pkgutil.resolve_name, name)
    except (ImportError, AttributeError):
        return None


def _parse_worker_info(info: dict[str, Any]) -> WorkerInfo:
    metrics = info["metrics"]
    is_stalled = info["status"] == "paused" and not metrics.get("task_counts", {}).get("executing")
    return WorkerInfo(info["nthreads"], info["memory_limit"] or 0, metrics.get("memory", 0), is_stalled)
