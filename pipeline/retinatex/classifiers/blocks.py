"""Division of rows into blocks that bound the memory of a task, and that splits can share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from retinatex._core.arrays import generate_slices
from retinatex._core.types import FloatArray, IndexArray
from retinatex.classifiers.base import FLOAT32_BYTES, ArrayLike2D, Task, TaskFactory, read_features

BLOCK_BYTES = 64 << 20  # The largest block of features that a task reads at a time.
SHARED_BYTES = 256 << 20  # Training features up to this size are read once, for all tasks.

COPY_BLOCK_BYTES = 16 << 20  # Features that are converted while they are read come in blocks of this size.

# Smaller tasks are dominated by scheduling, and larger ones run too long.
_MIN_TASK_ROWS = 256
_MAX_TASK_ROWS = 1 << 16


def get_row_capacity(byte_count: int, column_count: int) -> int:
    """Return how many float32 rows of `column_count` columns fit in `byte_count` bytes, at least 1."""
    return max(1, byte_count // (FLOAT32_BYTES * column_count))


@dataclass(frozen=True, eq=False)
class _SelectedColumns:
    """Some columns of a feature matrix. Indexing selects rows, and is lazy."""

    features: ArrayLike2D
    columns: IndexArray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.features), len(self.columns)

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, index: Any, /) -> "_SelectedColumns":
        return _SelectedColumns(self.features[index], self.columns)

    def __array__(self, dtype: object = None, copy: bool | None = None) -> FloatArray:
        matrix = np.empty(self.shape, np.float32)
        for block in generate_slices(len(self), get_row_capacity(COPY_BLOCK_BYTES, self.features.shape[1])):
            matrix[block] = read_features(self.features[block]).take(self.columns, axis=1)
        return matrix


def select_columns(features: ArrayLike2D, columns: IndexArray) -> ArrayLike2D:
    """Select the strictly ascending `columns`, without reading `features`."""
    return features if len(columns) == features.shape[1] else _SelectedColumns(features, columns)


def get_feature_bytes(features: ArrayLike2D) -> int:
    """Return the size of `features` in memory."""
    return FLOAT32_BYTES * math.prod(features.shape)


def preload_if_small(features: ArrayLike2D, create_task: TaskFactory) -> Task:
    """Return a task that reads `features` once for all tasks, or `features` itself if it is too large."""
    byte_count = get_feature_bytes(features)
    if byte_count <= SHARED_BYTES:
        return create_task(read_features, features, memory_bytes=byte_count)
    return features


def get_rows_per_task(row_count: int, worker_count: int) -> int:
    """Return a block size that gives every worker a task, within the limits on the size of a task."""
    rows_per_worker = math.ceil(row_count / worker_count)
    return min(max(_MIN_TASK_ROWS, rows_per_worker), _MAX_TASK_ROWS)


def merge_indices(index_arrays: Sequence[IndexArray]) -> tuple[IndexArray, list[IndexArray]]:
    """Return the sorted union of `index_arrays`, and each array as indices into that union.

    >>> merge_indices([np.array([7, 2]), np.array([2, 4])])
    (array([2, 4, 7]), [array([2, 0]), array([0, 1])])
    """
    max_index = max(indices.max(initial=0) for indices in index_arrays)
    is_used = np.zeros(max_index + 1, bool)
    for indices in index_arrays:
        is_used[indices] = True
    index_in_union = np.cumsum(is_used) - 1
    return np.flatnonzero(is_used), [index_in_union[indices] for indices in index_arrays]


def find_block_range(sorted_indices: IndexArray, block: slice) -> slice:
    """Return the slice of `sorted_indices` whose values lie in `block`."""
    start, stop = np.searchsorted(sorted_indices, (block.start, block.stop))
    return slice(start, stop)


def predict_in_blocks(
    predict_block: Callable[..., list[IndexArray]],
    shared_arguments: tuple[object, ...],
    test_features: ArrayLike2D,
    test_indices_per_split: Sequence[IndexArray],
    create_task: TaskFactory,
    max_block_rows: int,
    working_bytes: int,
) -> Task:
    """Return a task of each split's predicted label indices, which reads every test row once.

    Each block is one task, `predict_block(*shared_arguments, block_features, indices_per_split)`.
    It receives the sorted indices of each split's rows in the block, and returns their label indices.
    `working_bytes` is the memory that it needs in addition to its arguments.
    """
    used_rows, indices_per_split = merge_indices(test_indices_per_split)
    sort_orders = [np.argsort(indices, kind="stable") for indices in indices_per_split]
    sorted_indices = [indices[order] for indices, order in zip(indices_per_split, sort_orders, strict=True)]
    block_rows = min(get_row_capacity(BLOCK_BYTES, test_features.shape[1]), max_block_rows)

    block_tasks = []
    for block in generate_slices(len(used_rows), block_rows):
        block_features = _select_rows(test_features, used_rows[block])
        block_indices = [
            indices[find_block_range(indices, block)] - block.start for indices in sorted_indices
        ]
        memory_bytes = working_bytes + get_feature_bytes(block_features)
        block_task = create_task(
            predict_block, *shared_arguments, block_features, block_indices, memory_bytes=memory_bytes
        )
        block_tasks.append(block_task)
    return create_task(_assemble_labels, block_tasks, sort_orders)


def concatenate_splits(batches: list[list[IndexArray]]) -> list[IndexArray]:
    """Join the predictions of consecutive batches of splits into one list."""
    return list(chain.from_iterable(batches))


def _select_rows(features: ArrayLike2D, sorted_rows: IndexArray) -> ArrayLike2D:
    """Index with a slice if the rows are contiguous, which avoids a copy of features in memory."""
    first_row, last_row = sorted_rows[0], sorted_rows[-1]
    if last_row - first_row + 1 == len(sorted_rows):
        return features[first_row : last_row + 1]
    return features[sorted_rows]


def _assemble_labels(block_labels: list[list[IndexArray]], sort_orders: list[IndexArray]) -> list[IndexArray]:
    """Concatenate each split's labels over the blocks, and restore the order of its test indices."""
    labels_per_split: list[IndexArray] = []
    for split_index, order in enumerate(sort_orders):
        labels = np.empty(len(order), np.int32)
        if len(order):
            labels[order] = np.concatenate([block[split_index] for block in block_labels])
        labels_per_split.append(labels)
    return labels_per_split
