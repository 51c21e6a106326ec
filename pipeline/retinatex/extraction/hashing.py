"""Hashing and tiling of a whole dataset on an executor."""

from collections.abc import Callable
from dataclasses import replace

from retinatex.datasets import (
    SampleTable,
    combine_hashed_parts,
    find_undecodable_rows,
    generate_tiles,
    hash_samples,
)
from retinatex.execution import Executor
from retinatex.extraction.selection import InvalidImagesError, list_skipped_images
from retinatex.extraction.tasks import configure_reading, create_sample_task, partition_samples
from retinatex.io.files import LARGE_FILE_BYTES
from retinatex.io.headers import MAX_CONCURRENT_DECODE_BYTES

_MAX_FILES_PER_TASK = 4096
# One file, one block of it for the digest, and an image that is searched for transparent pixels.
_HASHING_BYTES = 2 * LARGE_FILE_BYTES + MAX_CONCURRENT_DECODE_BYTES


def hash_dataset(samples: SampleTable, executor: Executor) -> SampleTable:
    """Hash and tile every image, and move the files that cannot be read to `unreadable`."""
    check_image_access(samples, executor)
    hashed = _map_over_parts(hash_samples, configure_reading(samples, executor), executor, "Hashing")
    is_unreadable = hashed.error_message != ""
    if not is_unreadable.any():
        return hashed
    readable = replace(hashed.take(~is_unreadable), unreadable=hashed.take(is_unreadable))
    if is_unreadable.all():
        raise InvalidImagesError.from_skipped(list_skipped_images(readable, {}), has_usable=False)
    return readable


def tile_dataset(samples: SampleTable, executor: Executor) -> SampleTable:
    """Expand the images into tiles, if the options ask for tiles and they are not tiles yet."""
    return _map_over_parts(generate_tiles, samples, executor, "Tiling") if samples.needs_tiling else samples


def find_undecodable_images(samples: SampleTable, executor: Executor) -> dict[int, str]:
    """Decode every sample, and return the error of each row that fails."""
    parts = partition_samples(samples, executor.worker_count, _MAX_FILES_PER_TASK)
    jobs = (create_sample_task(find_undecodable_rows, part) for part in parts)
    errors: dict[int, str] = {}
    first_row = 0
    for part, part_errors in zip(parts, executor.run_jobs(jobs, "Decoding", len(parts)), strict=True):
        errors |= {first_row + row: reason for row, reason in part_errors.items()}
        first_row += len(part)
    return errors


def check_image_access(samples: SampleTable, executor: Executor) -> None:
    if samples.source.root:
        executor.check_shared_path(samples.source.root, "the images")


def _map_over_parts(
    function: Callable[[SampleTable], SampleTable], samples: SampleTable, executor: Executor, title: str
) -> SampleTable:
    parts = partition_samples(samples, executor.worker_count, _MAX_FILES_PER_TASK)
    memory_bytes = min(_HASHING_BYTES, executor.memory_per_worker)
    jobs = (
        create_sample_task(_apply_and_detach, part, function, memory_bytes=memory_bytes) for part in parts
    )
    return combine_hashed_parts(samples, list(executor.run_jobs(jobs, title, len(parts))))


def _apply_and_detach(samples: SampleTable, function: Callable[[SampleTable], SampleTable]) -> SampleTable:
    """Return the table without its pixels, which must not travel to the client."""
    return function(samples).detach_pixels()[0]
