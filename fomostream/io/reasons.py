"""An outlier's causes as the text of its `reason`."""

import math

from fomostream.schema.cells import show
from fomostream.stream.results import Cause, Symptom

REMARKS = {
    Symptom.VALUE: "",
    Symptom.HIGH: ", high lately",
    Symptom.LOW: ", low lately",
    Symptom.NOISY: ", noisier than usual",
    Symptom.STUCK: ", stuck or too steady",
    Symptom.PATTERN: ", out of its usual pattern",
}


def reason(causes: list[Cause]) -> str:
    return "; ".join(
        f"{column}={show(value)} (expected {show(_rounded(expected, value))}{REMARKS[symptom]})"
        for column, value, expected, symptom in causes
    )


def _rounded(expected: float | str, value: float | str) -> float | str:
    """To enough digits to show the difference, even on top of a large offset."""
    if isinstance(expected, str):
        return expected
    digits = 6
    if not isinstance(value, str) and math.isfinite(value - expected):
        ratio = abs(expected / (value - expected)) if value != expected else 1e15
        digits = min(3 + int(math.log10(max(ratio, 1))), 15)
    return float(f"{expected:.{digits}g}")
