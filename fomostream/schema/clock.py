"""The records' own time. Stamps may repeat, come late, be missing or be absurd, and the clock goes on."""

import math
from typing import NamedTuple

import numpy as np

from fomostream.compiled.compiler import compiled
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


class Hands(NamedTuple):
    """Where a clock stands."""

    now: float
    offset: float
    missed: float  # records since the last stamp that was believed
    doubted: float  # the last stamp, if it was a jump


class Clock:
    """Reads the column `source` of raw rows. `rows` are the stream's so far, and `start` is before the first."""

    def __init__(self, source: int, rows: np.ndarray, zone: str | None, day_first: bool) -> None:
        self.source, self.zone, self.day_first = source, zone_table(zone), day_first
        instants, offsets = self.stamps(rows)
        dated = np.flatnonzero(~np.isnan(instants))
        latest = instants[dated[-MEASURED_STAMPS:]]
        gaps = np.diff(np.unique(latest))
        self.step = float(np.sort(gaps)[(len(gaps) - 1) // 2]) if len(gaps) else 1.0
        # The seconds that a record stands for. That is less than a step where records share a stamp.
        self.pace = self.step * (len(gaps) + 1) / max(len(latest), 1)
        self.start = Hands(0.0, 0.0, 0.0, math.nan)
        if len(first := dated[:5]):
            middle = np.sort(instants[first])[(len(first) - 1) // 2]
            at = first[np.argmax(np.abs(instants[first] - middle) <= JUMP_STEPS * self.step)]
            self.start = Hands(float(instants[at] - (at + 1) * self.pace), float(offsets[at]), 0.0, math.nan)

    def read(self, rows: np.ndarray, hands: Hands) -> tuple[Times, Hands]:
        *times, after = _keep_time(*self.stamps(rows), self.step, self.pace, *hands)
        return Times(*times), Hands(*after)

    def stamps(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Instants and offsets, as they are written."""
        cells = rows[:, self.source].copy()
        return read_stamps(stamps.day_first(cells) if self.day_first else cells, self.zone)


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


@compiled
def _offset_at(zone: np.ndarray, instant: float) -> float:
    return zone[1, np.searchsorted(zone[0], instant, "right") - 1]


@compiled
def _keep_time(
    instants: np.ndarray,
    offsets: np.ndarray,
    step: float,
    pace: float,
    now: float,
    offset: float,
    missed: float,
    doubted: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, tuple[float, float, float, float]]:
    nows, owns, walls = np.empty((3, len(instants)))
    believed = np.zeros(len(instants), np.bool_)
    for row, stamp in enumerate(instants):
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
    return nows, owns, walls, believed, (now, offset, missed, doubted)
