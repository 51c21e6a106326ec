"""Panels, legends and rendering of figures. Sizes are in inches."""

import io
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from retinatex._core.text import escape_control_characters
from retinatex.report.plots.style import DPI

FileFormat = Literal["svg", "pdf", "png"]
LegendEntry = tuple[Artist, str]

MAX_PANELS = 36  # more are unreadable at the width of a page

_TITLE_CHARACTERS_PER_INCH = 12
_TITLE_LINE_HEIGHT = 0.16
_MAX_TITLE_LINES = 3
_MAX_LEGEND_LABEL_LENGTH = 50

# Without timestamps, equal results give byte-identical files.
_FILE_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


@dataclass(frozen=True)
class Chart:
    """A figure with its caption. `name` is the stem of its file names."""

    name: str
    figure: Figure
    caption: str


def truncate_middle(name: str, max_length: int = 30) -> str:
    """Replace the middle of a long name with an ellipsis, since names tend to differ at their ends.

    >>> truncate_middle("specimen-from-the-north-face-07", 16)
    'specimen…face-07'
    """
    text = escape_control_characters(name)
    if len(text) <= max_length:
        return text
    head_length = max_length // 2
    tail_length = (max_length - 1) // 2
    return f"{text[:head_length]}…{text[-tail_length:]}"


def create_panels(
    titles: Sequence[str], column_count: int, panel_size: tuple[float, float]
) -> tuple[Figure, list[Axes]]:
    """Create a figure with one panel of about `panel_size` (width, height) for each title."""
    column_count = min(column_count, len(titles))
    row_count = math.ceil(len(titles) / column_count)
    panel_width, panel_height = panel_size

    line_length = int(panel_width * _TITLE_CHARACTERS_PER_INCH)
    wrapped_titles = [
        textwrap.fill(truncate_middle(title, _MAX_TITLE_LINES * line_length), line_length) for title in titles
    ]
    panel_height += _TITLE_LINE_HEIGHT * max(title.count("\n") for title in wrapped_titles)

    figure = Figure((column_count * panel_width + 0.6, row_count * panel_height + 0.5), layout="constrained")
    panels = [
        figure.add_subplot(row_count, column_count, position, title=title)
        for position, title in enumerate(wrapped_titles, start=1)
    ]
    return figure, panels


def add_legend(
    figure: Figure,
    entries: Sequence[LegendEntry],
    *,
    font_size: float | None = None,
    handle_length: float | None = None,
) -> None:
    """Add a legend on the right of `figure`, and enlarge the figure to fit it."""
    if not entries:
        return
    handles = [handle for handle, _ in entries]
    labels = [truncate_middle(label, _MAX_LEGEND_LABEL_LENGTH) for _, label in entries]
    legend = figure.legend(
        handles, labels, loc="outside right center", fontsize=font_size, handlelength=handle_length
    )
    extent = legend.get_window_extent()
    width, height = extent.width / figure.dpi, extent.height / figure.dpi
    figure.set_size_inches(figure.get_figwidth() + width, max(figure.get_figheight(), height + 0.3))


def format_truncation_note(omitted_count: int, noun: str) -> str:
    """Return a caption sentence about the items that a figure omits, or "" if there are none."""
    if omitted_count <= 0:
        return ""
    return f" Another {omitted_count:,} {noun} are omitted; results.csv has all results."


def render_figure(figure: Figure, file_format: FileFormat, metadata: dict[str, str] | None = None) -> bytes:
    """Return the content of the figure's file in `file_format`."""
    buffer = io.BytesIO()
    figure.savefig(
        buffer,
        format=file_format,
        dpi=DPI,
        bbox_inches="tight",
        pad_inches=0.04,
        metadata=metadata or _FILE_METADATA.get(file_format),
    )
    # Freezing the layout halves the cost of rendering the next format.
    figure.set_layout_engine("none")
    return buffer.getvalue()
