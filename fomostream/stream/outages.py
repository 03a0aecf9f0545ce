"""An outage is a run of records with no measurement, far longer than any that the context has.

It is flagged for as long as it lasts, and never becomes the new normal, since a context of nothing can score nothing.
"""

import numpy as np

from fomostream.compiled.compiler import compiled, in_place, inlined
from fomostream.compiled.pinned import Pins, pin
from fomostream.schema.cells import LARGEST, is_number, run_lengths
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
        numeric, categories = varying if len(varying) else features.sources, features.categories
        self._sources = numeric if len(numeric) else np.array([category.source for category in categories], np.int64)
        self._most = LARGEST if len(numeric) else np.inf
        self._known = {name for name, role in roles.items() if role is not Role.EMPTY}
        runs = run_lengths(blank := self.blank(raw))
        # The length of the run that is going on. It must not raise its own bar.
        self.run = runs[-1:].copy()
        past = members[members < len(raw) - runs[-1]]
        self._recurring = 2 * np.sort(np.r_[np.zeros(OCCASIONS), runs[:-1][~blank[1:]]])[-OCCASIONS]
        self._tolerated = max(LONGEST_GAP, 2 * run_lengths(blank[past]).max(initial=0), self._recurring)
        self.pins = pin((self._sources, self._most, float(self._tolerated), self.run))

    def blank(self, rows: np.ndarray) -> np.ndarray:
        return _blank(rows, self._sources, self._most)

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


@in_place
def mark_outages(outages: Pins, owners: np.ndarray, rows: np.ndarray, marked: np.ndarray) -> None:
    """Take the next rows, and mark those that are in one."""
    for row in range(len(rows)):
        sources, most, tolerated, run = outages[owners[row]]
        run[0] = run[0] + 1 if _is_blank(rows[row], sources, most) else 0
        marked[row] |= run[0] > tolerated


@compiled
def _blank(rows: np.ndarray, sources: np.ndarray, most: float) -> np.ndarray:
    blank = np.empty(len(rows), np.bool_)
    for row in range(len(rows)):
        blank[row] = _is_blank(rows[row], sources, most)
    return blank


@inlined
def _is_blank(cells: np.ndarray, sources: np.ndarray, most: float) -> bool:
    """A measurement is a cell of at most `most`, which a missing one never is."""
    for source in sources:  # noqa: SIM110 - Numba has no generators
        if cells[source] <= most:
            return False
    return True
