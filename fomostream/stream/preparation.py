"""From raw rows to those that the network sees: counters become rates, and then the calendar is taken out."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from fomostream.schema.cells import is_number
from fomostream.schema.clock import Hands, Times
from fomostream.schema.counters import Counters
from fomostream.signals.calendar import Calendar, Usual
from fomostream.stream.reservoir import Reservoir


class Place(NamedTuple):
    """Where the clock and the counters stand."""

    hands: Hands | None
    totals: np.ndarray | None
    records: int = 0


class Prepared(NamedTuple):
    """Some consecutive rows, in the reservoir's columns."""

    times: Times | None
    measured: np.ndarray  # with rates for totals
    adjusted: np.ndarray  # and with how far it is from what is usual, for each column that follows a calendar
    usual: Usual | None
    after: Place


class Preparation:
    """Made from the reservoir's rows before `stop`, and from its timing. `start` is before its first row."""

    def __init__(self, reservoir: Reservoir, stop: int, numeric: Collection[str] = ()) -> None:
        """Only the `numeric` columns can have their calendar taken out."""
        timing, names, rows = reservoir.timing, reservoir.names, reservoir.values[:stop]
        self.clock = clock = timing.clock(names, rows)
        sources = np.array([names[name] for name in timing.counters if name in names], np.int64)
        self.counters = Counters(sources, rows, clock.step if clock else 1) if len(sources) else None
        self.seasonal = [name for name in timing.seasonal if name in numeric and clock]
        self.sources = np.array([names[name] for name in self.seasonal], np.int64)
        chosen = np.searchsorted(timing.profile.names, self.seasonal).tolist()
        self.calendar = Calendar(timing.profile, chosen) if chosen else None
        self.start = Place(clock.start if clock else None, self.counters.start if self.counters else None)

    def measure(self, rows: np.ndarray, place: Place) -> Prepared:
        """The first step alone."""
        times, (hands, totals, records) = None, place
        if self.clock and hands:
            times, hands = self.clock.read(rows, hands)
        if self.counters and totals is not None:
            instants = times.instant if times else np.arange(records, records + len(rows), dtype=float)
            rows, totals = self.counters.to_rates(rows, instants, totals)
        return Prepared(times, rows, rows, None, Place(hands, totals, records + len(rows)))

    def replay(self, rows: np.ndarray) -> Prepared:
        """That for the reservoir's rows, from its first on."""
        return self.measure(rows, self.start)

    def prepare(self, rows: np.ndarray, place: Place) -> Prepared:
        prepared = self.measure(rows, place)
        if self.calendar is None or prepared.times is None:
            return prepared
        usual, adjusted = self.calendar.usual(prepared.times.wall), prepared.measured.copy()
        cells = adjusted[:, self.sources]
        departures = (cells - usual.value) / usual.room
        adjusted[:, self.sources] = np.where(is_number(cells), self.calendar.centre + departures, cells)
        return prepared._replace(adjusted=adjusted, usual=usual)
