"""A CSV file's first lines as rows, with the kind of each cell."""

import csv
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from fomostream.io.comments import is_comment, is_prose, prose_cells
from fomostream.io.decimals import to_point
from fomostream.io.lines import MAX_RECORD_BYTES
from fomostream.schema import units
from fomostream.schema.cells import encode
from fomostream.schema.stamps import UNDATED

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))


class Kind(Enum):
    """What a cell holds."""

    EMPTY = auto()
    TEXT = auto()
    # A time counts as one.
    NUMBER = auto()
    # A measurement among its like, but a name above plain numbers, as in `25%` or `50 Hz`.
    QUANTITY = auto()


MEASURED = frozenset({Kind.NUMBER, Kind.QUANTITY})


@dataclass(eq=False)
class Row:
    """One of a file's first rows, split by one candidate delimiter."""

    cells: list[str]
    lines: range = range(0)
    is_comment: bool = False
    is_quoted: bool = False

    @cached_property
    def kinds(self) -> list[Kind]:
        texts = [to_point(cell, ",") for cell in self.cells]
        return list(map(_kind, texts, encode([""], texts, len(texts)).values[:, 0].tolist()))

    @property
    def begins_with_text(self) -> bool:
        """Without the cost of reading its other cells."""
        return Row(self.cells[:1]).kinds == [Kind.TEXT]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def is_measured(self) -> bool:
        return not MEASURED.isdisjoint(self.kinds)


def read_rows(lines: list[str], delimiter: str) -> list[Row]:
    """The rows that are not blank."""
    prose = {index for index, line in enumerate(lines) if is_prose(line, delimiter)}
    others = ("" if index in prose else line for index, line in enumerate(lines))
    reader, rows, start = csv.reader(others, delimiter=delimiter, skipinitialspace=True), [], 0
    for read in reader:
        cells = prose_cells(lines[start], delimiter) if start in prose else read
        if "".join(cells).strip():
            comment = start in prose or is_comment(cells)
            rows.append(Row(cells, range(start, reader.line_num), comment, lines[start].startswith('"')))
        start = reader.line_num
    return rows


def usual_kinds(rows: list[Row]) -> list[Kind]:
    """Of each column's cells, less those that are missing."""
    return list(map(_usual, zip(*(row.kinds for row in rows), strict=True)))


def _usual(kinds: tuple[Kind, ...]) -> Kind:
    usual = max((Kind.QUANTITY, Kind.NUMBER, Kind.TEXT), key=kinds.count)
    return usual if usual in kinds else Kind.EMPTY


def _kind(text: str, value: float) -> Kind:
    if not value <= UNDATED:
        return Kind.TEXT if value > UNDATED else Kind.EMPTY
    return Kind.NUMBER if units.quantity(text) is None else Kind.QUANTITY
