"""Compare each record with all the recent ones, and smooth each lag's distance over time.

Unsmoothed, the least distance is the nearest neighbour's. Smoothed, it is a left matrix profile, and its lag points at
the stretch that the last records resemble most.
"""

from typing import NamedTuple

import numpy as np

from fomostream.compiled.compiler import compiled, in_place, inlined
from fomostream.compiled.lanes import (
    LANES,
    TAG_BITS,
    Lanes,
    fma,
    least,
    load,
    maximum,
    minimum,
    number,
    splat,
    store,
    tagged,
)
from fomostream.compiled.pinned import Pins, run_end
from fomostream.compiled.product import add_products
from fomostream.compiled.threads import ROWS_PER_THREAD, in_parts
from fomostream.evidence import STATISTICS, Statistic

# A stretch always resembles its own immediate past, so shorter lags do not count.
NEAREST_LAG = 32
# The records that "a few" and "a few dozen" average over, and how many it takes for the averages to settle.
FEW, DOZENS, SETTLING = 6, 48, 192
# The most that the mean squared difference of two records counts for, so that a wild one is soon forgotten.
FARTHEST, LEAST_SQUARE = 16.0, 1e-8
BARRED = np.float32(1e9)
# Lags that are taken together, so that their part of the past stays in the L1 cache.
TILE = 16 * LANES
# So are this many columns. Wider records are compared in groups of up to this many, which share each load from memory.
COLUMNS, GROUP = 16, 32

# A record's matches are its distances, in the order of `Statistic`, and then two lags.
DISTANCES = STATISTICS - Statistic.CONTEXT_MATCH_1
FEW_LAG, DOZENS_LAG, MATCHES = DISTANCES, DISTANCES + 1, DISTANCES + 2

_INDEX = np.arange(2**TAG_BITS, dtype=np.float32)


class Past(NamedTuple):
    """Standardised records. The next goes to the place `end`, and is matched with those from its longest lag on."""

    columns: np.ndarray  # (d + 1, places): the last row is the sum of the others' squares
    barred: np.ndarray  # (2, places): BARRED outside the context, and then BARRED before the stream's first record
    profile: np.ndarray  # (2, lags): each lag's distance over a few records and over a few dozen, longest lag first
    end: np.ndarray  # (1,)


def match(pasts: Pins, owners: np.ndarray) -> np.ndarray:
    """The matches (records, MATCHES) of the records that have been written at each past's end. It moves past them."""
    rows = len(owners)
    if rows < ROWS_PER_THREAD:
        nearest = find_nearest(pasts, owners, 0.0, 1.0)
    elif owners[0] == owners[-1]:
        # A record needs the profile that the last one left, so one key's work is shared by lags.
        shares = in_parts(lambda part: find_nearest(pasts, owners, part.start / rows, part.stop / rows), rows)
        nearest = np.minimum.reduce(shares)
    else:
        cuts = np.r_[np.flatnonzero(np.diff(owners, prepend=-1)), rows]
        keys = len(cuts) - 1
        parts = in_parts(
            lambda part: find_nearest(pasts, owners[cuts[part.start] : cuts[part.stop]], 0.0, 1.0), keys, 1
        )
        nearest = np.concatenate(parts)
    finish_matches(pasts, owners, nearest)
    return nearest


@compiled
def find_nearest(pasts: Pins, owners: np.ndarray, least_share: float, most_share: float) -> np.ndarray:
    """Among that share of the tiles: squared distances, some tagged with their lag's index."""
    nearest, products = np.empty((len(owners), MATCHES), np.float32), np.empty((GROUP, TILE + 2 * LANES), np.float32)
    for row in range(len(owners)):
        for slot in range(MATCHES):
            nearest[row, slot] = BARRED
    start = 0
    while start < len(owners):
        past, stop = pasts[owners[start]], run_end(owners, start, len(owners))
        tiles = past.profile.shape[1] // TILE
        for tile in range(int(tiles * least_share), int(tiles * most_share)):
            _match_tile(past, tile * TILE, products, nearest[start:stop])
        start = stop
    return nearest


@inlined
def _match_tile(past: Past, tile: int, products: np.ndarray, nearest: np.ndarray) -> None:
    d, reach, row = len(past.columns) - 1, past.profile.shape[1] + NEAREST_LAG, 0
    while row < len(nearest):
        own, count = past.end[0] + row, min((len(nearest) - row) // 4 * 4, 4 if d <= COLUMNS else GROUP)
        if count:
            for first in range(0, d, COLUMNS):
                for four in range(0, count, 4):
                    _multiply_four(past.columns, first, own + four, own + four - reach + tile, products[four:])
        else:
            _multiply(past.columns, own, own - reach + tile, products)
        for index in range(max(count, 1)):
            _smooth(past, own + index, tile, products[index, index % 4 :], nearest[row + index])
        row += max(count, 1)


@inlined
def _multiply(columns: np.ndarray, own: int, earliest: int, products: np.ndarray) -> None:
    """The product of the record at `own` with each of a tile's, four vectors at a time."""
    for offset in range(0, TILE, 4 * LANES):
        sums, at = (splat(0), splat(0), splat(0), splat(0)), earliest + offset
        for j in range(len(columns) - 1):
            earlier = (
                load(columns, (j, at)),
                load(columns, (j, at + LANES)),
                load(columns, (j, at + 2 * LANES)),
                load(columns, (j, at + 3 * LANES)),
            )
            sums = add_products(sums, earlier, splat(number(columns, (j, own))))
        for index in range(4):
            store(products, (0, offset + index * LANES), sums[index])


@inlined
def _multiply_four(columns: np.ndarray, first: int, own: int, earliest: int, products: np.ndarray) -> None:
    """Add COLUMNS columns to the products of four records in a row. Sums run in the same order, so no bit differs."""
    for offset in range(0, TILE + 2 * LANES, 2 * LANES):
        left = right = splat(0), splat(0), splat(0), splat(0)
        if first:
            left, right = _load_four(products, offset), _load_four(products, offset + LANES)
        for j in range(first, min(first + COLUMNS, len(columns) - 1)):
            values = (
                splat(number(columns, (j, own))),
                splat(number(columns, (j, own + 1))),
                splat(number(columns, (j, own + 2))),
                splat(number(columns, (j, own + 3))),
            )
            left = add_products(left, values, load(columns, (j, earliest + offset)))
            right = add_products(right, values, load(columns, (j, earliest + offset + LANES)))
        for index in range(4):
            store(products, (index, offset), left[index])
            store(products, (index, offset + LANES), right[index])


@inlined
def _load_four(rows: np.ndarray, at: int) -> tuple[Lanes, ...]:
    return load(rows, (0, at)), load(rows, (1, at)), load(rows, (2, at)), load(rows, (3, at))


@inlined
def _smooth(past: Past, own: int, tile: int, products: np.ndarray, nearest: np.ndarray) -> None:
    """Take the record at `own` into a tile of the profile, and into `nearest`."""
    columns, barred, profile, _ = past
    d, earliest = len(columns) - 1, own - profile.shape[1] - NEAREST_LAG
    share, length = splat(1 / d), splat(number(columns, (d, own)))
    one = few = dozens = any_few = any_dozens = splat(BARRED)
    for index in range(tile, tile + TILE, LANES):
        lengths = load(columns, (d, earliest + index)) + length
        square = maximum(fma(load(products, (index - tile,)), -2, lengths) * share, LEAST_SQUARE)
        quick, slow, capped = load(profile, (0, index)), load(profile, (1, index)), minimum(square, FARTHEST)
        quick = fma(capped - quick, 1 / FEW, quick)
        # The long average falls with the short one, so that it does not outlast a fault.
        slow = minimum(fma(capped - slow, 1 / DOZENS, slow), 3 * quick)
        store(profile, (0, index), quick)
        store(profile, (1, index), slow)
        outside, before = load(barred, (0, earliest + index)), load(barred, (1, earliest + index))
        one, tags = minimum(one, square + outside), load(_INDEX, (index,))
        few, dozens = minimum(few, tagged(quick + outside, tags)), minimum(dozens, tagged(slow + outside, tags))
        any_few, any_dozens = minimum(any_few, quick + before), minimum(any_dozens, slow + before)
    for slot, found in enumerate((least(one), least(few), least(dozens), least(any_few), least(any_dozens))):
        nearest[slot] = min(nearest[slot], found)


@in_place
def finish_matches(pasts: Pins, owners: np.ndarray, nearest: np.ndarray) -> None:
    """Turn what was found into matches."""
    for row in range(len(nearest)):
        past = pasts[owners[row]]
        for slot, lag in ((1, FEW_LAG), (2, DOZENS_LAG)):
            index = np.float32(nearest[row, slot]).view(np.int32) % 2**TAG_BITS
            nearest[row, lag] = past.profile.shape[1] + NEAREST_LAG - index if nearest[row, slot] < BARRED / 2 else 1
        for slot in range(DISTANCES):
            # With nothing to match, a record is as far as two unrelated ones are.
            nearest[row, slot] = np.sqrt(nearest[row, slot] if nearest[row, slot] < BARRED / 2 else 2)
        past.end[0] += 1
