"""Admission of tasks on a Dask worker by their memory estimates.

Dask's own resources would have to be declared when each worker starts, so a task waits in its thread.
"""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition, Lock
from weakref import WeakKeyDictionary

from distributed import Worker, get_worker

from retinatex.execution.memory import PROCESS_OVERHEAD_BYTES, release_free_memory

# Dask restarts a worker at 95% of its limit.
USABLE_MEMORY_FRACTION = 0.9


def get_task_capacity(worker_limit: int | None, caller_limit: int | None) -> int:
    """Return the bytes that the tasks of one worker may use together. A limit of 0 or None is no limit."""
    limits = [limit for limit in (worker_limit, caller_limit) if limit]
    if not limits:
        return sys.maxsize
    return max(0, int(min(limits) * USABLE_MEMORY_FRACTION) - PROCESS_OVERHEAD_BYTES)


class MemorySemaphore:
    """A semaphore that counts bytes, and admits callers in the order of their arrival."""

    def __init__(self) -> None:
        self._condition = Condition()
        self._waiters: deque[object] = deque()
        self._used_bytes = 0

    @contextmanager
    def reserve_bytes(self, byte_count: int, capacity_bytes: int) -> Iterator[None]:
        """Wait until `byte_count` fits in `capacity_bytes`, or until nothing else is reserved."""
        waiter = object()

        def can_admit() -> bool:
            fits = self._used_bytes == 0 or self._used_bytes + byte_count <= capacity_bytes
            return fits and self._waiters[0] is waiter

        with self._condition:
            self._waiters.append(waiter)
            self._condition.wait_for(can_admit)
            self._waiters.popleft()
            self._used_bytes += byte_count
            self._condition.notify_all()
        try:
            yield
        finally:
            with self._condition:
                self._used_bytes -= byte_count
                self._condition.notify_all()


_lock = Lock()
_semaphores: WeakKeyDictionary[Worker, MemorySemaphore] = WeakKeyDictionary()


@contextmanager
def reserve_worker_memory(memory_bytes: int, caller_limit: int | None) -> Iterator[None]:
    """Wait, inside a task, until the estimates of the worker's other tasks leave `memory_bytes` free."""
    if not memory_bytes:
        yield
        return
    worker = get_worker()
    capacity_bytes = get_task_capacity(worker.memory_manager.memory_limit, caller_limit)
    with _lock:
        semaphore = _semaphores.setdefault(worker, MemorySemaphore())
    with semaphore.reserve_bytes(memory_bytes, capacity_bytes):
        try:
            yield
        finally:
            # Dask counts what the allocator keeps as unmanaged memory, and pauses the worker for it.
            if 2 * memory_bytes * worker.state.nthreads > capacity_bytes:
                release_free_memory()
