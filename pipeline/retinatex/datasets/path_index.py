"""Lookup of image files by the partial paths that manifests and lists give."""

import unicodedata
from collections import defaultdict


class PathIndex:
    """Finds the paths of an entry that may lack leading directories, the suffix or leading zeros."""

    def __init__(self, paths: list[str]) -> None:
        self._paths = paths
        self._indexes: dict[int, dict[str, list[str]]] = {}
        self._path_set = set(paths)

    def find_paths(self, entry: str) -> list[str]:
        """Return the paths that the POSIX path `entry` may refer to."""
        if entry in self._path_set:
            return [entry]
        entry = unicodedata.normalize("NFC", entry)
        components = entry.split("/")
        index = self._get_index(len(components))
        paths = index.get(entry) or index.get(_get_number_key(entry))
        if paths:
            return paths
        # The entry may start with the name of the dataset's own directory.
        tails = ("/".join(components[start:]) for start in range(1, len(components) - 1))
        return next(([tail] for tail in tails if tail in self._path_set), [])

    def _get_index(self, component_count: int) -> dict[str, list[str]]:
        """Return the paths by their last `component_count` components, with and without the suffix."""
        if component_count not in self._indexes:
            index = self._indexes[component_count] = defaultdict(list)
            for path in self._paths:
                tail = "/".join(unicodedata.normalize("NFC", path).rstrip("/").split("/")[-component_count:])
                stem = tail.rpartition(".")[0]
                for key in {tail, stem, _get_number_key(stem)} - {""}:
                    index[key].append(path)
        return self._indexes[component_count]


def _get_number_key(name: str) -> str:
    """Return a key that "007" shares with the 7 or 7.0 of a numeric column; "" for other names."""
    name = name.removesuffix(".0")
    return f"/{name.lstrip('0')}" if name.isdecimal() else ""
