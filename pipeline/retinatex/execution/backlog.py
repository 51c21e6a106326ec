"""Shows a Dask scheduler the jobs that the client has yet to submit, so that an adaptive cluster grows."""

import itertools
import time
import uuid

from dask.utils import key_split
from distributed import Client, Future

from retinatex.execution.executor import Job

# No worker has this resource, so the placeholders count towards the adaptive target and never run.
PLACEHOLDER_RESOURCE = "retinatex-backlog"
# At a second per task and Dask's default target duration of 5 s, this many ask for 200 more threads.
MAX_PLACEHOLDER_COUNT = 1000
# Dask's adaptive scaling looks once a second. A stream that ends sooner submits no placeholders.
UPDATE_INTERVAL_SECONDS = 1


class Backlog:
    """Placeholder tasks that stand for pending tasks, without their arguments.

    Submitting the real tasks would send their inputs to the scheduler and fill the workers' memory.
    A placeholder has the name of a real task, so the scheduler assumes the duration that it has measured.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._placeholders: list[Future] = []
        self._next_update_time: float | None = None

    def set_size(self, job_count: int, example: Job) -> None:
        """Stand for `job_count` jobs like `example`."""
        if not job_count:
            self._truncate_backlog(0)
            self._next_update_time = None
        elif self._next_update_time is None:
            self._next_update_time = time.monotonic() + UPDATE_INTERVAL_SECONDS
        elif time.monotonic() >= self._next_update_time:
            self._next_update_time = time.monotonic() + UPDATE_INTERVAL_SECONDS
            self._resize_backlog(min(job_count * len(example.graph), MAX_PLACEHOLDER_COUNT), example)

    def _resize_backlog(self, task_count: int, example: Job) -> None:
        self._truncate_backlog(task_count)
        names = itertools.cycle(map(key_split, example.graph))
        keys = [f"{next(names)}-{uuid.uuid4().hex}" for _ in range(task_count - len(self._placeholders))]
        if keys:
            resources = {PLACEHOLDER_RESOURCE: 1}
            self._placeholders += self._client.map(int, range(len(keys)), key=keys, resources=resources)

    def _truncate_backlog(self, task_count: int) -> None:
        while len(self._placeholders) > task_count:
            self._placeholders.pop().release()
