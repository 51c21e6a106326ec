"""Synthetic textures whose classes are known."""

import numpy as np
from PIL import Image
from scipy import ndimage


def generate_texture(kind, seed, size=48):
    """Generate smoothed noise whose grain size and anisotropy depend on `kind`."""
    noise = np.random.default_rng([kind, seed]).normal(size=np.broadcast_to(size, 2))
    sigma = 0.5 + 0.6 * kind
    smoothed = ndimage.gaussian_filter(noise, (sigma, sigma * (1 + 2 * (kind % 2))))
    return np.clip(128 + 35 * smoothed / smoothed.std(), 0, 255).astype(np.uint8)


def write_textures(directory, class_count=3, per_class=12, size=48):
    """Write one directory of PNG files for each class, and return `directory`."""
    for kind in range(class_count):
        class_directory = directory / f"class{kind}"
        class_directory.mkdir(parents=True, exist_ok=True)
        for seed in range(per_class):
            Image.fromarray(generate_texture(kind, seed, size)).save(class_directory / f"{seed:03}.png")
    return directory
