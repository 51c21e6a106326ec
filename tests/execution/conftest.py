import sys

import pytest

from tests.execution.commands import EVALUATE, run_command

if sys.platform == "win32":  # These modules use signals and shell scripts.
    collect_ignore = [
        "test_across_hosts.py",
        "test_distributed_executor.py",
        "test_fault_tolerance.py",
        "test_jit_cache.py",
        "test_many_nodes.py",
        "test_object_storage.py",
        "test_process_executor.py",
        "test_termination.py",
    ]


@pytest.fixture(scope="session")
def reference_run(textures, tmp_path_factory):
    """The summary of a local run with one worker and no faults."""
    return run_command(*EVALUATE, textures, "--store", tmp_path_factory.mktemp("reference"), "--workers", 1)
