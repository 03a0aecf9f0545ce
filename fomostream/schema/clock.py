"""The records' own time. Stamps may repeat, come late, be missing or be absurd, and the clock goes on."""

import math
from collections.abc import Sequence
from enum import auto
from typing import NamedTuple

import numpy as np

from fomostream.compiled.bisect import count_below
from fomostream.compiled.compiler import compiled, inlined
from fomostream.compiled.pinned import Pins, alone, joined, pin
from fomostream.evidence import Slots
from fomostream.schema import stamps
from fomostream.schema.cells import LARGEST
from fomostream.schema.stamps import FIRST_CODE, FIRST_EXPONENT, NO_OFFSET, SWAPPABLE, UNDATED, WEEK, ZERO_OFFSET
from fomostream.schema.zones import zone_table

# The usual step is measured on this many of the latest stamps.
MEASURED_STAMPS = 256
# A stamp that is more than this many steps from the clock is a jump. It is believed once the next one bears it out.
JUMP_STEPS = 10
# Until then its record has the stamp's own place in the week, unless it is this far off.
ABSURD = 5 * WEEK
# An epoch number over this many seconds, which is in the year 5138, must be in a smaller unit.
MOST_SECONDS = 1e11


class Times(NamedTuple):
    """For each record, in seconds since 1970. Where a stamp is missing or absurd, the clock's own guess stands in."""

    now: np.ndarray  # how far the stream has come
    instant: np.ndarray  # the record's own time
    wall: np.ndarray  # what a clock on the wall showed then
    believed: np.ndarray  # its stamp is in step with the stream


class Hand(Slots):
    """Where a clock stands, and how it goes."""

    NOW = auto()
    OFFSET = auto()
    MISSED = auto()  # records since the last stamp that was believed
    DOUBTED = auto()  # the last stamp, if it was a jump
    STEP = auto()
    PACE = auto()


class Clock:
    """Reads the column `source` of raw rows. `rows` are the stream's so far, and it stands before the first."""

    def __init__(self, source: int, rows: np.ndarray, zone: str | None, day_first: bool) -> None:
        self.source, self.zone, self.day_first = source, zone_table(zone), day_first
        instants, offsets = self.stamps(rows)
        dated = np.flatnonzero(~np.isnan(instants))
        latest = instants[dated[-MEASURED_STAMPS:]]
        gaps = np.diff(np.unique(latest))
        self.step = float(np.sort(gaps)[(len(gaps) - 1) // 2]) if len(gaps) else 1.0
        # The seconds that a record stands for. That is less than a step where records share a stamp.
        self.pace = self.step * (len(gaps) + 1) / max(len(latest), 1)
        self.hands = np.array([0, 0, 0, math.nan, self.step, self.pace])
        if len(first := dated[:5]):
            middle = np.sort(instants[first])[(len(first) - 1) // 2]
            at = first[np.argmax(np.abs(instants[first] - middle) <= JUMP_STEPS * self.step)]
            self.hands[[Hand.NOW, Hand.OFFSET]] = instants[at] - (at + 1) * self.pace, offsets[at]
        self.pins = pin((self.hands,))

    def read(self, rows: np.ndarray) -> Times:
        """It moves on past them."""
        return read_clocks([self], alone(len(rows)), rows)

    def stamps(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Instants and offsets, as they are written."""
        cells = rows[:, self.source].copy()
        return read_stamps(stamps.day_first(cells) if self.day_first else cells, self.zone)


def read_clocks(clocks: Sequence[Clock], owners: np.ndarray, rows: np.ndarray) -> Times:
    """They must all read the same column in the same way."""
    return Times(*_keep_time(joined([clock.pins for clock in clocks]), owners, *clocks[0].stamps(rows)))


def instants_of(cells: np.ndarray) -> np.ndarray:
    """In seconds since 1970, or NaN."""
    return read_stamps(np.array(cells), zone_table(None))[0]


@compiled
def read_stamps(cells: np.ndarray, zone: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Instants, and how far the wall clock is ahead of each. A stamp with no offset is the `zone`'s wall clock."""
    instants, offsets = np.full(len(cells), np.nan), np.zeros(len(cells))
    for row, cell in enumerate(cells):
        if abs(cell) <= LARGEST:
            while abs(cell) > MOST_SECONDS:
                cell /= 1000
            instants[row] = cell
        elif FIRST_CODE <= cell < UNDATED:
            fraction, exponent = math.frexp(cell)
            wall = ((fraction - 0.5) * 2.0**53 - stamps.ORIGIN * stamps.TICKS_PER_SECOND) / stamps.TICKS_PER_SECOND
            kind = (exponent - 53 - FIRST_EXPONENT) % SWAPPABLE
            if kind != NO_OFFSET:
                offsets[row] = (kind - ZERO_OFFSET) * 900
            elif zone.size:
                offsets[row] = _offset_at(zone, wall - _offset_at(zone, wall))
                instants[row] = wall - offsets[row]
                continue
            instants[row] = wall - offsets[row]
        if zone.size and not np.isnan(instants[row]):
            offsets[row] = _offset_at(zone, instants[row])
    return instants, offsets


@inlined
def _offset_at(zone: np.ndarray, instant: float) -> float:
    return zone[1, count_below(zone[0], instant, True) - 1]


@compiled
def _keep_time(
    clocks: Pins, owners: np.ndarray, instants: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    nows, owns, walls = np.empty(len(owners)), np.empty(len(owners)), np.empty(len(owners))
    believed = np.empty(len(owners), np.bool_)
    for row, stamp in enumerate(instants):
        (hands,) = clocks[owners[row]]
        now, offset, missed, doubted, step, pace = hands
        off = abs(stamp - now)
        in_step = off <= JUMP_STEPS * step + missed * pace
        believed[row] = in_step or abs(stamp - doubted) < off
        if believed[row]:
            now, offset, missed, doubted = max(now, stamp) if in_step else stamp, offsets[row], 0, np.nan
        else:
            missed, doubted = missed + 1, doubted if np.isnan(stamp) else stamp
        nows[row] = now + missed * pace
        owns[row] = stamp if believed[row] or off < ABSURD else nows[row]
        walls[row] = owns[row] + (offsets[row] if owns[row] == stamp else offset)
        hands[Hand.NOW.value], hands[Hand.OFFSET.value] = now, offset
        hands[Hand.MISSED.value], hands[Hand.DOUBTED.value] = missed, doubted
    return nows, owns, walls, believed
