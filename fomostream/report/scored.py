"""Read the output of `run` back in."""

import csv
import io
import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd

from fomostream.errors import InputError
from fomostream.io.csv_format import distinct
from fomostream.io.csv_layout import DELIMITERS
from fomostream.io.decimals import to_point
from fomostream.io.fields import ADDED, PREFIX
from fomostream.schema.cells import encode, flatten, is_number
from fomostream.schema.stamps import is_stamp


@dataclass
class Scored:
    """The input's own columns, and the fields that `run` added, under their plain names."""

    columns: pd.DataFrame
    fields: pd.DataFrame
    decimal: str = "."

    def numbers(self, name: str) -> np.ndarray:
        column = self.columns[name]
        if column.dtype.kind in "fiub":
            return column.to_numpy(float)
        values = encode([name], column.tolist(), len(column), partial(to_point, decimal=self.decimal)).values[:, 0]
        return np.where(is_number(values), values, np.nan)

    def time_column(self) -> str | None:
        first = self.columns.head(20)
        values = encode(list(first), first.to_numpy(object).ravel().tolist(), len(first)).values
        return next((name for name, cells in zip(first, values.T, strict=True) if np.mean(is_stamp(cells)) > 0.5), None)


def read_scored(path: Path) -> Scored:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        head = file.read(2**20)
    try:
        return _read_json_lines(path) if head.lstrip().startswith("{") else _read_csv(path, head)
    except (LookupError, ValueError, csv.Error) as error:
        cause = f"it lacks the fields {', '.join(ADDED)}" if isinstance(error, LookupError) else str(error).strip()
        raise InputError(f"{path} is not the output of `fomostream run`: {cause}") from None


def _read_csv(path: Path, head: str) -> Scored:
    # The header ends with our fields, so it shows the delimiter.
    headers = {
        mark: next(csv.reader(io.StringIO(head), delimiter=mark, skipinitialspace=True), [])
        for mark in DELIMITERS + " :"
    }
    delimiter = {_is_ours(header[-len(ADDED) :]): mark for mark, header in headers.items()}[True]
    names = distinct([name.strip() for name in headers[delimiter][: -len(ADDED)]])
    table = pd.read_csv(
        path,
        sep=delimiter,
        header=0,
        names=range(len(names) + len(ADDED)),
        skipinitialspace=True,
        encoding_errors="replace",
        low_memory=False,
    )
    columns, fields = (
        table.iloc[:, : len(names)].set_axis(names, axis=1),
        table.iloc[:, len(names) :].set_axis(ADDED, axis=1),
    )
    return Scored(columns, fields, "," if delimiter == ";" else ".")


def _is_ours(names: list[str]) -> bool:
    return tuple(name.replace(PREFIX, "") for name in names) == ADDED


def _read_json_lines(path: Path) -> Scored:
    records, fields = [], []
    with path.open("rb") as file:
        for line in filter(bytes.strip, file):
            record = _load(line)
            prefix = ""
            while prefix + PREFIX + "is_outlier" in record:
                prefix += PREFIX
            fields.append([record.pop(prefix + name) for name in ADDED])
            if fields[-1][0] == "rejected":
                record = {}
            records.append(flatten(record) if line.count(b"{") > 1 or b"[" in line else record)
    return Scored(pd.DataFrame(records), pd.DataFrame(fields, columns=ADDED))


def _load(line: bytes) -> dict[str, Any]:
    # Python writes NaN and Infinity, which strict JSON lacks.
    return json.loads(line) if b"NaN" in line or b"Infinity" in line or b"\\ud" in line else orjson.loads(line)
