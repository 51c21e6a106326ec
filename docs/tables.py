"""Regenerate the tables in docs/ from results: `python docs/tables.py RESULTS`.

RESULTS holds a `<workflow>.json` for each workflow to update, from `retinatex run <workflow> --json`.
A table is delimited by `<!-- workflow: row axes | column axes | axis=value ... -->` and `<!-- end -->`.
"""

import functools
import json
import re
import sys
from pathlib import Path

TABLE_PATTERN = re.compile(
    r"(?P<start_marker><!-- (?P<workflow>[\w-]+): (?P<specification>.*?) -->\n).*?<!-- end -->", re.DOTALL
)


def format_cell(result):
    """Format the gain if there is one, and otherwise the accuracy with the published value in parentheses."""
    if result is None:
        return ""
    if result.get("gain") is not None:
        return f"{100 * result['gain']:+.2f}"
    accuracy = f"{100 * result['accuracy']:.2f}"
    return f"{accuracy} ({100 * result['published']:.2f})" if result["published"] else accuracy


def format_axis_value(result, axis):
    value = result.get(axis, "")
    return f"{value:g}" if isinstance(value, float) else str(value)


def format_table(results, row_axes, column_axes, conditions):
    """Pivot the results that satisfy every (axis, value) in `conditions` into a Markdown table."""
    cells = {}
    for result in results:
        row_key = tuple(format_axis_value(result, axis) for axis in row_axes)
        column_key = tuple(format_axis_value(result, axis) for axis in column_axes)
        is_selected = all(format_axis_value(result, axis) == value for axis, value in conditions)
        if is_selected and all(column_key):
            cells[row_key, column_key] = result
    row_keys = dict.fromkeys(row_key for row_key, _ in cells)
    column_keys = dict.fromkeys(column_key for _, column_key in cells)

    header = [*row_axes, *(" / ".join(column_key) or "accuracy" for column_key in column_keys)]
    rows = [header, ["---"] * len(header)]
    for row_key in row_keys:
        rows.append([*row_key, *(format_cell(cells.get((row_key, key))) for key in column_keys)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def regenerate_table(results_directory, match):
    """Return the new text of a matched table, or its current text if its workflow has no results."""
    path = results_directory / f"{match['workflow']}.json"
    if not path.exists():
        return match[0]
    row_axes, column_axes, terms = (part.split() for part in match["specification"].split("|"))
    results = json.loads(path.read_text())["results"]
    table = format_table(results, row_axes, column_axes, [term.split("=") for term in terms])
    return f"{match['start_marker']}{table}<!-- end -->"


def main(results_directory):
    for page in Path(__file__).parent.glob("*.md"):
        text = page.read_text("utf-8")
        page.write_text(
            TABLE_PATTERN.sub(functools.partial(regenerate_table, results_directory), text), "utf-8"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
