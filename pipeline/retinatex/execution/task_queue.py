"""The queue of a local executor, which admits the tasks of the oldest job while memory is available."""

import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Condition, Lock
from typing import NamedTuple

from dask.typing import Key


@dataclass(eq=False)
class JobMemory:
    """The memory that a job of several tasks holds between them, and will need for them."""

    largest_task_bytes: int
    result_bytes: dict[Key, int] = field(default_factory=dict)


class QueuedTask(NamedTuple):
    """Tasks sort by job, and then in submission order."""

    job_number: int
    sequence_number: int
    memory_bytes: int
    run: Callable[[], None]


class TaskQueue:
    """Hands out tasks in order while the running tasks and the intermediate results fit in the capacity.

    No task overtakes one that does not fit, so large tasks do not starve. When nothing is running, the
    first task is always admitted, so the queue cannot deadlock.

    The thread that was active last gets the next task. If memory admits only a few tasks at once, only a
    few threads then run them, and the allocator does not keep freed blocks for every thread.
    """

    def __init__(self, capacity_bytes: int) -> None:
        self.is_closed = False
        self._capacity_bytes = capacity_bytes
        self._lock = Lock()
        self._idle_threads: list[Condition] = []
        self._sequence_counter = itertools.count()
        self._tasks: list[QueuedTask] = []
        self._jobs: dict[int, JobMemory] = {}
        self._running_count = 0
        self._used_bytes = 0

    def put(self, job_number: int, memory_bytes: int, run: Callable[[], None]) -> bool:
        """Queue a task. Return False if the queue is closed."""
        with self._lock:
            if not self.is_closed:
                task = QueuedTask(job_number, next(self._sequence_counter), memory_bytes, run)
                heapq.heappush(self._tasks, task)
                self._wake_thread()
            return not self.is_closed

    def take(self) -> QueuedTask | None:
        """Wait for a task that fits, and reserve its memory. Return None once closed and empty."""
        wakeup = Condition(self._lock)
        with self._lock:
            self._idle_threads.append(wakeup)
            wakeup.wait_for(
                lambda: self.is_closed or (self._idle_threads[-1] is wakeup and self._can_admit_first_task())
            )
            self._idle_threads.remove(wakeup)
            if not self._tasks:
                return None
            task = heapq.heappop(self._tasks)
            self._running_count += 1
            self._used_bytes += task.memory_bytes
            self._wake_thread()  # The next task may fit too.
            return task

    def release_memory(self, memory_bytes: int) -> None:
        """Release the memory of a task. The caller must call `take` next, so no thread is woken."""
        with self._lock:
            self._running_count -= 1
            self._used_bytes -= memory_bytes

    def add_job(self, job_number: int, largest_task_bytes: int) -> None:
        """Start to count the intermediate results of a job of several tasks."""
        with self._lock:
            self._jobs[job_number] = JobMemory(largest_task_bytes)

    def set_result_bytes(self, job_number: int, key: Key, byte_count: int) -> None:
        """Record the size of a result that the job holds; 0 once the job has released it."""
        with self._lock:
            if job := self._jobs.get(job_number):
                self._used_bytes += byte_count - job.result_bytes.get(key, 0)
                job.result_bytes[key] = byte_count
                if not byte_count:
                    self._wake_thread()

    def remove_job(self, job_number: int) -> None:
        with self._lock:
            if job := self._jobs.pop(job_number, None):
                self._used_bytes -= sum(job.result_bytes.values())
                self._wake_thread()

    def close(self) -> None:
        """Refuse new tasks, and hand out the queued ones at once, so that they can cancel themselves."""
        with self._lock:
            self.is_closed = True
            for wakeup in self._idle_threads:
                wakeup.notify()

    def _wake_thread(self) -> None:
        if self._tasks and self._idle_threads:
            self._idle_threads[-1].notify()

    def _can_admit_first_task(self) -> bool:
        if not self._tasks:
            return False
        task = self._tasks[0]
        # A newer job's results must leave room for the tasks that older jobs have yet to submit.
        older_jobs = [job for number, job in self._jobs.items() if number < task.job_number]
        headroom_bytes = max((job.largest_task_bytes for job in older_jobs), default=0)
        if self._used_bytes + task.memory_bytes + headroom_bytes <= self._capacity_bytes:
            return True
        # With nothing running, an older job is between two tasks: it will queue one, or end.
        return self._running_count == 0 and not older_jobs
