"""Classifiers of feature rows.

A classifier is a frozen set of parameters, and the result of fitting it is a dict of plain arrays.
It divides its work into calls of a task factory, so the same code runs eagerly or on Dask.
"""

from retinatex.classifiers.base import (
    BaseClassifier,
    FittedArrays,
    Predictions,
    Split,
    TaskFactory,
    TrainingSet,
    call_eagerly,
)
from retinatex.classifiers.forest import ExtraTrees
from retinatex.classifiers.kernel_ridge import KernelRidge
from retinatex.classifiers.nearest import NearestNeighbor
from retinatex.classifiers.registry import CLASSIFIER_NAMES, Classifier, load_classifier

__all__ = [
    "CLASSIFIER_NAMES",
    "BaseClassifier",
    "Classifier",
    "ExtraTrees",
    "FittedArrays",
    "KernelRidge",
    "NearestNeighbor",
    "Predictions",
    "Split",
    "TaskFactory",
    "TrainingSet",
    "call_eagerly",
    "load_classifier",
]
