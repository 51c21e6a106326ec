"""After each injected fault, a rerun produces the features and results of the reference run."""

import math
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.execution.commands import (
    EVALUATE,
    RETINATEX,
    assert_same_results,
    inject_fault,
    run_command,
    start_command,
    wait_for_exit,
    wait_for_summary,
)
from tests.execution.servers import TIMEOUT_SECONDS, DaskCluster

KILL_SELF = "os.kill(os.getpid(), signal.SIGKILL)"
PAGE_BYTES = 4096


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def arguments(textures, store):
    return [*EVALUATE, textures, "--store", store]


def assert_rerun_resumes(arguments, reference_run):
    """Assert that a rerun reuses some rows, computes the others, and equals the reference run."""
    summary = run_command(*arguments)
    assert_same_results(summary, reference_run)
    assert summary["reused"] > 0
    assert summary["computed"] > 0


def test_the_tasks_of_a_killed_worker_are_rescheduled(arguments, reference_run, tmp_path):
    with DaskCluster(tmp_path) as cluster:
        [killed_worker] = cluster.add_workers(**inject_fault(tmp_path, KILL_SELF))
        client = start_command(*arguments, "--scheduler", cluster.address, **cluster.tls_environment)
        assert killed_worker.wait(TIMEOUT_SECONDS) == -signal.SIGKILL
        cluster.add_workers()
        assert_same_results(wait_for_summary(client), reference_run)


def test_the_chunks_of_a_killed_client_are_reused(arguments, reference_run, tmp_path):
    client = start_command(*arguments, "--workers", 1, **inject_fault(tmp_path, KILL_SELF))
    wait_for_exit(client, status=-signal.SIGKILL)
    assert_rerun_resumes(arguments, reference_run)


def test_ctrl_c_waits_for_no_task_and_leaves_no_process(arguments, reference_run, tmp_path):
    environment = inject_fault(tmp_path, "os.killpg(0, signal.SIGINT); time.sleep(3600)")
    client = start_command(*arguments, "--workers", 1, **environment)
    wait_for_exit(client, status=130)
    with pytest.raises(ProcessLookupError):
        os.killpg(client.pid, 0)
    assert_rerun_resumes(arguments, reference_run)


def test_two_runs_write_the_same_chunks_concurrently(arguments, reference_run, tmp_path):
    barrier_directory = tmp_path / "barrier"
    barrier_directory.mkdir()
    wait_at_barrier = f"""
open(f"{barrier_directory}/{{os.getpid()}}", "w").close()
while len(os.listdir("{barrier_directory}")) < 2:
    time.sleep(0.001)
"""
    environment = inject_fault(tmp_path, wait_at_barrier, first_chunk=1)
    clients = [start_command(*arguments, **environment) for _ in range(2)]
    for client in clients:
        assert_same_results(wait_for_summary(client), reference_run)


def test_a_store_deleted_during_a_chunk_write_is_recreated(arguments, store, reference_run, tmp_path):
    deleted_store = tmp_path / "deleted"
    delete_store_once = f"""
if not os.path.exists("{deleted_store}"):
    os.rename("{store}", "{deleted_store}")
"""
    summary = run_command(*arguments, "--workers", 1, **inject_fault(tmp_path, delete_store_once))
    assert deleted_store.exists()
    assert_same_results(summary, reference_run)
    wait_for_exit(start_command("store", "verify", "--store", store))


def test_corrupt_truncated_and_missing_chunks_are_detected_and_recomputed(arguments, store, reference_run):
    reference_set = Path(reference_run["feature_sets"][0])
    reference_store = reference_set.parents[2]
    shutil.copytree(reference_store, store, ignore=shutil.ignore_patterns("scores"))
    chunks = store / reference_set.relative_to(reference_store) / "features" / "c"
    content = bytearray((chunks / "0/0").read_bytes())
    content[len(content) // 2] ^= 1
    (chunks / "0/0").write_bytes(content)
    os.truncate(chunks / "1/0", (chunks / "1/0").stat().st_size // 2)
    os.truncate(chunks / "2/0", 0)
    (chunks / "3/0").unlink()

    wait_for_exit(start_command("store", "verify", "--store", store), status=1)
    assert_rerun_resumes(arguments, reference_run)
    wait_for_exit(start_command("store", "verify", "--store", store))


def test_a_full_disk_is_reported_and_the_run_can_resume(arguments, reference_run, tmp_path):
    environment = inject_fault(tmp_path, "raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))")
    _, stderr = wait_for_exit(start_command(*arguments, **environment), status=2)
    assert "space" in stderr
    assert_rerun_resumes(arguments, reference_run)


def test_a_full_tmpfs_leaves_no_incorrect_chunk(arguments, store, reference_run):
    store.mkdir()
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.call([*unshare, "mount", "-t", "tmpfs", "none", store]):
        pytest.skip("needs Linux user namespaces, to mount a small file system")
    features_directory = Path(reference_run["feature_sets"][0]).parents[1]  # It has the signatures too.
    reference_files = [path for path in features_directory.rglob("*") if path.is_file()]
    page_count = sum(math.ceil(path.stat().st_size / PAGE_BYTES) for path in reference_files)
    tmpfs_bytes = (page_count - 3) * PAGE_BYTES
    # The mount ends with the namespace, so the script copies the store out of it.
    script = f'mount -t tmpfs -o size={tmpfs_bytes} none "$0"; "$@"; echo $?; cp -r "$0" "$0.copy"'
    command = [*unshare, "sh", "-c", script, store, *RETINATEX, *arguments]
    failed_run = subprocess.run(command, capture_output=True)
    assert failed_run.stdout == b"2\n"
    assert b"space" in failed_run.stderr
    store.with_suffix(".copy").replace(store)
    assert_rerun_resumes(arguments, reference_run)
