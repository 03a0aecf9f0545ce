"""Lines of CSV to rows of cells, with the cause for each row that is malformed."""

import csv
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fomostream.errors import InputError
from fomostream.io.csv_layout import Layout
from fomostream.io.lines import Fragment, decode, encode

# A quote that is still open after this many lines is taken for a stray one.
MAX_RECORD_LINES = 100


class Rows(NamedTuple):
    """A batch of lines, split into cells."""

    texts: list[str]
    cells: list[str]  # of all rows, one after the other
    line_numbers: Sequence[int]
    rejected: dict[int, str]


class RowSplitter:
    """Splits one file's lines into rows, which may span lines and batches."""

    def __init__(self, layout: Layout, newline: str) -> None:
        self.layout, self.delimiter, self.newline = layout, layout.delimiter, newline
        self.header = [cell.strip() for cell in layout.header]
        self._lines_read = layout.header_lines.stop
        self._unfinished: list[bytes] = []

    def split(self, lines: list[bytes], ended: bool) -> Rows:
        """A row whose quote is still open is kept for the next call, unless the input has `ended`."""
        lines, self._unfinished = self._unfinished + lines, []
        return self._split_plain(lines) or self._split_any(lines, ended)

    def join(self, cells: list[str]) -> str:
        """Any common delimiter gets a cell quoted, since a spreadsheet may split on another than ours."""
        special = {self.delimiter, *'"\r\n,;\t'}
        quoted = (cell if special.isdisjoint(cell) else '"' + cell.replace('"', '""') + '"' for cell in cells)
        return self.delimiter.join(quoted)

    def _split_plain(self, lines: list[bytes]) -> Rows | None:
        """Quickly, if every line is a whole row with no quotes."""
        data = b"".join(lines)
        if b'"' in data or encode(max(self.header, key=len)) in data or set(map(type, lines)) != {bytes}:
            return None
        texts = decode(data).removesuffix(self.newline).split(self.newline)
        same_endings = data.endswith(b"\n") and data.count(b"\r") == len(lines) * (self.newline != "\n")
        if not same_endings or len(texts) != len(lines):
            return None
        if self._lines_read < max(self.layout.subheadings, default=0) or not all(map(str.strip, texts)):
            return None
        if {text.count(self.delimiter) for text in texts} != {len(self.header) - 1}:
            return None
        first, self._lines_read = self._lines_read + 1, self._lines_read + len(lines)
        return Rows(texts, self.delimiter.join(texts).split(self.delimiter), range(first, self._lines_read + 1), {})

    def _split_any(self, lines: list[bytes], ended: bool) -> Rows:
        texts: list[str] = []
        cause: str | None
        all_cells, line_numbers, rejected = [], [], {}
        decoded, width, start = [decode(line) for line in lines], len(self.header), 0
        while start < len(lines):
            cells, length = self._read_record(decoded, start)
            if cells is None and length < MAX_RECORD_LINES and not ended and type(lines[start]) is bytes:
                self._unfinished = lines[start:]
                break
            if cells is None or (length > 1 and len(cells) != width):
                # Lose one line to a stray quote, not all those up to the next.
                cells, length, cause = decoded[start].rstrip("\r\n").split(self.delimiter), 1, "a quote is never closed"
            else:
                cause = self._fault(cells, self._lines_read + start + 1)
            text = "".join(decoded[start : start + length]).rstrip("\r\n")
            if isinstance(last := lines[start + length - 1], Fragment):
                cause = last.cause
            if text.strip() and not self._repeats_header(cells, self._lines_read + start + 1):
                if cause:
                    rejected[len(texts)] = cause
                    # Surplus cells share the last column, so that the output keeps its shape and loses nothing.
                    text = self.join([*(cells + [""] * width)[: width - 1], self.delimiter.join(cells[width - 1 :])])
                elif len(cells) > width:
                    text = self.join(cells[:width])
                texts.append(text)
                all_cells += [""] * width if cause else cells[:width]
                line_numbers.append(self._lines_read + start + 1)
            start += length
        self._lines_read += start
        return Rows(texts, all_cells, line_numbers, rejected)

    def _read_record(self, lines: list[str], start: int) -> tuple[list[str] | None, int]:
        """The cells of the record at `start`, or None if its quote is still open, and how many lines were read."""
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

    def _fault(self, cells: list[str], line: int) -> str | None:
        width = len(self.header)
        if len(cells) < width or any(cell.strip() for cell in cells[width:]):
            return f"it has {len(cells)} cell{'s' * (len(cells) != 1)}, and the header has {width}"
        return "it reads as units or a second header" if line in self.layout.subheadings else None

    def _repeats_header(self, cells: list[str], line: int) -> bool:
        if not any(cell.strip() in self.header for cell in cells[:2]):
            return False
        stripped = [cell.strip() for cell in cells]
        if stripped != self.header and sorted(stripped) == sorted(self.header):
            raise InputError(f"line {line} repeats the header in another order. Score such files one at a time")
        return stripped == self.header
