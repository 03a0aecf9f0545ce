"""Whether the column that opened an incident has come back.

A slight change is learned bit by bit, so its scores fall though it has not ended.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from fomostream.cause import Cause
from fomostream.schema.cells import LARGEST

# It takes this many records of a fault, and of the calm after it, to tell.
FAULT_RECORDS, CALM_RECORDS = 8, 4


@dataclass(slots=True)
class Level:
    """Sums are of the count, the change from `before`, and its square."""

    column: str
    direction: int  # from what was expected, when it opened
    before: float  # NaN if it has no plain level
    spread: float  # of its normal values, or NaN
    during: list[float] = field(default_factory=lambda: [0.0] * 3)
    since: list[float] = field(default_factory=lambda: [0.0] * 3)
    crossings: int = 0  # records of the fault that were off the other way

    @property
    def is_one_sided(self) -> bool:
        return 4 * self.crossings < self.during[0]

    def take_fault(self, causes: list[Cause]) -> bool:
        """Return whether the record is like the fault."""
        self.since = [0.0] * 3
        if not causes or causes[0].column != self.column:
            return False
        self.crossings += causes[0].offset * self.direction < 0
        self._add(self.during, math.nan if isinstance(causes[0].value, str) else causes[0].value)
        return True

    def take_calm(self, cells: np.ndarray) -> None:
        for number in cells[np.abs(cells) <= LARGEST].tolist():
            self._add(self.since, number)

    def has_stayed(self) -> bool:
        """By whether its mean and its spread are nearer to the fault's than to what they were before."""
        if self.during[0] < FAULT_RECORDS or self.since[0] < CALM_RECORDS:
            return False
        during, since = _moments(self.during), _moments(self.since)
        before = 0, since[1] if math.isnan(self.spread) else self.spread
        is_distinct = not math.dist(during, before) < self.spread
        return is_distinct and math.dist(since, during) < math.dist(since, before)

    def _add(self, sums: list[float], number: float) -> None:
        change = number - self.before
        sums[:] = sums[0] + 1, sums[1] + change, sums[2] + change * change


def _moments(sums: list[float]) -> tuple[float, float]:
    mean = sums[1] / sums[0]
    return mean, math.sqrt(abs(sums[2] / sums[0] - mean * mean))
