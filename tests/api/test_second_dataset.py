"""`test` evaluates on a second dataset."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix
from sklearn.metrics.pairwise import additive_chi2_kernel

import retinatex
from tests.generated import generate_texture, write_textures

TRAIN_KINDS, TEST_KINDS = np.repeat([0, 1, 2], 3), np.repeat([0, 1, 2], 10)


def test_the_confusion_matrix_is_that_of_a_classifier_fitted_on_the_first_dataset(cli):
    train = [generate_texture(kind, index, 12) for index, kind in enumerate(TRAIN_KINDS)]
    test = [generate_texture(kind, 100 + index, 12) for index, kind in enumerate(TEST_KINDS)]
    results = retinatex.evaluate(
        train, "lbp", "nearest", labels=TRAIN_KINDS, test=test, test_labels=TEST_KINDS
    )
    train_rows, test_rows = (
        retinatex.descriptors.lbp(np.array(images)).astype(float) for images in (train, test)
    )
    predicted = TRAIN_KINDS[additive_chi2_kernel(test_rows, train_rows).argmax(axis=1)]
    np.testing.assert_array_equal(results.confusion, confusion_matrix(TEST_KINDS, predicted))


def test_images_that_are_in_both_datasets_are_not_tested_and_cached_rows_are_reused(cli, textures):
    write_textures(Path("first"), per_class=2)
    cli("extract {0} --recipe lbp", textures)
    archive = shutil.make_archive("second", "zip", textures)
    document = cli("evaluate first --test {0} --recipe lbp --classifier nearest --json", archive).json
    [row] = document["results"]
    assert (row["left_out"], row["test_units"], document["computed"]) == (6, 30, 0)


def test_a_second_dataset_cannot_be_combined_with_folds(cli, textures):
    with pytest.raises(retinatex.InputError, match=r"`test` defines the split.*`folds=3`"):
        retinatex.evaluate(textures, test=textures, folds=3)
