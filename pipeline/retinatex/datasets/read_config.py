"""The resources with which the tasks of one run read images. They never change the pixels."""

from typing import NamedTuple

from retinatex.io.block_cache import MAX_BLOCK_CACHE_BYTES
from retinatex.io.local_copies import LocalCopies


class ReadConfig(NamedTuple):
    """The default is for reading outside an executor."""

    run_id: str = ""
    """Tasks share a decoded image only within one run, and not at all without an id."""
    cache_bytes: int = MAX_BLOCK_CACHE_BYTES
    """The size of each cache of decoded pixels in a task."""
    local_copies: LocalCopies | None = None
    """Where remote files are kept, if all workers are on this machine."""
    max_unmeasured_pixels: int | None = None
    """Reading a larger image whose row has no `image_header` raises `UnmeasuredImageError`."""


class UnmeasuredImageError(Exception):
    """An image is larger than its task assumed, so the task must be created again with the real sizes."""
