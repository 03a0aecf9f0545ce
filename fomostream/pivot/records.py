"""The readings of many keys in, and batches of whole records out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from typing import Any

from fomostream.errors import InputError
from fomostream.pivot.readings import Found, Reading, ReadingFinder, Value
from fomostream.pivot.steps import MOST_TAGS, Pace, Row, Steps
from fomostream.schema.cells import MAX_COLUMNS, encode_mappings
from fomostream.schema.keys import key_parts
from fomostream.settings import NONE, Routing, Settings
from fomostream.stream.batch import Batch

# A gap of this long, and of this many steps, may be a wild stamp's.
LEAP, LEAP_STEPS = timedelta(days=1), 20
# A batch ends at the reading that takes it past either.
MOST_CELLS, MOST_NAMES = 2**17, MAX_COLUMNS // 2
LATE = "the record of its step had been made"
WILD = "its time is far from those around it"

# In saved state: before each key, and for the time of the last reading.
_KEY, _LATEST = "key:", "latest_ms"
_MS, _EPOCH = timedelta(milliseconds=1), datetime(1970, 1, 1, tzinfo=UTC)


@dataclass
class Made:
    """What some readings have brought about. It counts only once its records have been delivered."""

    records: list[dict[str, Value]] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    # For each record, the place of the reading that closed it.
    places: list[int] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    # To the saved state, for `Dialect.change_half_made`.
    changes: dict[str, Any] = field(default_factory=dict)
    read: int = 0
    # Of the readings that are in no record of their own step, how many had each cause, and the place of the first.
    causes: Counter[str] = field(default_factory=Counter)
    first_places: dict[str, int] = field(default_factory=dict)
    # How many of each tag's were late or wild.
    disordered: Counter[str] = field(default_factory=Counter)

    def batch(self) -> Batch:
        return Batch(encode_mappings(self.records), self.keys if any(self.keys) else None, {})

    def leave_out(self, cause: str, place: int, count: int = 1) -> None:
        self.causes[cause] += count
        self.first_places.setdefault(cause, place)


class Pivot:
    """Of one input or one Kafka partition. `saved` is all the `changes` of earlier runs."""

    def __init__(self, routing: Routing, settings: Settings, saved: Mapping[str, Any] | None = None) -> None:
        if settings.time == NONE:
            raise InputError("pivot needs the time of each reading, but time is none")
        assert routing.step is not None
        self.routing, self.settings, self.time, saved = routing, settings, settings.time or "time", saved or {}
        carry = int(routing.carried_steps)
        self.pace = Pace(routing.step // _MS, carry, max(LEAP // routing.step, 2 * carry, LEAP_STEPS))
        self.keys = {name[len(_KEY) :]: Steps.restored(own) for name, own in saved.items() if name.startswith(_KEY)}
        self._latest_ms: int = saved.get(_LATEST, 0)
        self.finder = ReadingFinder(routing, settings, self._latest_ms)
        self._parts = {key: self._key_parts(key) for key in self.keys}
        self._prefix, self._swept = routing.pivot_columns[0] + ".", -1
        self._changed: dict[str, None] = {}
        self._wild = Counter[str]()

    def take(self, found: Found) -> Iterator[Made]:
        """At least one. A batch may be saved before the next is asked for."""
        made = Made(read=len(found.rejected))
        for place, cause in found.rejected:
            made.leave_out(cause, place)
        for reading in found.readings:
            self._take(reading, made)
            if _is_full(made):
                yield self._with_changes(made)
                made = Made()
        yield self._with_changes(made)

    def finish(self) -> Iterator[Made]:
        """The half-made records, when no reading will follow."""
        made = Made()
        for key, steps in self.keys.items():
            self._add(key, steps.close_all(self.pace, self._wild), -1, made)
            if _is_full(made):
                yield made
                made = Made()
        yield made

    def columns(self, key: str, tags: Iterable[str]) -> list[str]:
        """Of the records that these would be in."""
        parts = self._key_parts(key)
        return [self.time, *parts, *(self._column(tag, parts) for tag in tags)]

    def _take(self, reading: Reading, made: Made) -> None:
        key, place = reading.key, reading.place
        steps, self._latest_ms = self.keys.get(key) or self._new_key(reading, made), reading.ms
        made.read += 1
        if steps is None:
            return made.leave_out(f"a new key, past the limit of {self.routing.max_keys:,} keys (--max-keys)", place)
        if not steps.has_room_for(tag := self._column(reading.tag, self._parts[key])):
            return made.leave_out(f"a new tag, past the limit of {MOST_TAGS:,} tags for one key", place)
        self._changed[key] = None
        if not steps.put(reading, tag, self.pace):
            made.disordered[tag] += 1
            made.leave_out(LATE, place)
        elif (rows := steps.close_due(self.pace, self._wild)) or self._wild:
            self._add(key, rows, place, made)

    def _add(self, key: str, rows: Iterable[Row], place: int, made: Made) -> None:
        for step, offset, values in rows:
            start = (_EPOCH + step * self.pace.step_ms * _MS).astimezone(timezone(timedelta(seconds=offset)))
            made.records.append({self.time: start.isoformat().replace("+00:00", "Z"), **self._parts[key], **values})
            made.keys.append(key)
            made.places.append(place)
            made.names.update(made.records[-1])
        if self._wild:
            made.leave_out(WILD, -1, self._wild.total())
            made.disordered += self._wild
            self._wild.clear()

    def _column(self, tag: str, parts: Mapping[str, str]) -> str:
        """A tag that is named as the time or the key is gets the name of its column in front: `tag.time`."""
        bare = tag
        while bare != self.time and bare not in parts:
            if not bare.startswith(self._prefix):
                return tag
            bare = bare.removeprefix(self._prefix)
        return self._prefix + tag

    def _key_parts(self, key: str) -> dict[str, str]:
        return key_parts(self.routing.key, key) if self.routing.key else {}

    def _new_key(self, reading: Reading, made: Made) -> Steps | None:
        if len(self.keys) >= self.routing.max_keys and self.settings.forget_after:
            # By two stamps, since one may be wild.
            since_ms = min(reading.ms, self._latest_ms) - self.settings.forget_after // _MS
            self._forget(since_ms // self.pace.step_ms, made)
        if len(self.keys) >= self.routing.max_keys:
            return None
        self._parts[reading.key] = self._key_parts(reading.key)
        return self.keys.setdefault(reading.key, Steps())

    def _forget(self, before: int, made: Made) -> None:
        """The keys whose last stamp is in an earlier step. Their last records would only bring them back."""
        for key, steps in list(self.keys.items()) if before != self._swept else ():
            if (steps.stamp or 0) // self.pace.step_ms < before:
                made.leave_out("its key was forgotten first", -1, sum(map(len, steps.open.values())))
                del self.keys[key], self._parts[key]
                self._changed[key] = None
        self._swept = before

    def _with_changes(self, made: Made) -> Made:
        made.changes = {_KEY + key: self.keys[key].saved() if key in self.keys else None for key in self._changed}
        made.changes |= {_LATEST: self._latest_ms} if self._changed else {}
        self._changed = {}
        return made


def _is_full(made: Made) -> bool:
    return len(made.names) >= MOST_NAMES or len(made.names) * len(made.records) >= MOST_CELLS
