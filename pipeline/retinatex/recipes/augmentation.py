"""The degraded copies that join the training rows, so that a model tolerates a worse camera."""

import dataclasses
import hashlib
from collections.abc import Sequence

import numpy as np

from retinatex._core.batch import ImageBatch
from retinatex.recipes.noise import Noise

# From a slight defocus, a poor sensor and strong compression to the most that leaves a texture recognizable.
_BLUR_SIGMA_RANGE = (0.7, 1.5)
_SNR_DB_RANGE = (3.0, 12.0)
_JPEG_QUALITY_RANGE = (20, 50)
_JPEG_PROBABILITY = 1 / 3

# Blur changes the features most, so every image has a blurred copy. With a single copy of a random kind,
# some classes of 20 images had too few.
_BLURRED_COPY = 1
_NOISY_COPY = 2


class RandomDegradation(Noise, frozen=True):
    """Blur for one copy, and noise or JPEG compression for the other, seeded by the sample id."""

    degraded_copy: int = _BLURRED_COPY
    revision: int = 2  # Part of the cache key: increment it whenever a range or a probability changes.

    @property
    def is_random(self) -> bool:
        return True

    def degrade_batch(self, batch: ImageBatch, sample_ids: Sequence[bytes]) -> ImageBatch:
        degraded = np.empty(batch.pixels.shape, np.float32)
        for index, sample_id in enumerate(sample_ids):
            rows = slice(index, index + 1)
            mask = None if batch.mask is None else batch.mask[rows]
            image = dataclasses.replace(batch, pixels=batch.pixels[rows], mask=mask)
            degraded[rows] = self._choose_noise(sample_id).degrade_batch(image, [sample_id]).pixels
        return dataclasses.replace(batch, pixels=degraded)

    def _choose_noise(self, sample_id: bytes) -> Noise:
        digest = hashlib.sha256(f"{self.seed} {self.degraded_copy} ".encode() + sample_id).digest()
        generator = np.random.default_rng(int.from_bytes(digest[:16]))
        if self.degraded_copy == _BLURRED_COPY:
            return Noise(blur_sigma=generator.uniform(*_BLUR_SIGMA_RANGE))
        if generator.random() < _JPEG_PROBABILITY:
            return Noise(jpeg_quality=round(generator.uniform(*_JPEG_QUALITY_RANGE)))
        return Noise(snr_db=generator.uniform(*_SNR_DB_RANGE), seed=self.seed)


def list_default_augmentations(seed: int) -> list[Noise]:
    """List the degradations that `augment="default"` applies to every training image."""
    return [RandomDegradation(seed=seed, degraded_copy=copy) for copy in (_BLURRED_COPY, _NOISY_COPY)]
