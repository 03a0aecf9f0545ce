"""Arrow tables in, and CSV or JSON Lines out."""

import io
from collections.abc import Callable
from datetime import date, timedelta
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.csv
from fastnumbers import try_array

from fomostream.frames import flat, to_batch
from fomostream.guarded import withdraw
from fomostream.io.csv_format import defused
from fomostream.io.digits import P_VALUE_DIGITS, SCORE_DIGITS, spell, spell_bands
from fomostream.io.fields import ADDED, Parsed, added_columns, band_fields, free_prefix
from fomostream.io.json_format import render_lines
from fomostream.isolation import Result, isolated
from fomostream.schema.arrow_cells import to_python
from fomostream.stream.results import Results

ADDED_TYPES = dict(zip(ADDED, [pa.string(), pa.float64(), pa.float64(), pa.bool_(), pa.string()], strict=True))


class TableFormat:
    """Of a Parquet file or of Prometheus's series. As text it is CSV, unless it is `as_json` or CSV cannot hold it."""

    def __init__(self, schema: pa.Schema, key: str | None, as_json: bool) -> None:
        self.key, self._names, self._rows_read = key, schema.names, 0
        self.as_json = as_json or not all(map(_fits_csv, schema.types))
        self.bands: tuple[str, ...] = ()

    @property
    def prefix(self) -> str:
        return free_prefix(self._names, ADDED + band_fields(self.bands))

    @property
    def preamble(self) -> bytes:
        if self.as_json:
            return b""
        names = [*self._names, *(defused(self.prefix + name) for name in ADDED + band_fields(self.bands))]
        return _as_csv(pa.table([[]] * len(names), names), include_header=True)

    def parse(self, table: pa.Table) -> Parsed:
        first, self._rows_read = self._rows_read + 1, self._rows_read + len(table)
        batch = _by_rows(lambda part: to_batch(part, self.key), table, failed := dict[int, str]())
        return Parsed(batch._replace(rejected=batch.rejected | failed), table, range(first, self._rows_read + 1))

    def as_written(self, parsed: Parsed) -> list[dict[str, Any]]:
        """Each record's cells, flattened, before they were read as numbers."""
        return list(map(flat, _by_rows(to_python, parsed.originals, {})))

    def render(self, parsed: Parsed, results: Results) -> bytes:
        prefix = self.prefix
        if self.as_json:
            objects = _by_rows(as_objects, parsed.originals, failed := dict[int, str]())
            withdraw(results, failed)
            opened = [(text[:-1] + b",", prefix) for text in objects]
            return render_lines(parsed._replace(originals=opened), results)
        fields = added_columns(results)
        spelt = [spell(results.scores, SCORE_DIGITS, "nan"), spell(results.p_values, P_VALUE_DIGITS, "nan")]
        spelt += spell_bands(results.bands, "nan")
        for name, texts in zip(("score", "p_value", *band_fields(results.bands)), spelt, strict=True):
            fields[name] = try_array(texts)
        fields["reason"] = list(map(defused, fields["reason"]))
        table = with_fields(parsed.originals, fields, prefix)
        flags = table.column(at := len(self._names) + ADDED.index("is_outlier")).cast(pa.int8())
        return _as_csv(table.set_column(at, table.column_names[at], flags), include_header=False)


def with_fields(table: pa.Table, fields: dict[str, Any], prefix: str) -> pa.Table:
    for name, cells in fields.items():
        # A band's name is the user's, and need not be UTF-8.
        spelt = (prefix + name).encode(errors="backslashreplace").decode()
        table = table.append_column(spelt, pa.array(cells, ADDED_TYPES.get(name, pa.float64()), from_pandas=True))
    return table


def as_objects(table: pa.Table) -> list[bytes]:
    """Each row as JSON."""
    options = orjson.OPT_UTC_Z | orjson.OPT_NON_STR_KEYS
    return [orjson.dumps(row, _plain, options) for row in to_python(table)]


def _by_rows(work: Callable[[pa.Table], Result], table: pa.Table, failed: dict[int, str]) -> Result:
    """Each row that it fails on goes into `failed`, and a row of nulls stands in for it."""

    def attempt(rows: slice) -> Result:
        if not failed:
            return work(table[rows])
        places = np.arange(rows.start, rows.stop)
        return work(table.take(pa.array(places, mask=np.isin(places, list(failed)))))

    return isolated(attempt, len(table), failed.setdefault)


def _plain(cell: Any) -> Any:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    return cell.isoformat() if isinstance(cell, date) else str(cell)


def _fits_csv(kind: pa.DataType) -> bool:
    """Arrow would write a duration with no unit."""
    if pa.types.is_dictionary(kind):
        return _fits_csv(kind.value_type)
    tests = (pa.types.is_primitive, pa.types.is_string, pa.types.is_large_string, pa.types.is_decimal)
    return any(test(kind) for test in tests) and not pa.types.is_duration(kind)


def _as_csv(table: pa.Table, include_header: bool) -> bytes:
    pyarrow.csv.write_csv(table, text := io.BytesIO(), pyarrow.csv.WriteOptions(include_header=include_header))
    return text.getvalue()
