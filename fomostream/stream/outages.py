"""An outage is a run of records with no measurement, far longer than any that the context has.

It is flagged for as long as it lasts, and never becomes the new normal, since a context of nothing can score nothing.
"""

import numpy as np

from fomostream.schema.cells import is_number, run_lengths
from fomostream.schema.features import Features
from fomostream.schema.roles import Role, is_wanted
from fomostream.settings import Settings
from fomostream.stream.reservoir import Reservoir, Status

# A run this short is only a gap.
LONGEST_GAP = 32
# An outage or an episode is normal once it has come this many times.
OCCASIONS = 5


class Outages:
    """Owned by a context, and made from the raw rows before it ends."""

    def __init__(self, features: Features, roles: dict[str, Role], raw: np.ndarray, members: np.ndarray) -> None:
        # A constant, such as a site's number, may well go on arriving.
        varying = features.sources[features.high > features.low]
        self._numeric = varying if len(varying) else features.sources
        self._categories = [category.source for category in features.categories]
        self._known = {name for name, role in roles.items() if role is not Role.EMPTY}
        runs = run_lengths(blank := self.blank(raw))
        # The length of the run that is going on. It must not raise its own bar.
        self.start = int(runs[-1])
        past = members[members < len(raw) - self.start]
        self._recurring = 2 * np.sort(np.r_[np.zeros(OCCASIONS), runs[:-1][~blank[1:]]])[-OCCASIONS]
        self._tolerated = max(LONGEST_GAP, 2 * run_lengths(blank[past]).max(initial=0), self._recurring)

    def blank(self, rows: np.ndarray) -> np.ndarray:
        if len(self._numeric):
            return ~np.any(is_number(rows.take(self._numeric, axis=1)), axis=1)
        return np.count_nonzero(~np.isnan(rows[:, self._categories]), axis=1) == 0

    def follow(self, rows: np.ndarray, run: int) -> tuple[np.ndarray, int]:
        """Which of the next rows are in an outage, and the length of the run after them."""
        if not np.count_nonzero(blank := self.blank(rows)):
            return blank, 0
        runs = run_lengths(blank, run)
        return runs > self._tolerated, int(runs[-1])

    def held(self, reservoir: Reservoir, settings: Settings) -> np.ndarray:
        """For each of the reservoir's rows, whether it is part of one, from its first record on."""
        rows, outage = reservoir.rows, self._spans(reservoir) > self._tolerated
        if not outage.any():
            return outage
        # Measurements that have only been renamed are a change like any other.
        for name, source in reservoir.names.items():
            if name not in self._known and is_wanted(name, settings):
                moved = outage & is_number(rows[:, source])
                if len(np.unique(rows[moved, source])) > 1:
                    outage &= ~moved
        return outage

    def recurring(self, reservoir: Reservoir) -> np.ndarray:
        """The rows held back in runs that keep coming, as those of a sensor that rests at night do."""
        if self._recurring <= 2 * LONGEST_GAP:
            return np.arange(0)
        places = reservoir.where(Status.QUARANTINED, Status.EXCLUDED)
        spans = self._spans(reservoir)[places]
        return places[(spans > LONGEST_GAP) & (spans <= self._recurring)]

    def _spans(self, reservoir: Reservoir) -> np.ndarray:
        """For each row, the length of the blank run that it is in, or -1."""
        blank = self.blank(reservoir.rows)
        return run_lengths(blank) + run_lengths(blank[::-1])[::-1] - 1
