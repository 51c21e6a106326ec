"""Selection of an executor from the `scheduler`, `workers`, `executor` and `memory_limit` parameters."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, Literal, get_args

from retinatex._core.text import redact_url
from retinatex.exceptions import InputError
from retinatex.execution.executor import Executor
from retinatex.execution.memory import PROCESS_OVERHEAD_BYTES, get_allotted_memory, parse_memory_limit
from retinatex.execution.thread_executor import ThreadExecutor, get_cpu_count
from retinatex.execution.thread_limits import limit_library_threads

if TYPE_CHECKING:
    from distributed import Client
    from distributed.deploy import Cluster

ExecutorKind = Literal["auto", "threads", "processes"]
EXECUTOR_KINDS: tuple[str, ...] = get_args(ExecutorKind)
KIND_VARIABLE = "RETINATEX_EXECUTOR"

# Extraction on small images holds the GIL for about a tenth of its time, so more threads would queue for it.
MAX_AUTO_THREAD_COUNT = 8
# A worker process takes about a second to load the libraries, which a shorter run would not recover.
AUTO_PROCESS_DELAY_SECONDS = 2
# The share of the memory limit that the interpreters of worker processes may take from the tasks.
_MAX_PROCESS_MEMORY_SHARE = {"auto": 0.25, "processes": 0.5}


@contextmanager
def create_executor(
    scheduler: "str | Client | Cluster | None" = None,
    workers: int | None = None,
    progress: bool = False,
    kind: str = "auto",
    memory_limit: str | int | None = None,
) -> Iterator[Executor]:
    """Run jobs on a Dask cluster, or on the cores of this machine.

    Parameters
    ----------
    scheduler : str, distributed.Client or cluster object, optional
        The cluster. By default the active client is used, unless `workers` or `kind` is given.
    workers : int, optional
        The number of tasks that run at once on this machine. The default is one for each available CPU.
    progress : bool
        Show progress bars on a terminal.
    kind : {"auto", "threads", "processes"}
        The local workers. "auto" takes the value of `RETINATEX_EXECUTOR` if that is set. Otherwise it
        uses threads, and changes to processes if there are many cores and the run proves long.
    memory_limit : str or int, optional
        A size such as "1.5GB", or bytes: for the whole of a local run, or for each worker of a cluster.
        The default is what the system, the cgroup or Slurm allots, or each Dask worker's own limit.

    Examples
    --------
    >>> from retinatex.execution import create_task
    >>> with create_executor(workers=2) as executor:
    ...     list(executor.run_jobs((create_task(pow, 2, n) for n in range(4)), "Powers"))
    [1, 2, 4, 8]
    """
    scheduler = None if isinstance(scheduler, str) and not scheduler else scheduler
    _validate_options(scheduler, workers, kind)
    limit_bytes = None if memory_limit is None else parse_memory_limit(memory_limit)

    if scheduler is None and workers is None:
        if _is_in_dask_worker():
            workers = 1  # The cluster supplies the parallelism. Waiting for it from a task would deadlock.
        elif kind == "auto":
            scheduler = _get_active_client()
    if scheduler is None:
        context = _create_local_executor(workers or get_cpu_count(), kind, limit_bytes, progress)
    else:
        from retinatex.execution.distributed_executor import create_distributed_executor

        context = create_distributed_executor(scheduler, limit_bytes, progress)
    with context as executor:
        yield executor


def _validate_options(scheduler: Any, workers: int | None, kind: str) -> None:
    if kind not in EXECUTOR_KINDS:
        raise InputError(f"`executor={kind!r}` is unknown; use one of {', '.join(EXECUTOR_KINDS)}.")
    if scheduler is not None and (workers is not None or kind != "auto"):
        local_option = f"`executor={kind!r}`" if workers is None else f"`workers={workers}`"
        cluster_option = "`scheduler`"
        if isinstance(scheduler, str):
            address = redact_url(scheduler if "://" in scheduler else f"tcp://{scheduler}")
            cluster_option = f"`scheduler={address!r}`"
        raise InputError(
            f"{local_option} is for this machine and {cluster_option} is for a cluster; give only one."
        )
    if workers is not None and workers < 1:
        raise InputError(f"`workers={workers}` is less than 1; use 1 or more, or omit it to use all cores.")


@contextmanager
def _create_local_executor(
    worker_count: int, kind: str, memory_limit: int | None, progress: bool
) -> Iterator[Executor]:
    """Start the workers, and limit native libraries to one thread each until the block exits."""
    kind = _read_default_kind() if kind == "auto" else kind
    allotted_bytes = get_allotted_memory()
    memory_limit = min(memory_limit or allotted_bytes, allotted_bytes)
    process_count = _choose_process_count(kind, worker_count, memory_limit)
    with limit_library_threads() as initialize_thread:
        executor: ThreadExecutor
        if process_count:
            from retinatex.execution.process_executor import ProcessExecutor

            delay_seconds = AUTO_PROCESS_DELAY_SECONDS if kind == "auto" else 0
            executor = ProcessExecutor(
                process_count, memory_limit, progress, initialize_thread, delay_seconds
            )
        else:
            executor = ThreadExecutor(worker_count, memory_limit, progress, initialize_thread)
        with closing(executor):
            yield executor


def _read_default_kind() -> str:
    kind = os.environ.get(KIND_VARIABLE) or "auto"
    if kind not in EXECUTOR_KINDS:
        raise InputError(f"{KIND_VARIABLE} is {kind!r}; set it to one of {', '.join(EXECUTOR_KINDS)}.")
    return kind


def _choose_process_count(kind: str, worker_count: int, memory_limit: int) -> int:
    """Return the number of worker processes, or 0 to use threads."""
    if kind == "threads":
        return 0
    affordable_count = int(memory_limit * _MAX_PROCESS_MEMORY_SHARE[kind] // PROCESS_OVERHEAD_BYTES)
    if kind == "processes":
        return max(1, min(worker_count, affordable_count))
    has_many_cores = min(worker_count, get_cpu_count()) > MAX_AUTO_THREAD_COUNT
    is_python_runnable = bool(sys.executable) and not getattr(sys, "frozen", False)
    return worker_count if has_many_cores and is_python_runnable and affordable_count >= worker_count else 0


def _get_active_client() -> "Client | None":
    """Return the default client without importing `distributed`, which is slow and which its creator did."""
    distributed = sys.modules.get("distributed")
    if distributed is None:
        return None
    try:
        return distributed.default_client()
    except ValueError:
        return None


def _is_in_dask_worker() -> bool:
    """Return whether this is a Dask task, as under joblib's Dask backend, or a thread that one started."""
    distributed = sys.modules.get("distributed")
    if distributed is None:
        return False
    try:
        distributed.get_worker()
    except ValueError:
        client = _get_active_client()
        return client is not None and client.id.startswith("Client-worker-")
    return True
