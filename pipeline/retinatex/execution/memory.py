"""Memory limits: parsing, detection of the allotted memory, and the sizes of results."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from numbers import Real
from pathlib import Path, PurePosixPath

import numpy as np
from dask.utils import parse_bytes

from retinatex.exceptions import InputError

# The resident memory of a process that has loaded NumPy, SciPy, numba, OpenCV and the kernels.
PROCESS_OVERHEAD_BYTES = 250_000_000

_SLURM_MEMORY_UNIT_BYTES = 2**20
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
# Results nest their arrays only a few levels deep. The bound also ends the recursion on a cycle.
_MAX_RESULT_DEPTH = 5


def parse_memory_limit(value: str | float) -> int:
    """Convert a size such as "1.5GB", or a number of bytes, to bytes.

    >>> parse_memory_limit("1.5GB"), parse_memory_limit("2 GiB")
    (1500000000, 2147483648)
    """
    limit = None
    with suppress(ValueError, OverflowError):
        if isinstance(value, Real) or (isinstance(value, str) and any(map(str.isdigit, value))):
            limit = parse_bytes(value if isinstance(value, str) else float(value))
    if limit is None:
        raise InputError(f"`memory_limit={value!r}` is not a size; use a value such as '1.5GB' or '800MiB'.")
    if limit <= PROCESS_OVERHEAD_BYTES:
        raise InputError(
            f"`memory_limit={value!r}` is {limit:,} bytes, but Python and the libraries alone need about "
            f"{format_size(PROCESS_OVERHEAD_BYTES)}; use a larger size with its unit, such as '1.5GB'."
        )
    return limit


def format_size(byte_count: float) -> str:
    """Format a size, rounded up, in a form that `parse_memory_limit` accepts.

    >>> format_size(1_234_000_000), format_size(250_000_001)
    ('1.24GB', '251MB')
    """
    if byte_count < 1e9:
        return f"{math.ceil(byte_count / 1e6)}MB"
    return f"{math.ceil(byte_count / 1e7) / 100:g}GB"


def get_allotted_memory() -> int:
    """Return the smallest of the machine's memory, the limits of this process's cgroups, and Slurm's."""
    return min(_get_physical_memory(), *_read_cgroup_limits(), _read_slurm_limit() or sys.maxsize)


def _get_physical_memory() -> int:
    import psutil

    return psutil.virtual_memory().total


def _read_cgroup_limits() -> Iterator[int]:
    """Yield the limits of this process's cgroup and its ancestors. Slurm and systemd set nested ones."""
    try:
        memberships = _CGROUP_MEMBERSHIP_FILE.read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, group = membership.split(":", 2)
        if not controllers:  # version 2
            root, file_names = _CGROUP_ROOT, ["memory.max", "memory.high"]
        elif "memory" in controllers.split(","):
            root, file_names = _CGROUP_ROOT / "memory", ["memory.limit_in_bytes"]
        else:
            continue
        group_path = PurePosixPath(group.lstrip("/"))
        for directory in (group_path, *group_path.parents):
            for file_name in file_names:
                with suppress(OSError, ValueError):  # An unlimited group contains "max".
                    yield int((root / directory / file_name).read_text())


def _read_slurm_limit() -> int:
    """Return the bytes that Slurm allocated on this node, or 0 outside a job and for `--mem=0`."""
    cpu_count = _read_integer_variable("SLURM_CPUS_ON_NODE") or _read_integer_variable("SLURM_CPUS_PER_TASK")
    mebibytes = _read_integer_variable("SLURM_MEM_PER_NODE")
    return (mebibytes or _read_integer_variable("SLURM_MEM_PER_CPU") * cpu_count) * _SLURM_MEMORY_UNIT_BYTES


def _read_integer_variable(name: str) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0


def measure_array_bytes(value: object, depth: int = _MAX_RESULT_DEPTH) -> int:
    """Return the bytes of the NumPy arrays in `value`, which may be a container or a record."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if depth == 0 or isinstance(value, str | bytes | int | float | None):
        return 0
    if isinstance(value, list | tuple):
        items = list(value)
    elif isinstance(value, dict):
        items = list(value.values())
    else:
        field_names = getattr(value, "__dataclass_fields__", None) or getattr(value, "__struct_fields__", ())
        items = [getattr(value, name, None) for name in field_names]
    return sum(measure_array_bytes(item, depth - 1) for item in items)


def release_free_memory() -> None:
    """Return freed memory to the system. glibc otherwise keeps it in the arena of each thread."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # musl has no `malloc_trim`.
            ctypes.CDLL(None).malloc_trim(0)
