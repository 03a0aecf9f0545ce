"""Pivot a data frame."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import Any

import narwhals as nw
import pandas as pd

from fomostream.frames import as_frame, flat_rows, to_batch
from fomostream.pivot.account import ColumnCheck, refuse_dates_in_doubt
from fomostream.pivot.records import Made, Pivot
from fomostream.pivot.sorting import BATCH_READINGS, Sorter
from fomostream.schema.cells import show
from fomostream.settings import Routing, Settings


def pivoted(table: Any, routing: Routing, settings: Settings) -> pd.DataFrame:
    """Its times are text, since one column of pandas cannot hold each stamp's own offset."""
    pivot, parts, left_out = Pivot(routing, settings), list[pd.DataFrame](), Made()
    for made in _made(as_frame(table, routing.key), pivot):
        parts += [pd.DataFrame(made.records)] if made.records else []
        left_out.causes += made.causes
    for cause, count in left_out.causes.items():
        warnings.warn(f"{count:,} reading(s) left out: {cause}", stacklevel=4)
    # Without the columns that have no value in a part, or the whole column would lose its type.
    wide = pd.concat([part.dropna(axis=1, how="all") for part in parts] or [pd.DataFrame()], ignore_index=True)
    first = [*dict.fromkeys(name for key in pivot.keys for name in pivot.columns(key, ()))] or [pivot.time]
    return wide.reindex(columns=[*first, *sorted({name for part in parts for name in part} - set(first))])


def as_library_of(table: Any, wide: pd.DataFrame, settings: Settings) -> Any:
    """What was `pivoted` from the `table`, as the same kind of frame, with its times in UTC."""
    time = settings.time or "time"
    wide = wide.assign(**{time: pd.to_datetime(wide[time], format="ISO8601", utc=True)})
    if (library := as_frame(table).implementation).is_pandas_like():
        return wide
    # Outside pandas a column cannot hold both numbers and text.
    mixed = {name: wide[name].map(show, na_action="ignore") for name in wide if wide[name].dtype == object}
    return nw.from_arrow(nw.from_native(wide.assign(**mixed)).to_arrow(), backend=library).to_native()


def _made(frame: nw.DataFrame[Any], pivot: Pivot) -> Iterator[Made]:
    routing, check = pivot.routing, ColumnCheck(pivot.routing, pivot.settings)
    with closing(Sorter(Pivot(routing, pivot.settings))) as sorter:
        for start in range(0, len(frame), BATCH_READINGS):
            part = frame[start : start + BATCH_READINGS]
            rows = flat_rows(part, routing.pivot_columns)
            found = pivot.finder.find(to_batch(part, routing.key), rows, range(start, start + len(part)))
            refuse_dates_in_doubt(found, "row")
            check.see(found, "row", is_header=True)
            sorter.add(found.readings)
            yield from pivot.take(found._replace(readings=[]))
        check.finish()
        yield from chain.from_iterable(map(pivot.take, sorter.batches()))
    yield from pivot.finish()
