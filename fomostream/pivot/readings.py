"""Find the readings in a batch: one in each row, or one in each item of a list, as Sparkplug has them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fomostream.pivot.times import find_times
from fomostream.schema import stamps
from fomostream.schema.cells import MAX_NAME_LENGTH, Records, is_number, unfolded
from fomostream.schema.clock import Clock
from fomostream.schema.keys import as_key, key_columns
from fomostream.settings import Routing, Settings
from fomostream.stream.batch import Batch

Value = float | str | None

IN_DOUBT = "its day and month could be either way round. Settle it with --date-order dmy or mdy"
# Home Assistant's.
NO_STATE = ("unavailable", "unknown")

_INDEX = re.compile(r"\.(\d+)(?=\.|$)")
_QUALITY = re.compile(r"(?i)(^|[._ ])quality$")


class Reading(NamedTuple):
    """One tag's value at one time."""

    ms: int  # since 1970
    offset: float  # of its wall clock, in seconds
    key: str
    tag: str
    value: Value
    # What `Routing.marks` hold in its row.
    marks: dict[str, float] | None
    place: int  # its line, or its offset on Kafka


class Found(NamedTuple):
    """What one batch holds."""

    readings: list[Reading]
    # The place and the cause of each that cannot be used.
    rejected: list[tuple[int, str]]
    names: list[str]


@lru_cache(2**14)
def unlisted(name: str) -> tuple[str, tuple[int, ...]]:
    """`metrics.3.name` is `metrics.name`, of the item (3,)."""
    return _INDEX.sub("", name), tuple(map(int, _INDEX.findall(name)))


def has_tags(names: Iterable[str], routing: Routing) -> bool:
    """Whether these are the columns of readings. A context may be records already."""
    return any(routing.pivot_columns[0] in (name, unlisted(name)[0]) for name in names) if routing.pivot else False


class Items:
    """A batch as a table with a row for each item of each record. An item shares the fields outside its list."""

    def __init__(self, records: Records, tag: str, value: str) -> None:
        self.records, self.sources = records, defaultdict[str, dict[tuple[int, ...], int]](dict)
        for source, name in enumerate(records.names):
            plain, item = (name, ()) if name in (tag, value) else unlisted(name)
            self.sources[plain][item] = source
        self.items = sorted({*self.sources.get(tag, ()), *self.sources.get(value, ())}) or [()]
        self._padded = np.column_stack([records.values, np.full(len(records.values), np.nan)])

    def cells(self, name: str) -> np.ndarray:
        return self._padded[:, self._columns(name)].ravel()

    def given(self, name: str, rows: Sequence[Mapping[str, Any]]) -> list[Any]:
        """The same cells as they were written: the tags 1.1 and 1.10 differ."""
        fields = [self.records.names[source] if source >= 0 else None for source in self._columns(name)]
        return [None if field is None else row.get(field) for row in rows for field in fields]

    def is_listed(self, name: str) -> bool:
        return any(self.sources[name])

    def _columns(self, name: str) -> list[int]:
        own = self.sources.get(name, {})
        return [own.get(item, own.get(item[:-1], own.get((), -1))) for item in self.items]


class ReadingFinder:
    """Of one input. What it finds in a row does not depend on the rest of the batch."""

    def __init__(self, routing: Routing, settings: Settings, latest_ms: int) -> None:
        self.routing, self.settings, (self.tag, self.value) = routing, settings, routing.pivot_columns
        self._clock, self._latest = Clock(0, settings.timezone), latest_ms / 1000

    def find(self, batch: Batch, rows: Sequence[Mapping[str, Any]], places: Sequence[int]) -> Found:
        """`rows` are the batch's records as they were written, flattened."""
        table, key = Items(batch.records, self.tag, self.value), self.routing.key
        width, times, values = len(table.items), self._times(table), self._values(table, rows)
        tags = ["" if tag is None or tag != tag else _spelt(str(tag)) for tag in table.given(self.tag, rows)]
        is_doubtful = stamps.could_swap(times) & (self.settings.date_order == "auto")
        causes, kept = list[tuple[int, str]](), list[int]()
        for row, place in enumerate(places):
            own = [at for at in range(row * width, (row + 1) * width) if tags[at] or values[at] is not None]
            if row in batch.rejected or not own or (key and not batch.keys):
                causes.append((place, batch.rejected.get(row) or f"it has no {f'key {key}' if own else self.tag}"))
                continue
            for at in own:
                if cause := self._cause(tags[at], times[at], is_doubtful[at]):
                    causes.append((place, cause))
                else:
                    kept.append(at)
        # The last time before them says which is meant of an hour that the clocks show twice.
        instants, offsets = self._clock.stamps(np.append(self._latest, times[kept])[:, None]).tolist()
        self._latest, keys, marks = instants[-1], batch.keys or [""] * len(rows), self._marks(table)
        readings = [
            Reading(
                round(1000 * now), offset, keys[row := at // width], tags[at], values[at], marks.get(at), places[row]
            )
            for at, now, offset in zip(kept, instants[1:], offsets[1:], strict=True)
        ]
        return Found(readings, causes, [*table.sources, *key_columns(key, batch.records.names) * any(keys)])

    def _cause(self, tag: str, time: float, is_doubtful: bool) -> str | None:
        if not tag:
            return f"it has no {self.tag}"
        if len(tag) > MAX_NAME_LENGTH:
            return f"its {self.tag} is over the limit of {MAX_NAME_LENGTH:,} characters"
        if math.isnan(time):
            return "it has no time that can be read" + ". Name the column with --time" * (not self.settings.time)
        return IN_DOUBT if is_doubtful else None

    def _values(self, table: Items, rows: Sequence[Mapping[str, Any]]) -> list[Value]:
        cells = table.cells(self.value)
        values: list[Value] = [None if math.isnan(cell) else cell for cell in unfolded(cells, 1, np.inf).tolist()]
        if len(coded := np.flatnonzero(cells >= stamps.FIRST_CODE)):
            given = table.given(self.value, rows)
            for at in coded.tolist():
                values[at] = None if (text := str(given[at]).strip()).lower() in NO_STATE else text
        bad = [code for code, text in table.records.labels.items() if text[:3].lower() == "bad"]
        for name in filter(_QUALITY.search, table.sources):
            for at in np.flatnonzero(np.isin(table.cells(name), bad)).tolist():
                values[at] = None
        return values

    def _times(self, table: Items) -> np.ndarray:
        others, time = {self.tag, self.value, *key_columns(self.routing.key, table.sources)}, self.settings.time
        # An item's own time comes before its message's.
        names = sorted(table.sources.keys() - others, key=lambda name: (not table.is_listed(name), name))
        return find_times(names, table.cells, time and unlisted(time)[0], self.settings.date_order)

    def _marks(self, table: Items) -> dict[int, dict[str, float]]:
        marks = defaultdict[int, dict[str, float]](dict)
        for name in self.routing.marks:
            for at in np.flatnonzero(is_number(cells := table.cells(name))).tolist():
                marks[at][name] = float(cells[at])
        return marks


@lru_cache(2**14)
def _spelt(tag: str) -> str:
    return as_key(tag.strip())
