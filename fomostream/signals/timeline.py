"""A stream's numbers in time order, and the time evidence of the records that come next."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fomostream.compiled.compiler import compiled, in_place, inlined
from fomostream.compiled.lanes import aligned, padded
from fomostream.compiled.pinned import Pins, alone, joined, pin, run_end
from fomostream.evidence import CONSTANT_SCALE, SMALLEST, STATISTICS, Statistic
from fomostream.signals.filters import Filters, Series, follow
from fomostream.signals.fitting import evenly, fit_filters, replay
from fomostream.signals.matcher import Matcher
from fomostream.signals.matching import Past, match
from fomostream.signals.scales import SAMPLE_ROWS, fit_scales, wander

# With fewer context rows, a stream is scored as a table.
FEWEST_ROWS = 48
# Standard deviations beyond which all values are alike here. The table evidence still tells them apart.
REACH = 1000.0
# The squares of tiny numbers vanish, so they are also summed at this many times their size.
MAGNIFIED = 2.0**700

_NO_CALENDAR = np.zeros((0, 0), np.float32)


class Record(NamedTuple):
    """Where a timeline's numbers go."""

    centre: np.ndarray
    spread: np.ndarray
    z: np.ndarray  # (rows, d), in standard deviations of the context
    end: np.ndarray  # (1,): the row of the next record
    past: Past


class Track(NamedTuple):
    """What follows them."""

    filters: Filters
    state: np.ndarray
    room: np.ndarray  # how far each column may have wandered


class Trace(NamedTuple):
    """What the past says of some records."""

    statistics: np.ndarray  # (records, STATISTICS, padded columns)
    matches: np.ndarray  # (records, MATCHES)


class Timeline:
    """Fitted to the `members` of `numbers`, which is (records, columns) with NaN for a missing cell.

    `matches` are those that the records had on arrival. Where they are NaN, they are worked out and filled in. A record
    is matched with about `reach` earlier ones. `usual` is what a calendar expects of the numbers, with NaN for a column
    that follows none.
    """

    def __init__(
        self, numbers: np.ndarray, members: np.ndarray, matches: np.ndarray, reach: int, usual: np.ndarray | None = None
    ) -> None:
        size, self.d = numbers.shape
        self.centre, self.spread = _standard_units(numbers, members)
        # A column that has not shown its range must not decide the matches.
        sample = np.nan_to_num((numbers[evenly(members, SAMPLE_ROWS)] - self.centre) / self.spread).T
        further = wander(sample, len(members))
        room = 2 * further * self.spread
        self.spread *= 1 + further / 2
        self.matcher, self._z, self._end = Matcher(self.d, reach), aligned(0, self.d), np.zeros(1, np.int64)
        self._resize(size)
        usual = _write(self.pins, alone(size), numbers, usual)
        self.matcher.begin(matches, members)
        self._end[0] = size
        self._series: Series | None = Series(self._z, usual, np.nan_to_num(matches, nan=1), 0)
        self.filters = fit_filters(self._series, members)
        self.scales, self.traits, state = fit_scales(self.filters, self._series, members)
        self.track = pin(Track(self.filters, state, room))
        # All that carries over from one record to the next.
        self.moving = [state, self._end, self.matcher.past.profile, self.matcher.past.end]

    def replay(self, rows: np.ndarray) -> np.ndarray:
        """The statistics of some of the records that it was fitted to, in order. Not after `forget`."""
        assert self._series is not None
        return replay(self.filters, self._series, rows, STATISTICS)

    def reserve(self, count: int) -> None:
        """Have room for that many more records."""
        if self._end[0] + count > len(self._z):
            self._resize(count + len(self._z) // 4)

    def forget(self, ahead: int) -> None:
        """Keep only what the next records can look back at, and room for so many."""
        self._series = None
        self._resize(ahead, max(self.matcher.reach, 3 * self.filters.period))

    def skip(self, numbers: np.ndarray, usual: np.ndarray | None, matches: np.ndarray, settle: bool) -> None:
        """Move past records whose matches are known. It is far quicker if the profile may `settle` afresh."""
        usual = _write(self.pins, owners := alone(len(numbers)), numbers, usual)
        if settle:
            self.matcher.skip(len(numbers))
        else:
            match(self.matcher.pins, owners)
        run_filters(self.pins, self.track, owners, usual, matches, np.empty((0, 0)))

    def _resize(self, ahead: int, history: int | None = None) -> None:
        kept = self._z[: self._end[0]][-history if history else 0 :]
        self._z, self._end[0] = aligned(len(kept) + ahead, self.d), len(kept)
        self._z[: len(kept)] = kept
        self.matcher.resize(ahead, forget=history is not None)
        self.pins = pin(Record(self.centre, self.spread, self._z, self._end, self.matcher.past))


def match_together(matchers: Sequence[Matcher], owners: np.ndarray) -> np.ndarray:
    return match(joined([matcher.pins for matcher in matchers]), owners)


def trace(
    timelines: Sequence[Timeline],
    owners: np.ndarray,
    numbers: np.ndarray,
    usual: np.ndarray | None,
    features: np.ndarray,
    find_matches: Callable[[Sequence[Matcher], np.ndarray], np.ndarray] = match_together,
) -> Trace:
    """Take `numbers` as the next records of their owners, which must have room for them.

    This takes off `features` how far each column has left its usual band, as far as it could have by wandering.
    """
    records = joined([timeline.pins for timeline in timelines])
    usual = _write(records, owners, numbers, usual)
    matches = find_matches([timeline.matcher for timeline in timelines], owners)
    tracks = joined([timeline.track for timeline in timelines])
    return Trace(run_filters(records, tracks, owners, usual, matches, features), matches)


def _write(records: Pins, owners: np.ndarray, numbers: np.ndarray, usual: np.ndarray | None) -> np.ndarray:
    """Return `usual` in the same units."""
    standardise(records, owners, numbers)
    if usual is None:
        return _NO_CALENDAR
    standard = np.zeros((len(usual), padded(usual.shape[1])), np.float32)
    _standardise_usual(records, owners, usual, standard)
    return standard


@in_place
def standardise(records: Pins, owners: np.ndarray, numbers: np.ndarray) -> None:
    """A missing cell repeats the last value."""
    ahead = 0
    for row in range(len(owners)):
        centre, spread, z, end, past = records[owners[row]]
        ahead = ahead + 1 if row and owners[row] == owners[row - 1] else 0
        t, place, length = end[0] + ahead, past.end[0] + ahead, 0.0
        for j in range(len(centre)):
            value = (numbers[row, j] - centre[j]) / spread[j]
            z[t, j] = z[max(t - 1, 0), j] if np.isnan(value) else min(max(value, -REACH), REACH)
            past.columns[j, place] = z[t, j]
            length += np.float64(z[t, j]) ** 2
        past.columns[len(centre), place] = length


@in_place
def _standardise_usual(records: Pins, owners: np.ndarray, usual: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(owners)):
        record = records[owners[row]]
        for j in range(usual.shape[1]):
            out[row, j] = (usual[row, j] - record.centre[j]) / record.spread[j]


@compiled
def run_filters(
    records: Pins, tracks: Pins, owners: np.ndarray, usual: np.ndarray, matches: np.ndarray, features: np.ndarray
) -> np.ndarray:
    """The statistics, for as many records as have `features`: all or none."""
    statistics = np.empty((len(features), STATISTICS, tracks[0].state.shape[1]), np.float32)
    slots, start = np.empty(len(owners), np.int64), 0
    for row in range(len(owners)):
        slots[row] = row if len(features) else -1
    while start < len(owners):
        record, track, stop = records[owners[start]], tracks[owners[start]], run_end(owners, start, len(owners))
        series = Series(record.z, usual, matches, record.end[0] - start)
        follow(track.filters, series, record.end[0], track.state, slots[start:stop], statistics)
        record.end[0] += stop - start
        for row in range(start, min(stop, len(features))):
            _discount_drift(features[row], statistics[row, Statistic.LEVEL_16.value], record.spread, track)
        start = stop
    return statistics


@inlined
def _discount_drift(features: np.ndarray, levels: np.ndarray, spread: np.ndarray, track: Track) -> None:
    bands, room = track.filters.bands, track.room
    for j in range(len(room)):
        off = spread[j] * (levels[j] - min(max(levels[j], bands[1, 0, j]), bands[1, 1, j]))
        features[j] -= min(max(off, -room[j]), room[j])


@compiled
def _standard_units(numbers: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, over the cells that are there."""
    d = numbers.shape[1]
    origin, sums, squares, counts, tiny_squares = np.zeros((5, d))
    for row in members:
        for j in range(d):
            if not np.isnan(numbers[row, j]):
                # About its first value, so that a large offset costs no digits.
                origin[j] = origin[j] if counts[j] else numbers[row, j]
                off = numbers[row, j] - origin[j]
                sums[j], squares[j], counts[j] = sums[j] + off, squares[j] + off * off, counts[j] + 1
                tiny_squares[j] += min(abs(off) * MAGNIFIED, MAGNIFIED**0.5) ** 2
    for j in range(d):
        mean = sums[j] / max(counts[j], 1)
        origin[j] += mean
        total, unit = (squares[j], 1.0) if squares[j] > 1 / MAGNIFIED else (tiny_squares[j], MAGNIFIED)
        spread = np.sqrt(max(total / max(counts[j], 1) - (mean * unit) ** 2, 0)) / unit
        squares[j] = spread if spread > 0 else CONSTANT_SCALE * (abs(origin[j]) if abs(origin[j]) > SMALLEST else 1)
    return origin, squares
