"""The cells of a manifest, from delimited text or a workbook, in the forms that spreadsheets save."""

import csv
import io
import itertools
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from retinatex._core.text import format_truncated_list
from retinatex.datasets.listing import WORKBOOK_SUFFIXES
from retinatex.datasets.manifest_headers import STANDARD_COLUMNS, find_label_columns, find_path_columns
from retinatex.datasets.options import DatasetOptions
from retinatex.exceptions import InputError
from retinatex.io.formats import IMAGE_SUFFIXES
from retinatex.io.paths import get_suffix

_DELIMITERS = ",;\t|"
# A spreadsheet may have a title and remarks above its header. The search for it stops at these bounds.
_MAX_HEADER_LINES = 50
_MAX_HEADER_CHARACTERS = 2**16

Row = tuple[int, list[str]]
"""A line number, and the cells on that line."""


class Table(NamedTuple):
    """The named columns of a manifest. The standard names are in lower case."""

    name: str
    columns: dict[str, list[str]]
    line_numbers: list[int]
    path_column: str


class _Header(NamedTuple):
    line_number: int
    cells: list[str]
    delimiter: str = ""


def decode_text(content: bytes) -> str:
    """Decode UTF-8, UTF-16 with a byte-order mark, Windows-1252, or Mac OS Roman with CR line endings."""
    from ftfy import guess_bytes

    return guess_bytes(content)[0].removeprefix("\ufeff")


def read_table(content: bytes, name: str, options: DatasetOptions) -> Table:
    """Read the table in `content`. Raises `InputError` unless it has a column of paths."""
    header, rows = _open_table(content, name, options)
    names = [cell.lower() if cell.lower() in STANDARD_COLUMNS else cell for cell in header.cells]
    duplicates = [column for column in names if column and names.count(column) > 1]
    if duplicates:
        raise InputError(
            f"{name}, line {header.line_number}: two columns are named {duplicates[0]}; rename one."
        )

    columns: dict[str, list[str]] = {column: [] for column in names if column}
    line_numbers = []
    last_named_index = max(index for index, column in enumerate(names) if column)
    path_index = names.index(find_path_columns(names, options.path_column)[0])
    for line_number, cells in rows:
        if any(cells[last_named_index + 1 :]):
            quoting = f"put quotes around a cell that contains {header.delimiter!r}, or " * bool(
                header.delimiter
            )
            raise InputError(
                f"{name}, line {line_number}: more cells than the header has columns; "
                f"{quoting}name the column."
            )
        cells += [""] * (len(names) - len(cells))
        # Tables that were pasted together repeat the header.
        if any(cells) and cells[path_index].lower() != names[path_index].lower():
            line_numbers.append(line_number)
            for column, cell in zip(names, cells, strict=False):
                if column:
                    columns[column].append(sys.intern(cell))
    return Table(name, columns, line_numbers, _choose_path_column(columns, name, options))


def read_header(content: bytes, name: str, options: DatasetOptions) -> list[str]:
    """Return the column names of a table, or none if it has no column of paths or is unreadable."""
    try:
        return _open_table(content, name, options)[0].cells
    except InputError:
        return []


def _open_table(content: bytes, name: str, options: DatasetOptions) -> tuple[_Header, Iterable[Row]]:
    """Return the header, and the rows below it."""
    if get_suffix(name) in WORKBOOK_SUFFIXES:
        return _open_workbook(content, name, options)
    text = decode_text(content)
    lines = itertools.islice(io.StringIO(text[:_MAX_HEADER_CHARACTERS], newline=""), _MAX_HEADER_LINES)
    candidates = [
        _Header(
            number,
            _strip_cells(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))),
            delimiter,
        )
        for number, line in enumerate(lines, 1)
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True)
    ]
    header = _select_header(candidates, options)
    if header is None:
        raise _create_header_error(name, candidates, options)
    return header, _generate_text_rows(text, name, header)


def _open_workbook(content: bytes, name: str, options: DatasetOptions) -> tuple[_Header, Iterable[Row]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {
            title: workbook.get_sheet_by_name(title, load_merged_cells=False).to_python(skip_empty_area=False)
            for title in workbook.sheet_names
        }
    except CalamineError as error:
        raise InputError(f"{name} is not a readable workbook ({error}); save it again, or as CSV.") from None

    tables = {}
    all_candidates = []
    for title, sheet in sheets.items():
        rows = [(number, _strip_cells(map(_format_cell, row))) for number, row in enumerate(sheet, 1)]
        candidates = [_Header(*row) for row in rows[:_MAX_HEADER_LINES]]
        all_candidates += candidates
        if header := _select_header(candidates, options):
            tables[title] = header, rows[header.line_number :]
    if not tables:
        raise _create_header_error(name, all_candidates, options)
    best_rank = max(_rank_header(header, options) for header, _ in tables.values())
    titles = [title for title, (header, _) in tables.items() if _rank_header(header, options) == best_rank]
    if len(titles) > 1:
        raise InputError(
            f"Several sheets of {name} list images ({format_truncated_list(titles)}); merge them into one, "
            "with a subset column if they are the training and test sets."
        )
    return tables[titles[0]]


def _format_cell(value: object) -> str:
    """Return a workbook's cell as it is displayed. Integers are stored as floats."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _strip_cells(cells: Iterable[str]) -> list[str]:
    return [cell.strip() for cell in cells]


def _rank_header(header: _Header, options: DatasetOptions) -> tuple[bool, int]:
    """Rank a line with a path column, so that a title such as "Images" or "Name, Ann" is not the header."""
    has_labels = bool(find_label_columns(header.cells, options.label_column))
    return has_labels, sum(map(bool, header.cells))


def _select_header(candidates: list[_Header], options: DatasetOptions) -> _Header | None:
    headers = [
        header
        for header in candidates
        if find_path_columns(header.cells, options.path_column)
        and not any(get_suffix(cell) in IMAGE_SUFFIXES for cell in header.cells)
    ]
    return max(headers, key=lambda header: _rank_header(header, options), default=None)


def _create_header_error(name: str, candidates: list[_Header], options: DatasetOptions) -> InputError:
    widest_cells = max((list(filter(None, header.cells)) for header in candidates), key=len, default=[])
    found = f"; its first full row is {format_truncated_list(widest_cells)}" if widest_cells else ""
    if options.path_column is not None:
        return InputError(f"`path_column={options.path_column!r}` is not a column of {name}{found}.")
    return InputError(
        f"{name} has no header row with a column named path, filename, image_id or the like{found}. "
        "Add the header path,label, or name the column with `path_column`."
    )


def _generate_text_rows(text: str, name: str, header: _Header) -> Iterator[Row]:
    lines = itertools.islice(io.StringIO(text, newline=""), header.line_number, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            yield header.line_number + reader.line_num, _strip_cells(row)
    except csv.Error as error:
        line_number = header.line_number + reader.line_num
        raise InputError(f"{name}, line {line_number}: {error}; check its quotes.") from None


def _choose_path_column(columns: dict[str, list[str]], name: str, options: DatasetOptions) -> str:
    """Choose among the columns that are named like paths, preferring those whose values are file names."""
    candidates = find_path_columns(list(columns), options.path_column)
    if len(candidates) == 1:
        return candidates[0]
    file_columns = [
        column
        for column in candidates
        if any(get_suffix(value) in IMAGE_SUFFIXES for value in columns[column])
    ]
    if not file_columns:
        # "image_id" and "filename" say more than "id" or "name".
        file_columns = [column for column in candidates if column.lower() not in ("id", "name")] or candidates
    longest = max(file_columns, key=lambda column: sum(map(len, columns[column])))
    if all(all(map(str.endswith, columns[longest], columns[column])) for column in file_columns):
        return longest
    choices = " or ".join(f"`path_column={column!r}`" for column in file_columns)
    raise InputError(f"Several columns of {name} could name the images; choose {choices}.")
