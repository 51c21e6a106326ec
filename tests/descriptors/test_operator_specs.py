"""The formulas in each filter's and descriptor's `OperatorSpec`, compared with running the operator."""

import inspect
import pickle
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinatex import descriptors, filters
from retinatex.descriptors._pattern_schemes import Code, Scheme
from retinatex.descriptors._specs import DESCRIPTOR_SPECS
from retinatex.exceptions import BadImageError, InputError
from retinatex.filters._specs import FILTER_SPECS
from tests.descriptors.operator_cases import SPECS, convert_to_tuple, fill_defaults, parametrize_operators
from tests.generated import generate_texture

IMAGE = generate_texture(0, 0, (67, 53))


@pytest.mark.parametrize(("package", "specs"), [(filters, FILTER_SPECS), (descriptors, DESCRIPTOR_SPECS)])
def test_each_public_function_has_a_spec_a_signature_and_a_docstring(package, specs):
    assert sorted(specs) == sorted(package.__all__)
    for name, spec in specs.items():
        assert spec.function is getattr(package, name)
        assert pickle.loads(pickle.dumps(spec.function)) is spec.function
        parameter_names = list(inspect.signature(spec.function).parameters)
        assert parameter_names[0] == "image"
        assert "kwargs" not in parameter_names
        assert all(parameter in spec.function.__doc__ for parameter in parameter_names)


@parametrize_operators(FILTER_SPECS)
def test_a_filter_spec_gives_the_number_and_shapes_of_the_maps(spec, parameters):
    shapes = [output.shape for output in convert_to_tuple(spec.function(IMAGE, **parameters))]
    assert spec.get_output_width(**parameters) == len(shapes)
    assert spec.infer_map_shapes(IMAGE.shape, parameters) == shapes
    assert len(spec.map_names) in (0, len(shapes))
    assert spec.preserves_shape == (spec.get_map_shapes is None)


@given(st.integers(8, 130), st.integers(8, 130), st.integers(0, 9), st.integers(1, 3))
def test_map_shapes_are_exact_for_any_input_shape(height, width, level, count):
    cases = {
        "pyramid": {"level": level},
        "dwt": {"wavelet": "db2", "levels": count},
        "regions": {"rows": count, "columns": level % 8 + 1},
    }
    for name, parameters in cases.items():
        maps = convert_to_tuple(SPECS[name].function(np.ones((height, width)), **parameters))
        assert SPECS[name].infer_map_shapes((height, width), parameters) == [output.shape for output in maps]


@parametrize_operators(DESCRIPTOR_SPECS)
def test_a_descriptor_spec_gives_the_number_of_features(spec, parameters):
    assert spec.function(IMAGE, **parameters).shape == (spec.get_output_width(**parameters),)


@pytest.mark.parametrize("code", get_args(Code))
@pytest.mark.parametrize("scheme", get_args(Scheme))
def test_the_clbp_width_is_exact_for_each_scheme(scheme, code):
    parameters = {"points": 11, "radius": 1, "scheme": scheme, "code": code}
    assert len(descriptors.clbp(IMAGE, **parameters)) == SPECS["clbp"].get_output_width(**parameters)


@parametrize_operators(SPECS)
def test_the_minimum_side_is_the_smallest_that_the_operator_accepts(spec, parameters):
    min_side = spec.get_min_side(**parameters) if spec.get_min_side else 1
    spec.check_input_shape((min_side, min_side), parameters)
    spec.function(IMAGE[:min_side, :min_side], **parameters)
    if min_side > 1:
        with pytest.raises(BadImageError, match="too small"):
            spec.check_input_shape((min_side - 1, min_side), parameters)
        with pytest.raises(BadImageError, match="too small"):
            spec.function(IMAGE[: min_side - 1, :min_side], **parameters)


@parametrize_operators(name for name, spec in FILTER_SPECS.items() if spec.get_support_radius)
def test_a_filter_reads_no_pixel_beyond_its_support_radius(spec, parameters):
    # Swapping two pixels leaves the mean, the standard deviation and the peak unchanged.
    image = generate_texture(0, 0, (1, 200))
    image[0, [50, 150]] = 0, 255
    swapped = image.copy()
    swapped[0, [50, 150]] = 255, 0
    difference = np.subtract(spec.function(image, **parameters), spec.function(swapped, **parameters))
    changed_columns = np.flatnonzero(np.abs(difference).reshape(-1, 200).max(axis=0) > 1e-6)
    assert changed_columns.min() >= 50 - spec.get_support_radius(**parameters)
    assert changed_columns.max() <= 150 + spec.get_support_radius(**parameters)


@parametrize_operators(name for name, spec in SPECS.items() if spec.validate_parameters)
def test_valid_parameters_pass_validation(spec, parameters):
    spec.validate_parameters(**parameters)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("bf", {"sigma1": 4}),
        ("dog", {"sigma2": 0.5}),
        ("centre_surround", {"gap": 1e-20}),
        ("dwt", {"wavelet": "mexh"}),
        ("cwt", {"wavelet": "haar"}),
        ("gaussian_derivatives", {"orders": (3,)}),
        ("gaussian_derivatives", {"sigma": 1e-200}),
        ("clbp", {"scheme": "C"}),
        ("ltp", {"points": 3}),
        ("lbp_hf", {"scheme": "S/M"}),
        ("multiscale", {"scales": ()}),
    ],
)
def test_the_spec_and_the_function_reject_the_same_parameters(name, overrides):
    [parameter] = overrides
    with pytest.raises(InputError, match=f"`{parameter}="):
        SPECS[name].validate_parameters(**fill_defaults(name, overrides))
    with pytest.raises(InputError, match=f"`{parameter}="):
        SPECS[name].function(IMAGE, **overrides)
