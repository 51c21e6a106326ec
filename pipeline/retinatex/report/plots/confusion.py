"""Figures of the confusion matrix, for a few classes or for hundreds."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray

from retinatex.report.plots.layout import Chart, truncate_middle

# Class counts up to which the text fits a matrix of the largest size.
_MAX_NAMED_CLASSES = 64
_MAX_CLASSES_AT_NORMAL_FONT = 45
_MAX_ANNOTATED_CLASSES = 25

_CLOSE_UP_CLASS_COUNT = 16
_MIN_DARK_CELL_PERCENT = 40  # above this, black text has too little contrast


def generate_confusion_charts(confusion: NDArray[np.int64], class_names: Sequence[str]) -> Iterator[Chart]:
    """Yield the whole matrix and, if it is too large to annotate, a close-up of the most confused classes.

    `confusion` holds counts, indexed by (true class, predicted class).
    """
    percentages = 100 * confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    caption = "Predicted labels for each true class, as a percentage of that class's held-out predictions."
    if len(class_names) > _MAX_NAMED_CLASSES:
        caption += " Classes are numbered as in the table of classes."
    yield Chart("confusion", _plot_matrix(percentages, class_names), caption)

    if len(class_names) <= _MAX_ANNOTATED_CLASSES:
        return
    indices = _select_most_confused_classes(percentages)
    if indices:
        figure = _plot_matrix(
            percentages[np.ix_(indices, indices)], [class_names[index] for index in indices]
        )
        caption = f"The {len(indices)} most confused classes, from the same matrix."
        yield Chart("confusion-close-up", figure, caption)


def _select_most_confused_classes(percentages: NDArray[np.float64]) -> list[int]:
    """Return the sorted indices of the classes in the largest off-diagonal cells."""
    errors = percentages - np.diag(percentages.diagonal())
    largest_first = np.argsort(-errors[errors > 0], kind="stable")
    class_pairs = np.argwhere(errors)[largest_first]
    distinct_indices = list(dict.fromkeys(class_pairs.ravel().tolist()))
    return sorted(distinct_indices[:_CLOSE_UP_CLASS_COUNT])


def _plot_matrix(percentages: NDArray[np.float64], class_names: Sequence[str]) -> Figure:
    class_count = len(class_names)
    tick_labels = (
        [truncate_middle(name, 24) for name in class_names] if class_count <= _MAX_NAMED_CLASSES else []
    )
    side_inches = float(np.clip(0.28 * class_count, 2.2, 7.2))
    label_inches = 0.07 * max((len(label) for label in tick_labels), default=3)
    figure = Figure((side_inches + label_inches + 1.5, side_inches + label_inches + 0.5), layout="compressed")
    panel = figure.add_subplot(xlabel="Predicted label", ylabel="True label")
    panel.spines[:].set_visible(True)

    # The square-root scale keeps rare errors visible. Cells are centred on the class numbers, from 1.
    extent = (0.5, class_count + 0.5, class_count + 0.5, 0.5)
    image = panel.imshow(percentages, "Blues", PowerNorm(0.5, 0, 100), interpolation="none", extent=extent)
    figure.colorbar(
        image,
        label="Fraction of the true class (%)",
        ticks=[0, 5, 25, 50, 100],
        shrink=min(1, 3 / side_inches),
        pad=0.03,
    )
    if tick_labels:
        _set_class_ticks(panel, tick_labels, cell_inches=side_inches / class_count)
    if class_count <= _MAX_ANNOTATED_CLASSES:
        _annotate_cells(panel, percentages)
    return figure


def _set_class_ticks(panel: Axes, labels: list[str], cell_inches: float) -> None:
    """Label both axes, rotating the labels of the x axis if they are wider than a cell."""
    positions = range(1, len(labels) + 1)
    size = 8 if len(labels) <= _MAX_CLASSES_AT_NORMAL_FONT else 6.5
    label_inches = 0.075 * max(len(label) for label in labels)
    if label_inches > cell_inches:
        panel.set_xticks(
            positions, labels, size=size, rotation=90, ha="right", va="center", rotation_mode="anchor"
        )
    else:
        panel.set_xticks(positions, labels, size=size)
    panel.set_yticks(positions, labels, size=size)
    panel.tick_params(length=0)


def _annotate_cells(panel: Axes, percentages: NDArray[np.float64]) -> None:
    for y, x in np.argwhere(percentages).tolist():
        text = _format_cell(percentages[y, x])
        colour = "white" if percentages[y, x] > _MIN_DARK_CELL_PERCENT else "black"
        panel.text(x + 1, y + 1, text, size=7.5, ha="center", va="center", color=colour, in_layout=False)


def _format_cell(percentage: float) -> str:
    """Round a nonzero percentage to an integer, but never to 0 or 100."""
    if percentage < 1:
        return "<1"
    if 99 < percentage < 100:
        return ">99"
    return f"{percentage:.0f}"
