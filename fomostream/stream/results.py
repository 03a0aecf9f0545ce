"""What comes out of a stream. It holds no text of ours: formats make that."""

from typing import NamedTuple

import numpy as np

from fomostream.cause import Cause
from fomostream.incident import Line


class Results(NamedTuple):
    """Scores and p-values are NaN in warm-up and for rejected records. Only flagged records have causes."""

    scores: np.ndarray
    p_values: np.ndarray
    flags: np.ndarray
    causes: dict[int, list[Cause]]
    rejected: dict[int, str]
    # For each record after which an episode became the new normal, that episode's length.
    promotions: dict[int, int]
    # The rest is for incidents. Times are in seconds since 1970, and NaN in warm-up or with no clock.
    instants: np.ndarray
    offsets: np.ndarray  # of the wall clock from those
    planned: np.ndarray  # it is in a planned window or just after one, and so counts towards none
    plain_scores: np.ndarray  # before any verdict has raised them
    dismissed: np.ndarray  # it would have been unusual, but is like an alarm that was dismissed
    on_change: np.ndarray  # its key sends a record only when a value has changed
    rates: dict[int, dict[str, float]]  # of the counters of suspects
    suspects: dict[int, list[Cause]]  # the causes of those that may count towards one
    lines: list[Line]
    # For each of `Settings.bands`, (records, 3): what was expected, low and high. NaN where there is no band.
    bands: dict[str, np.ndarray]
    measured: dict[str, np.ndarray]  # what each band is of: the cell, or a counter's rate

    @classmethod
    def blank(cls, size: int, bands: tuple[str, ...] = ()) -> "Results":
        scores, p_values, instants, plain = np.full((4, size), np.nan)
        flags, planned, dismissed, on_change = np.zeros((4, size), bool)
        empty = {name: np.full((size, 3), np.nan) for name in bands}
        seen = {name: np.full(size, np.nan) for name in bands}
        paging = instants, np.zeros(size), planned, plain, dismissed, on_change
        return cls(scores, p_values, flags, {}, {}, {}, *paging, {}, {}, [], empty, seen)

    def clear(self, rows: np.ndarray) -> None:
        for numbers in (self.scores, self.p_values, self.instants, self.plain_scores, *self.bands.values()):
            numbers[rows] = np.nan
        self.flags[rows] = self.planned[rows] = self.dismissed[rows] = False
        for row in rows.tolist():
            for by_row in (self.causes, self.rejected, self.promotions, self.rates, self.suspects):
                by_row.pop(row, None)
