"""Results as LaTeX tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from retinatex._core.text import escape_control_characters
from retinatex.experiments.results import TrialResult
from retinatex.report.formatting import AXIS_TITLES, NOISE_AXES, GroupKey, format_group_name, format_percent
from retinatex.report.grouping import (
    DATA_COLUMNS,
    count_groups,
    find_varying_columns,
    get_group_key,
    group_in_grid_order,
    split_into_grids,
)
from retinatex.report.text_tables import create_results_table

_MAX_LINES_PER_PAGE = 50  # a longer body needs `longtable`
_MAX_COLUMNS_AT_NORMAL_SIZE = 5
_MAX_VALUE_COLUMNS = 9  # that fit the width of a page
_MAX_VALUE_COLUMNS_WITH_STD = 6
_MAX_CELLS_PER_RESULT = 1.5  # so that a pivoted table is at least two thirds full

_PREAMBLE = (
    "% Needs \\usepackage{booktabs,longtable}.\n"
    "% Names outside the Latin alphabet need LuaLaTeX or XeLaTeX, and a font that has them.\n"
)
_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # At the start of a row, these would be parsed as arguments of the preceding \\.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "±": r"$\pm$",
        "σ": r"$\sigma$",
        "ε": r"$\varepsilon$",
    }
)


@dataclass(frozen=True)
class _Tabular:
    """The lines of a `tabular` environment. `alignment` has one letter for each column."""

    header: list[str]
    body: list[str]
    alignment: str


def escape_latex(text: str) -> str:
    r"""Return LaTeX source that prints `text` literally.

    >>> print(escape_latex("CLBP_S/M & 5%"))
    CLBP\_S/M \& 5\%
    """
    return escape_control_characters(text).translate(_ESCAPES)


def format_latex_tables(results: Sequence[TrialResult]) -> str:
    """Format one table for each parameter grid, with axes pivoted into columns where they fit."""
    tables = [_format_grid_table(grid) for grid in split_into_grids(results)]
    return "\n".join([_PREAMBLE, *tables])


def _format_grid_table(results: list[TrialResult]) -> str:
    varying_columns = find_varying_columns(results)
    column_axes = _select_column_axes(results, varying_columns)
    if column_axes:
        row_axes = [axis for axis in varying_columns if axis not in column_axes]
        row_axes.sort(key=lambda axis: axis not in DATA_COLUMNS)
        tabular = _create_pivoted_tabular(results, row_axes, column_axes)
    else:
        tabular = _create_flat_tabular(results)
    return _format_environment(tabular, _format_caption(results, tabular, column_axes))


def _select_column_axes(results: list[TrialResult], axes: list[str]) -> list[str]:
    """Choose the axes to pivot into columns: noise first, then data, while the table fits and is dense."""
    has_std = any(result.metrics.std for result in results)
    max_column_count = _MAX_VALUE_COLUMNS_WITH_STD if has_std else _MAX_VALUE_COLUMNS
    by_priority = sorted(axes, key=lambda axis: (axis in NOISE_AXES, axis in DATA_COLUMNS))
    selected: list[str] = []
    for candidate in reversed(by_priority):
        column_axes = [axis for axis in axes if axis == candidate or axis in selected]
        row_axes = [axis for axis in axes if axis not in column_axes]
        column_count = count_groups(results, column_axes)
        cell_count = column_count * count_groups(results, row_axes)
        is_dense = cell_count < _MAX_CELLS_PER_RESULT * len(results)
        if row_axes and column_count <= max_column_count and is_dense:
            selected = column_axes
        elif selected:
            break
    return selected


def _format_caption(results: list[TrialResult], tabular: _Tabular, column_axes: list[str]) -> str:
    caption = "Accuracy in percent"
    if any(r"$\pm$" in line for line in tabular.body):
        caption += ", ± its standard deviation over runs"
    if len(column_axes) > 1:
        caption += f", for each {' and '.join(column_axes)}"
    constants = create_results_table(results).format_constants("; ")
    if constants:
        caption += f" ({constants})"
    return rf"\caption{{{escape_latex(caption)}.}}"


def _format_environment(tabular: _Tabular, caption: str) -> str:
    """Wrap the lines in a floating `table`, or in a `longtable` if they exceed one page."""
    header = [r"\toprule", *tabular.header, r"\midrule"]
    is_wide = len(tabular.alignment) > _MAX_COLUMNS_AT_NORMAL_SIZE
    size_commands = r"\footnotesize\setlength{\tabcolsep}{3pt}" if is_wide else ""
    if len(tabular.body) > _MAX_LINES_PER_PAGE:
        opening = [
            rf"\begingroup{size_commands}",
            rf"\begin{{longtable}}{{{tabular.alignment}}}",
            rf"{caption} \\",
            *header,
            r"\endfirsthead",
            *header,
            r"\endhead",
        ]
        closing = [r"\end{longtable}", r"\endgroup"]
    else:
        opening = [
            r"\begin{table}",
            rf"\centering{size_commands}",
            rf"{caption}\smallskip",
            rf"\begin{{tabular}}{{{tabular.alignment}}}",
            *header,
        ]
        closing = [r"\end{tabular}", r"\end{table}"]
    return "\n".join([*opening, *tabular.body, r"\bottomrule", *closing, ""])


def _create_flat_tabular(results: list[TrialResult]) -> _Tabular:
    """Lay out one line for each result, with the columns of the terminal table."""
    table = create_results_table(results)
    columns = table.key_columns | table.metric_columns
    header = _join_cells([escape_latex(heading) for heading in columns])
    body = [_join_cells([escape_latex(cell) for cell in row]) for row in zip(*columns.values(), strict=True)]
    return _Tabular([header], body, "l" * len(table.key_columns) + "r" * len(table.metric_columns))


def _create_pivoted_tabular(
    results: list[TrialResult], row_axes: list[str], column_axes: list[str]
) -> _Tabular:
    """Lay out accuracies as a matrix of `row_axes` by `column_axes`."""
    column_keys = list(group_in_grid_order(results, column_axes))
    body: list[str] = []
    previous_key: GroupKey = ()
    for row_key, row_results in group_in_grid_order(results, row_axes).items():
        if body and len(row_axes) > 1 and row_key[0] != previous_key[0]:
            body.append(r"\midrule")
        by_column = {get_group_key(result, column_axes): result for result in row_results}
        cells = [by_column.get(column_key) for column_key in column_keys]
        body += _format_row_lines(_format_row_labels(row_key, previous_key), cells)
        previous_key = row_key
    header = _format_header_lines(row_axes, column_axes, column_keys)
    return _Tabular(header, body, "l" * len(row_axes) + "c" * len(column_keys))


def _format_row_labels(row_key: GroupKey, previous_key: GroupKey) -> list[str]:
    """Format the labels of a row, leaving blank the leading ones that repeat the previous row."""
    return [
        "" if row_key[:length] == previous_key[:length] else escape_latex(value)
        for length, value in enumerate(row_key, start=1)
    ]


def _format_header_lines(
    row_axes: list[str], column_axes: list[str], column_keys: list[GroupKey]
) -> list[str]:
    """Format spanning titles for all column axes but the last, and then the headings of the columns."""
    lines = []
    if len(column_axes) == 1:
        title = AXIS_TITLES.get(column_axes[0], column_axes[0])
        lines += _format_spanning_lines([(title, len(column_keys))], len(row_axes))
    for depth, axis in enumerate(column_axes[:-1], start=1):
        prefixes = groupby(column_key[:depth] for column_key in column_keys)
        spans = [(format_group_name([axis], prefix[-1:]), len(list(run))) for prefix, run in prefixes]
        lines += _format_spanning_lines(spans, len(row_axes))
    headings = row_axes + [column_key[-1] for column_key in column_keys]
    lines.append(_join_cells([escape_latex(heading) for heading in headings]))
    return lines


def _format_spanning_lines(spans: list[tuple[str, int]], label_column_count: int) -> list[str]:
    """Format a line of (title, column count) spans, and a line with a rule under each span."""
    cells = [""] * label_column_count
    rules = ""
    first_column = label_column_count + 1
    for title, column_count in spans:
        cells.append(rf"\multicolumn{{{column_count}}}{{c}}{{{escape_latex(title)}}}")
        rules += rf"\cmidrule(lr){{{first_column}-{first_column + column_count - 1}}}"
        first_column += column_count
    return [_join_cells(cells), rules]


def _format_row_lines(labels: list[str], results: list[TrialResult | None]) -> list[str]:
    """Format a line of accuracies, followed by lines of published values and gains if there are any."""
    lines = [_join_cells(labels + [_format_accuracy(result) if result else "" for result in results])]
    secondary_rows = {
        "published": [format_percent(result.published) if result else "" for result in results],
        "gain": [format_percent(result.gain, signed=True) if result else "" for result in results],
    }
    indent = [""] * (len(labels) - 1)
    for name, values in secondary_rows.items():
        if any(values):
            cells = [rf"\textit{{{value.replace('-', '$-$')}}}" if value else "" for value in values]
            lines.append(_join_cells([*indent, rf"\quad\textit{{{name}}}", *cells]))
    return lines


def _format_accuracy(result: TrialResult) -> str:
    cell = format_percent(result.metrics.accuracy)
    if result.metrics.std:
        cell += rf"{{\scriptsize\,$\pm${format_percent(result.metrics.std)}}}"
    return cell


def _join_cells(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
