"""A termination signal unwinds the stack, so that temporary files are removed."""

import signal
import subprocess
import sys
import tarfile

import pytest

from retinatex.execution.termination import exit_on_termination
from tests.execution.commands import inject_fault, start_command, wait_for_exit
from tests.execution.servers import TIMEOUT_SECONDS

SCRIPT = """
import signal, sys, tempfile
from retinatex.execution.termination import exit_on_termination

signal_number = int(sys.argv[2])
signal.signal(signal_number, getattr(signal, sys.argv[3]))
with exit_on_termination(), tempfile.TemporaryDirectory(dir=sys.argv[1]):
    try:
        signal.raise_signal(signal_number)
    finally:
        signal.raise_signal(signal_number)
        print("cleaned up")
"""


@pytest.mark.parametrize(
    ("signal_number", "handler", "expected_status"),
    [(signal.SIGTERM, "SIG_DFL", 143), (signal.SIGHUP, "SIG_DFL", 129), (signal.SIGHUP, "SIG_IGN", 0)],
)
def test_cleanup_completes_despite_a_second_signal(tmp_path, signal_number, handler, expected_status):
    command = [sys.executable, "-c", SCRIPT, tmp_path, str(signal_number.value), handler]
    process = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert (process.returncode, process.stdout, process.stderr) == (expected_status, "cleaned up\n", "")
    assert not list(tmp_path.iterdir())


def test_the_default_handler_is_restored():
    with exit_on_termination():
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_terminated_command_leaves_no_temporary_file(textures, tmp_path):
    output_directory = tmp_path / "output"
    output_directory.mkdir()
    archive = tmp_path / "textures.tar"
    with tarfile.open(archive, "w") as tar_file:
        tar_file.add(textures, "textures")
    environment = inject_fault(tmp_path, "signal.raise_signal(signal.SIGTERM)", 1, path_text="features.csv")
    options = [
        "--recipe",
        "lbp",
        "--store",
        tmp_path / "store",
        "--export",
        output_directory / "features.csv",
    ]
    process = start_command("extract", archive, *options, TMPDIR=str(output_directory), **environment)
    wait_for_exit(process, status=143)
    assert not list(output_directory.iterdir())
