"""Orderly exit on SIGTERM, which Slurm, Kubernetes and `timeout` send before they kill a process."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import NoReturn

_SIGNAL_NAMES = ("SIGTERM", "SIGHUP")  # Windows has no SIGHUP.
_SIGNAL_STATUS_OFFSET = 128  # A shell reports a process that signal N ended as status 128 + N.


class Terminated(BaseException):
    """The process received a termination signal. Like `KeyboardInterrupt`, it bypasses `except Exception`."""


@contextmanager
def exit_on_termination() -> Iterator[None]:
    """On SIGTERM or SIGHUP, unwind the block, so that its temporary files are removed, and then exit.

    The exit status is 128 plus the signal's number. A signal that is ignored (as under `nohup`) or already
    handled is left as it is, and outside the main thread the block runs unchanged.
    """
    received_signals: list[int] = []

    def raise_terminated(signal_number: int, frame: FrameType | None) -> None:
        if not received_signals:  # A second signal must not interrupt the cleanup.
            received_signals.append(signal_number)
            raise Terminated

    handled_signals = _list_unhandled_signals()
    try:
        for signal_number in handled_signals:
            signal.signal(signal_number, raise_terminated)
        yield
    finally:
        if received_signals:
            _exit_immediately(_SIGNAL_STATUS_OFFSET + received_signals[0])
        for signal_number in handled_signals:
            signal.signal(signal_number, signal.SIG_DFL)


def _list_unhandled_signals() -> list[int]:
    if threading.current_thread() is not threading.main_thread():
        return []
    signal_numbers = [getattr(signal, name) for name in _SIGNAL_NAMES if hasattr(signal, name)]
    return [number for number in signal_numbers if signal.getsignal(number) == signal.SIG_DFL]


def _exit_immediately(status: int) -> NoReturn:
    """Exit without finalizing the interpreter, under which abandoned tasks may still run native code."""
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(status)
