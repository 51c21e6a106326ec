"""The messages on the pipes between a process executor and its workers.

A message is a list of frames: a pickle, and then the buffers of its arrays, which are not copied into it.
"""

import pickle
import struct
from collections.abc import Sequence
from typing import IO, Any

import cloudpickle

Frames = Sequence[bytes | bytearray | memoryview]

# The worker's first output. Anything before it was printed while its interpreter started.
READY_LINE = b"retinatex worker is ready\n"

_LENGTH = struct.Struct("<Q")


def serialize(value: object) -> Frames:
    """Pickle `value`. Functions of a script or a notebook are pickled by value, so none is imported again."""
    buffers: list[pickle.PickleBuffer] = []
    content = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return [content, *(buffer.raw() for buffer in buffers)]


def deserialize(frames: Frames) -> Any:
    return pickle.loads(frames[0], buffers=frames[1:])


def write_frames(pipe: IO[bytes], frames: Frames) -> None:
    pipe.write(_LENGTH.pack(len(frames)))
    for frame in frames:
        pipe.write(_LENGTH.pack(len(frame)))
        pipe.write(frame)
    pipe.flush()


def read_frames(pipe: IO[bytes]) -> Frames:
    """Read one message. Raise `EOFError` if the other process has closed the pipe or died."""
    return [_read_exactly(pipe, _read_length(pipe)) for _ in range(_read_length(pipe))]


def _read_length(pipe: IO[bytes]) -> int:
    [length] = _LENGTH.unpack(_read_exactly(pipe, _LENGTH.size))
    return length


def _read_exactly(pipe: Any, byte_count: int) -> bytearray:
    content = bytearray(byte_count)  # An array that is backed by `bytes` would be read-only.
    if pipe.readinto(content) < byte_count:
        raise EOFError
    return content
