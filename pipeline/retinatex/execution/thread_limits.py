"""Limits BLAS, OpenMP and OpenCV to one thread each, because the executor supplies the parallelism."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock

from dask.system import cpu_count
from threadpoolctl import ThreadpoolController

# A library that is first loaded inside a task reads its limit from the environment.
_ENVIRONMENT_VARIABLES = {
    "openblas": "OPENBLAS_NUM_THREADS",
    "mkl": "MKL_NUM_THREADS",
    "blis": "BLIS_NUM_THREADS",
    "openmp": "OMP_NUM_THREADS",
    "opencv": "OPENCV_FOR_THREADS_NUM",
}


class _ThreadLimit:
    """The process-wide limit, which the constructor applies, and the settings that it replaced."""

    def __init__(self) -> None:
        self.reference_count = 0
        self._controller = ThreadpoolController()
        self._original_environment = {name: os.environ.get(name) for name in _ENVIRONMENT_VARIABLES.values()}
        self._original_counts = {
            library.filepath: library.num_threads for library in self._controller.lib_controllers
        }
        os.environ.update(dict.fromkeys(self._original_environment, "1"))
        self._controller.limit(limits=1, user_api="blas")
        if cv2 := sys.modules.get("cv2"):
            self._original_counts["opencv"] = cv2.getNumThreads()
            cv2.setNumThreads(0)  # 0 means serial execution in all of OpenCV's threading back ends.

    def limit_current_thread(self) -> None:
        """Apply the OpenMP limit, which is thread-local."""
        self._controller.limit(limits=1, user_api="openmp")

    def restore_limits(self) -> None:
        """Restore the environment and the thread counts, also of libraries loaded under the limit."""
        for name, value in self._original_environment.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        for library in ThreadpoolController().lib_controllers:
            variable = _ENVIRONMENT_VARIABLES.get(library.internal_api, "")
            default_count = _get_default_thread_count(variable, "OMP_NUM_THREADS")
            library.set_num_threads(self._original_counts.get(library.filepath) or default_count)
        # After Ctrl-C, an abandoned task may still be importing cv2, so the attribute can be missing.
        if set_thread_count := getattr(sys.modules.get("cv2"), "setNumThreads", None):
            default_count = _get_default_thread_count(_ENVIRONMENT_VARIABLES["opencv"])
            set_thread_count(self._original_counts.get("opencv", default_count))


def _get_default_thread_count(*variables: str) -> int:
    """Return the thread count that a library which reads `variables` would have without the limit."""
    for name in variables:
        value = os.environ.get(name, "")
        if value.isdecimal():
            return int(value) or cpu_count()
    return cpu_count()


_lock = Lock()
_active_limit: _ThreadLimit | None = None


@contextmanager
def limit_library_threads() -> Iterator[Callable[[], None]]:
    """Limit the process until the last overlapping use exits. Each thread calls the yielded function."""
    global _active_limit
    with _lock:
        if _active_limit is None:
            _active_limit = _ThreadLimit()
        limit = _active_limit
        limit.reference_count += 1
    try:
        yield limit.limit_current_thread
    finally:
        with _lock:
            limit.reference_count -= 1
            if limit.reference_count == 0:
                _active_limit = None
                limit.restore_limits()


def limit_worker_threads() -> None:
    """Limit the process of a Dask worker permanently, unless a client in that process owns the limit."""
    global _active_limit
    with _lock:
        if _active_limit is None:
            _active_limit = _ThreadLimit()
            _active_limit.reference_count += 1
        _active_limit.limit_current_thread()
