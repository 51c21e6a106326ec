"""What the recipe engine and the xarray adapter know about a filter or descriptor without running it."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Protocol

from msgspec import Meta

from retinatex._core.types import FloatArray
from retinatex.exceptions import BadImageError, InputError

MapShape = tuple[int, int]
"""The height and width of a map, in pixels."""

Sigma = Annotated[float, Meta(gt=0, le=256)]
Threshold = Annotated[float, Meta(ge=0, le=1e6)]


class PairwiseDistance(Protocol):
    """A descriptor's own distance between feature rows. It is picklable, hashable and compared by value."""

    @property
    def cache_key(self) -> int:
        """The value that identifies the distance in cache keys and model files."""

    def __call__(self, first: FloatArray, second: FloatArray) -> FloatArray:
        """Return the (len(first), len(second)) distances between the rows of two matrices."""


@dataclass(frozen=True)
class OperatorSpec:
    """A filter or descriptor, and the properties of its output.

    Each callable other than `function` takes all of the operator's parameters as keywords, with
    the defaults filled in, and runs no kernel.

    Attributes
    ----------
    function : callable
        The public function. Its keyword-only parameters are supplied by the engine, not by recipes.
        With one named `mask`, it is passed the (image, y, x) validity mask of a batch that has invalid
        pixels. Those are 0 in its input, and must be 0 in its maps. A descriptor returns a NaN row for
        an image with too few valid pixels. Without that parameter, masked images are refused.
    version : int or str
        Part of every cache key. Increase it whenever the output of `function` changes.
    get_output_width : callable
        For a filter, the number of maps per input map. For a descriptor, the features per map.
    input_kind : {"maps", "channels", "maps_and_original"}
        "maps" is a float32 (image, y, x) batch. "channels" is the decoded (image, y, x, channel)
        batch, with any number of channels, which no filter may precede.
        "maps_and_original" is "maps", and the unfiltered grey batch as the keyword `original`.
    get_support_radius : callable, optional
        The pixels that a local filter or code reads around each pixel. None if it is not local.
    preserves_shape : bool
        Whether each output pixel is at the position of an input pixel, in a map of the same shape.
    map_names : tuple of str
        The names of a filter's maps, if they have any.
    is_resampling : bool
        Whether the filter only changes the resolution. The names of previewed maps omit it.
    validate_parameters : callable, optional
        Raises `InputError` for parameters that fit no image. `function` calls it too.
    create_distance : callable, optional
        Returns the `PairwiseDistance` of a descriptor whose rows are not vectors.
    get_min_side : callable, optional
        The smallest height and width that `function` accepts. None means 1.
    get_map_shapes : callable, optional
        For a filter that does not preserve the shape, the shape of each output map. Its first
        argument is the shape of the input map.
    """

    function: Callable[..., Any]
    version: int | str
    get_output_width: Callable[..., int]
    input_kind: Literal["maps", "channels", "maps_and_original"] = "maps"
    get_support_radius: Callable[..., int] | None = None
    preserves_shape: bool = True
    map_names: tuple[str, ...] = ()
    is_resampling: bool = False
    validate_parameters: Callable[..., None] | None = None
    create_distance: Callable[..., PairwiseDistance] | None = None
    get_min_side: Callable[..., int] | None = None
    get_map_shapes: Callable[..., list[MapShape]] | None = None

    @functools.cached_property
    def keyword_names(self) -> frozenset[str]:
        """The keyword-only parameters of `function`."""
        parameters = inspect.signature(self.function).parameters.values()
        return frozenset(item.name for item in parameters if item.kind is item.KEYWORD_ONLY)

    def check_mask_support(self) -> None:
        """Raise `InputError` unless `function` has the parameter `mask`."""
        if "mask" not in self.keyword_names:
            raise InputError(
                f"The operator {self.function.__name__} has no parameter `mask`, so it cannot process an "
                "image that has invalid pixels."
            )

    def check_input_shape(self, shape: MapShape, parameters: Mapping[str, Any]) -> None:
        """Raise the `BadImageError` that `function` would raise for a map of `shape`."""
        if self.get_min_side is not None:
            check_min_side(shape, self.get_min_side(**parameters))

    def infer_map_shapes(self, shape: MapShape, parameters: Mapping[str, Any]) -> list[MapShape]:
        """Return the shape of each map that a filter computes from a map of `shape`."""
        if self.get_map_shapes is not None:
            return self.get_map_shapes(shape, **parameters)
        return [shape] * self.get_output_width(**parameters)


def check_min_side(shape: tuple[int, ...], min_side: int) -> None:
    """Raise `BadImageError` if either of the last two lengths in `shape` is below `min_side`."""
    height, width = shape[-2:]
    if min(height, width) < min_side:
        # Feature stores hold this text as the status of the sample.
        raise BadImageError(
            f"too small: a map of {width}×{height} pixels, where {min_side}×{min_side} are needed"
        )
