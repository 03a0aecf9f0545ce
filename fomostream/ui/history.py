"""A key's latest records with their bands. No band is stored: a copy of its ring goes through the step again."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fomostream.block.layout import LONGEST_RING, Status
from fomostream.schema.cells import is_number, unfolded
from fomostream.schema.inference import measured
from fomostream.schema.roles import Role
from fomostream.schema.schema import Schema
from fomostream.stream.exchange import rules_of
from fomostream.stream.key import Key
from fomostream.stream.passes import Pass
from fomostream.stream.review import rewound
from fomostream.stream.step import Do
from fomostream.ui.census import Place
from fomostream.ui.live import Live
from fomostream.ui.recent import latest_rows

# A wider key is replayed in only this many of its columns, which bounds the time and the memory.
MOST_COLUMNS = 16
# A replay starts from nothing, and gives no band until it has had this many records.
SETTLING_RECORDS = 64


class History(NamedTuple):
    """Oldest first. With no clock, `times` count the key's own records."""

    times: np.ndarray
    has_clock: bool
    is_held: np.ndarray
    # For each column, (records, 4): its value, what was expected, and the band's low and high ends. Any may be NaN.
    columns: dict[str, np.ndarray]
    rates: tuple[str, ...]


def plottable(schema: Schema) -> tuple[str, ...]:
    """Until a key's columns have been judged, any of them may hold numbers."""
    return schema.numeric if schema.used else schema.named(Role.EMPTY)


def history(live: Live, place: Place, wanted: tuple[str, ...]) -> History | None:
    """Of those of the `wanted` columns that the key has. None if there is no such key."""
    with live.between_batches():
        if (streams := live.held.get(place.partition)) is None or (key := streams.keys.get(place.name)) is None:
            return None
        schema, block, head = _narrowed(key.schema, wanted), key.block, key.block.head
        places = block.places()
        rows, status = block.cells[np.ix_(places, key.schema.places(schema.names))], head["status"][places]
        count, is_pinned = int(head["records"]), bool(head["is_pinned"])
        is_full = is_pinned or (schema.time is not None and 4 * head["held"] >= head["capacity"])
        lacking, batches = (count - int(head["written"]), list(live.recent.batches)) if is_full else (0, [])
        copy = rewound(key, schema, rows) if key.is_warm and schema.numeric and len(rows) else None
        # No view of the block may outlast the lock.
        del key, block, head

    later = latest_rows(batches, place, schema.names, min(lacking, LONGEST_RING))
    if not is_pinned and len(later):
        later = later[schema.clock.stamps(later)[0] > schema.clock.stamps(rows[-1:])[0]]
    # With no status, a pinned key scores a record but does not learn it.
    rows, status = np.r_[rows, later], np.r_[status, np.full(len(later), Status.EMPTY if is_pinned else Status.HELD)]
    cells, bands = measured(schema, rows), _bands(live, copy, rows, status) if copy else {}
    values, no_band = np.where(is_number(cells), unfolded(cells), np.nan), np.full((len(rows), 3), np.nan)
    columns = {
        name: np.c_[values[:, schema.sources[name]], bands.get(name, no_band)]
        for name in wanted
        if name in plottable(schema)
    }
    has_clock = schema.time is not None
    times = schema.clock.stamps(rows)[0] if has_clock else np.arange(count - len(rows), count, dtype=float)
    return History(times, has_clock, status == Status.HELD, columns, schema.counters)


def _narrowed(schema: Schema, wanted: tuple[str, ...]) -> Schema:
    """To its time and the columns that are replayed. Curves need all of theirs."""
    if schema.inputs:
        return schema
    others = plottable(schema)
    names = list(dict.fromkeys([*(name for name in wanted if name in others), *others[:MOST_COLUMNS]]))[:MOST_COLUMNS]
    return schema.with_roles(
        {name: schema.roles[name] for name in (*names, *schema.named(Role.TIME, Role.TIME_OF_DAY))}
    )


def _bands(live: Live, copy: Key, rows: np.ndarray, status: np.ndarray) -> dict[str, np.ndarray]:
    settings = replace(live.settings, warmup=min(SETTLING_RECORDS, int(np.count_nonzero(status)) // 2))
    replay = Pass([copy], [len(rows)], rows)
    replay.hints["status"] = status
    replay.run(Do.BOTH | Do.UNREVIEWED, rules_of(settings, with_bands=True), live.model)
    bands = np.stack([replay.reports[name] for name in ("expected", "low", "high")], axis=-1)
    bands[np.isnan(replay.outcomes["score"])] = np.nan
    return {name: bands[:, index] for index, name in enumerate(copy.schema.numeric)}
