"""The steps that all classifiers share in order to recognize rows of none of the trained classes."""

from abc import abstractmethod
from operator import or_
from typing import ClassVar

import numpy as np

from retinatex._core.arrays import generate_slices
from retinatex._core.types import FloatArray
from retinatex.classifiers import one_class
from retinatex.classifiers.base import (
    FLOAT32_BYTES,
    ArrayLike2D,
    BaseClassifier,
    FittedArrays,
    Predictions,
    Task,
    TaskFactory,
    TrainingSet,
    read_features,
)
from retinatex.classifiers.blocks import BLOCK_BYTES, get_row_capacity
from retinatex.classifiers.novelty import compute_known_probability
from retinatex.classifiers.outliers import (
    OUTLIER_ARRAY_NAMES,
    compute_outlier_novelty,
    create_empty_outlier_tests,
    fit_outlier_tests,
    validate_outlier_tests,
)
from retinatex.classifiers.sampling import select_balanced_rows
from retinatex.exceptions import InputError

# The rounding of a matrix product depends on its shape, so this must not depend on the worker count.
PREDICTION_BLOCK_ROWS = 1024

_MAX_OUTLIER_TEST_ROWS = 4096
# The features, their roots, their deviations and a temporary array.
_OUTLIER_TEST_COPIES = 4


class OpenSetClassifier(BaseClassifier, frozen=True):
    """A classifier with novelty. A subclass implements the case of several classes."""

    state_version: ClassVar[int] = 2

    def fit(self, training_set: TrainingSet, create_task: TaskFactory, seed: int) -> Task:
        self.check_layout(training_set.layout)
        if training_set.layout.distance is not None:
            # Fitted arrays cannot record the distance, so `predict` would silently use another.
            raise InputError(
                "A descriptor that defines its own distance supports evaluation only; "
                "train a model with another `recipe`."
            )
        build_fit_task = one_class.build_fit_task if training_set.class_count == 1 else self._build_fit_task
        feature_count = training_set.features.shape[1]
        max_row_count = min(_MAX_OUTLIER_TEST_ROWS, get_row_capacity(BLOCK_BYTES, feature_count))
        sample = training_set.take(select_balanced_rows(training_set, max_row_count, seed))
        outlier_task = create_task(
            fit_outlier_tests,
            sample.features,
            sample.layout,
            sample.recipe,
            memory_bytes=_OUTLIER_TEST_COPIES * FLOAT32_BYTES * len(sample.labels) * feature_count,
        )
        return create_task(or_, build_fit_task(training_set, create_task, seed), outlier_task)

    def predict(self, fitted_arrays: FittedArrays, features: ArrayLike2D) -> Predictions:
        blocks = generate_slices(len(features), PREDICTION_BLOCK_ROWS) or [slice(0)]
        return Predictions.concatenate(
            [self._predict_block(fitted_arrays, read_features(features[block])) for block in blocks]
        )

    def validate_state(self, fitted_arrays: FittedArrays, feature_count: int, class_count: int) -> bool:
        outlier_arrays = {name: array for name, array in fitted_arrays.items() if name in OUTLIER_ARRAY_NAMES}
        own_arrays = {name: array for name, array in fitted_arrays.items() if name not in OUTLIER_ARRAY_NAMES}
        if not validate_outlier_tests(outlier_arrays, feature_count):
            return False
        if one_class.is_one_class_model(own_arrays):
            return class_count == 1 and one_class.validate_state(own_arrays, feature_count)
        return self._validate_arrays(own_arrays, feature_count, class_count)

    def upgrade_state(self, fitted_arrays: FittedArrays, classifier_version: int) -> FittedArrays:
        if classifier_version != 1:
            return fitted_arrays
        # Values that overflow give arrays that `validate_state` rejects.
        with np.errstate(all="ignore"):
            new_arrays = self._derive_version_2_arrays(fitted_arrays)
        # The exponent 0 preserves the confidence that the model has always given.
        return create_empty_outlier_tests() | new_arrays | {"novelty_exponent": np.array(0.0)} | fitted_arrays

    def _predict_block(self, fitted_arrays: FittedArrays, features: FloatArray) -> Predictions:
        predict_rows = (
            one_class.predict if one_class.is_one_class_model(fitted_arrays) else self._predict_rows
        )
        predictions = predict_rows(fitted_arrays, features)
        novelty = np.fmax(predictions.novelty, compute_outlier_novelty(fitted_arrays, features))
        known_probability = compute_known_probability(novelty, float(fitted_arrays["novelty_exponent"]))
        confidence = predictions.confidence * known_probability
        return Predictions(predictions.label_indices, confidence, predictions.probabilities, novelty)

    @abstractmethod
    def _build_fit_task(self, training_set: TrainingSet, create_task: TaskFactory, seed: int) -> Task:
        """Return a task of the calibrated arrays, including those of `novelty.fit_novelty`."""

    @abstractmethod
    def _predict_rows(self, fitted_arrays: FittedArrays, features: FloatArray) -> Predictions:
        """Classify one block of rows, with the confidence given that each is of a trained class."""

    @abstractmethod
    def _validate_arrays(self, fitted_arrays: FittedArrays, feature_count: int, class_count: int) -> bool:
        """Return whether the arrays are a valid result of `_build_fit_task`."""

    @abstractmethod
    def _derive_version_2_arrays(self, fitted_arrays: FittedArrays) -> FittedArrays:
        """Return the arrays that those of version 1 lack, or none if these are invalid."""
