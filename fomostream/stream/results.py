"""What comes out of a stream. It holds no text of ours: formats make that."""

from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from fomostream.incident import Line


class Symptom(IntEnum):
    """What is wrong with a column. All but VALUE are about its last records, so this one may look ordinary."""

    VALUE = auto()
    HIGH = auto()
    LOW = auto()
    NOISY = auto()
    STUCK = auto()
    PATTERN = auto()


class Measure(IntEnum):
    """What a cause's value and expected value are of."""

    CELL = auto()
    GAIN_A_SECOND = auto()
    GAIN_A_RECORD = auto()


class Cause(NamedTuple):
    """One column's part in an outlier. A value is a number, the user's text, or NaN for a missing cell."""

    column: str
    value: float | str
    expected: float | str
    symptom: Symptom
    measure: Measure
    # The wall clock's time in seconds since 1970, if what is expected goes by the calendar.
    wall: float | None
    blame: float  # in squared standard deviations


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
    plain_scores: np.ndarray  # before any verdict has raised them
    dismissed: np.ndarray  # it would have been unusual, but is like an alarm that was dismissed
    suspects: dict[int, list[Cause]]  # the causes of those that may count towards one
    lines: list[Line]
    # For each of `Settings.bands`, (records, 3): what was expected, low and high. NaN where there is no band.
    bands: dict[str, np.ndarray]

    @classmethod
    def blank(cls, size: int, bands: tuple[str, ...] = ()) -> "Results":
        (scores, p_values, instants, plain), (flags, dismissed) = np.full((4, size), np.nan), np.zeros((2, size), bool)
        empty = {name: np.full((size, 3), np.nan) for name in bands}
        return cls(scores, p_values, flags, {}, {}, {}, instants, plain, dismissed, {}, [], empty)

    def clear(self, rows: np.ndarray) -> None:
        for numbers in (self.scores, self.p_values, self.instants, self.plain_scores, *self.bands.values()):
            numbers[rows] = np.nan
        self.flags[rows] = self.dismissed[rows] = False
        for row in rows.tolist():
            for by_row in (self.causes, self.rejected, self.promotions, self.suspects):
                by_row.pop(row, None)
