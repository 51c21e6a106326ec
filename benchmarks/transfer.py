"""The CPU time of tiling each file format, and the memory of runs on photographs under a limit."""

import subprocess
import sys
import time
import uuid
from contextlib import suppress

import numpy as np
import psutil
import tifffile
from PIL import Image
from scipy import ndimage

EXECUTORS = ("threads", "processes")
POLL_INTERVAL_SECONDS = 0.02


def generate_photograph(kind, height, width):
    """Repeat a colour texture, with noise so that it does not compress unrealistically well."""
    rng = np.random.default_rng(kind)
    patch = ndimage.gaussian_filter(rng.normal(size=(500, 500, 3)), (1 + kind, 1 + kind, 0))
    patch = (128 + 40 * patch / patch.std()).clip(0, 255).astype(np.uint8)
    pixels = np.tile(patch, (height // 500, width // 500, 1))
    return pixels ^ rng.integers(0, 4, pixels.shape, np.uint8)


def measure_command(arguments, directory):
    """Return the CPU seconds and the peak resident bytes of a command and its worker processes."""
    if arguments[0] != "predict":
        arguments = [*arguments, "--store", uuid.uuid4().hex]
    start_times = psutil.Process().cpu_times()
    process = psutil.Popen(
        [sys.executable, "-m", "retinatex", *arguments], cwd=directory, stdout=subprocess.DEVNULL
    )
    peak_bytes = 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            tree = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in tree))
        time.sleep(POLL_INTERVAL_SECONDS)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    times = psutil.Process().cpu_times()
    seconds = times.children_user + times.children_system
    return seconds - start_times.children_user - start_times.children_system, peak_bytes


def train_model(directory, *options):
    for kind in range(2):
        (directory / f"small/{kind}").mkdir(parents=True, exist_ok=True)
        pixels = generate_photograph(kind, 500, 500)
        for index in range(4):
            Image.fromarray(pixels[64 * index :][:64, :64]).save(directory / f"small/{kind}/{index}.png")
    measure_command(["train", "small", "--model", "model.npz", "--augment", "none", *options], directory)


def benchmark_tiled_formats(data_root, work_directory):
    """Yield the CPU seconds of each command on 16-megapixel images, with the cheapest recipe."""
    directory = work_directory / "tiled-formats"
    train_model(directory, "--tile", "32", "--recipe", "lbp")
    for kind in range(2):
        pixels = generate_photograph(kind, 4000, 4000)
        for suffix in "tif", "png", "jpg":
            (directory / f"{suffix}/{kind}").mkdir(parents=True)
        tifffile.imwrite(directory / f"tif/{kind}/a.tif", pixels, tile=(256, 256), compression="zlib")
        Image.fromarray(pixels).save(directory / f"png/{kind}/a.png", compress_level=1)
        Image.fromarray(pixels).save(directory / f"jpg/{kind}/a.jpg", quality=90)
    commands = {
        "predict": "predict model.npz {0}/0/a.{0} --tile 32",
        "extract": "extract {0}/0/a.{0} --tile 32 --recipe lbp",
        "train": "train {0} --tile 128 --recipe lbp --model {0}.npz",
        "evaluate": "evaluate {0} --tile 128 --recipe lbp",
    }
    for name, command in commands.items():
        for executor in EXECUTORS:
            row = {"command": name, "executor": executor}
            for suffix in "tif", "png", "jpg":
                arguments = f"{command.format(suffix)} --executor {executor} --workers 2".split()
                row[f"{suffix}, CPU s"] = measure_command(arguments, directory)[0]
            yield row


def benchmark_memory_limit(data_root, work_directory):
    """Yield the peak memory for sixteen 6-megapixel photographs, with 16 workers and a limit of 1.5 GB."""
    directory = work_directory / "memory-limit"
    train_model(directory)
    for kind in range(2):
        (directory / f"photos/{kind}").mkdir(parents=True)
        pixels = generate_photograph(kind, 2000, 3000)
        for index in range(8):
            Image.fromarray(np.roll(pixels, 7 * index, 0)).save(directory / f"photos/{kind}/{index}.jpg")
    for command in "predict model.npz photos", "extract photos":
        for executor in EXECUTORS:
            arguments = f"{command} --executor {executor} --workers 16 --memory-limit 1.5GB".split()
            seconds, peak_bytes = measure_command(arguments, directory)
            yield {"command": arguments[0], "executor": executor, "CPU s": seconds, "MB": peak_bytes / 1e6}
