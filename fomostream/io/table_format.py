"""Arrow tables in, and CSV or JSON Lines out."""

import io
from datetime import date, timedelta
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.csv

from fomostream.frames import to_batch
from fomostream.io.csv_format import FORMULA_STARTS
from fomostream.io.fields import ADDED, Parsed, added_columns, free_prefix
from fomostream.io.json_format import render_lines
from fomostream.stream.results import Results

ADDED_TYPES = dict(zip(ADDED, [pa.string(), pa.float64(), pa.float64(), pa.bool_(), pa.string()], strict=True))


class TableFormat:
    """Of a Parquet file or of Prometheus's series. As text it is CSV, unless it is `as_json` or CSV cannot hold it."""

    def __init__(self, schema: pa.Schema, key: str | None, as_json: bool) -> None:
        self.key, self.prefix, self._rows_read = key, free_prefix(schema.names), 0
        self.as_json = as_json or not all(map(_fits_csv, schema.types))
        header = pa.table([[]] * (len(schema) + len(ADDED)), [*schema.names, *(self.prefix + name for name in ADDED)])
        self.preamble = b"" if self.as_json else _as_csv(header, include_header=True)

    def parse(self, table: pa.Table) -> Parsed:
        first, self._rows_read = self._rows_read + 1, self._rows_read + len(table)
        return Parsed(to_batch(table, self.key), table, range(first, self._rows_read + 1))

    def render(self, parsed: Parsed, results: Results) -> bytes:
        if self.as_json:
            opened = [(text[:-1] + b",", self.prefix) for text in as_objects(parsed.originals)]
            return render_lines(parsed._replace(originals=opened), results)
        fields = added_columns(results)
        for name, digits in ("score", "%.6g"), ("p_value", "%.4g"):
            fields[name] = np.char.mod(digits, fields[name]).astype(float)
        fields["reason"] = ["'" + text if text.startswith(FORMULA_STARTS) else text for text in fields["reason"]]
        table = with_fields(parsed.originals, fields, self.prefix)
        flags = table.column(at := table.num_columns - 2).cast(pa.int8())
        return _as_csv(table.set_column(at, table.column_names[at], flags), include_header=False)


def with_fields(table: pa.Table, fields: dict[str, Any], prefix: str) -> pa.Table:
    for name, kind in ADDED_TYPES.items():
        table = table.append_column(prefix + name, pa.array(fields[name], kind, from_pandas=True))
    return table


def as_objects(table: pa.Table | pa.RecordBatch) -> list[bytes]:
    """Each row as JSON."""
    options = orjson.OPT_UTC_Z | orjson.OPT_NON_STR_KEYS
    return [orjson.dumps(row, _plain, options) for row in table.to_pylist(maps_as_pydicts="lossy")]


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
