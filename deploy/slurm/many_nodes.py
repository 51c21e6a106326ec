"""Run one retinatex command on workers that Slurm starts, with mutual TLS on every connection.

    pip install ".[cluster]"
    python deploy/slurm/many_nodes.py --jobs 8 --cores 32 --memory 64GB -- evaluate /data/textures

Run it where compute nodes can connect back: on a login node, or in a small job of its own. The Python
environment, the working directory, the images and the store must be on a shared file system.
The keys are generated for this run. A job that reaches its walltime is replaced, and the workers' jobs
are cancelled when the command ends.
"""

import os
import signal
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import click
from dask_jobqueue import SLURMCluster
from distributed.security import Security

MAX_THREADS_PER_WORKER = 4
# Workers are listed often, to see those of a short job. Slurm is asked seldom, as its administrators prefer.
WORKER_POLL_INTERVAL_SECONDS = 1
WORKER_POLLS_PER_QUEUE_POLL = 15
# One job may fail on a faulty node. This many in a row point to the environment or the network.
MAX_CONSECUTIVE_FAILED_JOBS = 3
COMMAND_EXIT_TIMEOUT_SECONDS = 10


class SlurmError(click.ClickException):
    exit_code = 2


class WorkerJobs:
    """Keeps `job_count` jobs of workers in Slurm's queue.

    `SLURMCluster.scale` is not used: it only logs a refused submission, and never replaces a job.
    """

    def __init__(self, job_script: str, job_count: int) -> None:
        # Each worker's name starts with its job's id, which shows the jobs whose workers have connected.
        self._job_script = job_script.replace("dummy-name", "$SLURM_JOB_ID")
        self._job_count = job_count
        self._job_name = f"retinatex-worker-{uuid.uuid4().hex[:8]}"
        self._job_ids: set[str] = set()
        self._connected_job_ids: set[str] = set()
        self._failed_job_count = 0

    def submit_missing_jobs(self) -> None:
        while len(self._job_ids) < self._job_count:
            options = ["--parsable", f"--job-name={self._job_name}"]
            output = run_slurm_command("sbatch", *options, standard_input=self._job_script)
            self._job_ids.add(output.strip().partition(";")[0])

    def record_workers(self, worker_names: Iterable[object]) -> None:
        self._connected_job_ids.update(str(name).partition("-")[0] for name in worker_names)

    def replace_ended_jobs(self) -> None:
        """Raise `SlurmError` if no job is left and none can be submitted, or if jobs keep failing."""
        try:
            output = run_slurm_command("squeue", "--noheader", "--format=%i", f"--name={self._job_name}")
        except SlurmError as error:  # The controller may be restarting, while the jobs continue.
            click.echo(error.message, err=True)
            return
        for job_id in sorted(self._job_ids - set(output.split())):
            self._job_ids.remove(job_id)
            self._failed_job_count = 0 if job_id in self._connected_job_ids else self._failed_job_count + 1
            if self._failed_job_count >= MAX_CONSECUTIVE_FAILED_JOBS:
                raise SlurmError(
                    f"{self._failed_job_count} jobs in turn ended before a worker connected; see "
                    f"slurm-{job_id}.out. Check that the nodes can run {sys.executable} and connect to this "
                    "host (--interface)."
                )
            click.echo(f"Job {job_id} has ended; submitting a replacement.", err=True)
        try:
            self.submit_missing_jobs()
        except SlurmError as error:
            if not self._job_ids:
                raise
            click.echo(error.message, err=True)

    def cancel_jobs(self) -> None:
        """Cancel by name, which includes a job whose submission was interrupted."""
        with suppress(SlurmError):
            run_slurm_command("scancel", f"--name={self._job_name}")


def run_slurm_command(*command: str, standard_input: str = "") -> str:
    """Return the output of `command`, or raise `SlurmError` with its message."""
    try:
        process = subprocess.run(command, input=standard_input, capture_output=True, text=True)
    except OSError as error:
        raise SlurmError(
            f"{command[0]} cannot be run ({error.strerror}); use a node that has Slurm."
        ) from None
    if process.returncode:
        raise SlurmError(f"{command[0]} failed: {process.stderr.strip()}")
    return process.stdout


def supervise_command(
    process: subprocess.Popen, jobs: WorkerJobs, list_worker_names: Callable[[], Iterable[object]]
) -> int:
    """Keep the workers' jobs running until `process` exits, and return its status."""
    try:
        while True:
            for _ in range(WORKER_POLLS_PER_QUEUE_POLL):
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(WORKER_POLL_INTERVAL_SECONDS)
                jobs.record_workers(list_worker_names())
            jobs.replace_ended_jobs()
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(COMMAND_EXIT_TIMEOUT_SECONDS)
        process.kill()


@click.command(help=__doc__)
@click.option("--jobs", type=click.IntRange(1), default=2, show_default=True, help="Slurm jobs of workers.")
@click.option("--cores", type=click.IntRange(1), default=16, show_default=True, help="Cores in each job.")
@click.option("--memory", default="32GB", show_default=True, help="Memory of each job.")
@click.option("--walltime", default="04:00:00", show_default=True, help="Time limit of each job.")
@click.option("--queue", help="Partition.")
@click.option("--account", help="Account to charge.")
@click.option("--interface", help="Network interface that all nodes have, such as ib0.")
@click.argument("command", nargs=-1, required=True)
def main(jobs: int, cores: int, command: tuple[str, ...], **job_options: str | None) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    worker_count = next(count for count in range(1, cores + 1) if is_valid_worker_count(cores, count))
    security = Security.temporary()
    with SLURMCluster(
        cores=cores,
        processes=worker_count,
        security=security,
        shared_temp_directory=Path.cwd(),  # For the workers' keys: private files, removed at exit.
        # Dashboards have no authentication, so they bind to loopback.
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--dashboard-address", "127.0.0.1:0"],
        **job_options,
    ) as cluster:
        environment = {
            "RETINATEX_WORKER_WAIT": "86400",
            **os.environ,
            "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": security.tls_ca_file,
            "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": security.tls_client_cert,
            "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY": security.tls_client_key,
            "DASK_DISTRIBUTED__DASHBOARD__LINK": "http://127.0.0.1:{port}/status",
        }
        arguments = [*command, "--scheduler", cluster.scheduler_address]
        worker_jobs = WorkerJobs(cluster.job_script(), jobs)
        try:
            worker_jobs.submit_missing_jobs()
            process = subprocess.Popen([sys.executable, "-m", "retinatex", *arguments], env=environment)
            exit_status = supervise_command(process, worker_jobs, lambda: list_worker_names(cluster))
        finally:
            worker_jobs.cancel_jobs()
    sys.exit(exit_status)


def list_worker_names(cluster: SLURMCluster) -> list[object]:
    identity = cluster.sync(cluster.scheduler_comm.identity, n_workers=-1)
    return [worker["name"] for worker in identity["workers"].values()]


def is_valid_worker_count(cores: int, worker_count: int) -> bool:
    """Return whether `worker_count` processes use all `cores`, with few threads sharing each GIL."""
    return cores % worker_count == 0 and cores // worker_count <= MAX_THREADS_PER_WORKER


if __name__ == "__main__":
    main()
