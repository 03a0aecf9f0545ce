"""A stream's numbers in time order, and the time evidence of the records that come next."""

from typing import NamedTuple

import numpy as np

from fomostream.compiled.compiler import compiled
from fomostream.compiled.lanes import padded
from fomostream.evidence import CONSTANT_SCALE, SMALLEST, STATISTICS, Statistic
from fomostream.signals import matching
from fomostream.signals.filters import Series, follow
from fomostream.signals.fitting import evenly, fit_filters, replay
from fomostream.signals.matching import BARRED, DISTANCES, MATCHES, NEAREST_LAG, SETTLING, TILE, Past
from fomostream.signals.scales import BULK, SAMPLE_ROWS, fit_scales, wander

# With fewer context rows, a stream is scored as a table.
FEWEST_ROWS = 48
# Standard deviations beyond which all values are alike here. The table evidence still tells them apart.
REACH = 1000.0
# The most records between refreshes. A refresh costs about as much as scoring them does.
REFRESH_EVERY = 1024
# The squares of tiny numbers vanish, so they are also summed at this many times their size.
MAGNIFIED = 2.0**700


def refresh_interval(age: int) -> int:
    """For how many records a context serves. That of a young stream changes fast, and is cheap to make again."""
    return min(max(age // 4, 32), REFRESH_EVERY)


class Cursor(NamedTuple):
    """All that carries over from one record to the next. It is never changed in place."""

    position: int
    state: np.ndarray  # of the filters
    profile: np.ndarray  # of the matches


class Trace(NamedTuple):
    """What the past says of some consecutive records."""

    statistics: np.ndarray  # (records, STATISTICS, padded columns)
    matches: np.ndarray  # (records, MATCHES)
    cursor: Cursor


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
        self._room = 2 * further * self.spread
        self.spread *= 1 + further / 2
        self._lags = -(-reach // TILE) * TILE
        widths = padded(self.d), 0 if usual is None else padded(self.d), MATCHES
        self._series = Series(*(np.zeros((0, width), np.float32) for width in widths))
        self._past = Past(
            np.zeros((self.d, self._lags + NEAREST_LAG), np.float32), np.full((2, self._lags + NEAREST_LAG), BARRED)
        )
        self._write(numbers, usual, 0)
        self._mirror_start(size)
        self._match_again(matches, members)
        profile = matching.new_profile(self._lags)
        matching.match(self._past, profile, max(size - SETTLING, 0), size)
        self._series.matches[:size] = np.nan_to_num(matches, nan=1)
        so_far = Series(*(array[:size] for array in self._series))
        self.filters = fit_filters(so_far, self.d, members)
        self.scales, self.traits, state = fit_scales(self.filters, so_far, self.d, members)
        self.start = Cursor(size, state, profile)

    def follow(self, numbers: np.ndarray, cursor: Cursor, usual: np.ndarray | None = None) -> Trace:
        """Take `numbers` as the records at `cursor`. They overwrite whatever was followed from there before."""
        start, stop = cursor.position, cursor.position + len(numbers)
        self._write(numbers, usual, start)
        state, profile = cursor.state.copy(), cursor.profile.copy()
        self._series.matches[start:stop] = matches = matching.match(self._past, profile, start, stop)
        statistics = np.empty((len(numbers), STATISTICS, state.shape[1]), np.float32)
        follow(self.filters, self._series, start, stop, state, np.arange(len(numbers)), statistics)
        return Trace(statistics, matches, Cursor(stop, state, profile))

    def replay(self, rows: np.ndarray) -> np.ndarray:
        """The statistics of some records that have passed, in order."""
        return replay(self.filters, self._series, rows, STATISTICS)

    def discount_drift(self, features: np.ndarray, statistics: np.ndarray) -> None:
        """Take off `features` how far each column has left its usual band, as far as it could have by wandering."""
        _discount_drift(features, statistics, self.filters.bands[1], self.spread, self._room)

    def sharpness(self, statistics: list[Statistic]) -> np.ndarray:
        """(statistics, d): the higher, the less each usually varies."""
        return self.scales.per_unit[BULK].sum(axis=0)[statistics, : self.d]

    def _write(self, numbers: np.ndarray, usual: np.ndarray | None, start: int) -> None:
        if (lacking := start + len(numbers) - len(self._series.z)) > 0:
            self._grow(lacking + len(self._series.z) // 4 + len(numbers) // 4)
        padding = self._lags + NEAREST_LAG
        _standardise(numbers, self.centre, self.spread, start, self._series.z, self._past.columns, padding)
        if usual is not None:
            self._series.usual[start : start + len(usual), : self.d] = (usual - self.centre) / self.spread

    def _mirror_start(self, size: int) -> None:
        """Zeros before the first record would match a noisy stream better than any real stretch does."""
        columns, padding = self._past.columns, self._lags + NEAREST_LAG
        length = min(SETTLING, padding)
        columns[:, padding - length : padding] = columns[:, padding + np.arange(length)[::-1] % size]

    def _match_again(self, matches: np.ndarray, members: np.ndarray) -> None:
        """Fill in `matches` about as they would have been on arrival, against a context that grows by refreshes."""
        barred = self._past.barred[0, self._lags + NEAREST_LAG :]
        if len(unmatched := np.flatnonzero(np.isnan(matches[members[0] :, 0])) + members[0]):
            start, profile = max(unmatched[0] - SETTLING, 0), matching.new_profile(self._lags)
            while start <= unmatched[-1]:
                stop = min(start + refresh_interval(start), unmatched[-1] + 1)
                barred[members[members < start]] = 0
                wanted = unmatched[(unmatched >= start) & (unmatched < stop)]
                matches[wanted] = matching.match(self._past, profile, start, stop)[wanted - start]
                start = stop
            # The stream's very first records have too little to match, so they take after the next ones.
            first = min(2 * NEAREST_LAG, len(matches) - NEAREST_LAG // 4)
            later = matches[first : first + 2 * NEAREST_LAG, :DISTANCES]
            matches[unmatched[unmatched < first], :DISTANCES] = np.median(np.nan_to_num(later, nan=1), axis=0)
        barred[members] = 0

    def _grow(self, rows: int) -> None:
        self._series = Series(*(np.r_[each, np.zeros((rows, each.shape[1]), np.float32)] for each in self._series))
        more = np.zeros((self.d, rows), np.float32), np.repeat(np.array([[BARRED], [0]], np.float32), rows, axis=1)
        self._past = Past(*(np.concatenate(pair, axis=1) for pair in zip(self._past, more, strict=True)))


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


@compiled
def _discount_drift(
    features: np.ndarray, statistics: np.ndarray, band: np.ndarray, spread: np.ndarray, room: np.ndarray
) -> None:
    for row in range(len(features)):
        for j in range(len(room)):
            level = statistics[row, Statistic.LEVEL_16, j]
            off = spread[j] * (level - min(max(level, band[0, j]), band[1, j]))
            features[row, j] -= min(max(off, -room[j]), room[j])


@compiled
def _standardise(
    numbers: np.ndarray,
    centre: np.ndarray,
    spread: np.ndarray,
    start: int,
    z: np.ndarray,
    columns: np.ndarray,
    padding: int,
) -> None:
    """A missing cell repeats the last value."""
    for t in range(start, start + len(numbers)):
        for j in range(len(centre)):
            value = (numbers[t - start, j] - centre[j]) / spread[j]
            z[t, j] = columns[j, padding + t] = (
                z[max(t - 1, 0), j] if np.isnan(value) else min(max(value, -REACH), REACH)
            )
