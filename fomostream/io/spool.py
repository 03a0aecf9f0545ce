"""CSV and JSON records as Arrow tables. A column gets the narrowest type that loses none of its cells, or is text."""

import json
from collections.abc import Iterator
from contextlib import suppress
from decimal import Context, Decimal
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from fomostream.io.csv_format import CsvFormat
from fomostream.io.decimals import to_point
from fomostream.io.fields import ADDED, Parsed, added_columns, band_fields, free_prefix
from fomostream.io.protocols import Format
from fomostream.io.table_format import with_fields
from fomostream.schema.keys import key_columns
from fomostream.stream.results import Results

CSV_TYPES = [pa.int64(), pa.float64(), pa.bool_(), pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")]
_NULLS = ["", "NA", "N/A", "#N/A", "NULL", "null", "None"]
# As a number, 007 would lose its zeros, a telephone number its plus, and a long id its last digits.
_NOT_NUMBERS = {pa.int64(): r"^\+|^-?0.", pa.float64(): r"^\+\d+$|^[-+]?(0\d|\d{16,}$)"}
# A float holds any number that is this short and has no exponent.
_SHORT = 15
_MISFITS = (pa.ArrowException, ValueError, TypeError, OverflowError)


class Spool:
    """Holds a line of JSON for each batch, in `file`."""

    def __init__(self, file: IO[str]) -> None:
        self.file = file
        self._csv: CsvFormat | None = None
        self._bands: tuple[str, ...] = ()
        # Those that each column may have, best first.
        self._types: dict[str, list[pa.DataType]] = {}

    def add(self, form: Format, parsed: Parsed, results: Results) -> None:
        self._bands = form.bands
        if isinstance(form, CsvFormat):
            self._csv, keys = form, key_columns(form.key, form.names)
            rows = list(form.split(parsed))
            columns = {name: [row[index] for row in rows] for index, name in enumerate(form.names)}
            # The keys 1.1 and 1.10 differ.
            self._types = {name: CSV_TYPES[:1] if name in keys else CSV_TYPES for name in columns}
        else:
            objects = (opened.removesuffix(b",") + b"}" for opened, _ in parsed.originals)
            records = [json.loads(text, parse_float=_float_or_text) for text in objects]
            names = dict.fromkeys(name for record in records for name in record)
            columns = {name: [record.get(name) for record in records] for name in names}
            for name, cells in columns.items():
                self._types[name] = _widened(self._types.get(name, [pa.null()]), cells)
        print(json.dumps([columns, added_columns(results)], default=list), file=self.file)

    def tables(self) -> Iterator[pa.Table]:
        """At least one, all of one schema."""
        types, prefix = self._types, free_prefix(self._types, ADDED + band_fields(self._bands))
        with_words, with_values = set[str](), set[str]()
        for columns, _ in self._batches():
            for name, cells in columns.items():
                types[name] = [kind for kind in types[name] if self._fits(cells, kind)]
                if self._csv and name not in with_values and (texts := set(map(str.strip, cells)) - {""}):
                    (with_words if texts.issubset(_NULLS) else with_values).add(name)
        # `None` or `NA` stands for a missing value only beside values. By itself it may be a name.
        types |= {name: [] for name in with_words - with_values}
        for columns, fields in self._batches():
            blank = [None] * len(fields["status"])
            arrays = [self._array(columns.get(name, blank), *kinds[:1]) for name, kinds in types.items()]
            fields["reason"] = _texts(fields["reason"])
            # A table takes its length from its columns, and JSON may have had none.
            table = pa.table([*arrays, blank], [*_texts(list(types)), ""])
            yield with_fields(table, fields, prefix).remove_column(len(arrays))

    def _batches(self) -> Iterator[Any]:
        self.file.seek(0)
        yield json.loads(self.file.readline() or json.dumps([{}, dict.fromkeys(ADDED, ())]))
        yield from map(json.loads, self.file)

    def _fits(self, cells: list[Any], kind: pa.DataType) -> bool:
        with suppress(*_MISFITS):
            return self._array(cells, kind) is not None
        return False

    def _array(self, cells: list[Any], kind: pa.DataType | None = None) -> pa.Array:
        if kind is None:
            return pa.array(_texts(cells), pa.string())
        if self._csv is None:
            return pa.array(cells, kind)
        texts = pc.utf8_trim_whitespace(pa.array(cells, pa.string()))
        texts = pc.if_else(pc.is_in(texts, pa.array(_NULLS)), None, texts)
        if kind not in _NOT_NUMBERS:
            return texts.cast(kind)
        if self._csv.dialect.decimal == "," or _any_match(texts, ","):
            decimal = self._csv.dialect.decimal or "."
            texts = pa.array([text and to_point(text, decimal) for text in texts.to_pylist()], pa.string())
        if _any_match(texts, _NOT_NUMBERS[kind]):
            raise ValueError("it holds names")
        numbers = texts.cast(kind)
        if kind == pa.float64():
            doubtful = texts.filter(pc.match_substring_regex(texts, f"[eE]|.{{{_SHORT + 1}}}"))
            if not all(map(_is_a_float, doubtful.to_pylist())):
                raise ValueError("it holds more digits than a float")
        return numbers


def _is_a_float(text: str) -> bool:
    """Whether the nearest float gives this number back, when printed with as many digits."""
    if repr(number := float(text)) == text:
        return True
    # An exponent can be too large even for a decimal.
    with suppress(ArithmeticError):
        exact = Decimal(text)
        return exact in (Decimal(repr(number)), Context(len(exact.as_tuple().digits)).create_decimal(number))
    return False


def _float_or_text(text: str) -> float | str:
    return float(text) if _is_a_float(text) else text


def _widened(kinds: list[pa.DataType], cells: list[Any]) -> list[pa.DataType]:
    """The one type that holds these cells of JSON too, if there is one."""
    with suppress(*_MISFITS):
        schemas = [pa.schema({"": kind}) for kind in (*kinds, pa.array(cells).type)]
        kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        # Parquet has no object without fields.
        return [kind] if kinds and "struct<>" not in str(kind) else []
    return []


def _any_match(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())


def _texts(cells: list[Any]) -> list[str | None]:
    """In UTF-8, which a CSV file's bytes need not be."""
    texts = (cell if cell is None or isinstance(cell, str) else json.dumps(cell) for cell in cells)
    return [text and text.encode(errors="backslashreplace").decode() for text in texts]
