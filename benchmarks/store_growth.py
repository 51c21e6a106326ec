"""The size of a store after many small additions to a dataset, relative to a fresh store.

python -m benchmarks.store_growth extract|evaluate STORE_PARENT [ADDITION_COUNT]
"""

import sys
import tempfile
from pathlib import Path

import retinatex
from tests.generated import write_textures

INITIAL_IMAGES_PER_CLASS = 200
IMAGE_SIZE = 24


def run_command(command: str, data: Path, store: str) -> int:
    """Return the number of computed rows."""
    if command == "extract":
        return retinatex.extract(data, "clbp", store=store, workers=1).attrs["computed"]
    return retinatex.evaluate(data, "clbp", "nearest", splits=3, store=store, workers=1).attrs["computed"]


def get_store_bytes(store: str) -> int:
    return sum(entry["bytes"] for entry in retinatex.list_store(store))


def measure_growth(command: str, store_parent: str, addition_count: int) -> None:
    """Add one image to each of three classes `addition_count` times, and print the sizes."""
    with tempfile.TemporaryDirectory() as directory:
        images = Path(directory, "images")
        write_textures(images, per_class=INITIAL_IMAGES_PER_CLASS + addition_count, size=IMAGE_SIZE)
        data, computed_count = Path(directory, "data"), 0
        for index, files in enumerate(
            zip(*(sorted(each.iterdir()) for each in images.iterdir()), strict=True)
        ):
            for file in files:
                (data / file.parent.name).mkdir(parents=True, exist_ok=True)
                file.rename(data / file.parent.name / file.name)
            if index >= INITIAL_IMAGES_PER_CLASS - 1:
                computed_count += run_command(command, data, f"{store_parent}/grown")
                print(f"{3 * (index + 1)} images, {computed_count} rows computed", flush=True)
        run_command(command, data, f"{store_parent}/fresh")
    grown_bytes, fresh_bytes = (get_store_bytes(f"{store_parent}/{name}") for name in ("grown", "fresh"))
    print(f"{grown_bytes:,} bytes, {grown_bytes / fresh_bytes:.2f} times a fresh store of {fresh_bytes:,}")


if __name__ == "__main__":
    measure_growth(sys.argv[1], sys.argv[2], int(sys.argv[3]) if len(sys.argv) > 3 else 100)
