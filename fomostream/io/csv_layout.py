"""Work out from a CSV file's first lines what its delimiter is, and where its header and its rows are."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from fomostream.errors import InputError
from fomostream.io.csv_sample import Kind, Row, read_rows
from fomostream.io.csv_table import HEADER_ROWS, Table, find_table, shares_names
from fomostream.schema.cells import MAX_COLUMNS
from fomostream.state.dialect import Dialect

# Earlier ones win a tie: a comma is the likeliest to be inside the cells of another's file.
DELIMITERS = "\t;|,"
# So many rows are enough to judge a layout by, and so many lines are searched for them.
SAMPLE_LINES = 64
HEAD_LINES = 1000

_SPACED_QUOTES = re.compile(r'"[^"]*" [-"\w]')
# A HOBO logger's last columns, which a row with no such event may lack.
_EVENT = re.compile(r"(Coupler \w+|Host Connected|Button \w+|Started|Stopped|End Of File|\w+ Battery) \(LGR ")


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
    # The lines that the header takes. They are empty if there is none, and the lines before them are a preamble.
    header_lines: range
    # The rows between the header and the first record that hold units or a second header.
    subheadings: tuple[list[str], ...] = ()
    # The columns' names, if they are not the header's cells.
    names: list[str] | None = None
    # So many of the last columns have no cell in most rows.
    optional: int = 0


def find_layout(lines: list[str], options: CsvOptions, ended: bool, patient: bool = False) -> Layout | None:
    """None if more lines are needed. A header and one row are enough, so that a live stream does not wait.

    Those may also be the first lines of a preamble, so a caller that expects more at once should be `patient`.
    """
    full = ended or len(lines) >= HEAD_LINES
    table = _table(lines[:HEAD_LINES], options)
    if table is None:
        if full and len(read_rows(lines[:HEAD_LINES], ",")) > 1:
            raise InputError(f"the first {min(len(lines), HEAD_LINES):,} lines hold only comments, and no header")
        return None
    if table.width > MAX_COLUMNS:
        raise InputError(f"{table.width:,} columns are more than the limit of {MAX_COLUMNS:,}")
    if options.header is False:
        return _headless(table)
    if patient and not full and table.is_list:
        return None
    if table.header:
        return _under(table.header, table)
    if options.header:
        return _under((table.records or table.rows)[0], table)
    if not table.records:
        is_enough = full or (len(table.rows) > 1 and len(table.sample) >= (4 if table.width > 1 else SAMPLE_LINES))
        return _under(_header_of_text(table), table) if is_enough else None
    return _without_names(table) if full or (len(table.rows) > 1 and not patient) else None


def resumed_layout(lines: list[str], options: CsvOptions, earlier: Dialect) -> Layout | None:
    """If the input begins with the header of an earlier run, or with a row that fits under it."""
    delimiter, header = earlier.delimiter, earlier.header
    if delimiter is None or options.delimiter not in (None, delimiter):
        return None
    rows = read_rows(lines[:HEAD_LINES], delimiter)
    first = next((row for row in rows if row.cells == header or not row.is_comment), None)
    if first is None:
        return None
    layout = Layout(delimiter, header, range(0), tuple(earlier.subheadings), earlier.names, earlier.optional)
    if first.cells == header and options.header is not False:
        # Earlier releases saved only that there were rows under the header.
        return (
            None if earlier.has_subheadings and not earlier.subheadings else layout._replace(header_lines=first.lines)
        )
    width = len(earlier.names or header)
    fits = width - earlier.optional <= len(first.cells) <= width and first.is_measured
    is_another = options.header or _counts_up(first) or set(first.cells) & set(header) - {""}
    # A preamble's first line may fit too.
    return layout if fits and not is_another and not _is_preamble(rows, header) else None


def _table(lines: list[str], options: CsvOptions) -> Table | None:
    """Spaces also split prose, and a date from its time. They are a delimiter as R writes them, or between numbers."""
    has_header = options.header is not False
    if options.delimiter:
        return find_table(lines, options.delimiter, has_header)
    is_from_r = 2 * sum(bool(_SPACED_QUOTES.match(line)) for line in lines) >= len(lines)
    table = find_table(lines, " " if is_from_r else DELIMITERS, has_header)
    if table is None or table.width > 1 or table.records:
        return table
    spaced = find_table(lines, " ", has_header)
    if spaced is None or (spaced.header is None and not all(row.is_comment for row in spaced.above)):
        return table
    return spaced if spaced.kinds.count(Kind.NUMBER) > max(1, spaced.kinds.count(Kind.TEXT)) else table


def _under(header: Row, table: Table) -> Layout:
    surplus = len(header.cells) - table.width
    events = sum(1 for _ in takewhile(_EVENT.match, reversed(header.cells)))
    layout = Layout(table.delimiter, header.cells, header.lines, optional=max(surplus, events))
    if surplus:
        return layout if surplus > 0 or table.has_trailing_delimiter else layout._replace(names=["", *header.cells])
    between = [row for row in table.above if row.lines.start > header.lines.start and len(row.cells) == table.width]
    subheadings = [
        row.cells
        for row in between
        if not row.is_comment
        and (shares_names(header) if table.measures(row) else table.names_columns(row) or "-" in row.cells)
    ]
    if len(set(map(tuple, subheadings))) > 2 * HEADER_ROWS:
        # So many are records, whose numbers come later.
        return layout
    return layout._replace(subheadings=tuple(subheadings), names=_joined_names(header.cells, subheadings))


def _joined_names(header: list[str], subheadings: list[list[str]]) -> list[str] | None:
    """A name that is blank or shared goes on in the rows under it, as pandas writes columns of several levels."""
    counts = Counter(header)
    names = [
        name if name and counts[name] == 1 else ".".join(filter(None, map(str.strip, (name, *below))))
        for name, *below in zip(header, *subheadings, strict=True)
    ]
    return names if subheadings and names != header else None


def _header_of_text(table: Table) -> Row:
    """With no measurement to go by, it is the fullest of the first rows: a spreadsheet pads a title."""
    rows, (first, *others) = table.rows[:3], table.sample
    if first.is_comment and len(first.cells) == table.width > 1 and others[0] is rows[0]:
        return first
    return max(rows if table.width > 1 else rows[::-1], key=lambda row: row.filled)


def _without_names(table: Table) -> Layout:
    first = table.records[0]
    if _counts_up(first):
        return Layout(table.delimiter, first.cells, first.lines)
    if above := [row for row in table.above if not row.is_comment and len(row.cells) != table.width]:
        count = len(above[-1].cells)
        raise InputError(
            f"line {above[-1].lines.stop} has {count} cell(s), but the rows under it have {table.width} "
            f"when split at {table.delimiter!r}. If it is a title and there is no header, pass --no-header; "
            "if the commas are decimal, pass --delimiter ';'"
            + f"; if the first column has no name, begin the header with {table.delimiter!r}"
            * (count == table.width - 1)
        )
    return _headless(table)


def _is_preamble(rows: list[Row], header: list[str]) -> bool:
    """Whether the header follows rows that each begin with a name of their own."""
    names = set()
    for row in rows:
        if row.cells == header:
            return True
        if not row.is_comment and (not row.begins_with_text or row.cells[0] in names):
            return False
        names.add(row.cells[0])
    return False


def _counts_up(row: Row) -> bool:
    """As pandas names columns that have no names."""
    cells = row.cells if row.cells[0] else row.cells[1:]
    return len(row.cells) > 1 and cells == [str(index) for index in range(len(cells))]


def _headless(table: Table) -> Layout:
    names, start = [f"column_{index + 1}" for index in range(table.width)], table.rows[0].lines.start
    return Layout(table.delimiter, names, range(start, start))
