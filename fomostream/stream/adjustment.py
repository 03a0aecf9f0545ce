"""How the calendar reaches the network.

What it expects of a column is that column's season, and so is evidence. But a context only vouches for what is common
in it, and a nightly job or a weekend may not be. So what the calendar expects beyond that is taken off the value.
Taking all of it off does worse on real streams: each day's own level then looks like a fault.
"""

from typing import NamedTuple

import numpy as np

from fomostream.schema.cells import is_number
from fomostream.signals.calendar import Calendar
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


class Adjustment:
    """Of those of the `numeric` columns that follow a calendar. `walls` are the times of the context's rows."""

    def __init__(self, reservoir: Reservoir, numeric: list[str], walls: np.ndarray) -> None:
        timing = reservoir.timing
        seasonal = sorted(set(timing.seasonal) & set(numeric))
        self.sources, self.slots = [reservoir.names[name] for name in seasonal], np.searchsorted(numeric, seasonal)
        self.calendar = Calendar(timing.profile, np.searchsorted(timing.profile.names, seasonal).tolist())
        usual, self.d = self.calendar.usual(evenly(walls, SAMPLED_TIMES)), len(numeric)
        self.low, self.high = np.quantile(usual.value, [RARE, 1 - RARE], axis=0)
        self.spread = np.quantile(usual.spread, 1 - RARE, axis=0)

    def apply(self, measured: np.ndarray, walls: np.ndarray) -> Adjusted:
        (value, spread), rows, cells = self.calendar.usual(walls), measured.copy(), measured[:, self.sources]
        usual, seasons = np.full((2, len(rows), self.d), np.nan)
        usual[:, self.slots], seasons[:, self.slots] = value, (common := value.clip(self.low, self.high))
        # At a time when days differ more than they commonly do, a departure counts for less.
        departures = (cells - value) / np.maximum(spread / self.spread, 1) ** ROOM
        rows[:, self.sources] = np.where(is_number(cells), common + departures, cells)
        return Adjusted(rows, usual, seasons)
