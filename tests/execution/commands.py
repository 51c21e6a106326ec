"""Runs retinatex in subprocesses, and injects faults just before a feature chunk is renamed into place."""

import json
import os
import subprocess
import sys
import textwrap

import numpy as np
import zarr

from tests.execution.servers import TIMEOUT_SECONDS

RETINATEX = [sys.executable, "-m", "retinatex"]
EXTRACT = ["extract", "--recipe", "bf-clbp", "--json"]
EVALUATE = ["evaluate", "--recipe", "bf-clbp", "--classifier", "nearest", "--splits", "3", "--json"]

_SITECUSTOMIZE_TEMPLATE = """
import errno, itertools, os, signal, sys, time
chunk_counter = itertools.count(1)
# A shell starts a background job, such as this test run, with SIGINT ignored. Child processes inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

def handle_audit_event(event, arguments):
    is_chunk_write = event == "os.rename" and {path_text!r} in os.fspath(arguments[1])
    if is_chunk_write and next(chunk_counter) >= {first_chunk}:
{fault_code}

sys.addaudithook(handle_audit_event)
"""


def inject_fault(directory, fault_code, first_chunk=3, path_text="/features/c/"):
    """Return the environment of a process that runs `fault_code` on each chunk write from `first_chunk`.

    A chunk is a file whose path contains `path_text`.
    """
    module_directory = directory / "fault-injection"
    module_directory.mkdir()
    indented_code = textwrap.indent(fault_code, " " * 8)
    source = _SITECUSTOMIZE_TEMPLATE.format(
        first_chunk=first_chunk, fault_code=indented_code, path_text=path_text
    )
    (module_directory / "sitecustomize.py").write_text(source)
    return prepend_python_path(module_directory)


def prepend_python_path(directory):
    """Return the environment of a process that looks for modules in `directory` first."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(directory), os.environ.get("PYTHONPATH")]))}


def start_command(*arguments, **environment):
    """Start retinatex in its own process group."""
    return subprocess.Popen(
        [*RETINATEX, *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def wait_for_exit(process, status=0):
    """Assert that `process` exits with `status` and no traceback. Return its stdout and stderr."""
    with process:
        try:
            stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            process.kill()
    assert process.returncode == status, stderr
    assert "Traceback" not in stderr, stderr
    return stdout, stderr


def wait_for_summary(process):
    """Return the JSON output of a successful `process`."""
    stdout, _ = wait_for_exit(process)
    return json.loads(stdout)


def run_command(*arguments, **environment):
    """Run a command that has `--json` among its `arguments`, and return its summary."""
    return wait_for_summary(start_command(*arguments, **environment))


def read_features(location):
    """Read a feature set with the zarr library, which fills a missing chunk with NaN."""
    return np.asarray(zarr.open_group(location, mode="r")["features"])


def assert_same_features(summary, expected_summary):
    """Assert that the only feature set of each run is complete, and that the two are bitwise equal."""
    [location] = summary["feature_sets"]
    [expected_location] = expected_summary["feature_sets"]
    assert np.array_equal(read_features(location), read_features(expected_location)), "features differ"


def assert_same_results(summary, expected_summary):
    """Assert that two runs have equal features and equal metrics."""
    assert_same_features(summary, expected_summary)
    assert summary["results"] == expected_summary["results"], "results differ"
