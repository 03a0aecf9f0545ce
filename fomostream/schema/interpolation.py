"""A historian keeps a few points of a signal, and exports straight lines between them. These rise as a total does."""

import math
import re

import numpy as np

# A line is told from chance over this many rows, and this many steps of its rounding.
REACH = 8
# The rest may have a bend within reach.
STRAIGHT_SHARE = 0.6

# A meter under a steady load draws straight lines too. Only its name can tell.
_METER_NAME = re.compile(
    r"(?i)total|count|cum|energy|wh(?![a-z])|bytes|octets|packets|odo|hours|time|(?<![a-z])(meter|sum|n|no|id)(?![a-z])"
)


def is_interpolated(name: str, numbers: np.ndarray) -> bool:
    """Whether, where they move, they mostly lie on straight lines to within their rounding."""
    gains = np.diff(numbers)
    # What goes up one at a time is a count, however regular.
    if _METER_NAME.search(name) or not gains.any() or np.mean(gains[gains != 0] == 1) > 0.9:
        return False
    noise, gain = 1e-9 * np.abs(numbers).max(), np.abs(gains).mean()
    apart = np.diff(np.unique(gains))
    rounding = min(apart[apart > noise], default=0)
    lag = 1 if rounding < gain / 1000 else math.ceil(REACH * max(rounding / gain, 1))
    spans = numbers[lag:] - numbers[:-lag]
    before, after = spans[:-lag], spans[lag:]
    bends = np.abs(after - before)[(before != 0) & (after != 0)]
    return len(bends) > REACH and bool(np.mean(bends <= rounding + noise) > STRAIGHT_SHARE)
