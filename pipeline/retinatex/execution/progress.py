"""The progress bar of a stream of jobs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_DISPLAY_DELAY_SECONDS = 0.3  # A faster stream shows no bar, so the terminal does not flicker.


@contextmanager
def show_progress(title: str, total: int | None, enabled: bool) -> Iterator[Callable[[int], object]]:
    """Yield a function that adds completed jobs to the bar. The bar appears only on a terminal."""
    if not (enabled and sys.stderr and sys.stderr.isatty()):
        yield lambda job_count: None
        return
    from tqdm import tqdm

    with tqdm(
        desc=title, total=total, unit="job", leave=False, delay=_DISPLAY_DELAY_SECONDS, dynamic_ncols=True
    ) as progress_bar:
        yield progress_bar.update
