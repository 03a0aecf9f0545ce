"""Lines of CSV to rows of cells, with the cause for each row that is malformed."""

import csv
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fomostream.errors import InputError
from fomostream.io.comments import COMMENT, MARKS, is_comment, is_prose, prose_cells
from fomostream.io.csv_layout import Layout
from fomostream.io.csv_sample import Row
from fomostream.io.lines import Fragment, decode
from fomostream.state.dialect import Dialect

# A quote that is still open after this many lines is taken for a stray one.
MAX_RECORD_LINES = 100


class Rows(NamedTuple):
    """A batch of lines, split into cells."""

    texts: list[str]
    cells: list[str]  # of all rows, one after the other
    line_numbers: Sequence[int]
    rejected: dict[int, str]
    after_gaps: list[int]  # the rows under a blank line or a comment


class RowSplitter:
    """Splits one file's lines into rows, which may span lines and batches."""

    def __init__(self, layout: Layout, newline: str, dialect: Dialect) -> None:
        self.layout, self.delimiter, self.newline, self.dialect = layout, layout.delimiter, newline, dialect
        self.header = [cell.strip() for cell in layout.header]
        self._names = frozenset(self.header)
        self.width = len(layout.names or layout.header)
        # Since the last record: a header may have rows of units under it, and another table begins after a gap.
        self._after_header, self._after_gap = True, False
        self._lines_read = layout.header_lines.stop
        self._unfinished: list[bytes] = []

    def split(self, lines: list[bytes], ended: bool) -> Rows:
        """A row whose quote is still open is kept for the next call, unless the input has `ended`."""
        lines, self._unfinished = self._unfinished + lines, []
        texts: list[str] = []
        cause: str | None
        all_cells, line_numbers, rejected, after_gaps = [], [], {}, []
        decoded, width, start = [decode(line) for line in lines], self.width, 0
        while start < len(lines):
            cells, length = self._read_record(decoded, start)
            after_gap = self._after_gap
            if cells is None and length < MAX_RECORD_LINES and not ended and type(lines[start]) is bytes:
                self._unfinished = lines[start:]
                break
            if cells is None or (length > 1 and not width - self.layout.optional <= len(cells) <= width):
                # Lose one line to a stray quote, not all those up to the next.
                cells, length, cause = decoded[start].rstrip("\r\n").split(self.delimiter), 1, "a quote is never closed"
            else:
                cause = self._fault(cells, decoded[start])
            text = "".join(decoded[start : start + length]).rstrip("\r\n")
            if isinstance(last := lines[start + length - 1], Fragment):
                cause = last.cause
            if not text.strip():
                self._after_gap = True
            elif self._repeats_header(cells, self._lines_read + start + 1):
                self._after_header, self._after_gap, self.dialect.in_other_table = True, False, False
            else:
                if cause:
                    rejected[len(texts)] = cause
                    # Surplus cells share the last column, so that the output keeps its shape and loses nothing.
                    text = self.join([*(cells + [""] * width)[: width - 1], self.delimiter.join(cells[width - 1 :])])
                elif len(cells) != width:
                    text = self.join(cells := (cells + [""] * width)[:width])
                if after_gap:
                    after_gaps.append(len(texts))
                texts.append(text)
                all_cells += [""] * width if cause else cells[:width]
                line_numbers.append(self._lines_read + start + 1)
            start += length
        self._lines_read += start
        return Rows(texts, all_cells, line_numbers, rejected, after_gaps)

    def clean(self, data: bytes, count: int) -> list[str] | None:
        """The texts of so many lines, if each is a row whose cells only the delimiter parts. It changes nothing.

        It does not count their cells, or look for blank rows. If they pass that too, call `skip` in place of `split`.
        """
        if self._after_gap or self.dialect.in_other_table or (self._after_header and self.layout.subheadings):
            return None
        if self._unfinished or b'"' in data or (self.newline == "\n" and b"\r" in data):
            return None
        whole = data.decode(errors="surrogateescape")
        texts = whole.split(self.newline)
        # A fragment, or a line with another ending, leaves too few.
        if texts.pop() or len(texts) != count or "\ufeff" in whole:
            return None
        if self.delimiter == " " and ("  " in whole or "\n " in whole or whole.startswith(" ")):
            return None
        return None if self._has_header(whole, texts) or self._has_comment(whole, texts) else texts

    def skip(self, count: int) -> range:
        """The numbers of so many lines, which were all records."""
        first, self._lines_read, self._after_header = self._lines_read + 1, self._lines_read + count, False
        return range(first, first + count)

    def join(self, cells: list[str]) -> str:
        """Any common delimiter gets a cell quoted, since a spreadsheet may split on another than ours."""
        special = {self.delimiter, *'"\r\n,;\t'}
        quoted = (cell if special.isdisjoint(cell) else '"' + cell.replace('"', '""') + '"' for cell in cells)
        # Spaces in a row count as one, so an empty cell between them would be lost.
        return self.delimiter.join((cell or '""' for cell in quoted) if self.delimiter == " " else quoted)

    def _has_header(self, whole: str, texts: list[str]) -> bool:
        names = sorted(self.header, key=len, reverse=True)
        # One character is found many times faster than a word.
        if not all(part in whole for part in [*set(names[0]), *names]):
            return False
        likely = (text for text in texts if names[0] in text)
        return any(sorted(map(str.strip, text.split(self.delimiter))) == sorted(names) for text in likely)

    def _has_comment(self, whole: str, texts: list[str]) -> bool:
        marks = tuple(mark for mark in MARKS if mark[0] in whole)
        return any(
            is_prose(text, self.delimiter) or is_comment([cell.lstrip(" ") for cell in text.split(self.delimiter)])
            for text in (texts if marks else ())
            if text.lstrip(" ").startswith(marks)
        )

    def _read_record(self, lines: list[str], start: int) -> tuple[list[str] | None, int]:
        """The cells of the record at `start`, or None if its quote is still open, and how many lines were read."""
        if is_prose(lines[start], self.delimiter):
            return prose_cells(lines[start], self.delimiter), 1
        ran_out = False

        def source() -> Iterator[str]:
            nonlocal ran_out
            for index in range(start, min(start + MAX_RECORD_LINES, len(lines))):
                yield lines[index]
            ran_out = True

        reader = csv.reader(source(), delimiter=self.delimiter, skipinitialspace=True)
        try:
            cells = next(reader)
        except csv.Error:
            return None, MAX_RECORD_LINES
        return None if ran_out else cells, reader.line_num

    def _fault(self, cells: list[str], line: str) -> str | None:
        """Why a row is not a record, if it is not."""
        if is_prose(line, self.delimiter) or is_comment(cells):
            self._after_gap = True
            return COMMENT
        if self._after_header and cells in self.layout.subheadings:
            return "it reads as units or a second header"
        if self._begins_other_table(cells) or self.dialect.in_other_table:
            self.dialect.in_other_table = True
            return "it is in a table with other columns than the first. Score that table from a file of its own"
        if len(cells) < self.width - self.layout.optional or "".join(cells[self.width :]).strip():
            return f"it has {len(cells)} cell{'s' * (len(cells) != 1)}, and the header has {self.width}"
        # A spreadsheet pads a blank line.
        self._after_header, self._after_gap = self._after_header and not any(cells), not any(cells)
        return None

    def _begins_other_table(self, cells: list[str]) -> bool:
        """With a header that has some of our names, as the tables in one export do."""
        if not self._after_gap:
            return False
        names = {cell.strip() for cell in cells} - {""}
        return names != self._names - {""} and not names.isdisjoint(self._names) and not Row(cells).is_measured

    def _repeats_header(self, cells: list[str], line: int) -> bool:
        if self._names.isdisjoint(map(str.strip, cells[:2])):
            return False
        stripped = [cell.strip() for cell in cells]
        if stripped != self.header and sorted(stripped) == sorted(self.header):
            raise InputError(f"line {line} repeats the header in another order. Score such files one at a time")
        return stripped == self.header
