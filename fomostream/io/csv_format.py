"""CSV in and out. A row is written out as the text that it came in as, so its cells cannot change."""

import csv
import logging
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fomostream.errors import InputError
from fomostream.io import decimals
from fomostream.io.csv_layout import SAMPLE_LINES, Layout
from fomostream.io.csv_rows import RowSplitter
from fomostream.io.digits import P_VALUE_DIGITS, SCORE_DIGITS, spell, spell_bands
from fomostream.io.fields import ADDED, Parsed, band_fields, free_prefix
from fomostream.io.lines import decode, encode
from fomostream.io.reasons import reason
from fomostream.io.totals import Totals
from fomostream.isolation import isolated, rejecting
from fomostream.schema import cells as cell_encoding
from fomostream.schema.keys import key_columns, read_keys
from fomostream.schema.roles import listing
from fomostream.state.dialect import Dialect
from fomostream.stream.batch import Batch
from fomostream.stream.results import Results

if TYPE_CHECKING:
    from fomostream.io.csv_clean import CleanReader

log = logging.getLogger(__name__)

# In one batch.
MOST_CELLS, MOST_ROWS = 2**20, 2**15
# Fewer are not worth a call to Arrow, or its import.
MANY_LINES = 128
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class CsvFormat:
    """Parses and renders one CSV input."""

    def __init__(self, layout: Layout, head: list[bytes], dialect: Dialect, key: str | None) -> None:
        """`head` is the input's first lines. `parse` takes those after the header."""
        self.delimiter, self.dialect, self.key = layout.delimiter, dialect, key
        # Up to this line, a cell in doubt says more of the file than of its row.
        self._first_lines = 0 if dialect.header else layout.header_lines.start + SAMPLE_LINES
        _remember(layout, dialect)
        self.newline = "\r\n" if head[layout.header_lines.start].endswith(b"\r\n") else "\n"
        self.rows = RowSplitter(layout, self.newline, dialect)
        self.names = distinct([name.strip() for name in layout.names or layout.header])
        columns = key_columns(key, self.names)
        self._key_columns = (
            {name: self.names.index(name) for name in columns} if set(columns) <= set(self.names) else {}
        )
        self._clean: CleanReader | None = None
        self.totals = Totals(len(self.names), dialect.totals)
        header_lines = b"" if layout.names else b"".join(head[index] for index in layout.header_lines)
        self._header = decode(header_lines).rstrip("\r\n") or self.rows.join(self.names)
        self.bands: tuple[str, ...] = ()
        if not layout.header_lines:
            log.info(f"the input has no header, so its columns are {listing(self.names, 8)} (--header overrides this)")
        if any(line.strip() for line in head[: layout.header_lines.start]):
            log.info(f"taking what is above line {layout.header_lines.start + 1} for a preamble")
        if key is None and {"_field", "_value"} <= set(self.names):
            log.info("if this InfluxDB export has several fields or series, pass --key _field or --key table")

    @property
    def preamble(self) -> bytes:
        prefix = free_prefix(self.names, added := ADDED + band_fields(self.bands))
        return encode(
            self.delimiter.join([self._header, *(self._text(prefix + name) for name in added)]) + self.newline
        )

    def parse(self, lines: list[bytes], ended: bool = False) -> Iterator[Parsed]:
        # A line that is cut short is filled up, so bytes do not bound the cells.
        most = min(MOST_CELLS // len(self.names), MOST_ROWS)
        for start in range(0, len(lines) or 1, most):
            part = lines[start : start + most]
            yield self._parse_clean(part) or self._parse(part, ended and start + most >= len(lines))

    def as_written(self, parsed: Parsed) -> list[dict[str, str]]:
        """Each record's cells, before they were read as numbers."""
        return [dict(zip(self.names, row, strict=False)) for row in self.split(parsed)]

    def split(self, parsed: Parsed) -> Iterator[list[str]]:
        return csv.reader(parsed.originals, delimiter=self.delimiter, skipinitialspace=True)

    def render(self, parsed: Parsed, results: Results) -> bytes:
        d, blank, size = self.delimiter, self.rows.join([""]), len(results.scores)
        statuses, flags = [f"{d}scored{d}"] * size, [f"{d}0{d}{blank}"] * size
        warmup, unflagged = f"{d}warmup{d}", f"{d}{blank}" * 2
        for row in np.flatnonzero(np.isnan(results.scores)).tolist():
            statuses[row], flags[row] = warmup, unflagged
        for row, causes in results.causes.items():
            flags[row] = f"{d}1{d}{self._text(reason(causes))}"
        for row, cause in results.rejected.items():
            why = self._text(f"line {parsed.line_numbers[row]}: {cause}")
            statuses[row], flags[row] = f"{d}rejected{d}", f"{d}{blank}{d}{why}"
        scores, p_values = spell(results.scores, SCORE_DIGITS, blank), spell(results.p_values, P_VALUE_DIGITS, blank)
        delimiters = [d] * size
        columns = [parsed.originals, statuses, scores, delimiters, p_values, flags]
        for numbers in spell_bands(results.bands, blank):
            columns += [delimiters, numbers]
        pieces = [self.newline] * (size * (len(columns) + 1))
        for index, column in enumerate(columns):
            pieces[index :: len(columns) + 1] = column
        return encode("".join(pieces))

    def _parse(self, lines: list[bytes], ended: bool) -> Parsed:
        texts, cells, line_numbers, rejected, after_gaps = self.rows.split(lines, ended)
        width, keys = len(self.names), None
        decimal = self.dialect.decimal

        def encoded(rows: slice) -> tuple[cell_encoding.Records, dict[int, str]]:
            self.dialect.decimal, doubts = decimal, dict[int, str]()
            return self._encode(cells[rows.start * width : rows.stop * width], line_numbers[rows], doubts), doubts

        def blank(row: int, cause: str) -> None:
            rejected[row], cells[row * width : (row + 1) * width] = cause, [""] * width

        records, doubts = isolated(encoded, len(texts), blank)
        rejected = doubts | rejected
        for row in np.flatnonzero(np.isnan(records.values[:, 0])).tolist():
            if not "".join(cells[row * width : (row + 1) * width]).strip():
                rejected.setdefault(row, "the row is empty")
        self._reject_totals(records, line_numbers, after_gaps, rejected)
        if self._key_columns:
            parts = {name: map(str.strip, cells[index::width]) for name, index in self._key_columns.items()}
            keys = read_keys(parts, rejected)
        return Parsed(Batch(records, keys, rejected), texts, line_numbers)

    def _parse_clean(self, lines: list[bytes]) -> Parsed | None:
        """What `_parse` would give, in a fraction of the time. None unless every line is a plain record."""
        if len(lines) < MANY_LINES or not self.delimiter.isascii() or len(self.names) > cell_encoding.MAX_COLUMNS:
            return None
        if (texts := self.rows.clean(data := b"".join(lines), len(lines))) is None:
            return None
        if self._clean is None:
            from fomostream.io.csv_clean import CleanReader

            self._clean = CleanReader(self.names, self.delimiter, self._key_columns)
        found = None
        # If it fails, `_parse` finds the row.
        with rejecting(0, lambda *_: None):
            found = self._clean.read(data, texts, self.dialect.decimal)
        if found is None:
            return None
        (records, keys, keyless, *_), self.dialect.decimal = found
        self._reject_totals(records, line_numbers := self.rows.skip(len(lines)), [], rejected := dict[int, str]())
        return Parsed(Batch(records, keys, keyless | rejected), texts, line_numbers)

    def _reject_totals(
        self,
        records: cell_encoding.Records,
        line_numbers: Sequence[int],
        after_gaps: list[int],
        rejected: dict[int, str],
    ) -> None:
        self.totals.reject(records, line_numbers, after_gaps, rejected)
        self.dialect.totals = self.totals.saved()

    def _encode(self, cells: list[str], line_numbers: Sequence[int], rejected: dict[int, str]) -> cell_encoding.Records:
        width, unsettled, dialect = len(self.names), 0, self.dialect
        if dialect.decimal is None and decimals.has_mark(cells):
            for unsettled, line in enumerate(line_numbers):
                try:
                    dialect.decimal = decimals.settle(
                        cells[unsettled * width : (unsettled + 1) * width], self.delimiter
                    )
                except InputError as doubt:
                    if line <= self._first_lines:
                        raise InputError(f"line {line}: {doubt}") from None
                    rejected.setdefault(unsettled, str(doubt))
                if dialect.decimal:
                    break
        if dialect.decimal == ",":
            cells = cells[: unsettled * width] + decimals.with_points(cells[unsettled * width :])
        return cell_encoding.encode(self.names, cells, len(line_numbers), partial(decimals.to_point, decimal="."))

    def _text(self, text: str) -> str:
        return self.rows.join([defused(text)])


def defused(text: str) -> str:
    """Text of ours that may begin with a name of the user's, as a cell that no spreadsheet will run."""
    return "'" + text if text.startswith(FORMULA_STARTS) else text


def _remember(layout: Layout, dialect: Dialect) -> None:
    if layout.header != dialect.header:
        dialect.totals, dialect.subheadings = {}, []
    dialect.is_json, dialect.delimiter, dialect.header = False, layout.delimiter, layout.header
    dialect.names, dialect.optional = layout.names, layout.optional
    dialect.subheadings = list(layout.subheadings) or dialect.subheadings
    dialect.has_subheadings |= bool(layout.subheadings)
    dialect.in_other_table &= not layout.header_lines


def distinct(names: list[str]) -> list[str]:
    unique: dict[str, None] = {}
    for name in names:
        candidate, copy = name, 1
        while candidate in unique:
            copy += 1
            candidate = f"{name}.{copy}"
        unique[candidate] = None
    return list(unique)
