"""From raw rows to the numbers that the model sees."""

from typing import NamedTuple

import numpy as np

from fomostream.stream import filters, tracks
from fomostream.stream.cells import is_number
from fomostream.stream.columns import Role
from fomostream.stream.rhythm import FEWEST_ROWS, Rhythm, find_rhythm

# A category column gets an indicator for each of its commonest values, and one for all the others.
INDICATORS = 12
# A moving average makes even independent values resemble each other for about this many records.
LEAST_GAP = 20
# Columns with a longer correlation time than this are smooth enough as they are.
SHORT_MEMORY = 2
# Up to this many features, the search takes in the time features too.
SEARCHED = 16
# Rhythm is judged on the current regime, but on no fewer rows than this.
RHYTHM_ROWS = 256

_NO_TRACE = np.empty((0, 0, filters.TRACE))


class Category(NamedTuple):
    name: str
    source: int
    known: np.ndarray  # every value in the context, commonest first, with missing as -inf
    slots: slice


class Derived(NamedTuple):
    features: np.ndarray
    novel: np.ndarray  # the row has a category, or lacks a value, for the first time
    alarms: np.ndarray  # logits, from columns that drift, stick or turn noisy
    state: np.ndarray  # the filters' state after the last row


class Features:
    """Fitted to the `members` of the consecutive `rows`. `fitted` holds what it makes of all those rows."""

    def __init__(
        self,
        roles: dict[str, Role],
        sources: dict[str, int],
        rows: np.ndarray,
        members: np.ndarray,
        temporal: bool,
        regime_start: int = 0,
    ) -> None:
        self.width = 0
        self.numeric = [name for name, role in roles.items() if role is Role.NUMBER]
        numbers = rows.T[[sources[name] for name in self.numeric]][:, members].copy(order="C")
        numbers[~is_number(numbers)] = np.nan
        self.ordered = _sorted_without_gaps(numbers)
        self.tracks = tracks.new_tracks([sources[name] for name in self.numeric], self.ordered)
        self.temporal = temporal and len(members) >= FEWEST_ROWS and bool(self.numeric)
        self.rhythm = Rhythm.none(len(self.numeric))
        if self.temporal:
            self.rhythm = find_rhythm(_series(numbers, members, regime_start))
            tracks.fit_predictors(self.tracks, rows, members)
        # Rows up to this far apart are too alike to stand in for the neighbours that a new record will find.
        memory = self.rhythm.memory[~self.rhythm.wandering].max(initial=1)
        self.gap = int(min(max(2 * memory, LEAST_GAP), len(members) / 8)) if self.rhythm.ordered.any() else 0
        self.categories = [
            self._category(name, sources[name], rows[members, sources[name]])
            for name, role in roles.items()
            if role is Role.CATEGORY
        ]
        # Neighbours are found by one feature for each column, which comes first. The search is most of a record's cost.
        own_features = self.width + len(self.numeric)
        self._assign_numeric_slots(np.isnan(numbers).any(axis=1))
        self.searched = min(max(own_features, SEARCHED), self.width) if self.gap else None
        trace = np.empty((len(rows), len(self.numeric), filters.TRACE)) if self.temporal else _NO_TRACE
        self.fitted = self.derive(rows, tracks.starting_state(self.tracks, rows), rows[:0], trace)
        if self.temporal:
            tracks.fit_bands(self.tracks, self.rhythm, numbers, trace[members[:: 1 + len(members) // 1024]])

    def derive(self, rows: np.ndarray, state: np.ndarray, past: np.ndarray, trace: np.ndarray = _NO_TRACE) -> Derived:
        """`rows` come straight after `past`, at which the filters were in `state`."""
        # With no usable column, one constant feature makes every row the same.
        derived = Derived(*filters.follow(self.tracks, self.temporal, self.width or 1, state, past, rows, trace))
        for category in self.categories:
            matches = category_values(rows[:, category.source])[:, None] == category.known
            derived.features[:, category.slots] = matches[:, : INDICATORS + 1]
            if len(category.known) > INDICATORS:
                derived.features[:, category.slots.stop - 1] = matches[:, INDICATORS:].any(axis=1)
            derived.novel[~matches.any(axis=1)] = True
        return derived

    def settled_columns(self) -> tuple[np.ndarray, np.ndarray]:
        """Where the numeric columns that have shown their range are in a row, and their sorted values."""
        settled = ~self.rhythm.wandering
        return self.tracks["source"][settled], self.ordered[settled]

    def _assign_numeric_slots(self, ever_missing: np.ndarray) -> None:
        ordered, wandering, period, memory = self.rhythm
        self.tracks["period"] = period
        wanted = [
            ("level_slot", ~wandering),
            ("surprise_slot", wandering),
            ("surprise_slot", ordered & ~wandering),
            # Averaging brings a small lasting shift out of the noise, once any column shows that this is a series.
            ("smooth_slot", ordered.any() & (memory < SHORT_MEMORY) & ~wandering),
            ("season_slot", period > 0),
            ("missing_slot", ever_missing),
        ]
        for slot, columns in wanted:
            self.tracks[slot][columns] = np.r_[self._reserve(int(columns.sum()))]

    def _category(self, name: str, source: int, cells: np.ndarray) -> Category:
        values, counts = np.unique(category_values(cells), return_counts=True)
        known = values[np.argsort(-counts, kind="stable")]
        return Category(name, source, known, self._reserve(min(len(known), INDICATORS + 1)))

    def _reserve(self, count: int) -> slice:
        self.width += count
        return slice(self.width - count, self.width)


def category_values(cells: np.ndarray) -> np.ndarray:
    """Missing is a value like any other, so it must equal itself."""
    return np.where(np.isnan(cells), -np.inf, cells)


def _sorted_without_gaps(numbers: np.ndarray) -> np.ndarray:
    """Each column sorted, with its median in place of NaN."""
    ordered = np.sort(numbers, axis=1)
    for column in ordered:
        if np.isnan(column[-1]):
            column[np.isnan(column)] = np.nanmedian(column)
            column.sort()
    return ordered


def _series(numbers: np.ndarray, members: np.ndarray, regime_start: int) -> np.ndarray:
    """The current regime's numbers at their places in time. A step from the last regime would look like wandering."""
    first = max(0, min(int(np.searchsorted(members, regime_start)), len(members) - RHYTHM_ROWS))
    series = np.full((len(numbers), members[-1] - members[first] + 1), np.nan)
    series[:, members[first:] - members[first]] = numbers[:, first:]
    return series
