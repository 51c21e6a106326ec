"""The available classifiers, by name."""

from typing import Any, get_args

import msgspec

from retinatex._core.validation import convert_table
from retinatex.classifiers.forest import ExtraTrees
from retinatex.classifiers.kernel_ridge import KernelRidge
from retinatex.classifiers.nearest import NearestNeighbor
from retinatex.exceptions import InputError

Classifier = KernelRidge | NearestNeighbor | ExtraTrees

_CLASSIFIER_TYPES: dict[str, type[Classifier]] = {
    classifier_type().name: classifier_type for classifier_type in get_args(Classifier)
}
CLASSIFIER_NAMES = tuple(_CLASSIFIER_TYPES)


def load_classifier(source: str | dict[str, Any] | Classifier) -> Classifier:
    """Create a validated classifier from its name, or from a table of its name and parameters.

    >>> load_classifier({"name": "forest", "trees": 50}).trees
    50
    """
    if isinstance(source, Classifier):
        # The constructor of a msgspec structure does not validate its fields.
        table = msgspec.to_builtins(source)
    elif isinstance(source, dict):
        table = source
    else:
        table = {"name": source}

    name = table.get("name")
    if name not in CLASSIFIER_NAMES:
        raise InputError(
            f"There is no classifier {name!r}; set `classifier` to one of {', '.join(CLASSIFIER_NAMES)}."
        )
    return convert_table(table, _CLASSIFIER_TYPES[name], f"The {name} classifier")
