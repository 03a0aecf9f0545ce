"""CSV in and out. A row is written out as the text that it came in as, so its cells cannot change."""

import csv
import logging
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fomostream.errors import InputError
from fomostream.io import decimals
from fomostream.io.csv_layout import Layout
from fomostream.io.fields import ADDED, Parsed, free_prefix
from fomostream.io.lines import TOO_LONG, Oversized, decode, encode
from fomostream.stream import cells as cell_encoding
from fomostream.stream.engine import Results
from fomostream.stream.keyed import Batch

log = logging.getLogger(__name__)

# A quote that is still open after this many lines is taken for a stray one.
MAX_RECORD_LINES = 100
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class _Rows(NamedTuple):
    texts: list[str]
    cells: list[str]  # of all rows, one after the other
    line_numbers: Sequence[int]
    rejected: dict[int, str]


class CsvFormat:
    def __init__(self, layout: Layout, head: list[bytes], decimal: str | None, key: str | None) -> None:
        """`head` is the input's first lines. `parse` takes those after the header."""
        self.layout, self.delimiter, self.decimal, self.key = layout, layout.delimiter, decimal, key
        self.header = [cell.strip() for cell in layout.header]
        self.names = distinct(self.header)
        self.newline = "\r\n" if head[layout.header_lines.start].endswith(b"\r\n") else "\n"
        header_text = decode(b"".join(head[index] for index in layout.header_lines)).rstrip("\r\n")
        added = [free_prefix(self.names) + field for field in ADDED]
        self.preamble = encode(self.delimiter.join([header_text or self._join(self.header), *added]) + self.newline)
        self._lines_read = layout.header_lines.stop
        self._unfinished: list[bytes] = []
        if not layout.header_lines:
            log.info(
                f"the input has no header, so its columns are column_1 to {self.names[-1]} (--header overrides this)"
            )
        if any(line.strip() for line in head[: layout.header_lines.start]):
            log.info(f"taking what is above line {layout.header_lines.start + 1} for a title")

    def parse(self, lines: list[bytes], ended: bool = False) -> Parsed:
        lines, self._unfinished = self._unfinished + lines, []
        texts, cells, line_numbers, rejected = self._split_plain(lines) or self._split_any(lines, ended)
        width = len(self.names)
        keys = [cell.strip() for cell in cells[self.names.index(self.key) :: width]] if self.key in self.names else None
        records = self._encode(cells, line_numbers)
        for row in np.flatnonzero(np.isnan(records.values[:, 0])).tolist():
            if not "".join(cells[row * width : (row + 1) * width]).strip():
                rejected.setdefault(row, "the row is empty")
        for row, key in enumerate(keys or ()):
            if not key:
                rejected.setdefault(row, f"its key {self.key} is empty")
        return Parsed(Batch(records, keys, rejected), texts, line_numbers)

    def render(self, parsed: Parsed, results: Results) -> bytes:
        texts, d, end = parsed.originals, self.delimiter, self.newline
        scores, p_values = results.scores.tolist(), results.p_values.tolist()
        normal = f"%s{d}scored{d}%.6g{d}%.4g{d}0{d}{end}"
        lines = list(map(normal.__mod__, zip(texts, scores, p_values, strict=True)))
        for row in np.flatnonzero(np.isnan(results.scores)).tolist():
            lines[row] = f"{texts[row]}{d}warmup{d * 4}{end}"
        for row, reason in results.reasons.items():
            lines[row] = (
                f"{texts[row]}{d}scored{d}{scores[row]:.6g}{d}{p_values[row]:.4g}{d}1{d}{self._text(reason)}{end}"
            )
        for row, cause in results.rejected.items():
            lines[row] = f"{texts[row]}{d}rejected{d * 4}{self._text(f'line {parsed.line_numbers[row]}: {cause}')}{end}"
        return encode("".join(lines))

    def _split_plain(self, lines: list[bytes]) -> _Rows | None:
        """Quickly, if every line is a whole row with no quotes."""
        data = b"".join(lines)
        if b'"' in data or encode(max(self.header, key=len)) in data or Oversized in map(type, lines):
            return None
        texts = decode(data).removesuffix(self.newline).split(self.newline)
        separators = len(self.names) - 1
        if (
            len(texts) != len(lines)
            or data.count(b"\r") != len(lines) * (self.newline != "\n")
            or not data.endswith(b"\n")
        ):
            return None
        if self._lines_read < max(self.layout.subheadings, default=0) or not all(map(str.strip, texts)):
            return None
        if {text.count(self.delimiter) for text in texts} != {separators}:
            return None
        first, self._lines_read = self._lines_read + 1, self._lines_read + len(lines)
        return _Rows(texts, self.delimiter.join(texts).split(self.delimiter), range(first, self._lines_read + 1), {})

    def _split_any(self, lines: list[bytes], ended: bool) -> _Rows:
        texts: list[str] = []
        cause: str | None
        all_cells, line_numbers, rejected = [], [], {}
        decoded, width, start = [decode(line) for line in lines], len(self.names), 0
        while start < len(lines):
            cells, length = self._read_record(decoded, start)
            if cells is None and length < MAX_RECORD_LINES and not ended and type(lines[start]) is not Oversized:
                self._unfinished = lines[start:]
                break
            if cells is None or (length > 1 and len(cells) != width):
                # Lose one line to a stray quote, not all those up to the next.
                cells, length, cause = decoded[start].rstrip("\r\n").split(self.delimiter), 1, "a quote is never closed"
            else:
                cause = self._fault(cells, self._lines_read + start + 1)
            text = "".join(decoded[start : start + length]).rstrip("\r\n")
            if type(lines[start]) is Oversized:
                cause = TOO_LONG
            if text.strip() and not self._repeats_header(cells, self._lines_read + start + 1):
                if cause:
                    rejected[len(texts)] = cause
                    # Surplus cells share the last column, so that the output keeps its shape and loses nothing.
                    text = self._join([*(cells + [""] * width)[: width - 1], self.delimiter.join(cells[width - 1 :])])
                elif len(cells) > width:
                    text = self._join(cells[:width])
                texts.append(text)
                all_cells += [""] * width if cause else cells[:width]
                line_numbers.append(self._lines_read + start + 1)
            start += length
        self._lines_read += start
        return _Rows(texts, all_cells, line_numbers, rejected)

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
        width = len(self.names)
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

    def _encode(self, cells: list[str], line_numbers: Sequence[int]) -> cell_encoding.Records:
        width, unsettled = len(self.names), 0
        if self.decimal is None and not "".join(cells).isdigit():
            for unsettled, line in enumerate(line_numbers):
                row = cells[unsettled * width : (unsettled + 1) * width]
                if any(mark in "".join(row) for mark in ".,") and (mark := decimals.settle(row, self.delimiter, line)):
                    self.decimal = mark
                    break
        if self.decimal == ",":
            start = unsettled * width
            cells = cells[:start] + [decimals.to_point(cell, ",") if "." in cell else cell for cell in cells[start:]]
        return cell_encoding.encode(
            self.names, cells, len(line_numbers), partial(decimals.to_point, decimal=self.decimal or ".")
        )

    def _text(self, text: str) -> str:
        """Text of ours that may begin with a name of the user's, as a cell that no spreadsheet will run."""
        return self._join(["'" + text if text.startswith(FORMULA_STARTS) else text])

    def _join(self, cells: list[str]) -> str:
        special = {self.delimiter, *'"\r\n,;\t'}
        return self.delimiter.join(
            cell if special.isdisjoint(cell) else '"' + cell.replace('"', '""') + '"' for cell in cells
        )


def distinct(names: list[str]) -> list[str]:
    unique: dict[str, None] = {}
    for name in names:
        candidate, copy = name, 1
        while candidate in unique:
            copy += 1
            candidate = f"{name}.{copy}"
        unique[candidate] = None
    return list(unique)
