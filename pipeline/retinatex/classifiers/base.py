"""The interface of every classifier, with its input and output types."""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Protocol, Self, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from retinatex._core.types import BoolArray, FloatArray, IndexArray
from retinatex.exceptions import InputError
from retinatex.recipes import FeatureLayout, Recipe

FLOAT32_BYTES = 4
FLOAT64_BYTES = 8

RealArray = NDArray[np.floating[Any]]
"""An array of float32 or float64."""

Split = tuple[IndexArray, IndexArray]
"""The row indices of the training set and of the test set."""

FittedArrays = dict[str, NDArray[Any]]
"""The result of a fit. The keys are the names of the arrays in a model file."""

Task: TypeAlias = Any
"""What a task factory returns: a node of a Dask graph, or the value itself from `call_eagerly`."""

TaskFactory = Callable[..., Task]
"""`create_task(function, *args, memory_bytes=0)`. Tasks, or lists of tasks, in `args` arrive computed."""


def call_eagerly(function: Callable[..., Any], *args: Any, memory_bytes: int = 0, **kwargs: Any) -> Task:
    """Call `function` immediately. This is the task factory for use without an executor."""
    return function(*args, **kwargs)


class ArrayLike2D(Protocol):
    """A (row, feature) matrix in memory or in the store. Indexing is lazy, and `np.asarray` reads."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: Any, /) -> Any: ...
    def __array__(self) -> NDArray[Any]: ...


def read_features(features: ArrayLike2D) -> FloatArray:
    """Load `features` as a C-contiguous float32 array, without a copy if it is one already."""
    return np.ascontiguousarray(features, dtype=np.float32)


@dataclass(frozen=True)
class TrainingSet:
    """Labelled feature rows.

    Attributes
    ----------
    features : array-like of shape (row, feature)
        The feature matrix, in memory or in the store.
    labels : ndarray of shape (row,)
        The class index of each row.
    group_ids : ndarray of shape (row,)
        Rows with equal ids, such as an image and its noisy copies, are held out together in tuning.
    class_count : int
        The number of classes, including those without a row here.
    layout : FeatureLayout
        The scale views, the blocks and the distance of the features.
    sample_indices : ndarray of shape (row,), optional
        Equal for an image and its degraded copies. These are held out together where a class has only one
        group. By default each row is its own sample.
    recipe : Recipe, optional
        The recipe of the features. With it, `fit` also learns the features of noisy blank frames.
    """

    features: ArrayLike2D
    labels: IndexArray
    group_ids: IndexArray
    class_count: int
    layout: FeatureLayout
    sample_indices: IndexArray | None = None
    recipe: Recipe | None = None

    def take(self, row_indices: IndexArray) -> Self:
        """Select the rows at `row_indices`, which must be strictly ascending."""
        if len(row_indices) == len(self.labels):
            return self
        return replace(self.take_labels(row_indices), features=self.features[row_indices])

    def take_labels(self, row_indices: IndexArray) -> Self:
        """Select the labels and the ids at `row_indices`, and no feature columns."""
        return replace(
            self,
            features=np.empty((len(row_indices), 0), np.float32),
            labels=self.labels[row_indices],
            group_ids=self.group_ids[row_indices],
            sample_indices=None if self.sample_indices is None else self.sample_indices[row_indices],
        )


@dataclass(frozen=True, eq=False)
class Predictions:
    """The output of a classifier, as named columns.

    Attributes
    ----------
    label_indices : ndarray of shape (row,)
        The index of the predicted class.
    confidence : ndarray of shape (row,)
        The probability that the label is right, including the chance that the row is none of the classes.
    probabilities : ndarray of shape (row, class), or None
        The probability of each class, given that the row is one of them. `predict` always gives them.
    novelty : ndarray of shape (row,)
        How far the row is from the training rows: 1 at the threshold, and higher beyond it. It is NaN if
        the model has no threshold, and if the argument is omitted.
    """

    label_indices: IndexArray
    confidence: RealArray
    probabilities: RealArray | None = None
    novelty: RealArray = field(default_factory=lambda: np.empty(0))

    def __post_init__(self) -> None:
        if not len(self.novelty):
            object.__setattr__(self, "novelty", np.full(len(self.label_indices), np.nan))

    @property
    def unknown(self) -> BoolArray:
        """Whether each row is beyond the novelty threshold."""
        return self.novelty > 1

    @classmethod
    def from_probabilities(cls, probabilities: RealArray, novelty: RealArray) -> Self:
        """Predict the most probable class of each row of a (row, class) array."""
        return cls(probabilities.argmax(axis=1), probabilities.max(axis=1), probabilities, novelty)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the predictions of consecutive rows, all of which have probabilities."""
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))


class _AbstractStructMeta(msgspec.StructMeta, ABCMeta):
    """The metaclass of a msgspec structure that has abstract methods."""


class BaseClassifier(
    msgspec.Struct, metaclass=_AbstractStructMeta, frozen=True, forbid_unknown_fields=True, tag_field="name"
):
    """A classification algorithm and its parameters.

    The tag and the field names of a subclass are written to model files and hashed into cache keys.
    """

    version: ClassVar[int]
    """Part of the cache key of cross-validated labels, and incremented whenever those change."""

    state_version: ClassVar[int]
    """Written to model files, and incremented whenever the fitted arrays change."""

    supports_custom_distance: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """The name by which users select the classifier."""
        return str(self.__struct_config__.tag)

    def check_layout(self, layout: FeatureLayout) -> None:
        """Raise `InputError` if `layout` has a custom distance that this classifier cannot use."""
        if layout.distance is not None and not self.supports_custom_distance:
            raise InputError(
                f"`classifier={self.name!r}` cannot use a descriptor that defines its own distance; "
                "use `classifier='nearest'`."
            )

    def get_cache_version(self, class_count: int) -> int:
        """Return the version for the cache key of cross-validated labels of `class_count` classes."""
        return self.version

    def get_block_weights(self, fitted_arrays: FittedArrays, layout: FeatureLayout) -> dict[str, float]:
        """Return the weight of each block of `layout`, 0 if it is unused. Empty if none was chosen."""
        return {}

    def get_used_columns(self, fitted_arrays: FittedArrays) -> IndexArray:
        """Return the feature columns that `predict` reads, as listed in the arrays named `*columns`."""
        arrays = [array.ravel() for name, array in fitted_arrays.items() if name.endswith("columns")]
        return np.unique(np.concatenate(arrays))

    @abstractmethod
    def upgrade_state(self, fitted_arrays: FittedArrays, classifier_version: int) -> FittedArrays:
        """Convert untrusted arrays of an earlier `state_version`. Call `validate_state` on the result."""

    @abstractmethod
    def fit(self, training_set: TrainingSet, create_task: TaskFactory, seed: int) -> Task:
        """Return a task that computes the `FittedArrays` of `training_set`."""

    @abstractmethod
    def predict(self, fitted_arrays: FittedArrays, features: ArrayLike2D) -> Predictions:
        """Classify each row of the (row, feature) matrix `features`."""

    @abstractmethod
    def cross_val_predict(
        self,
        training_set: TrainingSet,
        test_features: ArrayLike2D,
        splits: list[Split],
        create_task: TaskFactory,
        seed: int,
        worker_count: int,
    ) -> Task:
        """Fit and predict every split, sharing reads and distances between the splits.

        Parameters
        ----------
        training_set : TrainingSet
            The rows to which the training indices of `splits` refer.
        test_features : array-like of shape (row, feature)
            The rows to which the test indices of `splits` refer.
        splits : list of (ndarray, ndarray)
            The training and test row indices of each split.
        create_task : callable
            The task factory. Stored features are read only inside its tasks.
        seed : int
            The seed of every split's fit.
        worker_count : int
            Determines the size of the tasks, and has no effect on the result.

        Returns
        -------
        Task
            A task that computes a list with one array for each split: the label indices that
            `fit` and `predict` would give for its test rows.
        """

    @abstractmethod
    def validate_state(self, fitted_arrays: FittedArrays, feature_count: int, class_count: int) -> bool:
        """Return whether `fitted_arrays`, read from an untrusted file, are safe to pass to `predict`."""
