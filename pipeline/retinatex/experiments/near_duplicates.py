"""The near-duplicate search as a step of a run: its signatures are extracted with the features."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from retinatex._core.types import IndexArray
from retinatex.datasets import SampleTable, create_overview_table
from retinatex.experiments.context import RunContext
from retinatex.extraction.requests import FeatureRequests
from retinatex.model_selection.duplicates import SIGNATURE_RECIPE, find_near_duplicates
from retinatex.store import FeatureSet


class SignatureRequest(NamedTuple):
    """The signatures of a dataset's whole images, and the image of each of its samples."""

    images: SampleTable
    image_rows: IndexArray
    feature_set: FeatureSet


def request_signatures(samples: SampleTable, requests: FeatureRequests) -> SignatureRequest:
    # The tiles of a resized or flipped copy cover other pixels, so whole images are compared.
    images, rows = create_overview_table(samples) if samples.is_tiled else (samples, np.arange(len(samples)))
    return SignatureRequest(images, rows, requests.request_auxiliary_set(images, SIGNATURE_RECIPE))


def find_duplicate_ids(
    signatures: Mapping[SampleTable, SignatureRequest], context: RunContext
) -> dict[SampleTable, IndexArray]:
    """Return an id for each sample, equal for near-duplicates. Datasets that have none are omitted."""
    duplicate_ids = {}
    for samples, (images, image_rows, feature_set) in signatures.items():
        matrix = feature_set.open_features()
        image_ids = find_near_duplicates(images, matrix, feature_set.key, context.store, context.executor)
        if len(np.unique(image_ids)) < len(image_ids):
            duplicate_ids[samples] = image_ids[image_rows]
    return duplicate_ids
