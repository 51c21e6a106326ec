"""The checks that a Dask worker must pass before it runs a task. This code runs on the worker."""

import socket
from functools import lru_cache
from typing import NamedTuple

from retinatex._core.text import redact_url
from retinatex.exceptions import InputError
from retinatex.execution.retries import RetryingCallable
from retinatex.execution.thread_limits import limit_worker_threads
from retinatex.execution.versions import CodeVersion, check_version, get_code_version
from retinatex.execution.worker_memory import reserve_worker_memory
from retinatex.io.paths import get_filesystem, is_local


class PathAccessError(InputError):
    """A worker cannot access a shared path. The client determines whether the path was deleted."""


class SharedPath(NamedTuple):
    """A location that every worker must be able to access."""

    location: str
    description: str  # such as "the store"


class WorkerRequirements(NamedTuple):
    """What an executor requires of each worker."""

    executor_id: str  # Distinguishes cache entries, so that each executor validates workers again.
    version: CodeVersion
    memory_limit: int | None  # the caller's limit for each worker, if any
    shared_paths: tuple[SharedPath, ...] = ()


def run_validated(
    requirements: WorkerRequirements, function: RetryingCallable, /, *args: object, **kwargs: object
) -> object:
    """Validate this worker, then run a task. A new worker gets tasks before the client can check it."""
    validate_worker(requirements)
    limit_worker_threads()
    with reserve_worker_memory(function.memory_bytes, requirements.memory_limit):
        return function(*args, **kwargs)


@lru_cache(maxsize=64)
def validate_worker(requirements: WorkerRequirements) -> None:
    """Raise `InputError` unless this process meets `requirements`. Only success is cached."""
    if error_message := check_version(get_code_version(), requirements.version):
        raise InputError(f"A worker on {socket.gethostname()} {error_message}")
    for shared_path in requirements.shared_paths:
        # Retry, because a transient error at this point would abort a job that is already running.
        if error_message := check_path_access(shared_path, retry=True):
            raise PathAccessError(f"A worker on {socket.gethostname()} {error_message}")


def check_path_access(shared_path: SharedPath, retry: bool = False) -> str:
    """Return an error message without its subject, or "" if this process can access `shared_path`."""
    location, description = shared_path
    try:
        if retry:
            RetryingCallable(stat_location)(location)
        else:
            stat_location(location)
    except Exception as error:  # Each storage client has its own exception classes.
        cause = "" if isinstance(error, FileNotFoundError) else f" ({type(error).__name__}: {error})"
        if is_local(location):
            remedy = "use a directory that every machine mounts at the same path, or an s3:// URL"
        else:
            remedy = "give the workers the same storage packages, endpoint and credentials as this machine"
        return f"cannot access {description} at {redact_url(location + cause)}; {remedy}."
    return ""


def stat_location(location: str) -> None:
    """Raise the storage client's error if `location` is inaccessible. `exists` would hide the cause."""
    filesystem, path = get_filesystem(location)
    filesystem.invalidate_cache()
    filesystem.info(path)
