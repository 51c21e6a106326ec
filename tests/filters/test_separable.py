import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import ndimage

from retinatex.filters._convolution import convolve_batch
from retinatex.filters._separable import decompose_kernels


@given(
    st.integers(1, 140),
    st.integers(1, 700),
    st.lists(st.integers(0, 4), min_size=1, max_size=3),
    st.sampled_from(["zero", "reflect"]),
)
def test_any_bank_gives_the_maximum_of_the_scipy_convolutions(height, width, radii, border):
    rng = np.random.default_rng(height)
    image = rng.random((height, width), np.float32)
    kernels = [rng.normal(size=(2 * radius + 1,) * 2) for radius in radii]
    kernels += [-kernel[::-1] for kernel in kernels[1:]]
    padded = np.pad(image, 4, "constant" if border == "zero" else "symmetric")
    expected = np.max([ndimage.convolve(padded, kernel)[4:-4, 4:-4] for kernel in kernels], axis=0)
    assert_allclose(convolve_batch(image[None], decompose_kernels(*kernels), border)[0], expected, atol=1e-4)


def test_mirrored_kernels_share_their_terms():
    kernel = np.random.default_rng(0).normal(size=(5, 5))
    assert len(decompose_kernels(kernel, kernel[::-1], kernel[:, ::-1]).half_kernels) == len(
        decompose_kernels(kernel).half_kernels
    )
