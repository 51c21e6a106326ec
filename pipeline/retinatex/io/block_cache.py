"""A cache of decoded blocks that several threads can share."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from threading import Lock

from retinatex._core.types import Pixels

MAX_BLOCK_CACHE_BYTES = 128 * 2**20
"""Enough for a row of 256-pixel RGB blocks across a slide of 170,000 pixels."""

MIN_CACHED_BLOCKS = 4
"""A window on a corner of the block grid overlaps four blocks."""


@dataclass(eq=False)
class _Entry:
    lock: Lock = field(default_factory=Lock)
    block: Pixels | None = None
    byte_count: int = 0


class BlockCache:
    """Keeps the most recently used blocks, up to `max_bytes`. Concurrent requests decode a block once."""

    def __init__(self, max_bytes: int = MAX_BLOCK_CACHE_BYTES) -> None:
        self._free_bytes = max_bytes
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._lock = Lock()

    def get_block(self, key: tuple[int, int], decode_block: Callable[[int, int], Pixels]) -> Pixels:
        """Return the cached block, or else `decode_block(*key)`."""
        with self._lock:
            entry = self._entries.get(key) or self._entries.setdefault(key, _Entry())
            self._entries.move_to_end(key)
        with entry.lock:
            if entry.block is None:
                entry.block = decode_block(*key)
                self._add_bytes(key, entry, entry.block.nbytes)
            return entry.block

    def _add_bytes(self, key: Hashable, entry: _Entry, byte_count: int) -> None:
        with self._lock:
            if self._entries.get(key) is entry:
                entry.byte_count = byte_count
                self._free_bytes -= byte_count
            while self._free_bytes < 0 and len(self._entries) > MIN_CACHED_BLOCKS:
                self._free_bytes += self._entries.popitem(last=False)[1].byte_count
