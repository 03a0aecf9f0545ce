"""How the calendar reaches the network.

What it expects of a column is that column's season, and so is evidence. But a context only vouches for what is common
in it, and a nightly job or a weekend may not be. So what the calendar expects beyond that is taken off the value.
Taking all of it off does worse on real streams: each day's own level then looks like a fault.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fomostream.compiled.compiler import compiled
from fomostream.compiled.pinned import Pins, joined, pin, run_end
from fomostream.schema.cells import LARGEST
from fomostream.signals.calendar import Almanac, Calendar, usual
from fomostream.signals.fitting import evenly
from fomostream.stream.reservoir import Reservoir

# What the calendar expects of fewer than this share of the context's rows, on either side, is not common.
RARE, SAMPLED_TIMES = 0.1, 1024
# A time's spread is known from a few days only, so a wide one gets more than its share of room: this power of it.
ROOM = 1.25


class Adjusted(NamedTuple):
    """Some consecutive rows. `usual` and `seasons` have the numeric columns, with NaN for those with no calendar."""

    rows: np.ndarray
    usual: np.ndarray | None = None  # what the calendar expects of the measured values
    seasons: np.ndarray | None = None  # and of the adjusted ones


class Common(NamedTuple):
    """What is common in a context, for each column that follows a calendar."""

    almanac: Almanac
    sources: np.ndarray  # where the column is in the raw rows
    slots: np.ndarray  # and among the numeric ones
    low: np.ndarray
    high: np.ndarray
    spread: np.ndarray


class Adjustment:
    """Of those of the `numeric` columns that follow a calendar. `walls` are the times of the context's rows."""

    def __init__(self, reservoir: Reservoir, numeric: list[str], walls: np.ndarray) -> None:
        timing, self.d = reservoir.timing, len(numeric)
        seasonal = sorted(set(timing.seasonal) & set(numeric))
        almanac = Calendar(timing.profile, np.searchsorted(timing.profile.names, seasonal).tolist()).almanac
        value, spread = usual(almanac, evenly(walls, SAMPLED_TIMES))
        limits = *np.quantile(value, [RARE, 1 - RARE], axis=0).copy("C"), np.quantile(spread, 1 - RARE, axis=0)
        sources = np.array([reservoir.names[name] for name in seasonal])
        self.pins = pin(Common(almanac, sources, np.searchsorted(numeric, seasonal), *limits))


def adjust(adjustments: Sequence[Adjustment], owners: np.ndarray, measured: np.ndarray, walls: np.ndarray) -> Adjusted:
    adjusted = Adjusted(measured.copy(), *np.full((2, len(measured), adjustments[0].d), np.nan))
    _adjust(joined([each.pins for each in adjustments]), owners, walls, *adjusted)
    return adjusted


@compiled
def _adjust(
    commons: Pins, owners: np.ndarray, walls: np.ndarray, rows: np.ndarray, values: np.ndarray, seasons: np.ndarray
) -> None:
    start = 0
    while start < len(owners):
        common, stop = commons[owners[start]], run_end(owners, start, len(owners))
        expected = usual(common.almanac, walls[start:stop])
        for row in range(start, stop):
            for j, source in enumerate(common.sources):
                value, spread, slot = expected[0, row - start, j], expected[1, row - start, j], common.slots[j]
                values[row, slot], seasons[row, slot] = value, min(max(value, common.low[j]), common.high[j])
                if rows[row, source] <= LARGEST:
                    # At a time when days differ more than they commonly do, a departure counts for less.
                    room = max(spread / common.spread[j], 1) ** ROOM
                    rows[row, source] = seasons[row, slot] + (rows[row, source] - value) / room
        start = stop
