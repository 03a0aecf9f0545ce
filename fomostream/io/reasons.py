"""An outlier's causes as the text of its `reason`, and back."""

import math
import re
from collections.abc import Container
from datetime import datetime, timedelta

from fastnumbers import try_float

from fomostream.cause import Cause, Measure, Symptom
from fomostream.schema.cells import show

AGAINST_PEERS = {
    Symptom.ABOVE_PEERS: "above its peers",
    Symptom.BELOW_PEERS: "below its peers",
    Symptom.NOISIER_THAN_PEERS: "noisier than its peers",
    Symptom.STEADIER_THAN_PEERS: "steadier than its peers",
}
REMARKS = {
    Symptom.VALUE: "",
    Symptom.HIGH: ", high lately",
    Symptom.LOW: ", low lately",
    Symptom.NOISY: ", noisier than usual",
    Symptom.STUCK: ", stuck or too steady",
    Symptom.PATTERN: ", out of its usual pattern",
    Symptom.SLIGHT: ", a slight change",
    **{symptom: f", {words}" for symptom, words in AGAINST_PEERS.items()},
}
UNITS = {Measure.CELL: "", Measure.GAIN_A_SECOND: "/s", Measure.GAIN_A_RECORD: "/record"}
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

_PHRASE = re.compile(
    rf"(?s)(.*?) \(expected (.*?)(/s|/record|)( on a \w+day at \d\d:\d\d|)({'|'.join(REMARKS.values())})\)(?:; |$)"
)


def reason(causes: list[Cause]) -> str:
    return "; ".join(map(_text, causes))


def direction(cause: Cause) -> str:
    """In a word."""
    if not isinstance(cause.value, str) and math.isnan(cause.value):
        return "missing"
    words = {Symptom.NOISY: "noisy", Symptom.STUCK: "stuck", **AGAINST_PEERS}
    return words.get(cause.symptom) or {1: "up", -1: "down", 0: "unusual"}[cause.direction]


def read_reason(text: str, columns: Container[str]) -> list[Cause]:
    """For a scored file, which has nothing else to say of them. Their wall clock is 0, and their blame is infinite."""
    causes, symptoms, measures = [], {v: k for k, v in REMARKS.items()}, {v: k for k, v in UNITS.items()}
    for told, expected, unit, when, remark in _PHRASE.findall(text):
        # A name may hold an equals sign, and in CSV may follow the quote that keeps it from being a formula.
        splits = ((told[skip : sign.start()], told[sign.end() :]) for sign in re.finditer("=", told) for skip in (0, 1))
        if named := next((split for split in splits if split[0] in columns), None):
            value, wall = _cell(named[1].removesuffix(unit)), 0.0 if when else None
            causes.append(Cause(named[0], value, _cell(expected), symptoms[remark], measures[unit], wall, math.inf))
    return causes


def _cell(text: str) -> float | str:
    return math.nan if text == show(math.nan) else try_float(text)


def _text(cause: Cause) -> str:
    column, value, expected, symptom, measure, wall, *_ = cause
    unit, when = UNITS[measure], ""
    seen = show(value)
    if unit and not isinstance(value, str) and not math.isnan(value):
        seen = show(rounded(value, expected)) + unit
    if wall is not None:
        time = datetime(1970, 1, 1) + timedelta(seconds=wall)
        when = f" on a {WEEKDAYS[time.weekday()]} at {time:%H:%M}"
    return f"{column}={seen} (expected {show(rounded(expected, value))}{unit}{when}{REMARKS[symptom]})"


def readable(cause: Cause) -> Cause:
    """With no more digits than a person needs: six of a cell, or as many as show the difference."""
    value, short = cause.value, rounded(cause.value, cause.expected)
    if not (isinstance(value, str) or UNITS[cause.measure]):
        short = min(float(f"{value:.6g}"), float(short), key=lambda each: abs(each - value))
    return cause._replace(value=short, expected=rounded(cause.expected, value))


def rounded(expected: float | str, value: float | str) -> float | str:
    """To enough digits to show the difference, even on top of a large offset."""
    if isinstance(expected, str):
        return expected
    digits = 6
    if not isinstance(value, str) and math.isfinite(value - expected):
        ratio = abs(expected / (value - expected)) if value != expected else 1e15
        digits = min(3 + int(math.log10(max(ratio, 1))), 15)
    return float(f"{expected:.{digits}g}")
