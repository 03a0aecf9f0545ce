"""From raw rows to their times and their measurements, in which a counter is its rate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fomostream.compiled.pinned import alone, joined, pin
from fomostream.schema.clock import Times, read_clocks
from fomostream.schema.counters import fit_counters, to_rates
from fomostream.stream.position import Position
from fomostream.stream.reservoir import Reservoir


class Measured(NamedTuple):
    """Some rows, in the reservoir's columns."""

    rows: np.ndarray
    times: Times | None


class Meter:
    """Made from the reservoir's rows before `stop`, and from its timing. It stands before the first."""

    def __init__(self, reservoir: Reservoir, stop: int) -> None:
        timing, names, rows = reservoir.timing, reservoir.names, reservoir.values[:stop]
        self.clock = clock = timing.clock(names, rows)
        sources = np.array([names[name] for name in timing.counters if name in names], np.int64)
        counters = fit_counters(sources, rows, clock.step if clock else 1.0)
        self.counters, self.has_counters = pin(counters), bool(len(sources))
        self.moving = ([clock.hands] if clock else []) + ([counters.kept, counters.records] if len(sources) else [])
        self._start = Position(self.moving)

    def measure(self, rows: np.ndarray) -> Measured:
        """It moves on past them."""
        return measure([self], alone(len(rows)), rows)

    def preview(self, rows: np.ndarray) -> Measured:
        """The same, but it stays where it is."""
        with Position(self.moving):
            return self.measure(rows)

    def replay(self, rows: np.ndarray) -> Measured:
        """That for the reservoir's rows, from its first on."""
        with Position(self.moving):
            self._start.restore()
            return self.measure(rows)


def measure(meters: Sequence[Meter], owners: np.ndarray, rows: np.ndarray) -> Measured:
    """They must all read the same columns in the same way."""
    clocks = [meter.clock for meter in meters if meter.clock]
    times = read_clocks(clocks, owners, rows) if clocks else None
    if meters[0].has_counters:
        rows = rows.copy()
        to_rates(joined([meter.counters for meter in meters]), owners, rows, times.instant if times else np.empty(0))
    return Measured(rows, times)
