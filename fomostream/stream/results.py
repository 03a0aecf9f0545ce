"""What comes out of a stream. It holds no text of ours: formats make that."""

from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np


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


class Results(NamedTuple):
    """Scores and p-values are NaN in warm-up and for rejected records. Only flagged records have causes."""

    scores: np.ndarray
    p_values: np.ndarray
    flags: np.ndarray
    causes: dict[int, list[Cause]]
    rejected: dict[int, str]
    # The length of each episode that became the new normal.
    promotions: list[int]

    @classmethod
    def blank(cls, size: int) -> "Results":
        return cls(np.full(size, np.nan), np.full(size, np.nan), np.zeros(size, bool), {}, {}, [])
