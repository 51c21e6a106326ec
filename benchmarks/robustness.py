"""The accuracy of default models on degraded test images, and the time that a loaded model takes."""

import io
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

import retinatex
from benchmarks.images import generate_labelled_images, list_available_datasets
from retinatex.datasets import DatasetOptions, load_samples

HIGH_CONFIDENCE = 0.9
OUTEX_CONDITIONS = [{}, {"snr_db": 5}, {"blur_sigma": 1.25}, {"salt_pepper": 0.5}, {"jpeg_quality": 30}]
PHOTOGRAPH_CONDITIONS = [
    {},
    {"blur_sigma": 1},
    {"jpeg_quality": 50},
    {"snr_db": 15},
    {"salt_pepper": 0.1},
    {"scale": 2},
    {"scale": 0.5},
]
TRAIN_PER_CLASS = {"KTH_TIPS": 40, "UIUC": 20}

# Uses only names that every release has. It prints the CPU seconds of one prediction.
LATENCY_SCRIPT = """
import sys, time
import numpy as np, retinatex
data = np.load(sys.argv[1])
retinatex.train(data["images"], labels=data["labels"], workers=1).save(sys.argv[2])
model, durations = retinatex.load_model(sys.argv[2]), []
for image in np.tile(data["images"], (3, 1, 1)):
    start = time.process_time()
    model.predict([image])
    durations.append(time.process_time() - start)
print(np.median(durations))
"""


def degrade_file(
    image, generator, snr_db=None, blur_sigma=None, salt_pepper=None, jpeg_quality=None, scale=1
):
    """Return the 8-bit pixels of a degraded file, without retinatex's own degradations."""
    pixels = image.astype(np.float32)
    if blur_sigma:
        pixels = ndimage.gaussian_filter(pixels, blur_sigma)
    if snr_db is not None:
        pixels += generator.standard_normal(image.shape, np.float32) * image.std() * 10 ** (-snr_db / 20)
    if salt_pepper:
        uniform = generator.random(image.shape)
        pixels = np.select([uniform < salt_pepper / 2, uniform < salt_pepper], [0, 255], pixels)
    result = Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))
    if jpeg_quality:
        buffer = io.BytesIO()
        result.save(buffer, "JPEG", quality=jpeg_quality)
        result = Image.open(buffer)
    return np.asarray(result.resize([round(scale * side) for side in result.size]))


def split_dataset(directory, seed=0):
    """Return grey images, their labels, and which are for training: Outex's own split, or a random one."""
    samples = load_samples(directory, DatasetOptions(), require_labels=True, repack_directory="")
    images = [np.asarray(Image.open(directory / path).convert("L")) for path in samples.path]
    labels = np.array(samples.label, str)
    is_train = np.zeros(len(labels), bool)
    if directory.name not in TRAIN_PER_CLASS:
        train_names = set((directory / "000" / "train.txt").read_text().split())
        return images, labels, np.array([Path(path).name in train_names for path in samples.path])
    generator = np.random.default_rng(seed)
    for label in np.unique(labels):
        rows = generator.permutation(np.flatnonzero(labels == label))
        is_train[rows[: TRAIN_PER_CLASS[directory.name]]] = True
    return images, labels, is_train


def benchmark_robustness(data_root, temporary_directory):
    """Train one default model per dataset on its training images, and degrade only the test images."""
    for directory in list_available_datasets(data_root, "Outex_TC_00010", *TRAIN_PER_CLASS):
        images, labels, is_train = split_dataset(directory)
        train_images, test_images = (
            [images[i] for i in np.flatnonzero(rows)] for rows in (is_train, ~is_train)
        )
        model = retinatex.train(train_images, labels=labels[is_train], store=temporary_directory / "store")
        evaluate_model = partial(retinatex.evaluate, test_images, labels=labels[~is_train], model=model)
        for condition in PHOTOGRAPH_CONDITIONS if directory.name in TRAIN_PER_CLASS else OUTEX_CONDITIONS:
            generator = np.random.default_rng(0)
            predictions = model.predict(
                [degrade_file(image, generator, **condition) for image in test_images]
            )
            is_wrong = predictions.labels != labels[~is_train]
            is_confident = predictions.confidence > HIGH_CONFIDENCE
            accuracy = "–"
            if condition and "scale" not in condition:
                results = evaluate_model(**condition, repeats=1, store=temporary_directory / "store")
                accuracy = f"{100 * float(results.accuracy):.2f}"
            yield {
                "dataset": directory.name,
                "test images": ", ".join(f"{name}={value}" for name, value in condition.items()) or "clean",
                "evaluate, %": accuracy,
                "8-bit files, %": f"{100 * (1 - is_wrong.mean()):.2f}",
                "confidently wrong, %": f"{100 * np.mean(is_wrong & is_confident):.2f}",
                "unknown, %": f"{100 * predictions.unknown.mean():.1f}",
            }


def benchmark_prediction_latency(data_root, temporary_directory, round_count=3):
    """Time one 128×128 prediction. RETINATEX_BASELINE may name another release's `pipeline` directory."""
    images, labels = generate_labelled_images(20, 128)
    np.savez(temporary_directory / "images.npz", images=images, labels=labels)
    search_paths = {"current": str(Path(retinatex.__file__).parents[1])}
    if baseline := os.environ.get("RETINATEX_BASELINE"):
        search_paths["baseline"] = baseline
    durations = {name: [] for name in search_paths}
    for _ in range(round_count):
        for name, search_path in search_paths.items():
            command = [sys.executable, "-c", LATENCY_SCRIPT, "images.npz", f"{name}.npz"]
            environment = {**os.environ, "PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"}
            output = subprocess.check_output(command, cwd=temporary_directory, env=environment)
            durations[name].append(float(output))
    for name, values in durations.items():
        yield {"release": name, "CPU time, ms": 1000 * min(values)}
