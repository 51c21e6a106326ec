"""Shortcuts that load sample tables."""

import pickle

import dask
import numpy as np

from retinatex.datasets import DatasetOptions, hash_samples, load_samples, read_images


def load_table(images, labels=None, require_labels=False, **options):
    """Load `images` with the given fields of `DatasetOptions`."""
    return load_samples(
        images, DatasetOptions(**options), labels=labels, require_labels=require_labels, repack_directory="."
    )


def load_hashed_table(images, **options):
    """Load and hash `images`."""
    return hash_samples(load_table(images, **options))


def get_valid_pixels(image):
    """Return the (y, x) validity of a decoded image."""
    return ~np.atleast_3d(np.ma.getmaskarray(image))[..., 0]


def send_to_worker(samples):
    """Return the table that a task receives: detached, computed, pickled and attached again."""
    table, pixels = samples.detach_pixels()
    table, pixels = pickle.loads(pickle.dumps((table, dask.compute(pixels)[0])))
    return table.attach_pixels(pixels)


def read_on_worker(samples):
    """Hash and read `samples` as a task does."""
    return list(read_images(hash_samples(send_to_worker(samples))))


def load_without_computing(*args, **kwargs):
    """Like `load_table`, but fail if a Dask array is computed."""

    def fail_on_compute(*args, **kwargs):
        raise AssertionError("A Dask array was computed.")

    with dask.config.set(scheduler=fail_on_compute):
        return load_table(*args, **kwargs)
