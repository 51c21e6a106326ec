"""A buffer for remote files whose read-ahead is proportional to what has been read sequentially."""

import io
import os
from typing import IO, Any

# At most a fifth of the downloaded bytes are never used, and a long sequential read takes few requests.
_READAHEAD_FRACTION = 1 / 4
_MAX_READAHEAD_BYTES = 8 * 2**20


class ReadaheadFile(io.RawIOBase):
    """Reads the seekable, unbuffered `file` of `size` bytes in requests of at least `min_request_bytes`.

    fsspec's own buffer reads a fixed block after every seek, which is 50 MiB on S3.
    """

    def __init__(self, file: IO[bytes], size: int, min_request_bytes: int) -> None:
        self._file = file
        self._size = size
        self._min_request_bytes = min_request_bytes
        self._position = 0
        self._buffer = b""
        self._buffer_start = 0
        self._sequence_start = 0  # of the contiguous requests that end with the buffer

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0:
            # zipfile expects this class for a file that is shorter than its end record.
            raise OSError(f"cannot seek to the offset {position}")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        stop = self._size if size is None or size < 0 else min(start + size, self._size)
        if stop <= start:
            return b""
        if not self._buffer_start <= start <= self._buffer_start + len(self._buffer):
            self._buffer, self._buffer_start, self._sequence_start = b"", start, start
        if stop > self._buffer_start + len(self._buffer):
            self._fill_buffer(start, stop)
        data = self._buffer[start - self._buffer_start : stop - self._buffer_start]
        self._position += len(data)
        return data

    def prefetch(self, size: int) -> None:
        """Buffer the next `size` bytes with at most one request, without advancing."""
        position = self._position
        self.read(size)
        self._position = position

    def readinto(self, target: Any) -> int:
        view = memoryview(target).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._buffer = b""
        self._file.close()
        super().close()

    def _fill_buffer(self, start: int, stop: int) -> None:
        """Make the buffer start at `start`, which is in it or at its end, and extend it beyond `stop`."""
        request_start = self._buffer_start + len(self._buffer)
        readahead = min(int((start - self._sequence_start) * _READAHEAD_FRACTION), _MAX_READAHEAD_BYTES)
        request_bytes = max(stop - request_start + readahead, self._min_request_bytes)
        self._file.seek(request_start)
        self._buffer = self._buffer[start - self._buffer_start :] + self._file.read(request_bytes)
        self._buffer_start = start
