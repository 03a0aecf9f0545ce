"""Work out from a CSV file's first lines what its delimiter is, and where its header and its rows are."""

import csv
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fomostream.errors import InputError
from fomostream.io.decimals import to_point
from fomostream.io.dialect import Dialect
from fomostream.io.lines import MAX_RECORD_BYTES
from fomostream.schema.cells import MAX_COLUMNS, encode, is_text
from fomostream.schema.stamps import UNDATED

# Earlier ones win a tie: a comma is the likeliest to be inside the cells of another's file.
DELIMITERS = "\t;|,"
SAMPLE_LINES = 64

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))


@dataclass(frozen=True)
class CsvOptions:
    """None is for us to find out."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None


class Layout(NamedTuple):
    """How a CSV file is laid out, as its first lines show."""

    delimiter: str
    header: list[str]
    # The lines that the header takes. They are empty if there is none, and the lines before them are a title.
    header_lines: range
    # The numbers of the lines between the header and the first row that hold units or a second header.
    subheadings: frozenset[int] = frozenset()


class _Row(NamedTuple):
    """One of a file's first rows, split by one candidate delimiter."""

    cells: list[str]
    lines: range


def find_layout(lines: list[str], options: CsvOptions, ended: bool) -> Layout | None:
    """None if more lines are needed. A header and one row are enough, so that a live stream does not wait."""
    final = ended or len(lines) >= SAMPLE_LINES
    delimiter, width, rows = _shape(lines[:SAMPLE_LINES], options.delimiter or DELIMITERS)
    if not rows:
        return None
    if width > MAX_COLUMNS:
        raise InputError(f"{width:,} columns are more than the limit of {MAX_COLUMNS:,}")
    if options.header is not None:
        first = next(row for row in rows if len(row.cells) == width)
        return Layout(delimiter, *first) if options.header else _headless(delimiter, first)
    shaped = [row for row in rows if len(row.cells) == width]
    data = next((index for index, row in enumerate(shaped) if _measured(row).any()), None)
    if data is None:
        return (
            Layout(delimiter, *_fullest(shaped[:3]))
            if final or (len(shaped) > 1 and width > 1 and len(rows) > 3)
            else None
        )
    if data > 0:
        header = _fullest(shaped[:data])
        between = [
            row
            for row in shaped[shaped.index(header) + 1 : data]
            if _names(row, shaped[data]).any() or "-" in row.cells
        ]
        return Layout(delimiter, *header, frozenset(row.lines.stop for row in between))
    first, above = shaped[0], rows[: rows.index(shaped[0])]
    if above and len(above[-1].cells) == width - 1 and not first.cells[-1].strip():
        return Layout(delimiter, *above[-1])
    if len(shaped) == 1 and not final:
        return None
    if _counts_up(first) or (len(shaped) > 1 and all(_names(first, row).any() for row in shaped[1:4])):
        return Layout(delimiter, *first)
    if above:
        raise InputError(
            f"line {above[-1].lines.stop} has {len(above[-1].cells)} cell(s), but the rows under it have {width} "
            f"when split at {delimiter!r}. If it is a title and there is no header, pass --no-header; "
            "if the commas are decimal, pass --delimiter ';'"
        )
    return _headless(delimiter, first)


def resumed_layout(lines: list[str], options: CsvOptions, earlier: Dialect) -> Layout | None:
    """If the input begins with the header of an earlier run, or with a row that fits under it."""
    delimiter, header = earlier.delimiter, earlier.header
    if delimiter is None or options.delimiter not in (None, delimiter):
        return None
    first = next(iter(read_rows(lines[:SAMPLE_LINES], delimiter)), None)
    if first is None or len(first.cells) != len(header):
        return None
    if first.cells == header and options.header is not False:
        # Text under it is an outage, unless this stream's files have units there.
        return None if earlier.has_subheadings else Layout(delimiter, *first)
    goes_on = _measured(first).any() and not (
        options.header or _counts_up(first) or set(first.cells) & set(header) - {""}
    )
    return Layout(delimiter, header, first.lines[:0]) if goes_on else None


def read_rows(lines: list[str], delimiter: str) -> list[_Row]:
    """The rows that are not blank."""
    reader, rows, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [], 0
    for cells in reader:
        if any(cell.strip() for cell in cells):
            rows.append(_Row(cells, range(start, reader.line_num)))
        start = reader.line_num
    return rows


def _shape(lines: list[str], delimiters: str) -> tuple[str, int, list[_Row]]:
    """The delimiter that splits the most rows into the same number of cells, that number, and the rows."""
    shapes = []
    for delimiter in delimiters:
        rows = read_rows(lines, delimiter)
        widths = Counter(len(row.cells) for row in rows)
        width = max(widths, key=lambda width: (widths[width], width), default=1)
        shapes.append((widths[width] if width > 1 else 0, delimiter, width, rows))
    best = max(shapes, key=lambda shape: shape[0])
    return (best if best[0] else shapes[-1])[1:]


def _values(row: _Row) -> np.ndarray:
    return encode([""], [to_point(cell, ",") for cell in row.cells], len(row.cells)).values[:, 0]


def _measured(row: _Row) -> np.ndarray:
    """Which cells are numbers or times."""
    return _values(row) <= UNDATED


def _names(row: _Row, data: _Row) -> np.ndarray:
    """For each number or time in `data`, whether `row` has text in its place."""
    return is_text(_values(row))[_measured(data)]


def _fullest(rows: list[_Row]) -> _Row:
    """A spreadsheet pads a title with empty cells. With one column, only its place tells a title from the header."""
    return max(rows if len(rows[0].cells) > 1 else rows[::-1], key=lambda row: sum(bool(c.strip()) for c in row.cells))


def _counts_up(row: _Row) -> bool:
    """As pandas names columns that have no names."""
    cells = row.cells if row.cells[0] else row.cells[1:]
    return len(row.cells) > 1 and cells == [str(index) for index in range(len(cells))]


def _headless(delimiter: str, first: _Row) -> Layout:
    names = [f"column_{index + 1}" for index in range(len(first.cells))]
    return Layout(delimiter, names, range(first.lines.start, first.lines.start))
