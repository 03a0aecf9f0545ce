"""Compare each record with all the recent ones, and smooth each lag's distance over time.

Unsmoothed, the least distance is the nearest neighbour's. Smoothed, it is a left matrix profile, and its lag points at
the stretch that the last records resemble most.
"""

from typing import NamedTuple

import numpy as np

from fomostream.compiled.compiler import compiled, inlined
from fomostream.compiled.lanes import LANES, TAG_BITS, fma, least, load, minimum, number, splat, store, tagged
from fomostream.compiled.threads import ROWS_PER_THREAD, in_parts
from fomostream.evidence import STATISTICS, Statistic

# A stretch always resembles its own immediate past, so shorter lags do not count.
NEAREST_LAG = 32
# The records that "a few" and "a few dozen" average over, and how many it takes for the averages to settle.
FEW, DOZENS, SETTLING = 6, 48, 192
# The most that the mean squared difference of two records counts for, so that a wild one is soon forgotten.
FARTHEST = 16.0
BARRED = np.float32(1e9)
# Lags that are taken together, so that their part of the past stays in the L1 cache.
TILE = 16 * LANES

# A record's matches are its distances, in the order of `Statistic`, and then two lags.
DISTANCES = STATISTICS - Statistic.CONTEXT_MATCH_1
FEW_LAG, DOZENS_LAG, MATCHES = DISTANCES, DISTANCES + 1, DISTANCES + 2

_INDEX = np.arange(2**TAG_BITS, dtype=np.float32)


class Past(NamedTuple):
    """Standardised records, after `lags + NEAREST_LAG` places of padding."""

    columns: np.ndarray  # (d, places)
    barred: np.ndarray  # (2, places): BARRED outside the context, and then BARRED in the padding alone


def new_profile(lags: int) -> np.ndarray:
    """Each lag's distance over a few records, and over a few dozen. Lags fill whole tiles, longest first."""
    return np.repeat(np.array([[0], [FARTHEST]], np.float32), lags, axis=1)


def match(past: Past, profile: np.ndarray, start: int, stop: int) -> np.ndarray:
    """The matches (records, MATCHES) of the records from `start` to `stop`. `profile` is brought up to date."""
    lags = profile.shape[1]
    tiles = lags // TILE
    if stop - start < ROWS_PER_THREAD:
        return _unpacked(_nearest(past, profile, start, stop, 0, tiles), lags)
    parts = in_parts(lambda part: _nearest(past, profile, start, stop, part.start, part.stop), tiles, least=2)
    return _unpacked(np.minimum.reduce(parts), lags)


@compiled
def _nearest(past: Past, profile: np.ndarray, start: int, stop: int, first: int, last: int) -> np.ndarray:
    """Among the lags of the tiles from `first` to `last`: squared distances, some tagged with their lag's index."""
    nearest = np.full((stop - start, DISTANCES), BARRED, np.float32)
    squares, padding = np.empty((4, TILE + LANES), np.float32), profile.shape[1] + NEAREST_LAG
    grouped = stop - (stop - start) % 4
    for tile in range(first * TILE, last * TILE, TILE):
        for t in range(start, grouped, 4):
            _compare_four(past.columns, t + padding, t + tile, squares)
            for row in range(4):
                _smooth(squares, row, past.barred, t + row, tile, profile, nearest, t + row - start)
        for t in range(grouped, stop):
            _compare(past.columns, t + padding, t + tile, squares)
            _smooth(squares, 0, past.barred, t, tile, profile, nearest, t - start)
    return nearest


@inlined
def _compare(columns: np.ndarray, own: int, first: int, squares: np.ndarray) -> None:
    """The mean squared difference of the record at `own` from each of a tile's, four vectors at a time."""
    for offset in range(0, TILE, 4 * LANES):
        a = b = c = d = splat(1e-8)
        at = first + offset
        for j in range(len(columns)):
            value = number(columns, (j, own))
            w, x = load(columns, (j, at)) - value, load(columns, (j, at + LANES)) - value
            y, z = load(columns, (j, at + 2 * LANES)) - value, load(columns, (j, at + 3 * LANES)) - value
            a, b, c, d = fma(w, w, a), fma(x, x, b), fma(y, y, c), fma(z, z, d)
        share = 1 / len(columns)
        store(squares, (0, offset), a * share)
        store(squares, (0, offset + LANES), b * share)
        store(squares, (0, offset + 2 * LANES), c * share)
        store(squares, (0, offset + 3 * LANES), d * share)


@inlined
def _compare_four(columns: np.ndarray, own: int, first: int, squares: np.ndarray) -> None:
    """The same for four records in a row, which share each load. Sums run in the same order, so no bit differs."""
    share = 1 / len(columns)
    for offset in range(0, TILE + LANES, LANES):
        a = b = c = d = splat(1e-8)
        for j in range(len(columns)):
            earlier = load(columns, (j, first + offset))
            w, x = earlier - number(columns, (j, own)), earlier - number(columns, (j, own + 1))
            y, z = earlier - number(columns, (j, own + 2)), earlier - number(columns, (j, own + 3))
            a, b, c, d = fma(w, w, a), fma(x, x, b), fma(y, y, c), fma(z, z, d)
        store(squares, (0, offset), a * share)
        store(squares, (1, offset), b * share)
        store(squares, (2, offset), c * share)
        store(squares, (3, offset), d * share)


@inlined
def _smooth(
    squares: np.ndarray,
    shift: int,
    barred: np.ndarray,
    t: int,
    tile: int,
    profile: np.ndarray,
    nearest: np.ndarray,
    row: int,
) -> None:
    """Take record `t`, whose `squares` are row `shift`, into a tile of the profile and into `nearest[row]`."""
    one = few = dozens = any_few = any_dozens = splat(BARRED)
    for index in range(tile, tile + TILE, LANES):
        square, quick, slow = (
            load(squares, (shift, shift + index - tile)),
            load(profile, (0, index)),
            load(profile, (1, index)),
        )
        capped = minimum(square, FARTHEST)
        quick = fma(capped - quick, 1 / FEW, quick)
        # The long average falls with the short one, so that it does not outlast a fault.
        slow = minimum(fma(capped - slow, 1 / DOZENS, slow), 3 * quick)
        store(profile, (0, index), quick)
        store(profile, (1, index), slow)
        outside, padding, tags = load(barred, (0, t + index)), load(barred, (1, t + index)), load(_INDEX, (index,))
        one = minimum(one, square + outside)
        few, dozens = minimum(few, tagged(quick + outside, tags)), minimum(dozens, tagged(slow + outside, tags))
        any_few, any_dozens = minimum(any_few, quick + padding), minimum(any_dozens, slow + padding)
    for slot, found in enumerate((least(one), least(few), least(dozens), least(any_few), least(any_dozens))):
        nearest[row, slot] = min(nearest[row, slot], found)


@compiled
def _unpacked(nearest: np.ndarray, lags: int) -> np.ndarray:
    matches, bits = np.empty((len(nearest), MATCHES), np.float32), nearest.view(np.int32)
    for row in range(len(nearest)):
        for slot in range(DISTANCES):
            # With nothing to match, a record is as far as two unrelated ones are.
            matches[row, slot] = np.sqrt(nearest[row, slot] if nearest[row, slot] < BARRED / 2 else 2)
        for slot, lag in ((1, FEW_LAG), (2, DOZENS_LAG)):
            found = nearest[row, slot] < BARRED / 2
            matches[row, lag] = lags + NEAREST_LAG - bits[row, slot] % 2**TAG_BITS if found else 1
    return matches
