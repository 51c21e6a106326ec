"""Heat maps of accuracy, or of the gain over a baseline, across two numeric parameters."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colorizer import Colorizer
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from retinatex.experiments.results import TrialResult
from retinatex.report.formatting import format_axis_value, format_group_name
from retinatex.report.grouping import (
    count_groups,
    find_varying_columns,
    get_axis_values,
    group_in_grid_order,
    list_averaged_axes,
)
from retinatex.report.plots.layout import (
    MAX_PANELS,
    Chart,
    create_panels,
    format_truncation_note,
    truncate_middle,
)

_MAX_ANNOTATED_SIDE = 12  # cells; in a larger map the values do not fit in the cells
_MIN_SIDE = 4  # cells; the panel needs this much room for its title and labels
_MAX_FIGURE_WIDTH = 9.5  # inches
_MIN_COLOUR_RANGE = 0.1  # percentage points; gives constant values a valid colour scale
_LUMA_WEIGHTS = (0.3, 0.59, 0.11)


def plot_heatmaps(results: Sequence[TrialResult], y_axis: str, x_axis: str) -> Chart:
    """Plot `y_axis` against `x_axis` for each combination of the other axes, on one colour scale."""
    has_gain = all(result.gain is not None for result in results)
    metric = "gain" if has_gain else "accuracy"
    y_values = get_axis_values(results, y_axis)
    x_values = get_axis_values(results, x_axis)
    panel_columns = [column for column in find_varying_columns(results) if column not in (y_axis, x_axis)]
    panel_columns.sort(key=lambda column: count_groups(results, [column]))
    panel_groups = group_in_grid_order(results, panel_columns)
    titles = [format_group_name(panel_columns, key) for key in panel_groups][:MAX_PANELS]

    matrices = np.full((len(titles), len(y_values), len(x_values)), np.nan)
    for matrix, panel_results in zip(matrices, panel_groups.values(), strict=False):
        for result in panel_results:
            cell = y_values.index(result.axes[y_axis]), x_values.index(result.axes[x_axis])
            matrix[cell] = result.gain if has_gain else result.metrics.accuracy
    matrices *= 100

    panel_width = 0.4 * min(max(len(x_values), _MIN_SIDE), _MAX_ANNOTATED_SIDE) + 0.6
    panel_height = 0.26 * min(max(len(y_values), _MIN_SIDE), _MAX_ANNOTATED_SIDE) + 0.7
    column_count = _choose_column_count(count_groups(results, panel_columns[-1:]), panel_width)
    figure, panels = create_panels(titles, column_count, (panel_width, panel_height))
    figure.set_figwidth(figure.get_figwidth() + 0.6)  # for the colour bar

    colorizer = _create_colorizer(matrices)
    for panel, matrix in zip(panels, matrices, strict=True):
        _plot_matrix(panel, matrix, colorizer)
        _set_ticks(panel.yaxis, y_axis, y_values)
        _set_ticks(panel.xaxis, x_axis, x_values)
    for panel in panels[::column_count]:
        panel.set_ylabel(truncate_middle(y_axis))
    for panel in panels[-column_count:]:
        panel.set_xlabel(truncate_middle(x_axis))
    row_count = math.ceil(len(panels) / column_count)
    figure.colorbar(
        panels[0].collections[0],
        ax=panels,
        label="Gain (points)" if has_gain else "Accuracy (%)",
        shrink=min(1, 1.5 / row_count),
        pad=0.02,
        aspect=25,
    )

    name = f"{metric}-by-{y_axis}-{x_axis}"
    caption = f"{'Gain over the baseline' if has_gain else 'Accuracy'} for each {y_axis} and {x_axis}"
    averaged_axes = list_averaged_axes(results[0])
    if averaged_axes:
        name += f"-mean-over-{'-'.join(averaged_axes)}"
        caption += f", averaged over {' and '.join(averaged_axes)}"
    caption += ". A rectangle marks each panel's highest value on the test images."
    caption += format_truncation_note(len(panel_groups) - MAX_PANELS, "panels")
    return Chart(name, figure, caption)


def _choose_column_count(related_panel_count: int, panel_width: float) -> int:
    """Return the most panels per row that fit, preferring a divisor of `related_panel_count`."""
    max_count = max(1, int(_MAX_FIGURE_WIDTH / panel_width))
    for count in range(max_count, 1, -1):
        if related_panel_count % count == 0:
            return count
    return max_count


def _create_colorizer(values: NDArray[np.float64]) -> Colorizer:
    """Use a diverging colour map if the values have both signs, and otherwise a sequential one."""
    low, high = np.nanmin(values), np.nanmax(values)
    if low < 0 < high:
        return Colorizer("RdBu", CenteredNorm(halfrange=max(-low, high)))
    return Colorizer("viridis", Normalize(low, max(high, low + _MIN_COLOUR_RANGE)))


def _set_ticks(panel_axis: Axis, axis: str, values: Sequence[float | None]) -> None:
    step = math.ceil(len(values) / _MAX_ANNOTATED_SIDE)
    labels = [format_axis_value(axis, value) for value in values[::step]]
    panel_axis.set_ticks(range(0, len(values), step), labels)


def _plot_matrix(panel: Axes, matrix: NDArray[np.float64], colorizer: Colorizer) -> None:
    """Plot the cells, outline the maximum, and write the values if they fit."""
    height, width = matrix.shape
    panel.pcolormesh(
        np.arange(width), np.arange(height), matrix, colorizer=colorizer, edgecolors="face", linewidth=0.2
    )
    panel.spines[:].set_visible(False)
    panel.tick_params(length=0)

    luma = colorizer.to_rgba(matrix)[..., :3] @ _LUMA_WEIGHTS
    text_colours = np.where(luma < 0.5, "white", "black")
    y, x = divmod(int(np.nanargmax(matrix)), width)
    panel.add_patch(Rectangle((x - 0.44, y - 0.42), 0.88, 0.84, fill=False, color=text_colours[y, x]))
    if max(height, width) > _MAX_ANNOTATED_SIDE:
        return
    for y, x in np.argwhere(~np.isnan(matrix)).tolist():
        text = f"{matrix[y, x]:z.1f}".replace("-", "−")
        panel.text(x, y, text, size=7, ha="center", va="center", color=text_colours[y, x], in_layout=False)
