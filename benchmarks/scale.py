"""Scaling with the number of cores, the image size and the image count, on generated images."""

import json
import math
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import psutil
import tifffile
from distributed import LocalCluster, Scheduler
from PIL import Image

import retinatex
from benchmarks.images import generate_labelled_images, load_photograph, write_dataset
from benchmarks.measurement import run_command

MEMORY_POLL_INTERVAL_SECONDS = 0.1
TIFF_BLOCK_SIZE = 512


@dataclass
class MonitoredCluster:
    scheduler: Scheduler
    worker_peak_megabytes: float = 0.0


@contextmanager
def start_cluster(worker_count):
    """Start worker processes on loopback, with the scheduler in this process, and poll their memory."""
    with LocalCluster(
        n_workers=worker_count, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as local_cluster:
        cluster = MonitoredCluster(local_cluster.scheduler)
        workers = [psutil.Process(nanny.pid) for nanny in local_cluster.workers.values()]
        stop_event = threading.Event()

        def poll_memory():
            while not stop_event.wait(MEMORY_POLL_INTERVAL_SECONDS):
                rss_megabytes = max(worker.memory_info().rss for worker in workers) / 1e6
                cluster.worker_peak_megabytes = max(cluster.worker_peak_megabytes, rss_megabytes)

        thread = threading.Thread(target=poll_memory)
        thread.start()
        try:
            yield cluster
        finally:
            stop_event.set()
            thread.join()


def create_usage_row(description, usage, item_count):
    return {
        "what": description,
        "s": usage.wall_seconds,
        "µs each": 1e6 * usage.wall_seconds / item_count,
        "peak, MB": usage.peak_megabytes,
    }


def create_speedup_row(description, one_core_seconds, two_core_seconds):
    return {
        "what": description,
        "one, s": one_core_seconds,
        "two, s": two_core_seconds,
        "ratio": one_core_seconds / two_core_seconds,
    }


def benchmark_cores(data_root, work_directory):
    """Measure the speed-up of extraction and of fitting a forest, from one core to two."""
    images = write_dataset(work_directory / "images", 10_000, 128)
    warm_up_images = write_dataset(work_directory / "warm-up", 40, 128)
    durations = []
    for worker_count in 1, 2:
        store = work_directory / f"store{worker_count}"
        with start_cluster(worker_count) as cluster:
            arguments = ["extract", "--scheduler", cluster.scheduler.address, "--store", store]
            run_command(*arguments, warm_up_images)
            durations.append(run_command(*arguments, images).wall_seconds)
    yield create_speedup_row("extract 10,000 images on worker processes", *durations)

    pixels, labels = generate_labelled_images(per_class=1000, size=32)
    store = work_directory / "forest"
    # This caches the features, so that only the fit is timed.
    retinatex.train(pixels, "bf-clbp", {"name": "forest", "trees": 1}, labels=labels, store=store)
    durations = []
    for worker_count in 1, 2:
        start = time.perf_counter()
        retinatex.train(pixels, "bf-clbp", "forest", labels=labels, store=store, workers=worker_count)
        durations.append(time.perf_counter() - start)
    yield create_speedup_row("fit a forest on 10,000 rows", *durations)


def write_tiled_tiff(path, size):
    block_count = math.ceil(size / TIFF_BLOCK_SIZE) ** 2
    block_shape = (TIFF_BLOCK_SIZE, TIFF_BLOCK_SIZE)
    blocks = (load_photograph(*block_shape) for _ in range(block_count))
    tifffile.imwrite(path, blocks, shape=(size, size), dtype="u1", tile=block_shape, compression="zlib")


def benchmark_large_images(data_root, work_directory):
    """Time tile maps of large TIFF files, and a dataset that mixes photographs with thumbnails."""
    train_directory = work_directory / "train"
    for name in "brick", "grass", "gravel":
        (train_directory / name).mkdir(parents=True)
        Image.fromarray(load_photograph(512, 512, name)).save(train_directory / name / "whole.png")
    model = work_directory / "model.npz"
    store = work_directory / "store"
    run_command("train", train_directory, "--tile", 64, "--model", model, "--store", store)
    tiff_path = work_directory / "large.tif"
    for size in 2000, 20_000:
        write_tiled_tiff(tiff_path, size)
        usage = run_command("predict", model, tiff_path, "--tile", 64, "--out", work_directory / "maps")
        yield create_usage_row(f"map the tiles of a {size:,} × {size:,} TIFF", usage, (size // 64) ** 2)

    mixed_directory = write_dataset(work_directory / "mixed", 100, 64, "png")
    grey = load_photograph(4000, 6000)
    for class_index in range(8):
        colour = np.dstack([grey, np.roll(grey, class_index + 1), grey])
        Image.fromarray(colour).save(mixed_directory / f"class{class_index}/photo.jpg")
    usage = run_command("evaluate", mixed_directory, "--store", store)
    yield create_usage_row("evaluate 8 colour 24-megapixel photographs and 100 thumbnails", usage, 108)


def benchmark_low_rank(data_root, work_directory):
    """Time the default classifier on datasets that are too large for its exact fit."""
    for count in 25_000, 100_000:
        images = write_dataset(work_directory / f"images{count}", count, 64)
        store = work_directory / f"store{count}"
        usage = run_command("train", images, "--model", work_directory / "model.npz", "--store", store)
        yield create_usage_row(f"train on {count:,} of 64×64", usage, count)
    count = 40_000
    images = write_dataset(work_directory / "images", count, 128)
    store = work_directory / "store"
    yield create_usage_row(
        "extract 40,000 of 128×128", run_command("extract", images, "--store", store), count
    )
    yield create_usage_row("then evaluate them", run_command("evaluate", images, "--store", store), count)


def benchmark_million_images(data_root, work_directory):
    """Run `bf-clbp` on two worker processes, so that client, scheduler and workers are measured apart."""
    commands = [["extract"], ["evaluate", "--classifier", "nearest", "--train-per-class", 100, "--splits", 1]]
    for count in 100_000, 1_000_000:
        images = write_dataset(work_directory / f"images{count}", count, 64)
        store = work_directory / f"store{count}"
        with start_cluster(2) as cluster:
            scheduler = cluster.scheduler
            options = ["--recipe", "bf-clbp", "--scheduler", scheduler.address, "--store", store, "--json"]
            for arguments in commands:
                initial_task_count = scheduler.n_tasks
                initial_cpu_seconds = time.process_time()
                usage = run_command(*arguments, images, *options)
                yield create_usage_row(f"{arguments[0]} {count:,}", usage, count) | {
                    "a worker's peak, MB": cluster.worker_peak_megabytes,
                    "tasks": scheduler.n_tasks - initial_task_count,
                    "client CPU, s": usage.cpu_seconds,
                    "scheduler CPU, s": time.process_time() - initial_cpu_seconds,
                    "store, bytes each": sum(path.stat().st_size for path in store.rglob("*")) / count,
                }
        assert json.loads(usage.stdout)["reused"] == count
