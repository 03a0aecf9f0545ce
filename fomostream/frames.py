"""Private. Python's dicts, data frames and arrays as the engine's records."""

import datetime
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from fomostream.errors import InputError
from fomostream.schema import stamps
from fomostream.schema.arrow_cells import may_be_far, to_python
from fomostream.schema.cells import (
    LARGEST,
    MAX_COLUMNS,
    NESTED,
    NUMPY_TIMES,
    Records,
    encode,
    encode_mappings,
    encode_numbers,
    flatten,
)
from fomostream.schema.columns import encode_column, is_typed, side_by_side
from fomostream.schema.keys import key_columns, read_keys
from fomostream.stream.batch import Batch

_NOT_PLAIN = NESTED | NUMPY_TIMES


def names_of(given: str | Iterable[Any] | None) -> tuple[str, ...]:
    """From a list, or from text with commas."""
    listed = given.split(",") if isinstance(given, str) else () if given is None else given
    if not isinstance(listed, Iterable):
        raise InputError(f"expected the names of columns, as a list or as text with commas, not {given!r}")
    return tuple(str(name).strip() for name in listed)


def flat(x: Mapping[Any, Any]) -> dict[Any, Any]:
    """A copy with no nesting, so that it can be compared with a later record."""
    return dict(x) if _NOT_PLAIN.isdisjoint(map(type, x.values())) else flatten(x)


def from_flat(x: dict[Any, Any]) -> tuple[tuple[str, ...], list[float], dict[float, str]]:
    """Its names, its cells and their labels. For numbers and stamps, the general way takes as long as scoring."""
    try:
        cells = [cell if type(cell) is float and abs(cell) <= LARGEST else _plain(cell) for cell in x.values()]
        return _names(*x), cells, {}
    except ValueError:
        names, values, labels = encode(tuple(map(str, x)), list(x.values()), 1)
        return names, values[0].tolist(), labels


@lru_cache(64, typed=True)
def _names(*features: Hashable) -> tuple[str, ...]:
    if len(features) > MAX_COLUMNS:
        raise ValueError("the general way refuses it")
    return tuple(map(str, features))


def _plain(cell: Any) -> float:
    if isinstance(cell, datetime.date):
        return stamps.from_object(cell)
    if isinstance(cell, int | float) and abs(cell) <= LARGEST:
        return float(cell)
    raise ValueError("it needs the general way")


def as_frame(table: Any, key: str | None = None) -> nw.DataFrame[Any]:
    """An array's columns are named 0, 1, 2 and so on. An index of times, or of a part of the `key`, is a column too."""
    if isinstance(table, nw.DataFrame):
        return table
    if nw.dependencies.is_polars_lazyframe(table):
        raise InputError("expected a DataFrame, not a LazyFrame: collect it first")
    if not nw.dependencies.is_into_dataframe(table):
        if np.ndim(table) != 2:
            raise InputError(f"expected a DataFrame or a 2-D array, not {np.ndim(table)}-D input")
        table = pd.DataFrame(table)
    if isinstance(table, pd.DataFrame):
        table = _with_index(table, key)
    names = list(getattr(table, "column_names", table.columns))
    if len(set(names)) < len(names):
        raise InputError(f"two columns are both called {next(name for name in names if names.count(name) > 1)!r}")
    return nw.from_native(table, eager_only=True)


def from_table(table: Any) -> Records:
    frame = as_frame(table)
    if isinstance(native := frame.to_native(), pd.DataFrame) and all(kind.kind in "fiub" for kind in native.dtypes):
        return encode_numbers(frame.columns, native.to_numpy(np.float64, na_value=np.nan))
    parts = [_from_column(column) for column in frame.iter_columns()]
    return side_by_side([name for part in parts for name in part.names], parts, len(frame))


def to_batch(table: Any, key: str | None) -> Batch:
    """It has keys if it has the key's columns."""
    frame, keys, rejected = as_frame(table, key), None, dict[int, str]()
    if (names := key_columns(key, frame.columns)) and set(names) <= set(frame.columns):
        keys = read_keys({name: _key_cells(frame.get_column(name)) for name in names}, rejected)
    return Batch(from_table(frame), keys, rejected)


def flat_rows(frame: nw.DataFrame[Any], wanted: Iterable[str]) -> list[dict[str, Any]]:
    """The cells as they are, of the columns that have or hold the `wanted` names."""
    names = [name for name in frame.columns if any(f"{each}.".startswith(f"{name}.") for each in wanted)]
    columns = (_key_cells(frame.get_column(name)) for name in names)
    return [flat(dict(zip(names, row, strict=True))) for row in zip(*columns, strict=True)] or [{}] * len(frame)


def _with_index(table: pd.DataFrame, key: str | None) -> pd.DataFrame:
    if not all(isinstance(name, str) for name in table.columns):
        table = table.set_axis([str(name) for name in table.columns], axis=1)
    for level, own_name in enumerate(table.index.names):
        cells = table.index.get_level_values(level)
        is_time, name = isinstance(cells, pd.DatetimeIndex), "time" if own_name is None else str(own_name)
        if name not in table.columns and (is_time or name in key_columns(key, [name])):
            table = table.assign(**{name: cells})
    return table


def _from_column(column: nw.Series[Any]) -> Records:
    if column.dtype.is_float() or column.dtype.is_integer():
        return encode_numbers([column.name], column.to_numpy()[:, None])
    if (typed := _typed(column)) is not None:
        return encode_column(typed)._replace(names=(column.name,))
    if _NOT_PLAIN.isdisjoint(map(type, cells := _cells(column, far=lambda _: datetime.date.max))):
        return encode([column.name], cells, len(cells))
    return encode_mappings([flatten({column.name: cell}) for cell in cells])


def _typed(column: nw.Series[Any]) -> pa.Array | None:
    """None for cells that must be read one by one, such as those of mixed types."""
    if column.dtype in (nw.Datetime, nw.Date, nw.String, nw.Categorical, nw.Enum):
        with suppress(pa.ArrowException, TypeError, UnicodeError):
            cells = column.to_arrow()
            cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
            cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
            return cells if is_typed(cells.type) else None
    return None


def _cells(column: nw.Series[Any], far: Callable[[str], Any]) -> list[Any]:
    """A library's own list is quicker, but fails on a date beyond Python's range, at worst with a crash."""
    # Older narwhals does not know pandas's times in every zone.
    if column.dtype.is_temporal() or column.dtype.is_nested() or column.dtype == nw.Unknown:
        # Arrow has no type for some of what pandas holds.
        with suppress(pa.ArrowException, TypeError):
            if may_be_far(cells := column.to_arrow()):
                return to_python(cells, far)
    return column.to_list()


def _key_cells(column: nw.Series[Any]) -> list[Any]:
    cells = zip(_cells(column, far=str), column.is_null().to_list(), strict=True)
    return ["" if missing or (isinstance(cell, float) and math.isnan(cell)) else cell for cell, missing in cells]
