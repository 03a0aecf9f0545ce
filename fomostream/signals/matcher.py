"""Keep the records that new ones are matched with."""

import numpy as np

from fomostream.compiled.lanes import LANES, aligned
from fomostream.compiled.pinned import alone, pin
from fomostream.signals.matching import BARRED, DISTANCES, FARTHEST, NEAREST_LAG, SETTLING, TILE, Past, match

# The most records between refreshes, unless the stream is steady.
REFRESH_EVERY = 1024


def refresh_interval(age: int) -> int:
    """For how many records a context serves. That of a young stream changes fast, and is cheap to make again."""
    return min(max(age // 4, 32), REFRESH_EVERY)


class Matcher:
    """Owned by a timeline, which writes the records. Each is matched with about `reach` earlier ones."""

    def __init__(self, d: int, reach: int) -> None:
        lags = -(-reach // TILE) * TILE
        self.reach = lags + NEAREST_LAG
        nothing = np.zeros((d + 1, self.reach), np.float32), np.full((2, self.reach), BARRED)
        self._use(Past(*nothing, aligned(2, lags), np.array([self.reach])))

    def begin(self, matches: np.ndarray, members: np.ndarray) -> None:
        """Move past a stream's first records, which have been written. Fill in their `matches` where those are NaN."""
        size, (columns, barred, _, end) = len(matches), self.past
        # Zeros before the first record would match a noisy stream better than any real stretch does.
        columns[:, self.reach - SETTLING : self.reach] = columns[:, self.reach + np.arange(SETTLING)[::-1] % size]
        self._match_again(matches, members)
        barred[0, self.reach + members], end[0] = 0, self.reach
        self.skip(size)

    def skip(self, count: int) -> None:
        """Move past records that have been written. Only the last are matched, for the profile to settle."""
        self._restart(self.past.end[0] + max(count - SETTLING, 0))
        match(self.pins, alone(min(count, SETTLING)))

    def admit(self, oldest: int, newest: int) -> None:
        """Take records into the context: from the one that is `oldest` records back, up to the `newest`."""
        end = self.past.end[0]
        self.past.barred[0, max(end - oldest, 0) : max(end - newest, 0)] = 0

    def resize(self, ahead: int, forget: bool) -> None:
        """Have room for that many more records, and perhaps `forget` those that are out of reach."""
        columns, barred, profile, end = self.past
        kept = slice(end[0] - self.reach if forget else 0, end[0])
        end[0] = kept.stop - kept.start
        moved = [np.zeros((rows, end[0] + ahead + LANES), np.float32) for rows in (len(columns), 2)]
        moved[0][:, : end[0]], moved[1][:, : end[0]], moved[1][0, end[0] :] = columns[:, kept], barred[:, kept], BARRED
        self._use(Past(moved[0], moved[1], profile, end))

    def _use(self, past: Past) -> None:
        self.past, self.pins = past, pin(past)

    def _restart(self, place: int) -> None:
        self.past.profile[:], self.past.end[0] = [[0], [FARTHEST]], place

    def _match_again(self, matches: np.ndarray, members: np.ndarray) -> None:
        """About as they would have been on arrival, against a context that grows by refreshes."""
        if not len(unmatched := np.flatnonzero(np.isnan(matches[members[0] :, 0])) + members[0]):
            return
        start = max(unmatched[0] - SETTLING, 0)
        self._restart(self.reach + start)
        while start <= unmatched[-1]:
            stop = min(start + refresh_interval(start), unmatched[-1] + 1)
            self.past.barred[0, self.reach + members[members < start]] = 0
            wanted = unmatched[(unmatched >= start) & (unmatched < stop)]
            matches[wanted] = match(self.pins, alone(stop - start))[wanted - start]
            start = stop
        # The stream's very first records have too little to match, so they take after the next ones.
        first = min(2 * NEAREST_LAG, len(matches) - NEAREST_LAG // 4)
        later = matches[first : first + 2 * NEAREST_LAG, :DISTANCES]
        matches[unmatched[unmatched < first], :DISTANCES] = np.median(np.nan_to_num(later, nan=1), axis=0)
