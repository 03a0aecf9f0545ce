"""A column's part in an outlier. The enums are stored in state: never renumber."""

import math
from enum import IntEnum, auto
from typing import NamedTuple


class Symptom(IntEnum):
    """What is wrong with a column. All but VALUE and SLIGHT are about its last records, so this may look ordinary."""

    VALUE = auto()
    HIGH = auto()
    LOW = auto()
    NOISY = auto()
    STUCK = auto()
    PATTERN = auto()
    SLIGHT = auto()
    # With these, the value is the key's mean or its noise, and what is expected is its peers'.
    ABOVE_PEERS = auto()
    BELOW_PEERS = auto()
    NOISIER_THAN_PEERS = auto()
    STEADIER_THAN_PEERS = auto()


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
    spread: float = math.nan  # of the column's normal values

    @property
    def offset(self) -> float:
        """From what was expected. NaN for text."""
        return math.nan if isinstance(self.value, str) or isinstance(self.expected, str) else self.value - self.expected

    @property
    def direction(self) -> int:
        """1 for up, -1 for down, and 0 for neither."""
        if self.symptom not in (Symptom.VALUE, Symptom.SLIGHT):
            ways = {Symptom.HIGH: 1, Symptom.ABOVE_PEERS: 1, Symptom.LOW: -1, Symptom.BELOW_PEERS: -1}
            return ways.get(self.symptom, 0)
        return (self.offset > 0) - (self.offset < 0)
