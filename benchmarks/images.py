"""The generated images and the downloaded datasets that the benchmarks use."""

import sys

import numpy as np
import skimage.data
from PIL import Image
from scipy import ndimage

CLASS_COUNT = 10
IMAGE_SHAPES = [(64, 64), (128, 128), (333, 517), (480, 640), (3000, 4000)]

_SOURCE_SIZE = 2048  # The side of the texture from which a class's images are cropped.


def list_available_datasets(data_root, *names):
    """Yield the directory of each named dataset that exists, and report the others on stderr."""
    for name in names:
        if (data_root / name).exists():
            yield data_root / name
        else:
            print(f"Skipped: there is no {data_root / name}; see --data.", file=sys.stderr)


def load_photograph(height, width, name="gravel"):
    """Load one of scikit-image's texture photographs, cropped or mirrored to any size."""
    image = getattr(skimage.data, name)()
    return np.pad(image, [(0, height), (0, width)], "symmetric")[:height, :width].copy()


def generate_crops(count, size, class_index):
    """Yield distinct windows of one of ten similar random textures, each with different additive noise."""
    generator = np.random.default_rng(class_index)
    source_shape = (_SOURCE_SIZE, _SOURCE_SIZE)
    sigmas = (1 + 0.06 * class_index, 1 + 0.1 * (class_index % 3))
    texture = ndimage.gaussian_filter(generator.normal(size=source_shape), sigmas)
    texture = 128 + 30 * texture / texture.std()
    noise = generator.integers(-8, 9, source_shape)
    for y, x, noise_y, noise_x in generator.integers(_SOURCE_SIZE - size, size=(count, 4)):
        crop = texture[y : y + size, x : x + size] + noise[noise_y : noise_y + size, noise_x : noise_x + size]
        yield crop.clip(0, 255).astype(np.uint8)


def generate_labelled_images(per_class, size):
    """Return an (image, y, x) array of all classes, and its labels."""
    images = [image for index in range(CLASS_COUNT) for image in generate_crops(per_class, size, index)]
    return np.array(images), np.repeat(np.arange(CLASS_COUNT), per_class)


def write_dataset(directory, count, size, suffix="pgm"):
    """Write `count` generated images to one subdirectory per class, and return `directory`."""
    for class_index in range(CLASS_COUNT):
        class_directory = directory / f"class{class_index}"
        class_directory.mkdir(parents=True)
        for index, image in enumerate(generate_crops(count // CLASS_COUNT, size, class_index)):
            path = class_directory / f"{index:06}.{suffix}"
            if suffix == "pgm":
                path.write_bytes(b"P5 %d %d 255\n" % (size, size) + image.tobytes())
            else:
                Image.fromarray(image).save(path)
    return directory
