"""Read the output of `run` back in, a chunk at a time."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd

from fomostream.errors import InputError
from fomostream.io.csv_format import distinct
from fomostream.io.csv_layout import DELIMITERS
from fomostream.io.decimals import to_point
from fomostream.io.fields import ADDED, BAND_ENDINGS, PREFIX
from fomostream.io.json_format import in_batches
from fomostream.schema.cells import Records, encode, flatten, unfolded
from fomostream.schema.keys import key_columns, read_keys

# A chunk has about this many cells, or as many rows as would fill this many times the head of the file.
CHUNK_CELLS, CHUNK_HEADS = 400_000, 16

_KEPT_BYTE = re.compile("[\udc80-\udcff]")
_LONG_INTEGER = re.compile(rb":\s*-?\d{19}")
# What is not UTF-8 is most often a spreadsheet's °, µ or €, without which a quantity would be text.
_OR_WINDOWS = "fomostream.windows"


def _as_windows(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_OR_WINDOWS, _as_windows)


def as_read(text: str) -> str:
    """A key or a name from a run, which keeps bytes that are not UTF-8, as it is read back from the run's output."""
    return _KEPT_BYTE.sub(lambda byte: bytes([ord(byte[0]) % 256]).decode("cp1252", "replace"), text)


@dataclass
class Chunk:
    """The input's own columns, and the fields that `run` added, under their plain names. The index is positions."""

    columns: pd.DataFrame
    fields: pd.DataFrame
    decimal: str = "."

    def records(self, names: list[str], rows: np.ndarray | slice = slice(None)) -> Records:
        """Encoded as `run` does."""
        part = self.columns.iloc[rows].reindex(columns=names)
        return encode(names, part.to_numpy(object).ravel().tolist(), len(part), partial(to_point, decimal=self.decimal))

    def cells(self, names: list[str], rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return unfolded(self.records(names, rows).values)

    def texts(self, key: str | None) -> np.ndarray:
        """As keys. They are empty where there is no such cell."""
        if not (names := key_columns(key, self.columns)) or not all(name in self.columns for name in names):
            return np.full(len(self.fields), "", object)
        parts = {
            name: ["" if cell is None or cell != cell else str(cell).strip() for cell in self.columns[name]]
            for name in names
        }
        return np.array(read_keys(parts, {}), object)


def read_scored(path: Path) -> Iterator[Chunk]:
    with path.open(encoding="utf-8-sig", errors=_OR_WINDOWS, newline="") as file:
        head = file.read(2**20)
    try:
        for chunk in _read_json_lines(path) if head.lstrip().startswith("{") else _read_csv(path, head):
            fields = chunk.fields.astype({"score": float, "p_value": float, "is_outlier": float})
            yield replace(chunk, fields=fields)
    except (LookupError, ValueError, TypeError, csv.Error) as error:
        cause = f"it lacks the fields {', '.join(ADDED)}" if isinstance(error, LookupError) else str(error).strip()
        raise InputError(f"{path} is not the output of `fomostream run`: {cause}") from None


def _read_csv(path: Path, head: str) -> Iterator[Chunk]:
    # The header ends with our fields, so it shows the delimiter.
    headers = {
        mark: next(csv.reader(io.StringIO(head), delimiter=mark, skipinitialspace=True), [])
        for mark in DELIMITERS + " :"
    }
    starts = {mark: start for mark, header in headers.items() if (start := _start_of_ours(header)) is not None}
    delimiter, start = starts.popitem()
    names, width = distinct([name.strip() for name in headers[delimiter][:start]]), len(headers[delimiter])
    with pd.read_csv(
        path,
        sep=delimiter,
        header=0,
        names=range(width),
        dtype=object,
        keep_default_na=False,
        na_values=[""],
        skipinitialspace=True,
        encoding_errors=_OR_WINDOWS,
        chunksize=min(CHUNK_CELLS // width, CHUNK_HEADS * (head.count("\n") + 1)),
    ) as tables:
        for table in tables:
            columns, fields = table.iloc[:, : len(names)], table.iloc[:, start : start + len(ADDED)]
            yield Chunk(
                columns.set_axis(names, axis=1), fields.set_axis(ADDED, axis=1), "," if delimiter == ";" else "."
            )


def _start_of_ours(header: list[str]) -> int | None:
    end = len(header)
    while end and header[end - 1].endswith(BAND_ENDINGS):
        end -= 1
    is_ours = tuple(name.replace(PREFIX, "") for name in header[:end][-len(ADDED) :]) == ADDED
    return end - len(ADDED) if is_ours else None


def _read_json_lines(path: Path) -> Iterator[Chunk]:
    with path.open("rb") as file:
        start = 0
        for batch in in_batches(_split(line) for line in file if line.strip()):
            records, fields = zip(*batch, strict=True)
            index = range(start, start := start + len(records))
            yield Chunk(
                pd.DataFrame(list(records), index, dtype=object), pd.DataFrame(list(fields), index, ADDED, object)
            )


def _split(line: bytes) -> tuple[dict[str, Any], list[Any]]:
    record, prefix = _load(line), ""
    while prefix + PREFIX + "is_outlier" in record:
        prefix += PREFIX
    for name in takewhile((prefix + ADDED[-1]).__ne__, list(reversed(record))):
        if name.endswith(BAND_ENDINGS):
            del record[name]
    fields = [record.pop(prefix + name) for name in ADDED]
    if fields[0] == "rejected":
        return {}, fields
    return flatten(record) if line.count(b"{") > 1 or b"[" in line else record, fields


def _load(line: bytes) -> dict[str, Any]:
    # Python writes NaN and Infinity, which strict JSON lacks. And orjson would round a key of over 64 bits.
    with suppress(orjson.JSONDecodeError):
        if not _LONG_INTEGER.search(line):
            return orjson.loads(line)
    return json.loads(line.decode(errors="replace"))
