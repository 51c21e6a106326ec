import weakref

import numpy as np

from retinatex._core.memoization import memoization_scope, memoize_per_batch


@memoize_per_batch
def add_offset(batch, offset):
    return batch + offset


def test_a_result_is_reused_only_for_the_same_batch_arguments_and_scope():
    batch = np.zeros((1, 2, 2), np.float32)
    with memoization_scope():
        result = add_offset(batch, 1)
        assert add_offset(batch, 1) is result
        assert add_offset(batch, 2) is not result
        assert add_offset(batch.copy(), 1) is not result
    assert add_offset(batch, 1) is not result


def test_a_result_is_released_with_its_batch():
    with memoization_scope():
        batch = np.zeros((1, 2, 2), np.float32)
        result_reference = weakref.ref(add_offset(batch, 1))
        assert result_reference() is not None
        del batch
        assert result_reference() is None
