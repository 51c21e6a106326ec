"""Kill extraction at random times, and after each kill compare every stored row with a reference run.

    python -m tests.execution.random_kills [KILL_COUNT]

Each delay starts when the run first modifies the store, so no kill falls in the start-up.
Runs resume one store until it is complete, and then begin another.
"""

import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.execution.commands import (
    EXTRACT,
    assert_same_features,
    read_features,
    run_command,
    start_command,
    wait_for_exit,
)
from tests.generated import write_textures

DEFAULT_KILL_COUNT = 50
POLL_INTERVAL_SECONDS = 0.002


def list_store_files(store):
    """Return the feature chunks and the marker, including temporary files."""
    return set(store.glob("features/*/*/features/c/*/*")) | set(store.glob("zarr.json*"))


def start_and_wait_for_write(arguments, store):
    """Start a run, and return its process once it has modified `store` or exited."""
    initial_files = list_store_files(store)
    process = start_command(*arguments, "--store", store)
    while process.poll() is None and list_store_files(store) == initial_files:
        time.sleep(POLL_INTERVAL_SECONDS)
    return process


def measure_write_duration(arguments, store, file_count):
    """Return the seconds between the first and the last write of an uninterrupted run."""
    process = start_and_wait_for_write(arguments, store)
    start_time = time.monotonic()
    while process.poll() is None and len(list_store_files(store)) < file_count:
        time.sleep(POLL_INTERVAL_SECONDS)
    duration = time.monotonic() - start_time
    wait_for_exit(process)
    shutil.rmtree(store)
    return duration


def kill_run_after(arguments, store, delay_seconds):
    """Start a run, and kill it `delay_seconds` after its first write."""
    with start_and_wait_for_write(arguments, store) as process:
        time.sleep(delay_seconds)
        process.kill()
        _, stderr = process.communicate()
    assert process.returncode <= 0, stderr


def count_correct_rows(feature_set, expected_features):
    """Assert that every stored row is correct, and return the number of stored rows."""
    if not (feature_set / "zarr.json").exists():
        return 0
    features = read_features(feature_set)
    is_stored = ~np.isnan(features).all(axis=1)
    assert np.array_equal(features[is_stored], expected_features[is_stored]), "a stored row is wrong"
    return int(is_stored.sum())


def run_kill_test(directory, target_kill_count):
    """Kill `target_kill_count` runs in `directory`, and print the totals."""
    rng = random.Random(0)
    images = write_textures(directory / "images", per_class=100, size=128)
    arguments = [*EXTRACT, images, "--workers", 2]
    reference_store = directory / "reference"
    reference_run = run_command(*arguments, "--store", reference_store)
    [reference_set] = reference_run["feature_sets"]
    expected_features = read_features(reference_set)

    store = directory / "store"
    feature_set = store / Path(reference_set).relative_to(reference_store)
    write_duration = measure_write_duration(arguments, store, len(list_store_files(reference_store)))

    kill_count = partial_count = verified_row_count = verified_store_count = 0
    while kill_count < target_kill_count:
        # The cube favours short delays, so that one store is resumed several times.
        kill_run_after(arguments, store, write_duration * rng.random() ** 3)
        row_count = count_correct_rows(feature_set, expected_features)
        is_complete = row_count == len(expected_features)
        if not is_complete:  # A kill after the last chunk is not counted.
            kill_count += 1
            partial_count += row_count > 0
            verified_row_count += row_count
        if is_complete or kill_count == target_kill_count:
            assert_same_features(run_command(*arguments, "--store", store), reference_run)
            wait_for_exit(start_command("store", "verify", "--store", store))
            shutil.rmtree(store)
            verified_store_count += 1
    print(
        f"{kill_count} kills, {partial_count} with some chunks written; "
        f"{verified_row_count} rows and {verified_store_count} stores verified."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_kill_test(Path(temporary_directory), int(sys.argv[1]) if sys.argv[1:] else DEFAULT_KILL_COUNT)
