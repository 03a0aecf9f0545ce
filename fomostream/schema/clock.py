"""The records' own time. Stamps may repeat, come late, be missing or be absurd, and the clock goes on."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fomostream.block.layout import CLOCK, Record
from fomostream.compiled.bisect import count_below
from fomostream.compiled.compiler import in_place, inlined, step
from fomostream.schema import stamps
from fomostream.schema.cells import LARGEST
from fomostream.schema.stamps import DAY, FIRST_CODE, FIRST_EXPONENT, MIDNIGHT, NO_OFFSET, SWAPPABLE, WEEK, ZERO_OFFSET
from fomostream.schema.zones import zone_table

# The usual step is measured on this many of the latest stamps.
MEASURED_STAMPS = 256
# A stamp that is more than this many steps from the clock is a jump. It is believed once the next one bears it out.
JUMP_STEPS = 10
# Until then its record has the stamp's own place in the week, unless it is this far off.
ABSURD = 5 * WEEK
# An epoch number over this many seconds, which is in the year 5138, must be in a smaller unit.
MOST_SECONDS = 1e11
# One under this many, which is in 1811, was never set: Go and .NET give the year 1, or 1754 where that overflows.
EARLIEST = -5e9


class Clock:
    """Reads the column `source` of raw rows, and any `time_of_day`. With none, each record takes a second."""

    def __init__(
        self, source: int | None, zone: str | None = None, day_first: bool = False, time_of_day: int | None = None
    ) -> None:
        self.source, self.zone, self.day_first, self.time_of_day = source, zone_table(zone), day_first, time_of_day

    def cells(self, rows: np.ndarray) -> np.ndarray | float:
        """With the day and the month settled."""
        if self.source is None:
            return math.nan
        cells = stamps.day_first(rows[:, self.source]) if self.day_first else rows[:, self.source]
        return cells if self.time_of_day is None else stamps.joined(cells, rows[:, self.time_of_day])

    def stamps(self, rows: np.ndarray) -> np.ndarray:
        """(2, rows): instants and offsets, as they are written."""
        _read_stamps(np.full(len(rows), self.cells(rows)), self.zone, found := np.empty((2, len(rows))))
        return found

    def wound(self, rows: np.ndarray) -> np.ndarray:
        """A CLOCK, in an array of one. It has the pace of the latest of these rows, and stands before the first."""
        (instants, offsets), clock = self.stamps(rows), np.zeros(1, CLOCK)
        dated = np.flatnonzero(~np.isnan(instants))
        latest = instants[dated[-MEASURED_STAMPS:]]
        gaps = np.diff(np.unique(latest))
        step = float(np.sort(gaps)[(len(gaps) - 1) // 2]) if len(gaps) else 1.0
        pace = step * (len(gaps) + 1) / max(len(latest), 1)
        clock["step"], clock["pace"], clock["doubted"] = step, pace, math.nan
        if len(first := dated[:5]):
            middle = np.sort(instants[first])[(len(first) - 1) // 2]
            at = first[np.argmax(np.abs(instants[first] - middle) <= JUMP_STEPS * step)]
            clock["now"], clock["offset"] = instants[at] - (at + 1) * pace, offsets[at]
        return clock


class Timing(NamedTuple):
    """The columns that tell a stream's time."""

    column: str | None = None
    day_first: bool | None = None  # None until a stamp has shown which comes first
    time_of_day: str | None = None  # if `column` has only the date

    def clock(self, sources: Mapping[str, int], zone: str | None) -> Clock:
        source, apart = (None if name is None else sources[name] for name in (self.column, self.time_of_day))
        return Clock(source, zone, bool(self.day_first), apart)


def instants_of(cells: np.ndarray) -> np.ndarray:
    """In seconds since 1970, or NaN."""
    return Clock(0).stamps(cells[:, None])[0]


def is_unset(cells: np.ndarray) -> np.ndarray:
    return (np.abs(cells) <= LARGEST) & np.isnan(instants_of(cells))


@step
def tick(clock: Record, cell: float, zone: np.ndarray) -> None:
    """Move it past a record with this time cell. For a missing or absurd stamp, the clock's own guess stands in."""
    stamp, offset = _read_stamp(cell, zone, clock.now + clock.pace)
    off = abs(stamp - clock.now)
    in_step = off <= JUMP_STEPS * clock.step + clock.missed * clock.pace
    is_believed = in_step or abs(stamp - clock.doubted) < off
    if is_believed:
        clock.now, clock.offset = max(clock.now, stamp) if in_step else stamp, offset
        clock.missed, clock.doubted = 0, math.nan
    else:
        clock.missed, clock.doubted = clock.missed + 1, clock.doubted if math.isnan(stamp) else stamp
    clock.reached = clock.now + clock.missed * clock.pace
    is_own = is_believed or off < ABSURD
    clock.instant = stamp if is_own else clock.reached
    clock.wall = clock.instant + (offset if is_own else clock.offset)


@in_place
def _read_stamps(cells: np.ndarray, zone: np.ndarray, found: np.ndarray) -> None:
    for row in range(len(cells)):
        found[0, row], found[1, row] = _read_stamp(cells[row], zone, found[0, row - 1] if row else -math.inf)


@step
def _read_stamp(cell: float, zone: np.ndarray, near: float) -> tuple[float, float]:
    """The instant, and how far the wall clock is ahead of it. A stamp with no offset is the `zone`'s wall clock.

    When summer time ends, that shows an hour twice. The instant that is nearer to `near` is then taken.
    """
    instant, offset = math.nan, 0.0
    if abs(cell) <= LARGEST:
        instant = cell
        while abs(instant) > MOST_SECONDS:
            instant /= 1000
        instant = math.nan if instant < EARLIEST else instant
    elif FIRST_CODE <= cell < MIDNIGHT:
        fraction, exponent = math.frexp(cell)
        wall = ((fraction - 0.5) * 2.0**53 - stamps.ORIGIN * stamps.TICKS_PER_SECOND) / stamps.TICKS_PER_SECOND
        kind = (exponent - 53 - FIRST_EXPONENT) % SWAPPABLE
        if kind == NO_OFFSET and zone.size:
            offset = _offset_at(zone, wall - _offset_at(zone, wall))
            summer, winter = _offset_at(zone, wall - DAY), _offset_at(zone, wall + DAY)
            if _offset_at(zone, wall - summer) == summer > winter == _offset_at(zone, wall - winter):
                offset = winter if near > wall - (summer + winter) / 2 else summer
            return wall - offset, offset
        offset = 0.0 if kind == NO_OFFSET else (kind - ZERO_OFFSET) * 900.0
        instant = wall - offset
    return instant, _offset_at(zone, instant) if zone.size and not math.isnan(instant) else offset


@inlined
def _offset_at(zone: np.ndarray, instant: float) -> float:
    return zone[1, count_below(zone[0], instant, np.bool_(True)) - 1]
