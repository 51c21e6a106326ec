"""The job supervision of deploy/slurm/many_nodes.py, against a fake Slurm. slurm.sh uses the real one."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.execution.servers import TIMEOUT_SECONDS

SCRIPT = Path(__file__).parents[2] / "deploy" / "slurm" / "many_nodes.py"

# Each queued job is a file in queue/. The file `refuse` makes sbatch fail.
FAKE_COMMANDS = {
    "sbatch": """
        if [ -e refuse ]; then echo "sbatch: error: invalid partition" >&2; exit 1; fi
        echo >>submissions; id=$(wc -l <submissions | tr -d ' '); cat >queue/$id; echo "$id;cluster"
    """,
    "squeue": "ls queue",
    "scancel": "rm -f queue/*",
}


@pytest.fixture
def queue(tmp_path, monkeypatch):
    pytest.importorskip("dask_jobqueue")
    for name, script in FAKE_COMMANDS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "queue").mkdir()
    return tmp_path / "queue"


@pytest.fixture
def jobs(queue):
    jobs = runpy.run_path(str(SCRIPT))["WorkerJobs"]("worker --name dummy-name", 2)
    jobs.submit_missing_jobs()
    return jobs


def end_jobs(queue):
    for path in queue.iterdir():
        path.unlink()


@pytest.mark.skipif(sys.platform != "linux", reason="needs the interface `lo`")
def test_a_refused_job_ends_the_run_at_once(queue):
    Path("refuse").touch()
    command = [sys.executable, SCRIPT, "--interface", "lo", "--", "evaluate", "images"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert process.returncode == 2
    assert "sbatch failed: sbatch: error: invalid partition" in process.stderr
    assert "Traceback" not in process.stderr


def test_jobs_that_reach_their_walltime_are_replaced(jobs, queue):
    for _ in range(5):
        jobs.record_workers(f"{path.name}-0" for path in queue.iterdir())
        end_jobs(queue)
        jobs.replace_ended_jobs()
    assert sorted(path.name for path in queue.iterdir()) == ["11", "12"]
    assert (queue / "11").read_text() == "worker --name $SLURM_JOB_ID"
    jobs.cancel_jobs()
    assert not list(queue.iterdir())


def test_jobs_whose_workers_never_connect_are_not_replaced_forever(jobs, queue):
    end_jobs(queue)
    jobs.replace_ended_jobs()
    end_jobs(queue)
    with pytest.raises(Exception, match=r"3 jobs in turn ended before a worker connected; see slurm-3\.out"):
        jobs.replace_ended_jobs()


def test_a_refused_replacement_is_fatal_only_when_no_job_is_left(jobs, queue):
    Path("refuse").touch()
    (queue / "1").unlink()
    jobs.replace_ended_jobs()
    end_jobs(queue)
    with pytest.raises(Exception, match="invalid partition"):
        jobs.replace_ended_jobs()
