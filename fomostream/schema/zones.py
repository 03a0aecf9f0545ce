"""A time zone as a table that compiled code can search."""

from bisect import bisect_left
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np

from fomostream.schema.stamps import WEEK

# From 1970 to 2106.
SECONDS = 2**32


@cache
def zone_table(name: str | None) -> np.ndarray:
    """(2, changes): the instant of each change of the clocks, and the offset from then on. Empty with no zone."""
    if name is None:
        return np.empty((2, 0))
    zone = ZoneInfo(name)

    def offset(instant: int) -> float:
        ahead = datetime.fromtimestamp(instant, zone).utcoffset()
        return ahead.total_seconds() if ahead else 0

    changes = [(-np.inf, offset(0))]
    for start in range(0, SECONDS, WEEK):
        if offset(start + WEEK) != changes[-1][1]:
            change = start + bisect_left(range(start, start + WEEK), True, key=lambda at: offset(at) != changes[-1][1])
            changes.append((change, offset(change)))
    return np.array(changes).T.copy()
