"""Typed columns, as Arrow has them, to cells. No number or stamp becomes a Python object, and a text does so once."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

import numpy as np
import pyarrow as pa

from fomostream.schema import stamps
from fomostream.schema.cells import Records, check_width, encode, encode_numbers

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# In seconds from 1970. Python can hold every date within this, and a cell holds none beyond it.
_FARTHEST = 4 * 10**10


def is_typed(kind: pa.DataType) -> bool:
    """Whether `encode_column` takes it."""
    return kind in (pa.float64(), pa.string(), pa.large_string(), pa.date32()) or pa.types.is_timestamp(kind)


def encode_column(column: pa.Array) -> Records:
    """The same bits as `encode` gives for its cells."""
    if column.type == pa.float64():
        return encode_numbers([""], filled(column, np.nan, np.float64)[:, None])
    if pa.types.is_temporal(column.type):
        return Records(("",), _stamps(column.cast(pa.timestamp("s")) if column.type == pa.date32() else column), {})
    return encode_texts(column.dictionary_encode(), lambda texts: encode([""], texts.to_pylist(), len(texts)))


def encode_texts(column: pa.DictionaryArray, read: Callable[[pa.Array], Records]) -> Records:
    """`read` is given the distinct ones."""
    names, cells, labels = read(column.dictionary)
    return Records(names, np.r_[cells, [[np.nan]]][filled(column.indices, -1, np.int32)], labels)


def side_by_side(names: Sequence[str], parts: Sequence[Records], rows: int) -> Records:
    check_width(names)
    values = np.concatenate([np.empty((0, rows)), *(part.values.T for part in parts)]).T.copy()
    return Records(tuple(names), values, {code: text for part in parts for code, text in part.labels.items()})


def filled(column: pa.Array, missing: float, kind: Any) -> np.ndarray:
    """From its buffers, since `to_numpy` imports pandas."""
    (validity, data), stop = column.buffers(), column.offset + len(column)
    cells = np.frombuffer(data or b"", kind, stop)
    if column.null_count:
        cells = np.where(
            np.unpackbits(np.frombuffer(validity, np.uint8), count=stop, bitorder="little"), cells, missing
        )
    return cells[column.offset :]


def _stamps(column: pa.TimestampArray) -> np.ndarray:
    per_second = _PER_SECOND[column.type.unit]
    seconds, fractions = np.divmod(filled(column, 0, np.int64), per_second)
    seconds, offsets = seconds.clip(-_FARTHEST, _FARTHEST), None
    if column.type.tz:
        offsets = _offsets(seconds, pa.scalar(0, column.type).as_py().tzinfo)
    codes = stamps.from_instants(seconds * 10**6 + fractions * 10**6 // per_second, offsets)
    return np.where(column.is_null(), np.nan, codes)[:, None]


def _offsets(seconds: np.ndarray, zone: tzinfo) -> np.ndarray:
    """The zone is asked once for each day, and for each record only on a day when the clocks change."""

    def at(instants: np.ndarray) -> np.ndarray:
        ahead = ((_EPOCH + timedelta(seconds=each)).astimezone(zone).utcoffset() for each in instants.tolist())
        return np.array([each.total_seconds() if each else 0 for each in ahead], np.int64)

    days, places = np.unique(seconds - seconds % stamps.DAY, return_inverse=True)
    offsets = at(days)[places]
    changing = offsets != at(days + stamps.DAY)[places]
    offsets[changing] = at(seconds[changing])
    return offsets
