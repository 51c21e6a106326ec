"""The near-duplicate search: its recall, its false merges, and its growth with the number of images."""

import io
import time

import numpy as np
from PIL import Image
from scipy import ndimage

from benchmarks.measurement import measure_peak_memory
from retinatex.descriptors._signature import compute_signature
from retinatex.model_selection.signature_search import group_signatures

DATASETS = ["KTH_TIPS", "UIUC", "CUReT", "DTD", "FMD/image"]
IMAGE_SUFFIXES = {".png", ".jpg", ".bmp"}
MAX_IMAGE_COUNT, EDITED_IMAGE_COUNT = 1000, 200
SEARCH_SIZES = [1000, 20_000, 200_000]
GENERATED_BLOCK_SIZE = 500
PATTERN_PAIR_COUNT = 1000


def recompress_image(image, quality):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


def resize_image(image, factor):
    return image.resize((round(image.width * factor), round(image.height * factor)))


def expose_image(image, gain, noise_sigma=0):
    noise = np.random.default_rng(0).normal(0, noise_sigma, image.size[::-1])
    return Image.fromarray((np.asarray(image) * gain + noise).clip(0, 255).round().astype(np.uint8))


def crop_image(image, share):
    x, y = round(image.width * share / 2), round(image.height * share / 2)
    return image.crop((x, y, image.width - x, image.height - y))


EDITS = {
    "quarter turn, ×1.5": lambda image: resize_image(image.transpose(Image.Transpose.ROTATE_90), 1.5),
    "flip, ×0.5": lambda image: resize_image(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), 0.5),
    "JPEG 50": lambda image: recompress_image(image, 50),
    "×0.5, JPEG 60": lambda image: recompress_image(resize_image(image, 0.5), 60),
    "gain 0.6, noise σ = 4": lambda image: expose_image(image, 0.6, 4),
    "gain 1.25": lambda image: expose_image(image, 1.25),
    "gain 1.6": lambda image: expose_image(image, 1.6),
    "3% crop": lambda image: crop_image(image, 0.03),
    "5° rotation": lambda image: image.rotate(5, Image.Resampling.BILINEAR),
}


def compute_signatures(images):
    return np.vstack([compute_signature(np.asarray(image, np.float32)[None]) for image in images])


def benchmark_duplicate_recall(data_root, work_directory):
    """Measure how many edited copies join their originals, and how many originals join one another."""
    for name in DATASETS:
        files = sorted(file for file in (data_root / name).rglob("*") if file.suffix in IMAGE_SUFFIXES)
        if not files:
            continue
        rng = np.random.default_rng(0)
        files = [files[index] for index in rng.permutation(len(files))[:MAX_IMAGE_COUNT]]
        images = [Image.open(file).convert("L") for file in files]
        signatures = compute_signatures(images)
        ids = group_signatures(signatures)
        labels = np.array([file.parent.name for file in files])
        row = {"dataset": name, "images": len(files), "merged": int((np.bincount(ids)[ids] > 1).sum())}
        row |= {"across classes": int((labels != labels[ids]).sum()), "largest": np.bincount(ids).max()}
        for edit_name, edit in EDITS.items():
            copies = compute_signatures(map(edit, images[:EDITED_IMAGE_COUNT]))
            ids = group_signatures(np.vstack([signatures, copies]))
            row[f"{edit_name}, %"] = f"{100 * np.mean(ids[: len(copies)] == ids[len(files) :]):.1f}"
        yield row


def generate_signature_pairs(pair_count):
    """Return the signatures of random textures, and of turned copies with noise at an SNR of 10 dB."""
    rng = np.random.default_rng(0)
    originals, copies = [], []
    for _ in range(pair_count // GENERATED_BLOCK_SIZE):
        noise = rng.standard_normal((2, GENERATED_BLOCK_SIZE, 32, 32), np.float32)
        images = ndimage.gaussian_filter(noise[0], (0, 0.5, 0.5))
        originals.append(compute_signature(images))
        copies.append(compute_signature(np.rot90(images, axes=(1, 2)) + noise[1] * images.std() / 10**0.5))
    return np.vstack(originals), np.vstack(copies)


def benchmark_duplicate_search(data_root, work_directory):
    """Time the search on generated images, of which half are copies of the others."""
    originals, copies = generate_signature_pairs(max(SEARCH_SIZES) // 2)
    group_signatures(np.vstack([originals[:2], copies[:2]]))  # Loads the compiled kernels.
    for image_count in SEARCH_SIZES:
        pair_count = image_count // 2
        signatures = np.vstack([originals[:pair_count], copies[:pair_count]])
        start = time.process_time()
        ids = group_signatures(signatures)
        seconds = time.process_time() - start
        yield {
            "images": image_count,
            "CPU seconds": seconds,
            "peak, MB": measure_peak_memory(lambda signatures=signatures: group_signatures(signatures)),
            "copies found, %": f"{100 * np.mean(ids[:pair_count] == ids[pair_count:]):.2f}",
            "originals merged": pair_count - len(np.unique(ids[:pair_count])),
        }


def generate_pattern_pair(rng):
    """Return two images of one random periodic pattern, in phase, each with its own sensor noise."""
    side = rng.choice([32, 48, 64, 96, 128, 200])
    period = np.exp(rng.uniform(np.log(4), np.log(side / 3)))
    period, angle = rng.choice([period, round(period)]), rng.choice([0, rng.uniform(0, np.pi)])
    y, x = np.mgrid[:side, :side] / period
    u, v = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    sharp_patterns = [
        u % 1 < 0.5,
        (u % 1 < 0.5) ^ (v % 1 < 0.5),
        np.hypot(u % 1 - 0.5, v % 1 - 0.5) < 0.3,
        (u % 1 < 0.2) | (v % 1 < 0.2),
        (v % 1 < 0.25) | ((u + v // 1) / 2 % 1 < 0.12),
    ]
    patterns = [np.sin(2 * np.pi * u), np.sin(2 * np.pi * u) * np.sin(2 * np.pi * v)]
    patterns += [2.0 * pattern - 1 for pattern in sharp_patterns]
    noise = rng.normal(0, rng.choice([2, 4, 8]), (2, side, side))
    return np.rint(128 + 60 * patterns[rng.integers(len(patterns))] + noise)


def benchmark_duplicate_patterns(data_root, work_directory):
    """Count the false merges among stripes, checks, dots, grids and bricks."""
    rng = np.random.default_rng(0)
    ids = [
        group_signatures(compute_signatures(generate_pattern_pair(rng))) for _ in range(PATTERN_PAIR_COUNT)
    ]
    yield {"pairs": len(ids), "merged": sum(first == second for first, second in ids)}
