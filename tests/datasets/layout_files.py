"""Shortcuts that write and load small datasets."""

from retinatex.datasets import TEST, TRAIN
from tests.datasets.tables import load_table


def write_files(directory, files):
    """Write `files`, which maps paths to contents or lists the paths of empty files."""
    for name in files:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(files[name] if isinstance(files, dict) else b"")
    return directory


def load_labeled(path, **options):
    return load_table(path, require_labels=True, **options)


def load_manifest(directory, content):
    (directory / "list.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_labeled(directory / "list.csv")


def get_split_paths(samples):
    """Return the training paths and the test paths of each predefined split."""
    return {
        name: (samples.path[roles == TRAIN].tolist(), samples.path[roles == TEST].tolist())
        for name, roles in samples.predefined_splits.items()
    }
