"""Find the table among a CSV file's first rows, which may also hold a preamble, damaged rows and a footer."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

from fomostream.io.csv_sample import MEASURED, Kind, Row, read_rows, usual_kinds
from fomostream.schema.roles import TIME_NAME
from fomostream.schema.units import size_of

# So many rows show what a table's columns hold.
TYPICAL_ROWS = 8
# With the names, a logger writes a row or two of units and the like, and pandas a row for each level.
HEADER_ROWS = 4
# So many of the largest tables are looked into.
RIVALS = 16

# LabVIEW names this last column, and gives it a cell only in rows that have a comment.
_OPTIONAL = re.compile(r"(?i)\s*(comments?|notes?|remarks?)?\s*")


class Table:
    """The rows that one delimiter splits into the same number of cells, among all the rows of the sample."""

    def __init__(self, delimiter: str, rows: list[Row], sample: list[Row]) -> None:
        self.delimiter, self.rows, self.sample, self.width = delimiter, rows, sample, len(rows[0].cells)

    @cached_property
    def typical(self) -> list[Row]:
        """From the later half, which is the least likely to be a preamble."""
        later = self.rows[len(self.rows) // 2 :]
        return later[:: -(len(later) // TYPICAL_ROWS or 1)]

    @cached_property
    def kinds(self) -> list[Kind]:
        return usual_kinds([row for row in self.typical if row.is_measured] or self.typical)

    @cached_property
    def records(self) -> list[Row]:
        """The rows from the first that has a measurement where the typical ones do."""
        rows = self.rows[self._preamble_length() :] if not MEASURED.isdisjoint(self.kinds) else []
        return next((rows[index:] for index, row in enumerate(rows) if self._is_record(row)), [])

    @cached_property
    def above(self) -> list[Row]:
        """The rows of any width above the first record."""
        return self.sample[: self.sample.index(self.records[0])] if self.records else []

    @cached_property
    def header(self) -> Row | None:
        rows = [row for row in self.above if len(row.cells) == self.width and not row.is_comment]
        named = self._best_header([row for row in rows if self.names_columns(row)])
        return self._uneven_header(named) or named or self._commented_header()

    @property
    def is_list(self) -> bool:
        """Whether each record begins with a name of its own, as the settings in a preamble do."""
        records = self.records[:TYPICAL_ROWS]
        is_named = all(row.kinds[0] in (Kind.TEXT, Kind.QUANTITY) for row in records)
        return is_named and len({row.cells[0] for row in records}) == len(records)

    @property
    def has_row_names(self) -> bool:
        """Whether the first column is as R writes it: names that differ, or rising row numbers."""
        records = self.records[:TYPICAL_ROWS]
        names = [row.cells[0] for row in records]
        if all(row.is_quoted for row in records):
            return len(set(names)) == len(names)
        if self.width == 2:
            # Unquoted, these are as likely to be one column with decimal commas.
            return self.is_list
        if all(map(str.isdecimal, names)):
            return all(int(a) < int(b) for a, b in pairwise(names)) and (names[0] == "1" or len(names) == TYPICAL_ROWS)
        return self.is_list

    def names_columns(self, row: Row) -> bool:
        """Whether it has a name where the records have a measurement."""
        return any(
            usual in MEASURED and kind not in (usual, Kind.EMPTY, Kind.NUMBER)
            for kind, usual in zip(row.kinds, self.kinds, strict=True)
        )

    def measures(self, row: Row) -> bool:
        """Whether it has a measurement where the records do."""
        return any(
            usual in MEASURED and kind in (usual, Kind.NUMBER)
            for kind, usual in zip(row.kinds, self.kinds, strict=True)
        )

    def _is_record(self, row: Row) -> bool:
        if row.kinds[0] is Kind.TEXT:
            # A setting has its name first, and a spreadsheet pads it with empty cells.
            if self.kinds[0] is not Kind.TEXT or row.filled <= 2 < min(other.filled for other in self.typical):
                return False
            # Some of a header's names may be numbers, such as years.
            if row is self.rows[0] and self.names_columns(row):
                return False
        # A name that is shared goes on in the next row, which may be of numbers.
        top = self.rows[0]
        is_level = not (row.cells[0] or top.cells[0]) and self.kinds[0] is Kind.NUMBER and shares_names(top)
        return self.measures(row) and not is_level

    def _preamble_length(self) -> int:
        """Its rows may look just like records. Then a row of names under them shows where it ends."""
        last_places = {row.cells[0]: index for index, row in enumerate(self.rows)}
        has_keys = self.kinds[0] is Kind.TEXT and len(last_places) < len(self.rows) - TYPICAL_ROWS
        has_ids = self.kinds[0] is Kind.TEXT and not has_keys
        length, is_headed = 0, False
        for index, (before, row) in enumerate(pairwise(self.rows[:-TYPICAL_ROWS]), 1):
            is_headed = is_headed or self.names_columns(before)
            is_setting = last_places[before.cells[0]] < index and (has_ids or before.begins_with_text)
            if not is_setting and (is_headed or index > TYPICAL_ROWS):
                break
            is_apart = row.lines.start > before.lines.stop or (not is_headed and self.rows[0] is not self.sample[0])
            could_be_header = (is_apart or (is_setting and has_keys)) and last_places[row.cells[0]] == index
            is_id = has_ids and any(map(str.isdigit, row.cells[0]))
            if could_be_header and not is_id and self.names_columns(row) and not self.measures(row):
                length = index
        return length

    def _best_header(self, rows: list[Row]) -> Row | None:
        """The fullest row of names. Of several, the first that no other kind of line parts from the records."""
        blocks, block, keys = {}, 0, {row.cells[0] for row in self.typical if self.measures(row)} - {""}
        for before, row in pairwise(self.above):
            is_other = len(before.cells) != self.width or Kind.NUMBER in before.kinds
            blocks[row] = block = block + (is_other or row.lines.start > before.lines.stop)
        # Only its place tells a header from a title over one column, or from a run of settings over two.
        has_settings = self.width == 2 and len(rows) > 2 and self.kinds[0] is not Kind.TEXT
        direction = 1 if self.width == 1 or has_settings else -1

        def rank(row: Row) -> tuple[int, ...]:
            is_names = row.filled * 2 > self.width, not is_units(row), not self.measures(row), row.cells[0] not in keys
            names_time = self.width > 1 and row in rows[-HEADER_ROWS:] and bool(TIME_NAME.search(row.cells[0]))
            return *is_names, row.filled, blocks.get(row, 0), names_time, direction * row.lines.start

        return max(rows, key=rank, default=None)

    def _uneven_header(self, rival: Row | None) -> Row | None:
        """One that lacks the cell of row names or of a trailing delimiter, or whose last columns are optional."""
        rows = [row for row in self.above if not row.is_comment]
        if not rows or Kind.NUMBER in (row := rows[-1]).kinds or (rival and rival.lines.stop >= row.lines.start):
            return None
        if len(row.cells) > self.width:
            return row if all(map(_OPTIONAL.fullmatch, row.cells[self.width :])) and row.filled > 1 else None
        is_short = len(row.cells) == self.width - 1 and (not rival or row.is_quoted)
        return row if is_short and (self.has_trailing_delimiter or self.has_row_names) else None

    @property
    def has_trailing_delimiter(self) -> bool:
        return not any(row.cells[-1].strip() for row in (self.records[0], *self.typical))

    def _commented_header(self) -> Row | None:
        """As NumPy writes it."""
        rows = [row for row in self.above[-HEADER_ROWS:] if row.is_comment and len(row.cells) == self.width]
        return next((row for row in reversed(rows) if not is_units(row) and self.names_columns(row)), None)


def shares_names(row: Row) -> bool:
    return Kind.NUMBER not in row.kinds and len({*row.cells} - {""}) < row.filled


def is_units(row: Row) -> bool:
    """Whether it has units rather than names, or one word throughout."""
    cells = [cell.strip() for cell in row.cells if cell.strip()]
    if len(cells) > 1 and len(set(cells)) == 1:
        return True
    return all(cell[0] in "([" or size_of(cell.lstrip("# ")) or size_of(cell.lower()) for cell in cells)


def find_table(lines: list[str], delimiters: str, has_header: bool) -> Table | None:
    """The one with the most rows, unless a header shows that those are damaged rows or a preamble."""
    tables = sorted(
        _tables(lines, delimiters),
        key=lambda table: (-len(table.rows), table.width == 1, delimiters.index(table.delimiter), -table.width),
    )
    if not tables or not has_header:
        return next(iter(tables), None)
    largest = tables[0]
    headed = (table for table in tables[1:RIVALS] if table.width > 1 and _outranks(table, largest))
    return next(headed, largest)


def _tables(lines: list[str], delimiters: str) -> Iterator[Table]:
    """Those of several columns, and then the rows that no delimiter splits."""
    text, split = "".join(lines), set[int]()
    for delimiter in (each for each in delimiters if each in text or each == delimiters[-1]):
        sample, by_width = read_rows(lines, delimiter), defaultdict(list)
        for row in sample:
            if not row.is_comment and len(row.cells) > 1:
                by_width[len(row.cells)].append(row)
                split.add(row.lines.start)
        yield from (Table(delimiter, rows, sample) for rows in by_width.values())
    if whole := [row for row in sample if not row.is_comment and row.lines.start not in split]:
        yield Table(delimiters[-1], whole, sample)


def _outranks(table: Table, largest: Table) -> bool:
    if table.header is None:
        return False
    if table.delimiter != largest.delimiter and table.rows[-1].lines == largest.rows[-1].lines:
        # Decimal commas split the same rows, and a preamble's commas may add to them.
        is_nearer = not largest.header or table.header.lines.start > largest.header.lines.start
        return largest.delimiter == "," and is_nearer and 2 * len(table.records) > len(largest.records)
    is_below = table.records[0].lines.start > largest.rows[-1].lines.start
    if not largest.records:
        return is_below or (table.header is table.sample[0] and not table.is_list)
    if is_below:
        return not table.is_list and (largest.is_list or (not largest.header and len(table.records) > TYPICAL_ROWS))
    if largest.header is None:
        return table.header.lines.start < largest.records[0].lines.start and (table.width > 2 or not table.is_list)
    # The first of several tables is no preamble of the others.
    is_above = table.delimiter == largest.delimiter and table.header.lines.start < largest.header.lines.start
    return (
        is_above
        and not table.is_list
        and (len(table.records) > TYPICAL_ROWS or len({*table.header.cells} & {*largest.header.cells}) > 1)
    )
