"""The information needed to reproduce a run: versions, data, seeds and settings."""

import hashlib
import json
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata

from retinatex import __version__
from retinatex.experiments.results import TrialResult

_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "scikit-image", "pillow", "dask", "xarray", "zarr")
_FINGERPRINT_LENGTH = 16  # hexadecimal digits


@dataclass(frozen=True)
class DatasetSummary:
    """A dataset's size, and a hash of the content digests of its samples."""

    name: str
    sample_count: int
    fingerprint: str


@dataclass(frozen=True)
class Provenance:
    """The distinct inputs of a run. `settings` maps each section to its distinct values, as JSON."""

    versions: dict[str, str]
    datasets: list[DatasetSummary]
    seeds: list[str]
    settings: dict[str, list[str]]


def collect_provenance(results: Sequence[TrialResult]) -> Provenance:
    """Collect the provenance of `results`, listing each distinct value once."""
    settings: dict[str, list[str]] = {}
    seeds = []
    for result in results:
        for section, value in result.settings.items():
            if not _is_unset(value):
                settings.setdefault(section, []).append(json.dumps(value, ensure_ascii=False))
            if isinstance(value, dict) and "seed" in value:
                seeds.append(f"{section} {value['seed']}")

    versions = {"retinatex": __version__, "Python": platform.python_version()}
    versions |= {library: metadata.version(library) for library in _LIBRARIES}
    return Provenance(
        versions=versions,
        datasets=_summarize_datasets(results),
        seeds=list(dict.fromkeys(seeds)),
        settings={section: list(dict.fromkeys(values)) for section, values in settings.items()},
    )


def _is_unset(value: object) -> bool:
    if isinstance(value, dict):
        return all(item is None for item in value.values())
    return value is None


def _summarize_datasets(results: Sequence[TrialResult]) -> list[DatasetSummary]:
    by_name = {result.samples.name: result.samples for result in results if result.predictions is not None}
    summaries = []
    for name, samples in by_name.items():
        fingerprint = hashlib.sha256(samples.digest.tobytes()).hexdigest()[:_FINGERPRINT_LENGTH]
        summaries.append(DatasetSummary(name, len(samples), fingerprint))
    return summaries
