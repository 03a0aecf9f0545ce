"""An outlier's causes as the text of its `reason`."""

import math
from datetime import datetime, timedelta

from fomostream.schema.cells import show
from fomostream.stream.results import Cause, Measure, Symptom

REMARKS = {
    Symptom.VALUE: "",
    Symptom.HIGH: ", high lately",
    Symptom.LOW: ", low lately",
    Symptom.NOISY: ", noisier than usual",
    Symptom.STUCK: ", stuck or too steady",
    Symptom.PATTERN: ", out of its usual pattern",
}
UNITS = {Measure.CELL: "", Measure.GAIN_A_SECOND: "/s", Measure.GAIN_A_RECORD: "/record"}
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def reason(causes: list[Cause]) -> str:
    return "; ".join(map(_text, causes))


def _text(cause: Cause) -> str:
    column, value, expected, symptom, measure, wall = cause
    unit, when = UNITS[measure], ""
    seen = show(value)
    if unit and not isinstance(value, str) and not math.isnan(value):
        seen = show(_rounded(value, expected)) + unit
    if wall is not None:
        time = datetime(1970, 1, 1) + timedelta(seconds=wall)
        when = f" on a {WEEKDAYS[time.weekday()]} at {time:%H:%M}"
    return f"{column}={seen} (expected {show(_rounded(expected, value))}{unit}{when}{REMARKS[symptom]})"


def _rounded(expected: float | str, value: float | str) -> float | str:
    """To enough digits to show the difference, even on top of a large offset."""
    if isinstance(expected, str):
        return expected
    digits = 6
    if not isinstance(value, str) and math.isfinite(value - expected):
        ratio = abs(expected / (value - expected)) if value != expected else 1e15
        digits = min(3 + int(math.log10(max(ratio, 1))), 15)
    return float(f"{expected:.{digits}g}")
