"""Every cell as one float64, so that a batch is an array before anyone knows what its columns are.

A number is itself, a quantity is its number in the base unit, and a missing cell is NaN. Stamps, and above them other
text, are codes above LARGEST. So a number beyond that, of either sign, is folded to below -LARGEST, with its sign in
its last bit. These values are stored in state, so the encoding is part of the state format.
"""

import datetime
import hashlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from fastnumbers import try_array, try_float

from fomostream.errors import InputError
from fomostream.schema import stamps
from fomostream.schema.units import quantity

MAX_COLUMNS = 4096
MAX_DEPTH = 32
MAX_NAME_LENGTH = 1000
# Numbers are clipped to this for scoring, so that sums of their squares stay finite.
LARGEST = 1e100
# Of a text, this much is kept to name it in reasons.
LABEL_LENGTH = 60
# From this many on, a column of stamps is read at once.
MANY_ROWS = 32

_MISSING = ["", "na", "n/a", "#n/a", "<na>", "nat", "null", "none", "nil", "-", "--", "?", "\\n"]
_WORDS = dict.fromkeys(_MISSING, math.nan) | {"true": 1.0, "false": 0.0}
_TIMES = (datetime.date, datetime.time, datetime.timedelta)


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
    return values > stamps.UNDATED


def in_columns(rows: np.ndarray, names: tuple[str, ...], wanted: tuple[str, ...]) -> np.ndarray:
    """Rows of the columns `names`, as rows of the `wanted` ones. Those that they lack are missing."""
    sources, lacking = _sources(names, wanted)
    picked = rows.take(sources, axis=1) if names else np.empty((len(rows), len(wanted)))
    if len(lacking):
        picked[:, lacking] = np.nan
    return picked


@lru_cache(256)
def _sources(names: tuple[str, ...], wanted: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    places = {name: place for place, name in enumerate(names)}
    sources = np.array([places.get(name, -1) for name in wanted], np.int64)
    return sources, np.flatnonzero(sources < 0)


def run_lengths(marked: np.ndarray, before: int = 0) -> np.ndarray:
    """For each cell, how many marked ones in a row end with it. So many came `before` the first."""
    places = np.arange(len(marked))
    return places - np.maximum.accumulate(np.where(marked, -1 - before, places))


def folded(numbers: np.ndarray) -> np.ndarray:
    bits = (-np.abs(numbers)).view(np.int64) & ~1 | (numbers > 0)
    return np.where(np.abs(numbers) > LARGEST, bits.view(np.float64), numbers)


def unfolded(cells: np.ndarray, unit: np.ndarray | float = 1, most: float = LARGEST) -> np.ndarray:
    """The numbers among them in this `unit`, and clipped. Codes stay as they are."""
    numbers = np.where(cells.view(np.int64) & 1 & (cells < -LARGEST), -cells, cells)
    return np.where(present := is_number(cells), (np.where(present, numbers, 0) / unit).clip(-most, most), cells)


def check_width(names: Sequence[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{len(names):,} columns are more than the limit of {MAX_COLUMNS:,}")


def encode(names: Sequence[str], cells: Sequence[Any], rows: int, respell: Callable[[str], str] = str.strip) -> Records:
    """`cells` holds `rows` rows, one after the other: numbers, text of any kind, booleans, times or None.

    Text that is not a number gets a second chance to be one after `respell`.
    """
    check_width(names)
    labels: dict[float, str] = {}
    known: dict[str, float] = {}
    codes, width = [], len(names)
    if stamped := _stamped_columns(cells, width) if rows >= MANY_ROWS else {}:
        cells = list(cells)
        for column in stamped:
            cells[column::width] = [0.0] * rows

    def other(cell: Any) -> float:
        if isinstance(cell, _TIMES):
            value = stamps.from_object(cell)
        elif cell is None:
            return math.nan
        elif (text := str(cell)) in known:
            value = known[text]
        else:
            value = known[text] = stamps.from_iso(text) or _encode_text(respell(text), labels)
        if abs(value) > LARGEST:
            codes.append(value)
        return value

    try:
        values = try_array(cells, inf=math.nan, on_fail=other, on_type_error=other, on_overflow=math.nan)
    except OverflowError:
        codes.clear()
        values = try_array([str(cell) for cell in cells], inf=math.nan, on_fail=other)
    # A huge integer comes back infinite, and one of Python's floats may be a signalling NaN.
    values[~np.isfinite(values)] = math.nan
    if np.count_nonzero(np.abs(values) > LARGEST) > len(codes):
        values = np.where(np.isin(values, codes), values, folded(values))
    for column, found in stamped.items():
        values[column::width] = found
    return Records(tuple(names), values.reshape(rows, width), labels)


def encode_numbers(names: Sequence[str], values: np.ndarray) -> Records:
    values = np.asarray(values, np.float64)
    return Records(tuple(names), np.where(np.isfinite(values), folded(values), np.nan), {})


def encode_mappings(records: Sequence[Mapping[str, Any]]) -> Records:
    """Flat records, which need not agree on their names or on their order."""
    names = tuple(records[0]) if records else ()
    if all(tuple(record) == names for record in records):
        return encode(names, [cell for record in records for cell in record.values()], len(records))
    names = tuple(dict.fromkeys(name for record in records for name in record))
    return encode(names, [record.get(name) for record in records for name in names], len(records))


NESTED = frozenset({dict, list, tuple, np.ndarray})
# In nanoseconds these would pass for plain integers.
NUMPY_TIMES = frozenset({np.datetime64, np.timedelta64})


def flatten(record: Mapping[Any, Any]) -> dict[str, Any]:
    """`{"a": {"b": [1, 2]}}` becomes `{"a.b.0": 1, "a.b.1": 2}`."""
    flat: dict[str, Any] = {}

    def add(items: Iterable[tuple[Any, Any]], prefix: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise InputError(f"the record is nested more than {MAX_DEPTH} levels deep")
        for own, value in items:
            if len(name := f"{prefix}{own}") > MAX_NAME_LENGTH:
                raise InputError(f"a field's name is over the limit of {MAX_NAME_LENGTH:,} characters")
            if type(value) not in NESTED:
                flat[name] = _in_microseconds(value) if type(value) in NUMPY_TIMES else value
            elif len(value):
                add(value.items() if isinstance(value, dict) else enumerate(value), f"{name}.", depth + 1)
            if len(flat) > MAX_COLUMNS:
                raise InputError(f"the record has more fields than the limit of {MAX_COLUMNS:,} columns")

    add(record.items(), "", 1)
    return flat


def as_given(value: float, labels: Mapping[float, str], unit: float = 1) -> float | str:
    """The text behind a code. A number, or NaN, is that many units."""
    if not value > LARGEST:
        return value * unit
    return "a timestamp" if stamps.FIRST_CODE <= value <= stamps.UNDATED else labels.get(value, value)


def show(cell: float | str) -> str:
    return cell if isinstance(cell, str) else "missing" if math.isnan(cell) else f"{cell:.15g}"


def with_quantities(values: np.ndarray, labels: Mapping[float, str]) -> np.ndarray:
    """Saved cells as they are encoded today: earlier releases took a number with a unit for text."""
    numbers = {code: number for code, text in labels.items() if (number := quantity(text)) is not None}
    values, stale = values.copy(), np.isin(values, list(numbers))
    values[stale] = [numbers[code] for code in values[stale].tolist()]
    return values


def _stamped_columns(cells: Sequence[Any], width: int) -> dict[int, np.ndarray]:
    """The codes of those that can be read at once."""
    likely = (column for column, cell in enumerate(cells[:width]) if type(cell) is str and cell[4:5] == "-")
    return {column: codes for column in likely if (codes := stamps.from_iso_column(cells[column::width])) is not None}


def _in_microseconds(time: np.datetime64 | np.timedelta64) -> Any:
    return time.astype(f"{time.dtype.char}8[us]").item()


def _encode_text(text: str, labels: dict[float, str]) -> float:
    if (number := try_float(text, inf=math.nan, on_fail=None)) is not None:
        return folded(np.array(number)).item() if abs(number) > LARGEST else number
    lowered = text.lower()
    if lowered in _WORDS:
        return _WORDS[lowered]
    if (stamp := stamps.from_text(text)) is not None:
        return stamp
    if (number := quantity(text)) is not None and abs(number) <= LARGEST:
        return number
    digest = hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=6).digest()
    code = math.ldexp(2**52 + int.from_bytes(digest), 700)
    labels[code] = text[:LABEL_LENGTH]
    return code
