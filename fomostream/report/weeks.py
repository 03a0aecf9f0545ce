"""The weeks that a file's stamps fall in, and the stretch of time that it is really about."""

import numpy as np
import pandas as pd

from fomostream.schema.stamps import DAY, WEEK

FIRST_MONDAY = 4 * DAY
YEAR_WEEKS = 53


class Weeks:
    """Numbered from the first Monday of 1970. Each has its count of stamps, its first and its last."""

    def __init__(self) -> None:
        self.held: dict[int, tuple[int, float, float]] = {}

    def take(self, instants: pd.Series) -> None:
        found = instants.groupby((instants - FIRST_MONDAY) // WEEK).agg(["count", "min", "max"])
        for week, count, first, last in found.itertuples():
            before = self.held.get(int(week), (0, first, last))
            self.held[int(week)] = before[0] + count, min(before[1], first), max(before[2], last)

    def main(self) -> list[int]:
        """Without those beyond a gap that is over a year, and longer than the middle half of the stamps lasts.

        A clock that has not been set gives such stamps.
        """
        if not self.held:
            return []
        weeks = np.array(sorted(self.held))
        counts = np.cumsum([self.held[week][0] for week in weeks])
        low, middle, high = np.searchsorted(counts, counts[-1] * np.array([0.25, 0.5, 0.75]))
        stretches = np.cumsum(np.diff(weeks, prepend=weeks[0]) > max(weeks[high] - weeks[low], YEAR_WEEKS))
        return weeks[stretches == stretches[middle]].tolist()
