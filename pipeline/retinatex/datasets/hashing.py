"""Content hashes and sample ids. Nothing is decoded here."""

import hashlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from retinatex.datasets.mask_files import MASK_VERSION
from retinatex.datasets.sources import DIGEST_DTYPE, WindowArray
from retinatex.datasets.table import SampleTable
from retinatex.datasets.tiling import expand_rows, find_tile_windows
from retinatex.exceptions import BadImageError
from retinatex.io.files import compute_digest


def hash_samples(samples: SampleTable) -> SampleTable:
    """Fill in the digests, `sample_id`, `byte_count` and `error_message`, and generate any missing tiles.

    This runs on a worker, on one partition. Each file is fetched once and hashed in full.
    """
    row_count = len(samples)
    digests = np.zeros(row_count, DIGEST_DTYPE)
    byte_counts = np.zeros(row_count, np.int64)
    decoder_versions = np.ones(row_count, np.int64)
    mask_digests = np.zeros(row_count, DIGEST_DTYPE if samples.applies_masks else "S1")
    stat_fingerprints = np.zeros((row_count, 2), np.int64)
    image_headers = np.zeros_like(samples.image_header)
    error_messages = np.full(row_count, "", object)
    tile_windows: dict[int, WindowArray] = {}

    computed = samples.compute_pixels()
    with closing(computed.source.generate_handles(computed)) as handles:
        for handle in handles:
            rows = slice(handle.rows.start, handle.rows.stop)
            try:
                # The header is read first, so that the error for a large file does not wait for its hash.
                if samples.is_tiled:
                    tile_windows |= find_tile_windows(samples, handle)
                elif handle.is_large():
                    handle.check_decodable(*handle.read_size())
                (
                    digests[rows],
                    byte_counts[rows],
                    decoder_versions[rows],
                    mask_digests[rows],
                    stat_fingerprints[rows],
                    image_headers[rows],
                ) = handle.compute_digests()
            except BadImageError as error:
                error_messages[rows] = str(error)
                digests[rows] = compute_digest(f"{samples.path[rows.start]}: {error}".encode())
            else:
                handle.check_unchanged_after_reading()

    hashed = replace(
        samples,
        source=samples.source.replace_fingerprints(stat_fingerprints),
        digest=digests,
        mask_digest=mask_digests,
        byte_count=byte_counts,
        image_header=image_headers,
        error_message=error_messages,
    )
    hashed, image_rows = expand_rows(hashed, tile_windows)
    return replace(
        hashed,
        sample_id=_compute_sample_ids(hashed, decoder_versions[image_rows]),
        byte_count=hashed.source.estimate_byte_counts(hashed),
    )


def combine_hashed_parts(samples: SampleTable, parts: Sequence[SampleTable]) -> SampleTable:
    """Join the partitions of `samples` that workers returned, and attach the pixels of `samples` again.

    Rows that have an `error_message` stay in the table.
    """
    source = samples.source.combine_worker_parts([part.source for part in parts])
    return replace(SampleTable.concat(parts, source), ignored_files=samples.ignored_files)


def _compute_sample_ids(samples: SampleTable, decoder_versions: NDArray[np.int64]) -> NDArray[np.bytes_]:
    """Hash all that decides each row's pixels: content, window, page, decoder version, bands and mask.

    Bands and a mask are appended only where they apply, so that other rows keep their released ids.
    """
    page, channels = samples.options.page, samples.options.channels
    bands = ""
    if channels is not None:
        # The count of "all" decides whether a file with another count is a bad image.
        selection = f"all:{samples.channel_count}" if channels == "all" else ",".join(map(str, channels))
        bands = f" channels {selection}"

    def compute_sample_id(digest: bytes, window: list[int], decoder_version: int, mask_digest: bytes) -> str:
        y, x, height, width = window
        mask = f" mask {mask_digest.decode()} {MASK_VERSION}" if mask_digest else ""
        decoding = f" {y} {x} {height} {width} {page} {decoder_version}{bands}{mask}"
        return hashlib.sha256(digest + decoding.encode()).hexdigest()

    columns = (samples.digest, samples.source.get_id_windows(samples), decoder_versions, samples.mask_digest)
    sample_ids = map(compute_sample_id, *(column.tolist() for column in columns))
    return np.fromiter(sample_ids, DIGEST_DTYPE, len(samples))
