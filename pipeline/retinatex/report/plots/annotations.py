"""Markers and caption text for confidence intervals and published values."""

from collections.abc import Sequence

from matplotlib.lines import Line2D

from retinatex.experiments.results import TrialResult
from retinatex.report.plots.layout import LegendEntry
from retinatex.report.plots.style import GREY


def create_reference_markers(x: Sequence[float], y: Sequence[float], colour: str, marker: str) -> Line2D:
    """Create the open markers that show published values."""
    return Line2D(
        x,
        y,
        color=colour,
        linestyle="",
        marker=marker,
        markersize=5.5,
        markerfacecolor="none",
        markeredgewidth=0.7,
    )


def create_reference_legend(results: Sequence[TrialResult]) -> list[LegendEntry]:
    """Return the legend entry for published values, if any result has one."""
    if not _has_published_values(results):
        return []
    return [(create_reference_markers([], [], GREY, "o"), "published")]


def format_marker_note(results: Sequence[TrialResult], interval_shapes: str) -> str:
    """Return caption sentences that explain the intervals and the published values, where present."""
    note = ""
    if any(result.metrics.interval_low is not None for result in results):
        note += f" {interval_shapes} are 95% confidence intervals."
    if _has_published_values(results):
        note += " Open markers are the published accuracies."
    return note


def _has_published_values(results: Sequence[TrialResult]) -> bool:
    return any(result.published is not None for result in results)
