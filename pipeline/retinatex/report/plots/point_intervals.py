"""A comparison of accuracies as points with confidence intervals, one row for each method."""

from collections.abc import Sequence
from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from retinatex.experiments.results import TrialResult
from retinatex.report.formatting import GroupKey, format_group_name, format_series_names
from retinatex.report.grouping import (
    DATA_COLUMNS,
    count_groups,
    find_varying_columns,
    get_group_key,
    group_results,
)
from retinatex.report.plots.annotations import (
    create_reference_legend,
    create_reference_markers,
    format_marker_note,
)
from retinatex.report.plots.layout import (
    MAX_PANELS,
    Chart,
    LegendEntry,
    add_legend,
    create_panels,
    format_truncation_note,
    truncate_middle,
)
from retinatex.report.plots.style import PALETTE

_MAX_ROWS = 40  # that fit the height of a page
_MAX_ROWS_WITHOUT_COLOUR = 8  # with more, one column is encoded as colour to shorten the figure
_MARKERS = "os^D"
_SERIES_SPREAD = 0.7  # the fraction of a row's height over which its series are offset
_LABEL_INCHES_PER_CHARACTER = 0.065


def plot_point_intervals(results: Sequence[TrialResult], caption_subject: str) -> Chart:
    """Plot one row for each method, in one panel for each dataset."""
    row_columns, colour_columns, panel_columns = _assign_columns(results)
    series_keys = list(group_results(results, colour_columns))
    row_groups = group_results(results, row_columns)
    row_positions = {row_key: y for y, row_key in enumerate(_select_best_rows(row_groups))}
    row_labels = [
        truncate_middle(format_group_name(row_columns, key) or "baseline", 60) for key in row_positions
    ]

    panel_groups = group_results(results, panel_columns)
    titles = [format_group_name(panel_columns, key) for key in panel_groups][:MAX_PANELS]
    column_count = len(titles) if len(titles) <= 4 else 3
    panel_width = 4.0 if len(titles) == 1 else 2.0
    panel_height = 0.3 + len(row_labels) * (0.16 + 0.06 * len(series_keys))
    figure, panels = create_panels(titles, column_count, (panel_width, panel_height))
    label_width = _LABEL_INCHES_PER_CHARACTER * max(len(label) for label in row_labels)
    figure.set_figwidth(figure.get_figwidth() + label_width)

    for panel_index, (panel, panel_results) in enumerate(zip(panels, panel_groups.values(), strict=False)):
        panel.sharex(panels[0])
        for result in panel_results:
            row_key = get_group_key(result, row_columns)
            if row_key not in row_positions:
                continue
            series_index = series_keys.index(get_group_key(result, colour_columns))
            offset = _SERIES_SPREAD * ((series_index + 0.5) / len(series_keys) - 0.5)
            _plot_point(panel, result, row_positions[row_key] + offset, series_index)
        is_first_column = panel_index % column_count == 0
        panel.set_yticks(range(len(row_labels)), row_labels if is_first_column else [])
        panel.set(xlabel="Accuracy (%)", ylim=(len(row_labels) - 0.4, -0.6))
        panel.locator_params(axis="x", nbins=int(2.5 * panel_width), steps=[1, 2, 5, 10])
        panel.tick_params(axis="y", length=0)
        panel.grid()
    # The axis ends just above 100%, with a margin for the markers.
    left, right = panels[0].get_xlim()
    panels[0].set_xlim(right=min(right, 100 + 0.04 * (100 - left)))

    add_legend(figure, _create_series_legend(colour_columns, series_keys) + create_reference_legend(results))
    caption = f"{caption_subject} on held-out samples."
    caption += format_marker_note(results, "Bars")
    caption += format_truncation_note(len(row_groups) - _MAX_ROWS, "rows of lower accuracy")
    caption += format_truncation_note(len(panel_groups) - MAX_PANELS, "panels")
    return Chart("accuracy", figure, caption)


def _assign_columns(results: Sequence[TrialResult]) -> tuple[list[str], list[str], list[str]]:
    """Partition the varying columns into those shown as rows, as colour (at most one) and as panels."""
    columns = find_varying_columns(results)
    row_columns = [column for column in columns if column not in DATA_COLUMNS] or list(columns)
    panel_columns = [column for column in columns if column not in row_columns]
    colour_columns = []
    if len(row_columns) > 1 and count_groups(results, row_columns) > _MAX_ROWS_WITHOUT_COLOUR:
        smallest = min(row_columns, key=lambda column: count_groups(results, [column]))
        if count_groups(results, [smallest]) <= len(_MARKERS):
            colour_columns.append(smallest)
            row_columns.remove(smallest)
    return row_columns, colour_columns, panel_columns


def _select_best_rows(row_groups: dict[GroupKey, list[TrialResult]]) -> list[GroupKey]:
    """Return the keys of the rows with the highest mean accuracy, in their original order."""
    accuracies = {
        key: fmean(result.metrics.accuracy for result in group) for key, group in row_groups.items()
    }
    best_keys = sorted(accuracies, key=lambda key: -accuracies[key])[:_MAX_ROWS]
    return [key for key in row_groups if key in best_keys]


def _plot_point(panel: Axes, result: TrialResult, y: float, series_index: int) -> None:
    colour = PALETTE[series_index]
    marker = _MARKERS[series_index]
    metrics = result.metrics
    if metrics.interval_low is not None and metrics.interval_high is not None:
        panel.plot(
            [100 * metrics.interval_low, 100 * metrics.interval_high], [y, y], color=colour, linewidth=1.2
        )
    if result.published is not None:
        panel.add_line(create_reference_markers([100 * result.published], [y], colour, marker))
    panel.plot(100 * metrics.accuracy, y, color=colour, marker=marker, markersize=3.5)


def _create_series_legend(colour_columns: list[str], series_keys: list[GroupKey]) -> list[LegendEntry]:
    return [
        (Line2D([], [], color=PALETTE[index], marker=_MARKERS[index], markersize=4), name)
        for index, name in enumerate(format_series_names(colour_columns, series_keys))
    ]
