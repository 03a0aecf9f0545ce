"""Private. Python's dicts, data frames and arrays as the engine's records."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fomostream.errors import InputError
from fomostream.schema.cells import (
    LARGEST,
    NESTED,
    NUMPY_TIMES,
    Records,
    encode,
    encode_mappings,
    encode_numbers,
    flatten,
)

_NOT_PLAIN = NESTED | NUMPY_TIMES


def names_of(given: str | Iterable[Any] | None) -> tuple[str, ...]:
    """From a list, or from text with commas."""
    listed = given.split(",") if isinstance(given, str) else () if given is None else given
    return tuple(str(name).strip() for name in listed)


def flat(x: Mapping[Any, Any]) -> dict[Any, Any]:
    """A copy with no nesting, so that it can be compared with a later record."""
    return dict(x) if _NOT_PLAIN.isdisjoint(map(type, x.values())) else flatten(x)


def from_flat(x: dict[Any, Any]) -> Records:
    names, cells = tuple(map(str, x)), list(x.values())
    # Most records are plain, finite numbers, for which the general way takes as long as scoring.
    try:
        plain = math.hypot(*cells) < LARGEST
    except (TypeError, OverflowError):
        plain = False
    return Records(names, np.fromiter(cells, np.float64, len(cells))[None], {}) if plain else encode(names, cells, 1)


def from_table(table: Any) -> Records:
    """An array's columns are named 0, 1, 2 and so on. An index of times is a column too."""
    if not isinstance(table, pd.DataFrame):
        if np.ndim(table) != 2:
            raise InputError(f"expected a DataFrame or a 2-D array, not {np.ndim(table)}-D input")
        table = pd.DataFrame(table)
    if isinstance(table.index, pd.DatetimeIndex) and (name := table.index.name or "time") not in table.columns:
        table = table.reset_index(names=name)
    names = [str(name) for name in table.columns]
    if len(set(names)) < len(names):
        raise InputError(f"two columns are both called {next(name for name in names if names.count(name) > 1)!r}")
    if all(dtype.kind in "fiub" for dtype in table.dtypes):
        return encode_numbers(names, table.to_numpy(np.float64, na_value=np.nan))
    cells = table.to_numpy(object).ravel().tolist()
    if _NOT_PLAIN.isdisjoint(map(type, cells)):
        return encode(names, cells, len(table))
    return encode_mappings([flatten(record) for record in table.to_dict("records")])
