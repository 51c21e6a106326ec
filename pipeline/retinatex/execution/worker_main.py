"""The main loop of a worker process. It runs one task at a time, and exits when its parent does."""

import gc
import os
import signal
import sys
import time
import traceback
from enum import Enum, auto
from queue import SimpleQueue
from threading import Thread
from typing import IO, NoReturn

from retinatex.execution.memory import release_free_memory
from retinatex.execution.messages import READY_LINE, Frames, deserialize, read_frames, serialize, write_frames
from retinatex.execution.termination import exit_on_termination

# A task in native code does not see SIGTERM until it returns. After this long, it is abandoned.
EXIT_TIMEOUT_SECONDS = 1
# As in the command line: with the default threshold, collections slow down the import of the libraries.
_GC_THRESHOLD = 50_000


class TaskStatus(Enum):
    RETURNED = auto()
    RAISED = auto()
    NOT_TRANSFERABLE = auto()  # The task cannot be unpickled here, or its result cannot be pickled.


def serve_tasks() -> NoReturn:
    """Read tasks from standard input, and write their outcomes to standard output."""
    gc.set_threshold(_GC_THRESHOLD)
    request_pipe, reply_pipe = _take_standard_streams()
    requests: SimpleQueue[Frames] = SimpleQueue()
    with exit_on_termination():
        Thread(target=_receive_requests, args=[request_pipe, requests], daemon=True).start()
        try:
            reply_pipe.write(READY_LINE)
            reply_pipe.flush()
            while True:
                write_frames(reply_pipe, _run_request(requests.get()))
        except BrokenPipeError:
            os._exit(0)


def _take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Move the pipes to other descriptors, so that a plug-in that prints cannot corrupt a message."""
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return pipes


def _receive_requests(pipe: IO[bytes], requests: SimpleQueue[Frames]) -> None:
    """Read during tasks too: the end of the pipe is how a busy worker learns that its parent was killed."""
    try:
        while True:
            requests.put(read_frames(pipe))
    except EOFError:
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(EXIT_TIMEOUT_SECONDS)
    finally:
        os._exit(1)


def _run_request(request: Frames) -> Frames:
    try:
        storage_options, should_release_memory, call, args, kwargs = deserialize(request)
    except Exception:
        return serialize((TaskStatus.NOT_TRANSFERABLE, None))
    if storage_options:
        import fsspec.config

        fsspec.config.conf.update(storage_options)
    try:
        result = call(*args, **kwargs)
    except (Exception, SystemExit) as error:
        return _serialize_error(error)
    if should_release_memory:
        release_free_memory()
    try:
        return serialize((TaskStatus.RETURNED, result))
    except Exception:
        return serialize((TaskStatus.NOT_TRANSFERABLE, None))


def _serialize_error(error: BaseException) -> Frames:
    """Pickle `error` and the text of its traceback. If it does not survive pickling, keep its message."""
    traceback_text = "".join(traceback.format_exception(error))
    try:
        deserialize(serialize(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    return serialize((TaskStatus.RAISED, (error, traceback_text)))
