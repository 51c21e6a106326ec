"""Quantized centres give the distances of the exact ones."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from retinatex.classifiers.kernel_ridge.quantization import compute_quantized_distances, quantize_centres


@pytest.mark.parametrize("point_count", [1, 2, 3, 7, 40])
def test_distances_match_scipy(point_count):
    generator = np.random.default_rng(point_count)
    scales = np.geomspace(1e-6, 1, 101) * (np.arange(101) > 0)
    centres, points = (
        (generator.normal(size=(count, 101)) * scales).astype(np.float32) for count in (9, point_count)
    )
    fitted_arrays = quantize_centres({"centres": centres, "norms": np.vecdot(centres, centres)})
    expected = cdist(points, centres, "sqeuclidean")
    np.testing.assert_allclose(compute_quantized_distances(fitted_arrays, points), expected, rtol=1e-4)
