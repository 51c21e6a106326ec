"""Content-addressed cache keys."""

import hashlib

import msgspec
import numpy as np

KEY_LENGTH = 32  # hexadecimal digits: 128 bits
KEY_PATTERN = f"[0-9a-f]{{{KEY_LENGTH}}}"


def compute_key(*parts: object) -> str:
    """Hash arrays and JSON-serializable values. The key is the same on every machine and in every release."""
    digest = hashlib.sha256()
    for part in parts:
        data = part.tobytes() if isinstance(part, np.ndarray) else msgspec.json.encode(part, order="sorted")
        digest.update(len(data).to_bytes(8))
        digest.update(data)
    return digest.hexdigest()[:KEY_LENGTH]
