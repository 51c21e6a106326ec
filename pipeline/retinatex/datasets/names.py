"""The words in the names of files, directories and columns that tell their purpose."""

import re
import unicodedata
from functools import lru_cache

IMAGE_WORDS = frozenset(
    {"image", "images", "img", "imgs", "jpegimages", "raw", "original", "originals", "sat"}
)
"""Words that mark the images, as opposed to their masks."""

_WORD = re.compile(r"\d+|[^\W\d_]+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_NUMBER = re.compile(r"(\d+)")


@lru_cache(maxsize=4096)
def split_words(name: str) -> tuple[str, ...]:
    """Split a name into lower-case words and numbers.

    >>> split_words("seg_TrainSet-01")
    ('seg', 'train', 'set', '01')
    """
    name = unicodedata.normalize("NFKC", name)
    return tuple(_WORD.findall(_CAMEL_CASE_BOUNDARY.sub(" ", name).lower()))


def is_image_directory(name: str) -> bool:
    """Return whether a directory's name says only that it contains images."""
    words = split_words(name)
    return bool(words) and IMAGE_WORDS.issuperset(words)


def get_natural_sort_key(name: str) -> list[str]:
    """Return a key that sorts "2" before "10"."""
    return [part.zfill(20) if part.isdecimal() else part for part in _NUMBER.split(name)]


def get_directory(path: str) -> str:
    """Return the parent directory of a sample's path: "" or ending in "/"."""
    # The last character is not searched, because the path of a Zarr array may end in "/".
    return path[: path.rfind("/", 0, -1) + 1]


def get_stem(path: str) -> str:
    """Return the last component of a path without its suffix."""
    name = path[len(get_directory(path)) :].rstrip("/")
    return name.rpartition(".")[0] or name
