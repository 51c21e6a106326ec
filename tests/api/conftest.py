import numpy as np
import pytest

from tests.generated import generate_texture


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    """Run each test in an empty directory, so that it gets its own default store."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RETINATEX_STORE", raising=False)


@pytest.fixture
def labels():
    """The class index of each image in `textures`, in path order."""
    return np.repeat([0, 1, 2], 12)


@pytest.fixture
def arrays(labels):
    """The pixels of `textures` as a (sample, y, x) array, in path order."""
    return np.array([generate_texture(kind, index % 12) for index, kind in enumerate(labels)])
