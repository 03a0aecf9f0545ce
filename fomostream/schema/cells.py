"""Every cell as one float64, so that a batch is an array before anyone knows what its columns are.

A number is itself, a missing cell is NaN, and other text is a code far above any number. These values are stored in
state, so the encoding is part of the state format.
"""

import datetime
import hashlib
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from fastnumbers import try_array, try_float

from fomostream.errors import InputError

MAX_COLUMNS = 4096
MAX_DEPTH = 32
# Numbers are clipped to this, so that sums of their squares stay finite.
LARGEST = 1e100
TIMESTAMP = 1e200
# Of a text, this much is kept to name it in reasons.
LABEL_LENGTH = 60

_MISSING = ["", "na", "n/a", "#n/a", "<na>", "nat", "null", "none", "nil", "-", "--", "?", "\\n"]
_WORDS = dict.fromkeys(_MISSING, math.nan) | {"true": 1.0, "false": 0.0}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_OR_TIME = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?(?:$|[t _,])|\d\d?[-/.]\d\d?[-/.]\d{4}(?:$|[t _,])|\d{8}t\d{4}|\d{4}-\d\d$"
    # With a short year, points make a date only of a padded day and month. The rest are versions, such as 2.1.10.
    r"|(?:\d\d?[-/]\d\d?[-/]|(?:0[1-9]|[12]\d|3[01])\.(?:0[1-9]|1[0-2])\.)\d\d(?:$|[t _,])"
    r"|(?:.{0,20}[ ,])?\d\d?:\d\d(?::\d\d)?(?:$|[ .,z+-]|[ap]m)"
    rf"|(?:[a-z]{{3,9}},? )?(?:{_MONTH} +\d\d?,? \d\d|\d\d?[-/ ]{_MONTH}[-/ ,]+\d\d)"
)


class Records(NamedTuple):
    """Consecutive records, as encoded cells."""

    names: tuple[str, ...]
    values: np.ndarray  # (records, names)
    labels: dict[float, str]  # the text behind each code

    def take(self, rows: slice | np.ndarray) -> "Records":
        return Records(self.names, self.values[rows], self.labels)


def is_number(values: np.ndarray) -> np.ndarray:
    return values <= LARGEST


def is_text(values: np.ndarray) -> np.ndarray:
    return values > TIMESTAMP


def encode(names: Sequence[str], cells: Sequence[Any], rows: int, respell: Callable[[str], str] = str.strip) -> Records:
    """`cells` holds `rows` rows, one after the other: numbers, text of any kind, booleans or None.

    Text that is not a number gets a second chance to be one after `respell`.
    """
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{len(names):,} columns are more than the limit of {MAX_COLUMNS:,}")
    labels: dict[float, str] = {}
    known: dict[str, float] = {}

    def other(cell: Any) -> float:
        if cell is None or isinstance(cell, datetime.date | datetime.time | np.datetime64):
            return TIMESTAMP if cell == cell and cell is not None else math.nan
        text = str(cell)
        if text not in known:
            known[text] = _encode_text(respell(text), labels)
        return known[text]

    try:
        values = try_array(cells, inf=math.nan, on_fail=other, on_type_error=other, on_overflow=math.nan)
    except OverflowError:
        values = try_array([str(cell) for cell in cells], inf=math.nan, on_fail=other)
    if len(values) and np.fmax.reduce(np.abs(values)) > LARGEST:
        coded = np.isin(values, [TIMESTAMP, *labels])
        values = np.where(coded, values, values.clip(-LARGEST, LARGEST))
    return Records(tuple(names), values.reshape(rows, len(names)), labels)


def encode_numbers(names: Sequence[str], values: np.ndarray) -> Records:
    values = np.asarray(values, np.float64)
    return Records(tuple(names), np.where(np.isfinite(values), values.clip(-LARGEST, LARGEST), np.nan), {})


def encode_mappings(records: Sequence[Mapping[str, Any]]) -> Records:
    """Flat records, which need not agree on their names or on their order."""
    names = tuple(records[0]) if records else ()
    if all(tuple(record) == names for record in records):
        return encode(names, [cell for record in records for cell in record.values()], len(records))
    names = tuple(dict.fromkeys(name for record in records for name in record))
    return encode(names, [record.get(name) for record in records for name in names], len(records))


NESTED = frozenset({dict, list, tuple, np.ndarray})


def flatten(record: Mapping[Any, Any]) -> dict[str, Any]:
    """`{"a": {"b": [1, 2]}}` becomes `{"a.b.0": 1, "a.b.1": 2}`."""
    flat: dict[str, Any] = {}

    def add(items: Iterable[tuple[Any, Any]], prefix: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise InputError(f"the record is nested more than {MAX_DEPTH} levels deep")
        for name, value in items:
            if type(value) in NESTED:
                add(value.items() if isinstance(value, dict) else enumerate(value), f"{prefix}{name}.", depth + 1)
            else:
                flat[f"{prefix}{name}"] = value

    add(record.items(), "", 1)
    return flat


def as_given(value: float, labels: Mapping[float, str]) -> float | str:
    """The text behind a code. A number, or NaN, is itself."""
    return "a timestamp" if value == TIMESTAMP else labels.get(value, value)


def show(cell: float | str) -> str:
    return cell if isinstance(cell, str) else "missing" if math.isnan(cell) else f"{cell:.15g}"


def _encode_text(text: str, labels: dict[float, str]) -> float:
    if (number := try_float(text, inf=math.nan, on_fail=None)) is not None:
        return number
    lowered = text.lower()
    if lowered in _WORDS:
        return _WORDS[lowered]
    if _DATE_OR_TIME.match(lowered):
        return TIMESTAMP
    digest = hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=6).digest()
    code = math.ldexp(2**52 + int.from_bytes(digest), 700)
    labels[code] = text[:LABEL_LENGTH]
    return code
