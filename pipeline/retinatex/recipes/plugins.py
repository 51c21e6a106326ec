"""User-defined filters and descriptors, named as FILE.py:FUNCTION."""

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from retinatex._core.masks import MaskedMaps, clear_invalid_pixels
from retinatex._core.memoization import suspend_memoization
from retinatex._core.operators import OperatorSpec
from retinatex._core.types import BoolArray, FloatArray
from retinatex.exceptions import BadImageError, InputError
from retinatex.recipes.plugin_sources import PluginSource, import_plugin

OperatorKind = Literal["filter", "descriptor"]
OperatorOutput = FloatArray | tuple[MaskedMaps, ...]

UNDECLARED_WIDTH = -1
"""The output width of an operator that must be run to find it."""

_OPTIONAL_INPUTS = frozenset({"mask", "channels"})

_import_lock = threading.Lock()


def is_plugin(name: str) -> bool:
    """Return whether `name` has the form FILE.py:FUNCTION."""
    return ".py:" in name


def create_plugin_spec(kind: OperatorKind, name: str, source: PluginSource) -> OperatorSpec:
    """Wrap a plug-in as an operator on batches. Its source is executed on the first call."""

    def run_plugin(
        batch: FloatArray, parameters: Mapping[str, Any], *, mask: Any = None, channels: Any = None
    ) -> OperatorOutput:
        return _run_plugin(kind, name, source, batch, parameters, mask, channels)

    return OperatorSpec(run_plugin, source.version, get_output_width=lambda **parameters: UNDECLARED_WIDTH)


def get_plugin_inputs(name: str, source: PluginSource, parameters: Mapping[str, Any]) -> frozenset[str]:
    """Return which of `mask` and `channels` the plug-in declares, and the recipe does not set itself."""
    try:
        _, *parameter_names = inspect.signature(_load_function(name, source)).parameters
    except InputError:
        raise
    except (TypeError, ValueError):  # Compiled functions may have no signature.
        return frozenset()
    return _OPTIONAL_INPUTS.intersection(parameter_names).difference(parameters)


def _run_plugin(
    kind: OperatorKind,
    name: str,
    source: PluginSource,
    batch: FloatArray,
    parameters: Mapping[str, Any],
    mask: BoolArray | None,
    channels: FloatArray | None,
) -> OperatorOutput:
    """Call the plug-in on each image of `batch`, and stack the results."""
    function = _load_function(name, source)
    takes_mask = "mask" in get_plugin_inputs(name, source, parameters)
    if mask is not None and not takes_mask:
        raise InputError(
            f"The plug-in {name} cannot process an image that has invalid pixels (a mask, transparency or "
            "no-data values). Give its function a parameter named mask, which is True for the valid pixels."
        )
    results = []
    for index, image in enumerate(batch):
        # Other branches read the same arrays, and the plug-in may modify its arguments.
        inputs: dict[str, Any] = {} if channels is None else {"channels": channels[index].copy()}
        if takes_mask:
            inputs["mask"] = np.ones(image.shape, bool) if mask is None else mask[index].copy()
        with _wrap_plugin_errors(name), suspend_memoization():
            result = function(image.copy(), **parameters, **inputs)
            if kind == "descriptor":
                results.append([np.asarray(result, np.float32).ravel()])
            else:
                outputs = result if isinstance(result, tuple | list) else [result]
                results.append([np.asanyarray(output, np.float32) for output in outputs])
    if kind == "filter":
        _check_map_shapes(name, results[0])
    if len({tuple(output.shape for output in outputs) for outputs in results}) > 1:
        raise InputError(f"The plug-in {name} must return the same shape for every image.")
    if kind == "descriptor":
        return np.array([features for [features] in results])
    return tuple(_stack_maps(name, maps, mask) for maps in zip(*results, strict=True))


def _check_map_shapes(name: str, maps: Sequence[FloatArray]) -> None:
    if not maps or any(output.ndim != 2 or not output.size for output in maps):
        shapes = [output.shape for output in maps]
        raise InputError(
            f"The plug-in {name} must return a (y, x) array, or a tuple of them; it returned shapes {shapes}."
        )


def _stack_maps(name: str, maps: Sequence[FloatArray], input_mask: BoolArray | None) -> MaskedMaps:
    """Stack one output map of each image. A map has its own NumPy mask, or else the mask of the input."""
    # A large image is alone in its batch, and is not copied.
    values = np.ascontiguousarray(np.asarray(maps[0])[None] if len(maps) == 1 else maps)
    mask = input_mask
    if input_mask is not None:
        if any(isinstance(output, np.ma.MaskedArray) for output in maps):
            mask = ~np.array([np.ma.getmaskarray(output) for output in maps])
            mask &= input_mask if mask.shape == input_mask.shape else True
        elif values.shape != input_mask.shape:
            raise InputError(
                f"The plug-in {name} changed the shape of a masked image from {input_mask.shape[1:]} to "
                f"{values.shape[1:]}, so it must return a numpy.ma.MaskedArray that masks the invalid pixels."
            )
    if mask is not None:
        values = clear_invalid_pixels(values, mask)
    if not np.isfinite(values).all():
        raise InputError(f"The plug-in {name} returned NaN or infinite values.")
    return MaskedMaps(values, mask)


def _load_function(name: str, source: PluginSource) -> Callable[..., object]:
    """Return the function that FILE.py:FUNCTION names, executing `source` once per process."""
    file_name, _, function_name = name.rpartition(":")
    with _import_lock, _wrap_plugin_errors(name):
        return getattr(import_plugin(file_name, source), function_name)


@contextmanager
def _wrap_plugin_errors(name: str) -> Iterator[None]:
    """Convert an exception from plug-in code to an `InputError` that names the plug-in."""
    try:
        yield
    except (BadImageError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"The plug-in {name} failed: {type(error).__name__}: {error}") from error
