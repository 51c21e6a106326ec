"""`list_store`, `verify_store` and `prune_store`."""

from collections.abc import Sequence
from typing import Any

from retinatex._core.text import redact_url
from retinatex._core.types import PathLike
from retinatex.api.docstrings import document_shared_parameters
from retinatex.exceptions import InputError
from retinatex.store import Store
from retinatex.store.maintenance import StoreEntry, list_entries, select_entries


@document_shared_parameters
def list_store(store: PathLike | None = None) -> list[dict[str, Any]]:
    """List the feature sets, the cached predictions and the repacked archives in a store.

    Parameters
    ----------

    Returns
    -------
    list of dict
        The `kind`, `dataset`, `recipe`, `noise`, `rows`, `features`, `bytes` and `path` of each entry.
    """
    return [entry.get_summary() for entry in open_entries(store)]


@document_shared_parameters
def verify_store(store: PathLike | None = None) -> list[str]:
    """Verify every checksum in a store. The next run that needs a corrupt file computes it again.

    Parameters
    ----------

    Returns
    -------
    list of str
        A description of each missing or corrupt file. It is empty if the store is intact.
    """
    return find_corruption(open_entries(store))


@document_shared_parameters
def prune_store(
    store: PathLike | None = None,
    *,
    recipe: str | Sequence[str] = (),
    dataset: str | Sequence[str] = (),
    older_than: float | None = None,
    yes: bool = False,
) -> list[dict[str, Any]]:
    """Select entries of a store, and delete them if `yes` is set. Files that retinatex did not write stay.

    Parameters
    ----------
    recipe : str or sequence of str, optional
        Select only the feature sets of these recipes.
    dataset : str or sequence of str, optional
        Select only the feature sets of these datasets.
    older_than : float, optional
        Select only the entries that were last written at least this many days ago.
    yes : bool, default False
        Delete the selected entries.

    Returns
    -------
    list of dict
        The selected entries, as in `list_store`.
    """
    recipes = [recipe] if isinstance(recipe, str) else recipe
    datasets = [dataset] if isinstance(dataset, str) else dataset
    entries = select_entries(open_entries(store), recipes, datasets, older_than)
    summaries = [entry.get_summary() for entry in entries]
    if yes:
        for entry in entries:
            entry.delete_files()
    return summaries


def open_entries(location: PathLike | None) -> list[StoreEntry]:
    store = Store(location)
    if not store.exists:
        raise InputError(f"There is no store at {redact_url(store.location)}; pass its location as `store`.")
    return list_entries(store)


def find_corruption(entries: Sequence[StoreEntry]) -> list[str]:
    return [redact_url(description) for entry in entries for description in entry.find_corruption()]
