"""CSV output that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import IO

# Matches text that a spreadsheet would evaluate, except for plain signed numbers. Spreadsheets in
# East Asian locales also accept the full-width signs as the start of a formula.
_FORMULA_PREFIX = re.compile(r"[\t\r]|\s*(?![+-]?[0-9]*\.?[0-9]+\Z)[=+\-@\uff1d\uff0b\uff0d\uff20]")

# With this terminator, `csv.writer` quotes cells that contain either CR or LF.
_LINE_TERMINATOR = "\r\n"


class _EchoFile:
    """A file whose `write` returns its argument, so that `csv.writer.writerow` returns the line."""

    def write(self, line: str) -> str:
        return line


def format_csv_lines(rows: Iterable[Iterable[object]]) -> Iterator[str]:
    """Yield each row as a CSV line without a terminator.

    None becomes an empty cell. Text that a spreadsheet would evaluate gets a leading apostrophe.

    >>> print(*format_csv_lines([["=1+1", -2.5, "-3", None, "a,b"]]))
    '=1+1,-2.5,-3,,"a,b"
    """
    writer = csv.writer(_EchoFile(), lineterminator=_LINE_TERMINATOR)
    is_formula = _FORMULA_PREFIX.match
    for row in rows:
        cells = [f"'{cell}" if isinstance(cell, str) and is_formula(cell) else cell for cell in row]
        yield writer.writerow(cells).removesuffix(_LINE_TERMINATOR)


def write_csv(text_file: IO[str], header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Write `header`, and then each of `rows` as soon as the iterable yields it."""
    text_file.writelines(f"{line}\n" for line in format_csv_lines([header]))
    text_file.writelines(f"{line}\n" for line in format_csv_lines(rows))
