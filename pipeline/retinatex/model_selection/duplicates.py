"""Near-duplicates: images that are edited copies of one another, by their signatures or their names."""

import numpy as np

from retinatex._core.types import IndexArray
from retinatex.datasets import SampleTable
from retinatex.descriptors._signature import SIGNATURE_SPEC
from retinatex.execution import Executor, create_task
from retinatex.model_selection.derived_names import group_derived_names
from retinatex.model_selection.groups import merge_groupings
from retinatex.model_selection.signature_search import BYTES_PER_SIGNATURE, SEARCH_VERSION, group_signatures
from retinatex.recipes import Recipe
from retinatex.recipes.branches import Branch
from retinatex.recipes.steps import Step
from retinatex.store import LazyFeatureMatrix, Store

SIGNATURE_RECIPE = Recipe(
    "signature", (Branch((), Step("descriptor", "signature", "{}", SIGNATURE_SPEC.version)),)
)
"""The recipe whose features `find_near_duplicates` takes."""


def find_near_duplicates(
    samples: SampleTable, signatures: LazyFeatureMatrix, cache_key: str, store: Store, executor: Executor
) -> IndexArray:
    """Return an id for each row of `samples`, which is equal for near-duplicates.

    `signatures` has the features of `SIGNATURE_RECIPE` for each whole image; a NaN row matches no other
    signature. `cache_key` is their set's key. The search runs on a worker, and `store` caches its result.
    """
    duplicate_ids = store.read_duplicate_ids(cache_key, SEARCH_VERSION)
    if duplicate_ids is None:
        search = create_task(group_signatures, signatures, memory_bytes=BYTES_PER_SIGNATURE * len(signatures))
        job = create_task(store.write_duplicate_ids, cache_key, SEARCH_VERSION, search)
        [duplicate_ids] = executor.run_jobs([job], "Finding near-duplicates", 1)
    if samples.source.root is None:  # Arrays have no file names.
        return duplicate_ids
    name_ids = group_derived_names(samples.path.tolist(), samples.label.tolist(), samples.group.tolist())
    if (name_ids < 0).all():
        return duplicate_ids
    return merge_groupings(duplicate_ids, name_ids).astype(np.int32)
