"""From raw rows to their times and their measurements, in which a counter is its rate."""

from typing import NamedTuple

import numpy as np

from fomostream.schema.clock import Hands, Times
from fomostream.schema.counters import Counters
from fomostream.stream.reservoir import Reservoir


class Place(NamedTuple):
    """Where the clock and the counters stand."""

    hands: Hands | None
    totals: np.ndarray | None
    records: int = 0


class Measured(NamedTuple):
    """Some consecutive rows, in the reservoir's columns."""

    rows: np.ndarray
    times: Times | None
    after: Place


class Meter:
    """Made from the reservoir's rows before `stop`, and from its timing."""

    def __init__(self, reservoir: Reservoir, stop: int) -> None:
        timing, names, rows = reservoir.timing, reservoir.names, reservoir.values[:stop]
        self.clock = clock = timing.clock(names, rows)
        sources = np.array([names[name] for name in timing.counters if name in names], np.int64)
        self.counters = Counters(sources, rows, clock.step if clock else 1) if len(sources) else None
        self._start = Place(clock.start if clock else None, self.counters.start if self.counters else None)

    def measure(self, rows: np.ndarray, place: Place) -> Measured:
        times, (hands, totals, records) = None, place
        if self.clock and hands:
            times, hands = self.clock.read(rows, hands)
        if self.counters and totals is not None:
            instants = times.instant if times else np.arange(records, records + len(rows), dtype=float)
            rows, totals = self.counters.to_rates(rows, instants, totals)
        return Measured(rows, times, Place(hands, totals, records + len(rows)))

    def replay(self, rows: np.ndarray) -> Measured:
        """That for the reservoir's rows, from its first on."""
        return self.measure(rows, self._start)
