"""Dask scheduler and worker processes on loopback, started by the scripts in deploy/hosts."""

import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import dask

SCRIPT_DIRECTORY = Path(__file__).parents[2] / "deploy" / "hosts"
TIMEOUT_SECONDS = 120  # A test that would hang fails after this long.

_SCHEDULER_OPTIONS = ["--port", "0", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
_WORKER_OPTIONS = ["--host", "127.0.0.1", "--nworkers=1", "--nthreads=1", "--no-nanny", "--no-dashboard"]


def wait_until(condition):
    """Poll `condition` until it is true."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {TIMEOUT_SECONDS} s"
        time.sleep(0.01)


def find_closed_port():
    """Return a loopback port that was just released."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def create_certificates(directory):
    """Create TLS keys in `directory`, and return the environment variables that select them."""
    subprocess.run([SCRIPT_DIRECTORY / "make-certificates.sh", directory], check=True, capture_output=True)
    output = subprocess.check_output(["sh", "-c", '. "$0/tls.sh"; env', directory], env={}, text=True)
    return dict(line.split("=", 1) for line in output.splitlines() if line.startswith("DASK_"))


def configure_dask(environment):
    """Return a context in which Dask behaves as if this process had started with `environment`."""
    return dask.config.set(dask.config.merge(dask.config.config, dask.config.collect_env(environment)))


class DaskCluster:
    """A scheduler with mutual TLS, and the workers that a test adds. All run in `directory`."""

    def __init__(self, directory, **environment):
        self.directory = directory
        self.environment = environment
        self.log_path = directory / "dask.log"
        self.tls_environment = create_certificates(directory / "keys")
        self.workers = []
        self.scheduler = self._start_process("scheduler.sh", "127.0.0.1", *_SCHEDULER_OPTIONS)
        self._wait_for_log_message("dashboard at", 1)
        self.address = re.search(r"Scheduler at: +(\S+)", self.log_path.read_text())[1]

    def add_workers(self, count=1, **environment):
        """Start single-threaded workers, and return their processes once they have registered."""
        registered_count = self._count_log_messages("Registered to")
        workers = [
            self._start_process("worker.sh", self.address, *_WORKER_OPTIONS, **environment)
            for _ in range(count)
        ]
        self.workers += workers
        self._wait_for_log_message("Registered to", registered_count + count)
        return workers

    def kill_workers(self):
        """Kill each running worker, and wait until the scheduler has removed it."""
        for worker in self.workers:
            removed_count = self._count_log_messages("Remove worker")
            if worker.poll() is None:
                worker.kill()
                worker.wait()
                self._wait_for_log_message("Remove worker", removed_count + 1)

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        for process in self.scheduler, *self.workers:
            process.kill()
            process.wait()

    def _count_log_messages(self, text):
        return self.log_path.read_text().count(text)

    def _wait_for_log_message(self, text, count):
        wait_until(lambda: self._count_log_messages(text) >= count)

    def _start_process(self, script, *arguments, **environment):
        search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        defaults = {"PATH": search_path, "DASK_TEMPORARY_DIRECTORY": str(self.directory)}
        with self.log_path.open("a") as log_file:
            return subprocess.Popen(
                [SCRIPT_DIRECTORY / script, self.directory / "keys", *arguments],
                env=os.environ | defaults | self.environment | environment,
                cwd=self.directory,
                stdout=log_file,
                stderr=log_file,
            )
