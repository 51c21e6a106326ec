"""The sets of near-duplicate images in a run, for duplicates.csv and the HTML page."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from retinatex.datasets import SampleTable
from retinatex.execution import Executor
from retinatex.experiments.results import TrialResult
from retinatex.extraction.previews import fetch_image_thumbnails

# These limits keep the thumbnails of colour images under about 3 MB.
_MAX_DISPLAYED_SETS = 20
_MAX_IMAGES_PER_SET = 6


@dataclass(frozen=True, eq=False)
class DuplicateSet:
    """Files that are copies or near-duplicates of each other. `rows` has one row for each file."""

    number: int  # from 1, across all datasets of the run
    samples: SampleTable
    rows: list[int]

    @property
    def has_conflicting_labels(self) -> bool:
        return len(set(self.samples.label[self.rows])) > 1


@dataclass(frozen=True)
class DuplicatePreview:
    """A set, with the PNG thumbnails of its first files by row. An unreadable file has None."""

    duplicate_set: DuplicateSet
    thumbnails: dict[int, bytes | None]


def collect_duplicate_sets(results: Sequence[TrialResult]) -> list[DuplicateSet]:
    """List each set that the splits of any result keep together, once."""
    tables = {result.predictions.split_set: result.samples for result in results if result.predictions}
    duplicate_sets: dict[tuple[str, frozenset[str]], DuplicateSet] = {}
    for split_set, samples in tables.items():
        for rows in split_set.duplicate_groups:
            duplicate_set = DuplicateSet(len(duplicate_sets) + 1, samples, rows.tolist())
            duplicate_sets.setdefault((samples.name, frozenset(samples.path[rows])), duplicate_set)
    return list(duplicate_sets.values())


def fetch_duplicate_previews(
    duplicate_sets: Sequence[DuplicateSet], executor: Executor
) -> list[DuplicatePreview]:
    """Read the thumbnails of the first sets, ranked by conflicting labels and then by size."""
    ranked = sorted(duplicate_sets, key=lambda each: (not each.has_conflicting_labels, -len(each.rows)))
    displayed = {each: each.rows[:_MAX_IMAGES_PER_SET] for each in ranked[:_MAX_DISPLAYED_SETS]}
    images = [(each.samples, row) for each, rows in displayed.items() for row in rows]
    thumbnails = iter(fetch_image_thumbnails(images, executor))
    return [
        DuplicatePreview(each, dict(zip(rows, islice(thumbnails, len(rows)), strict=True)))
        for each, rows in displayed.items()
    ]
