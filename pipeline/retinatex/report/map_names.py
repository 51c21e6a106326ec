"""Distinct file name stems for the maps of several images."""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import count

_ROOT = re.compile(r"\A([A-Za-z]:(?=[\\/])|[\w+:]+://)")  # a Windows drive or a URL scheme
_SEPARATOR = re.compile(r"[\\/]")
_RESERVED_CHARACTERS = re.compile(r'[\x00-\x1f<>:"|?*]' if os.name == "nt" else r"\x00")
_MAX_STEM_BYTES = 180  # leaves room for a hash and for the suffixes of a temporary file in 255 bytes
_MAX_PARENT_COUNT = 4  # a name with more directories is harder to read than one with a hash
_HASH_LENGTH = 8  # hexadecimal digits


def assign_map_stems(paths: Iterable[str]) -> dict[str, str]:
    """Give each path a stem that is unique, even on a file system that ignores case.

    A path gets the first of these that no other path shares: its stem, its file name, its stem after
    one or more parent directories, or its stem with a hash of the path. The order of `paths` has no effect.

    >>> list(assign_map_stems(["p/a/scan.png", "p/b/scan.png", "p/c/scan-1.png", "x.png", "x.tif"]).values())
    ['a_scan', 'b_scan', 'scan-1', 'x.png', 'x.tif']
    """
    stems = dict.fromkeys(paths, "")
    used_keys: set[str] = set()
    for attempt in count():
        candidates = {path: _create_stem(path, attempt) for path, stem in stems.items() if not stem}
        if not candidates:
            break
        key_counts = Counter(map(fold_name, candidates.values()))
        for path, candidate in candidates.items():
            key = fold_name(candidate)
            if key_counts[key] == 1 and key not in used_keys:
                stems[path] = candidate
                used_keys.add(key)
    return stems


def fold_name(name: str) -> str:
    """Return a key that is equal for names that Windows or macOS treat as one file."""
    return unicodedata.normalize("NFC", name).casefold()


def append_hash(stem: str, text: str) -> str:
    """Return `stem` followed by a short hash of `text`."""
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
    return f"{stem}-{digest[:_HASH_LENGTH]}"


def _create_stem(path: str, attempt: int) -> str:
    """Return the candidate number `attempt`, from 0, in the order that `assign_map_stems` describes."""
    parts = [part for part in _SEPARATOR.split(_ROOT.sub("", path)) if part.strip(".")]
    *parents, name = parts or ["image"]
    stem = name.rpartition(".")[0] or name
    parent_count = attempt - 1
    if attempt == 0:
        return _sanitize_stem(stem)
    if parent_count == 0:
        return _sanitize_stem(name)
    if parent_count <= _MAX_PARENT_COUNT:
        return _sanitize_stem("_".join([*parents[-parent_count:], stem]))
    return append_hash(_sanitize_stem(stem), f"{attempt} {path}")


def _sanitize_stem(stem: str) -> str:
    stem = _RESERVED_CHARACTERS.sub("_", stem)
    while len(stem.encode(errors="replace")) > _MAX_STEM_BYTES:
        stem = stem[:-1]
    return stem
