"""Worker processes that are connected by pipes, started on demand, and replaced if they die.

`multiprocessing` is not used: `fork` is unsafe in a process with threads, and `spawn` imports the
caller's script again, which then needs a `__main__` guard.
"""

import signal
import subprocess
import sys
import time
from concurrent.futures import CancelledError
from contextlib import suppress
from threading import Lock
from typing import IO, cast

from retinatex.execution.messages import READY_LINE, Frames, read_frames, write_frames
from retinatex.execution.worker_main import EXIT_TIMEOUT_SECONDS

# Ctrl-C reaches the whole process group, and the parent alone decides what follows.
_BOOTSTRAP_CODE = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[1:]
from retinatex.execution.worker_main import serve_tasks
serve_tasks()
"""


class WorkerDiedError(Exception):
    """A worker process exited during a task. The message says how."""


class WorkerProcess:
    """One Python interpreter that runs `serve_tasks`, with the module search path of this one."""

    def __init__(self) -> None:
        # -P keeps a file such as signal.py in the working directory from shadowing the standard library.
        command = [sys.executable, "-P", "-c", _BOOTSTRAP_CODE, *map(str, sys.path)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._request_pipe = cast(IO[bytes], self.process.stdin)
        self._reply_pipe = cast(IO[bytes], self.process.stdout)
        self._is_ready = False

    def send_request(self, request: Frames) -> Frames:
        """Send `request`, and wait for the reply."""
        try:
            if not self._is_ready:
                self._is_ready = any(line.endswith(READY_LINE) for line in self._reply_pipe)
            write_frames(self._request_pipe, request)
            return read_frames(self._reply_pipe)
        except (EOFError, OSError):
            self.wait_or_kill(EXIT_TIMEOUT_SECONDS)
            raise WorkerDiedError(_describe_exit(self.process.returncode)) from None

    def wait_or_kill(self, timeout: float) -> None:
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def close_pipes(self) -> None:
        for pipe in self._request_pipe, self._reply_pipe:
            with suppress(OSError):
                pipe.close()


class ProcessPool:
    """Gives each concurrent caller a process of its own. The caller's thread count bounds their number."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._workers: set[WorkerProcess] = set()
        self._idle_workers: list[WorkerProcess] = []
        self._is_closed = False

    def send_request(self, request: Frames) -> Frames:
        """Run `request` in an idle or a new process. Raise `WorkerDiedError` if that process dies."""
        worker = self._acquire_worker()
        is_reusable = False
        try:
            reply = worker.send_request(request)
            is_reusable = True
            return reply
        finally:
            self._release_worker(worker, is_reusable)

    def close(self) -> None:
        """End every process, and wait for it. A task in progress removes its temporary files first."""
        with self._lock:
            self._is_closed = True
            workers, idle_workers = list(self._workers), list(self._idle_workers)
        for worker in workers:
            worker.process.terminate()
        deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
        for worker in workers:
            worker.wait_or_kill(max(0, deadline - time.monotonic()))
        for worker in idle_workers:
            worker.close_pipes()

    def _acquire_worker(self) -> WorkerProcess:
        with self._lock:
            if self._is_closed:
                raise CancelledError
            while self._idle_workers:
                worker = self._idle_workers.pop()
                if worker.process.poll() is None:
                    return worker
                self._discard_worker(worker)
            worker = WorkerProcess()
            self._workers.add(worker)
            return worker

    def _release_worker(self, worker: WorkerProcess, is_reusable: bool) -> None:
        with self._lock:
            if is_reusable and not self._is_closed:
                self._idle_workers.append(worker)
            else:
                self._discard_worker(worker)

    def _discard_worker(self, worker: WorkerProcess) -> None:
        worker.wait_or_kill(0)
        worker.close_pipes()
        self._workers.discard(worker)


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"
