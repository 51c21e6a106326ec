"""The specification of each built-in filter, by its name in recipes."""

from retinatex._core.operators import OperatorSpec
from retinatex.filters._bf import BF_SPEC, DOG_SPEC
from retinatex.filters._centre_surround import CENTRE_SURROUND_SPEC
from retinatex.filters._derivatives import GAUSSIAN_DERIVATIVES_SPEC
from retinatex.filters._gabor import GABOR_MAX_SPEC, GABOR_MEAN_SPEC
from retinatex.filters._gamma import GAMMA_SPEC
from retinatex.filters._gaussian import GAUSSIAN_SPEC
from retinatex.filters._pyramid import PYRAMID_SPEC
from retinatex.filters._regions import REGIONS_SPEC
from retinatex.filters._wavelets import CWT_SPEC, DWT_SPEC

FILTER_SPECS: dict[str, OperatorSpec] = {
    "bf": BF_SPEC,
    "centre_surround": CENTRE_SURROUND_SPEC,
    "cwt": CWT_SPEC,
    "dog": DOG_SPEC,
    "dwt": DWT_SPEC,
    "gabor_max": GABOR_MAX_SPEC,
    "gabor_mean": GABOR_MEAN_SPEC,
    "gamma": GAMMA_SPEC,
    "gaussian": GAUSSIAN_SPEC,
    "gaussian_derivatives": GAUSSIAN_DERIVATIVES_SPEC,
    "pyramid": PYRAMID_SPEC,
    "regions": REGIONS_SPEC,
}
